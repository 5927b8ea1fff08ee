"""The sockets that the server answers on."""

import asyncio
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from stoker.errors import Refused
from stoker.server.connections import ServerProtocol
from stoker.server.splicing import SplicingProtocol
from stoker.settings import Settings


@dataclass(frozen=True, slots=True)
class Listener:
    socket: socket.socket
    certificate: str | None = None
    key: str | None = None
    is_self_signed: bool = False
    tunnels: dict[int, str] | None = None  # each one's worker, by the session of its `ssh`

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        host = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(host, host)
        return f"http{'s' * bool(self.certificate)}://{f'[{host}]' if ':' in host else host}:{port}"


class Listeners:
    """The sockets that the server serves. A personal daemon opens a port only for its dashboard."""

    def __init__(self, listeners: list[Listener], port_file: Path) -> None:
        self._listeners, self._port_file = listeners, port_file
        self._unserved: asyncio.Queue[Listener] = asyncio.Queue()
        self._tunnels: dict[int, str] | None = None
        for listener in listeners:
            self._unserved.put_nowait(listener)

    def web_address(self, port: int = 0) -> str:
        """Opens a port on loopback if there is none, or not the one asked for."""
        tcp = [one for one in self._listeners if one.socket.family != socket.AF_UNIX]
        if found := [one for one in tcp if port in (0, one.socket.getsockname()[1])]:
            return found[-1].url
        try:
            listener = Listener(socket.create_server(("127.0.0.1", port)))
            self._port_file.write_text(str(listener.socket.getsockname()[1]))
        except OSError as error:
            raise Refused(f"Cannot open port {port}: {error.strerror}. Try another.") from None
        self._listeners = [*self._listeners, listener]
        self._unserved.put_nowait(listener)
        return listener.url

    def open_for_tunnels(self, folder: Path) -> dict[int, str]:
        """Listens at `socket` in a folder that it empties first. Returns `Listener.tunnels`."""
        if self._tunnels is None:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700)
            short = os.open(folder, os.O_PATH)  # The whole path may be too long to bind.
            link = socket.create_server(f"/proc/self/fd/{short}/socket", family=socket.AF_UNIX)
            os.close(short)
            self._tunnels = {}
            self._unserved.put_nowait(Listener(link, tunnels=self._tunnels))
        return self._tunnels

    @property
    def own_certificate(self) -> str | None:
        """The server's certificate in PEM form, if it is self-signed."""
        own = (one.certificate for one in self._listeners if one.is_self_signed)
        return next((Path(path).read_text() for path in own if path), None)

    def reopen(self) -> None:
        """Opens the same port as before a restart, so that open pages find the daemon again."""
        with suppress(OSError, ValueError, OverflowError, Refused):
            self.web_address(int(self._port_file.read_text()))

    async def serve(self, app: ASGIApp, settings: Settings) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(_serve(app, await self._unserved.get(), settings))


class _CrashOnlyServer(uvicorn.Server):
    """Ignores signals, so that every stop is a crash and recovery is always exercised."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        """Renews the Date header. Uvicorn's own also looks for a stop, ten times a second."""
        while not await self.on_tick(0):
            await asyncio.sleep(1)


async def _serve(app: ASGIApp, listener: Listener, settings: Settings) -> None:
    protocol = partial(ServerProtocol, header_limit=settings.header_limit, tunnels=listener.tunnels)
    config = uvicorn.Config(
        app,
        http=protocol,  # type: ignore[arg-type]
        interface="asgi3",
        ssl_certfile=listener.certificate,
        ssl_keyfile=listener.key,
        ws=SplicingProtocol,
        ws_max_size=settings.body_limit,
        ws_ping_interval=None,  # Workers report often enough.
        ws_per_message_deflate=False,
        workers=1,
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        headers=[("X-Content-Type-Options", "nosniff")],
        access_log=False,
        log_config=None,
        log_level="warning",
    )
    await _CrashOnlyServer(config).serve([listener.socket])
