"""`python -m stoker.staging run SPOOL FD | enter SPOOL COMMAND... | remove SPOOL | pack`.

Everything is imported, and the spool is read, before privileges drop. No path that a user chose is
touched until they have.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import IO

from stoker.errors import StokerError
from stoker.staging import data, results, setups, workspaces
from stoker.staging.accounts import become, hand_over_streams, keep_through_logout
from stoker.staging.activation import Activation
from stoker.staging.containers import Container
from stoker.supervisor import launching
from stoker.supervisor.entering import CANNOT_RUN
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import Launch, OutputFile, Spool, Staging, is_in_gang
from stoker.supervisor.stager import ENTRY
from stoker.supervisor.warm import CHANNEL_VARIABLE

_AHEAD_NICENESS = 10


class _Link:
    """To the supervisor."""

    def __init__(self, descriptor: int, launch: Launch) -> None:
        self._descriptor, self._launch = descriptor, launch
        os.set_inheritable(descriptor, False)

    def report(self, file: int | None = None, **facts: object) -> None:
        if file is not None:
            with socket.socket(fileno=os.dup(self._descriptor)) as link:
                socket.send_fds(link, [b"{}\n"], [file])
        with open(self._descriptor, "w", closefd=False) as lines:
            print(json.dumps(facts), file=lines)

    def await_other_ranks(self) -> None:
        if is_in_gang(self._launch):
            self.report(is_ready=True)
            os.read(self._descriptor, 1)
            self.report()  # This fails if the socket has closed because the supervisor is gone.

    def offer_to_fork(self, variables: dict[str, str]) -> dict[str, str]:
        """Exits if the supervisor starts the call from a warm process."""
        if not self._launch.get("may_be_warm"):
            return variables
        self.report(variables=variables)
        if os.read(self._descriptor, 1):
            os._exit(0)
        return variables | {CHANNEL_VARIABLE: os.environ[CHANNEL_VARIABLE]}


def run(spool_path: str, descriptor: str) -> int:
    launch, staging = _read(spool_path)
    link = _Link(int(descriptor), launch)
    if launch.get("terminal"):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C during a set-up is no crash.
    try:
        kept = staging.get("kept")
        snapshot, kept_archive = (
            _open(staging["snapshot"]),
            _open(kept["archive"] if kept else None),
        )
        inputs = [file for path in staging.get("inputs", ()) if (file := _open(path))]
        keep_through_logout(staging["account"])
        if launch.get("terminal"):
            hand_over_streams(staging["account"])
        become(staging["account"])
        _make_folder(launch, staging, snapshot, inputs)
        if staging.get("is_ahead"):
            return _prepare(launch, staging)
        return _stage_and_start(launch, staging, kept_archive, link)
    except StartFailed as failure:
        link.report(error=str(failure)[:600], blame=failure.blame)
    except StokerError as error:
        link.report(
            error=f"its folder could not be made. {str(error).rstrip('.')}"[:600], blame="job"
        )
    except OSError as error:
        link.report(error=str(error)[:600], blame="machine")
    return 1


def enter(spool_path: str, *command: str) -> int:
    launch, staging = _read(spool_path)
    entry = json.loads(os.environ[ENTRY])
    activation = Activation(**entry["activation"] or {})
    try:
        hand_over_streams(staging["account"])
        become(staging["account"])
        if spec := staging["container"]:
            container = Container(spec, launch, lambda **_: None)
            container.enter(list(command), activation, entry["variables"])
        launch["command"] = list(command)
        _start(launch, activation.apply(launch["environment"] | entry["variables"]))
    except (StartFailed, OSError) as error:
        print(f"stoker: The command could not start: {error}.", file=sys.stderr)
    return CANNOT_RUN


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


def _make_folder(
    launch: Launch, staging: Staging, snapshot: IO[bytes] | None, inputs: list[IO[bytes]]
) -> None:
    """A later attempt finds its inputs as it left them."""
    launching.restore_scratch_folders(launch["environment"])
    folder, workspace = launch["folder"], staging["workspace"]
    is_new = bool(workspace and not workspaces.is_filled(workspace))
    if workspace:
        workspaces.fill(launch, staging, snapshot)
    launching.enter_folder(folder)
    for archive in inputs:
        data.place_input(archive, folder, is_new, staging.get("is_repeat", False))
    for path, place in staging.get("links", ()):
        data.link_mount(path, place, folder)


def _prepare(launch: Launch, staging: Staging) -> int:
    """For a job that still waits. Returns 0 if its folder is then ready for it."""
    os.nice(_AHEAD_NICENESS)
    if staging["container"]:
        Container(staging["container"], launch, lambda **_: None).pull()
    if not staging["workspace"] or (staging["container"] and staging["setup"]):
        return 1
    setups.provide(launch, staging, None)
    workspaces.note_contents(staging["workspace"])
    return 0


def _stage_and_start(
    launch: Launch,
    staging: Staging,
    kept_archive: IO[bytes] | None,
    link: _Link,
) -> int:
    for wanted in filter(None, [launch.get("output_file"), launch.get("error_file")]):
        with _open_output(wanted) as file:
            link.report(file.fileno())
    print(staging.get("said_ahead", ""), end="", file=sys.stderr, flush=True)
    container = (
        Container(staging["container"], launch, link.report) if staging["container"] else None
    )
    activation = setups.provide(launch, staging, container)
    if staging["setup"]:
        link.report(activation=asdict(activation))
    if staging["workspace"]:
        workspaces.note_contents(staging["workspace"])
    if kept := staging.get("kept"):  # After the manifest, so that they count as what it wrote.
        remark = workspaces.restore(kept, kept_archive, launch["folder"])
        print(f"stoker: {remark}", file=sys.stderr, flush=True)
    if staging["workspace"] and is_in_gang(launch):
        workspaces.note_found(staging["workspace"])
    if container:
        return container.run_job(activation, link.await_other_ranks)
    link.await_other_ranks()
    _start(launch, link.offer_to_fork(activation.apply(launch["environment"])))
    return 1


def _open_output(wanted: OutputFile) -> IO[bytes]:
    """It does not block, so that a FIFO with no reader fails and stalls nothing."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    try:
        os.makedirs(os.path.dirname(wanted["path"]) or ".", exist_ok=True)
        descriptor = os.open(wanted["path"], flags | (0 if wanted["append"] else os.O_TRUNC), 0o666)
    except OSError as error:
        cause = f"its output file, {wanted['path']}, cannot be written ({error.strerror})"
        raise StartFailed(cause, "job") from None
    if any(os.path.sameopenfile(descriptor, own) for own in (1, 2)):
        raise StartFailed(f"its output file, {wanted['path']}, is its own output", "job")
    return open(descriptor, "ab")


def _start(launch: Launch, environment: dict[str, str]) -> None:
    launch["environment"] = environment
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    launching.start(launch, partial(_replace_this_process, environment))


def _replace_this_process(environment: dict[str, str], command: list[str]) -> None:
    os.execvpe(command[0], command, environment)


if __name__ == "__main__":
    verbs: dict[str, Callable[..., int]] = {one.__name__: one for one in (run, enter, remove, pack)}
    sys.exit(verbs[sys.argv[1]](*sys.argv[2:]))
