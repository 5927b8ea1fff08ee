"""Starting the job's first process, and saying why that failed."""

import errno
import fcntl
import os
import shutil
import subprocess
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar

from stoker.supervisor import processes
from stoker.supervisor.limits import Limits
from stoker.supervisor.spool import Launch

_SHELL_CHARACTERS = frozenset(" \t\n|&;<>()$`\\\"'*?[#~=")
_SCRATCH_VARIABLES = ("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR")
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


T = TypeVar("T")


class StartFailed(Exception):
    def __init__(
        self, cause: str, blame: Literal["job", "machine", "folder"] | None = None
    ) -> None:
        super().__init__(cause)
        self.blame = blame


def start(launch: Launch, spawn: Callable[[list[str]], T]) -> T:
    """`spawn` either forks or replaces this process."""
    enter_folder(launch["folder"])
    restore_scratch_folders(launch["environment"])
    command = launch["command"]
    find = partial(shutil.which, command[0], path=launch["environment"].get("PATH", os.defpath))
    if needs_shell(command) and not find():
        command = [SHELL, "-c", command[0]]
    try:
        return spawn(command)
    except subprocess.SubprocessError:
        raise StartFailed(
            "it could not be put under its CPU and memory limits", "machine"
        ) from None
    except OSError as error:
        program = find()
        if error.errno == errno.ENOEXEC and program and b"\0" not in _first_line(program):
            return spawn([SHELL, program, *command[1:]])  # A script with no #!, as shells allow.
        raise StartFailed(_diagnose(error, command[0], program)) from None


def spawner(
    launch: Launch, limits: Limits, stdin: int, stdout: int, stderr: int
) -> Callable[..., subprocess.Popen[Any]]:
    """Starts a process of the job, in a session of its own. It takes what `Popen` takes."""
    steps = [
        *([limits.enter] if limits.needs_entering else []),
        *([_take_terminal] if os.isatty(stdin) else []),
        *([processes.let_siblings_trace] if processes.only_ancestors_may_trace() else []),
    ]

    def take_steps() -> None:
        for step in steps:
            step()

    return partial(
        subprocess.Popen,
        umask=launch["umask"],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=take_steps if steps else None,  # Without one, the start is quicker.
    )


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def needs_shell(command: list[str]) -> bool:
    return len(command) == 1 and bool(_SHELL_CHARACTERS.intersection(command[0]))


def enter_folder(folder: str) -> None:
    try:
        os.chdir(folder)
    except FileNotFoundError:
        raise StartFailed(f"its folder, {folder}, does not exist") from None
    except OSError as error:
        raise StartFailed(f"its folder, {folder}, cannot be entered ({error.strerror})") from None


def restore_scratch_folders(environment: dict[str, str]) -> None:
    """A logout may remove them while the job waits. One that cannot be made again is unset."""
    for name in _SCRATCH_VARIABLES:
        folder = environment.get(name, "")
        if os.path.isabs(folder):
            with suppress(OSError):
                os.makedirs(folder, 0o700, exist_ok=True)
            if not os.access(folder, os.W_OK):
                del environment[name]


def _diagnose(error: OSError, name: str, program: str | None) -> str:
    if error.errno == errno.ENOENT and program:
        return _diagnose_interpreter(name, _first_line(program))
    if error.errno == errno.ENOENT and "/" in name:
        return f"the program {name!r} was not found in {os.getcwd()}"
    if error.errno == errno.ENOENT:
        hint = f". It is in the job's folder, so write ./{name}" if os.path.isfile(name) else ""
        if "=" in name:
            hint = f". To set a variable, use --env {name}"
        return f"the program {name!r} was not found on PATH{hint}"
    if error.errno == errno.EACCES and os.path.isfile(name):
        return f"{name!r} is not executable. Run chmod +x on it, or put its interpreter first"
    return f"{name!r} cannot be run ({error.strerror})"


def _diagnose_interpreter(name: str, first_line: bytes) -> str:
    if not first_line.startswith(b"#!"):
        return f"{name!r} needs a loader that is missing. Was it built for another system?"
    if first_line.endswith(b"\r\n"):
        return f"{name!r} has Windows line endings. Convert it with dos2unix"
    return f"the interpreter of {name!r}, {os.fsdecode(first_line[2:].strip())}, was not found"


def _first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:
        return b"\0"
