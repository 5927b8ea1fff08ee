"""One login by the system's `ssh`, with a socket on the far side that leads back to the server."""

import asyncio
import json
import os
import re
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryFile
from typing import IO, Any

from stoker.errors import Refused
from stoker.landing import MARK
from stoker.model.words import printable
from stoker.server.listeners import Listeners

_SOCKET = "./socket"  # Paths here are relative, since a socket's may have only 107 bytes.
_PLAIN_PATH = r"/[^][\\$%\n]+"  # With more, the far side could choose what it is forwarded to.
_LAST_BYTES = 4000
# These go before the user's config. Its own forwards and shared logins are not for a daemon.
_OPTIONS = (
    "BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3",
    "ControlMaster=yes", "ControlPersist=no", "ClearAllForwardings=yes", "ForwardAgent=no",
    "ForwardX11=no", "RequestTTY=no", "RemoteCommand=none", "PermitLocalCommand=no",
    "LogLevel=ERROR",
)  # fmt: skip


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    worker: str  # the only one that its tunnel admits
    target: str
    options: tuple[str, ...] = ()
    agent: str | None = None


class LoginEnded(Exception):
    def __init__(self, code: int, said: str) -> None:
        self.code, self.said = code, said

    @property
    def last_line(self) -> str:
        lines = self.said.strip().splitlines() or ["it gave no reason"]
        return printable(lines[-1].strip().rstrip("."))[:300]


class Session:
    def __init__(self, process: asyncio.subprocess.Process, errors: IO[bytes], control: Path):
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._process, self._errors, self._control = process, errors, control
        self._printed = b""  # the last line that was no message, as from `nologin`

    def send(self, data: bytes) -> None:
        if not self._input.is_closing():  # If it is, `hear` will say why.
            self._input.write(data)

    async def hear(self) -> dict[str, Any]:
        """The far side's next message. Raises `LoginEnded` if there is none."""
        while line := await self._output.readline():
            if line.startswith(MARK.encode()):
                return dict(json.loads(line[len(MARK) :]))
            self._printed = line.strip() or self._printed
        await self._process.wait()
        ending = self.ending()
        raise LoginEnded(ending.code, ending.said or self._printed.decode(errors="replace"))

    def ending(self) -> LoginEnded:
        size = os.fstat(self._errors.fileno()).st_size
        said = os.pread(self._errors.fileno(), _LAST_BYTES, max(0, size - _LAST_BYTES))
        return LoginEnded(self._process.returncode or 0, said.decode(errors="replace"))

    async def forward(self, path: str) -> None:
        if not re.fullmatch(_PLAIN_PATH, path):
            raise Refused(f"ssh cannot forward {printable(path)}. Name a plainer --home.")
        asking = await asyncio.create_subprocess_exec(
            *("ssh", "-F", os.devnull, "-S", self._control.name, "-O", "forward"),
            *("-R", f"[{path}]:{_SOCKET}", "_"),
            cwd=self._control.parent,
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=DEVNULL,
        )
        if await asking.wait():
            raise Refused(
                "Its sshd refuses the tunnel. That needs AllowTcpForwarding and "
                "AllowStreamLocalForwarding in its sshd_config, and a key that may forward."
            )


class Tunnels:
    """All tunnels end at one socket, and are told apart by the process that connects to it."""

    def __init__(self, folder: Path, listeners: Listeners) -> None:
        self._folder, self._listeners = folder, listeners

    def open_folder(self) -> Path:
        """The one that `ssh` runs in, which is emptied when it is first used."""
        self._listeners.open_for_tunnels(self._folder)
        return self._folder

    @asynccontextmanager
    async def log_in(self, login: Login, command: str) -> AsyncIterator[Session]:
        """The command must end when its input does, so that `ssh` ends if the server is killed."""
        workers = self._listeners.open_for_tunnels(self._folder)
        control = self._folder / f"control-{os.urandom(8).hex()}"
        with TemporaryFile(dir=self._folder) as errors:
            process = await self._start(login, command, control.name, errors)
            workers[process.pid] = login.worker
            try:
                yield Session(process, errors, control)
            finally:
                del workers[process.pid]
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with any that it jumps through
                control.unlink(missing_ok=True)

    async def _start(
        self, login: Login, command: str, control: str, errors: IO[bytes]
    ) -> asyncio.subprocess.Process:
        variables = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
        if login.agent and os.path.exists(login.agent):
            variables["SSH_AUTH_SOCK"] = login.agent
        try:
            return await asyncio.create_subprocess_exec(
                *("ssh", "-S", control, *(f"-o{option}" for option in _OPTIONS), *login.options),
                *("--", login.target, command),
                cwd=self._folder,
                env=variables,
                stdin=PIPE,
                stdout=PIPE,
                stderr=errors,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise Refused("The server has no `ssh`. Install OpenSSH's client there.") from None
