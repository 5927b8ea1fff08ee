"""`stoker submit` and `stoker run`."""

from __future__ import annotations

import os

from stoker.cli.streams import note, say, say_json
from stoker.client.discovery import connect
from stoker.client.submitting import SWEEP_OPTIONS, body_for, send
from stoker.errors import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker.client.job_options import Fields


def submit(options: Fields, command: list[str]) -> int:
    as_json = options.pop("json", False)
    connection = connect(note)
    body = body_for(options, command, connection)
    submitted = send(connection, body)
    snapshot = None
    if options.get("dry_run") and submitted["workspace"]["kind"] == "snapshot":
        from stoker.client.snapshots import preview

        snapshot = preview(connection, body["workspace"]["path"], body["command"])
    if as_json:
        say_json({**submitted, "snapshot": snapshot} if snapshot else submitted)
    elif options.get("dry_run"):
        from stoker.cli.dry_run import describe_dry_run

        say(describe_dry_run(submitted, body, snapshot))
    else:
        say("\n".join(map(str, submitted["ids"])))
    return 0


def run(options: Fields, command: list[str]) -> int:
    if options.get("dry_run"):
        return submit(options, command)
    if unfit := options.keys() & {"array", "json", *SWEEP_OPTIONS}:
        flag = "--" + min(unfit).replace("_", "-")
        raise Refused(f"`run` shows the output of one job, so {flag} needs `stoker submit`.")

    from stoker.cli.foreground import Foreground

    connection = connect(note)
    body = body_for(options, command, connection) | {"split_streams": not _streams_are_merged()}
    return Foreground(connection).run(lambda: send(connection, body)["ids"][0])


def _streams_are_merged() -> bool:
    """On a terminal, or after 2>&1, their order matters and which is which does not."""
    try:
        return os.path.samestat(os.fstat(1), os.fstat(2))
    except OSError:
        return False
