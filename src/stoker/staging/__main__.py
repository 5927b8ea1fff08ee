"""`python -m stoker.staging run SPOOL FD | remove SPOOL | pack`.

Everything is imported, and the spool is read, before privileges drop. No path that a user chose is
touched until they have.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import IO

from stoker.errors import StokerError
from stoker.staging import results, setups, workspaces
from stoker.staging.accounts import become, keep_through_logout
from stoker.staging.containers import Container
from stoker.supervisor import launching
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import Launch, Spool, Staging

Report = Callable[..., None]


def run(spool_path: str, descriptor: str) -> int:
    os.set_inheritable(int(descriptor), False)

    def report(**facts: object) -> None:
        os.write(int(descriptor), json.dumps(facts).encode() + b"\n")

    launch, staging = _read(spool_path)
    try:
        kept = staging.get("kept")
        snapshot, kept_archive = (
            _open(staging["snapshot"]),
            _open(kept["archive"] if kept else None),
        )
        keep_through_logout(staging["account"])
        become(staging["account"])
        return _stage_and_start(launch, staging, snapshot, kept_archive, report)
    except StartFailed as failure:
        report(error=str(failure)[:600], blame=failure.blame)
    except StokerError as error:
        report(error=f"its folder could not be made. {str(error).rstrip('.')}"[:600], blame="job")
    except OSError as error:
        report(error=str(error)[:600], blame="machine")
    return 1


def remove(spool_path: str) -> int:
    launch, staging = _read(spool_path)
    become(staging["account"])
    assert staging["container"]
    Container(staging["container"], launch, lambda **_: None).remove()
    return 0


def pack() -> int:
    """Reads its orders from stdin, and writes the archive to stdout."""
    wanted = json.load(sys.stdin)
    try:
        become(wanted["account"])
        results.pack(wanted, sys.stdout.buffer)
    except (StokerError, StartFailed, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _open(path: str | None) -> IO[bytes] | None:
    return open(path, "rb") if path else None


def _read(spool_path: str) -> tuple[Launch, Staging]:
    launch = Spool(spool_path).read_launch()
    staging = launch.get("staging") if launch else None
    assert launch
    assert staging
    return launch, staging


def _stage_and_start(
    launch: Launch,
    staging: Staging,
    snapshot: IO[bytes] | None,
    kept_archive: IO[bytes] | None,
    report: Report,
) -> int:
    launching.restore_scratch_folders(launch["environment"])
    if staging["workspace"]:
        workspaces.fill(launch, staging, snapshot)
    launching.enter_folder(launch["folder"])
    container = Container(staging["container"], launch, report) if staging["container"] else None
    activation = setups.provide(launch, staging, container)
    if staging["workspace"]:
        workspaces.note_contents(staging["workspace"])
    if kept := staging.get("kept"):  # After the manifest, so that they count as what it wrote.
        remark = workspaces.restore(kept, kept_archive, launch["folder"])
        print(f"stoker: {remark}", file=sys.stderr, flush=True)
    if container:
        return container.run_job(activation)
    launch["environment"] = environment = activation.apply(launch["environment"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    launching.start(launch, partial(_replace_this_process, environment))
    return 1


def _replace_this_process(environment: dict[str, str], command: list[str]) -> None:
    os.execvpe(command[0], command, environment)


if __name__ == "__main__":
    verbs: dict[str, Callable[..., int]] = {"run": run, "remove": remove, "pack": pack}
    sys.exit(verbs[sys.argv[1]](*sys.argv[2:]))
