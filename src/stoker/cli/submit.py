"""`stoker submit`, `run` and `shell`."""

from __future__ import annotations

import os

from stoker.cli.streams import detach_key, note, say, say_json, terminal_size
from stoker.client.discovery import connect
from stoker.client.slurm_hints import for_command
from stoker.client.submitting import SWEEP_OPTIONS, body_for, send
from stoker.errors import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker.client.connection import Connection
    from stoker.client.job_options import Fields


def submit(options: Fields, command: list[str]) -> int:
    as_json = options.pop("json", False)
    connection = connect(note)
    body = _body_for(options, command, connection)
    submitted = send(connection, body)
    snapshot = None
    sends_folder = submitted["workspace"]["kind"] == "snapshot" and "like" not in options
    if options.get("dry_run") and sends_folder:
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
    refuse_several("run", options)
    if "json" in options:
        raise Refused("`run` shows the job's own output, so --json needs `stoker submit`.")

    from stoker.cli.foreground import Foreground

    connection = connect(note)
    body = _body_for(options, command, connection) | {"split_streams": not _streams_are_merged()}
    return Foreground(connection).run(lambda: send(connection, body))


def shell(options: Fields, command: list[str]) -> int:
    from stoker.model.shells import OWN_SHELL

    if command:
        raise Refused(f"`shell` takes no command. Did you want: stoker run --pty {command[0]} ...")
    return run({"name": "shell", **options, "pty": True}, list(OWN_SHELL))


def refuse_several(verb: str, options: Fields) -> None:
    if unfit := options.keys() & {"array", *SWEEP_OPTIONS}:
        flag = "--" + min(unfit).replace("_", "-")
        raise Refused(f"`{verb}` shows the output of one job, so {flag} needs `stoker submit`.")


def _body_for(options: Fields, command: list[str], connection: Connection) -> Fields:
    """A terminal starts as the user's own is."""
    if not options.get("is_batch") and (warning := for_command(command)):
        note(warning)
    if options.get("pty"):
        detach_key()  # A bad one is refused before anything is queued.
        term = {"TERM": os.environ["TERM"]} if os.isatty(1) and "TERM" in os.environ else {}
        options = options | {"terminal_size": terminal_size(), "env": term | options.get("env", {})}
    return body_for(options, command, connection)


def _streams_are_merged() -> bool:
    """On a terminal, or after 2>&1, their order matters and which is which does not."""
    try:
        return os.path.samestat(os.fstat(1), os.fstat(2))
    except OSError:
        return False
