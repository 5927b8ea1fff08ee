"""`stoker sbatch`."""

import os
from pathlib import Path

from stoker.cli.commands.endings import name_failures, views_of
from stoker.cli.commands.naming import job_ids
from stoker.cli.streams import note, say
from stoker.cli.submit import submit
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.job_changes import Fields
from stoker.client.submitting import body_for, send
from stoker.client.waiting import wait_with_bar
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.ranges import to_json
from stoker.sbatch.flags import Flags, combined, read_flags, read_header
from stoker.sbatch.options import options_for
from stoker.textfiles import read_user_text

_LONGEST_SCRIPT = 100_000  # It travels in a variable.
_FAILURES_NAMED = 5
_NOT_SHARED = (
    "Each node has its own copy of the folder, and does not see what the others write. Name "
    "checkpoints with --keep, so that every node resumes from them."
)


def sbatch(arguments: list[str]) -> int:
    given, command = read_flags(arguments)
    if "help" in given:
        from stoker.cli.parser import dispatch

        return dispatch(["sbatch", "--help"])
    script, command = _read_script(given, command)
    header, late = read_header(script, command[0])
    if late:
        note(f"The #SBATCH of line {late[0]} comes after a command, so it is ignored, as in Slurm.")
    flags = combined(header, given)
    options = options_for(flags, script, os.path.basename(command[0]), note)
    connection = connect(note)
    options |= _with_whole_arrays(connection, options)
    if "test-only" in flags:
        return submit(options, command)
    submitted = send(connection, body_for(options, command, connection))
    ids = submitted["ids"]
    if options.get("nodes") and submitted["workspace"]["kind"] != "path":
        note(_NOT_SHARED)
    if len(ids) > 1:
        note(f"Its tasks are the jobs {ids[0]}-{ids[-1]}.")
    if "parsable" in flags or "quiet" not in flags:
        say(str(ids[0]) if "parsable" in flags else f"Submitted batch job {ids[0]}")
    return _wait(connection, ids) if "wait" in flags else 0


def _wait(connection: Connection, ids: list[int]) -> int:
    """The highest exit code, as in Slurm."""
    failed = views_of(connection, wait_with_bar(connection, ids, None)[0])
    name_failures(failed[:_FAILURES_NAMED])
    return max((job["exit_code"] or 1 for job in failed), default=0)


def _read_script(flags: Flags, command: list[str]) -> tuple[str, list[str]]:
    """As in Slurm, later edits of the file do not reach the job."""
    if "wrap" in flags and command:
        raise Refused("Give --wrap or a script, and not both.")
    if "wrap" in flags:
        return f"#!/bin/sh\n{flags['wrap']}\n", ["wrap"]
    if not command and os.isatty(0):
        raise Refused("Name a script, as in: stoker sbatch train.sh")
    script = read_user_text(Path(command[0] if command else "/dev/stdin"))
    command = command or ["sbatch"]
    if not script.startswith("#!"):
        raise Refused(f"{command[0]} is no batch script. Begin it with a line such as #!/bin/bash")
    if len(script.encode("unicode_escape")) > _LONGEST_SCRIPT:
        raise Refused(f"{command[0]} is over 100 kB. Have a short script run it.")
    return script, command


def _with_whole_arrays(connection: Connection, options: Fields) -> Fields:
    """To Slurm an array's id stands for all of it."""
    widened = {}
    for name in options.keys() & {"after", "after_any"}:
        spans = job_ids(connection, [list(Ids.from_json(options[name]).ranges)], whole=True)
        widened[name] = to_json(spans)
    return widened
