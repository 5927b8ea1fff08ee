"""The server's half of a talk with `stoker.landing`."""

import asyncio
import io
import json
import shlex
import sys
import zipfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import stoker
from stoker.errors import Refused
from stoker.landing import MODULES
from stoker.model.hosts import Host
from stoker.model.words import printable
from stoker.server.pools import packaging
from stoker.server.tunnels.ssh import Login, LoginEnded, Session, Tunnels

_OWN_PYTHON = "{}.{}".format(*sys.version_info)
_NOT_LINUX, _NO_PYTHON, _SSH_FAILED = 90, 91, 255
# The server's own version comes first, as it then needs no package index.
_PYTHONS = " ".join(
    [
        f"python{_OWN_PYTHON} python3",
        *(f"python3.{minor}" for minor in range(11, 20)),
        '"$HOME"/.local/bin/python3* "$HOME"/*conda*/bin/python3 "$HOME"/*forge*/bin/python3',
        "/opt/conda/bin/python3",
    ]
)
_IS_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 11))"
_LOAD = (
    "import runpy, sys, tempfile; file = tempfile.TemporaryFile(buffering=0); "
    "file.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))); "
    "sys.path.insert(0, '/proc/self/fd/%d' % file.fileno()); "
    "runpy.run_module('stoker.landing', run_name='__main__')"
)


class Landing:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def hear(self) -> dict[str, Any]:
        """Its next message, after sending the package if it asks. Raises its error."""
        while "abi" in (message := await self._session.hear()):
            package = await asyncio.to_thread(packaging.package_with_libraries, message["abi"])
            self._session.send(_sized(package))
        if error := message.get("error"):
            ending = self._session.ending()
            said = f" It printed: {ending.last_line}." if ending.said.strip() else ""
            raise Refused(f"{printable(error)[:500].rstrip('.')}.{said}")
        return message

    async def open_tunnel(self) -> str:
        """Returns the worker's folder."""
        message = await self.hear()
        await self._session.forward(message["socket"])
        return printable(message["folder"])


@asynccontextmanager
async def land(tunnels: Tunnels, host: Host, order: dict[str, Any]) -> AsyncIterator[Landing]:
    """Any failure comes out as `Refused`, with its cause and its fix."""
    options = ("-F", host.ssh_config) if host.ssh_config else ()
    login = Login(worker=host.name, target=host.target, options=options, agent=host.ssh_agent)
    build = await asyncio.to_thread(packaging.build_id)
    order = order | {"build": build, "requirements": packaging.requirements()}
    order |= {"python": _OWN_PYTHON, "home": host.home}
    try:
        async with tunnels.log_in(login, _command(host.python)) as session:
            session.send(_sized(_program()) + json.dumps(order).encode() + b"\n")
            await (landing := Landing(session)).hear()
            yield landing
    except LoginEnded as ending:
        raise Refused(_explain(ending, host, shlex.join(["ssh", *options, host.target]))) from None


def _command(python: str | None) -> str:
    """One line, which any login shell reads alike. It starts in the account's home."""
    chosen = python and shlex.quote(python.removeprefix("~/"))
    script = (
        f'[ "$(uname)" = Linux ] || exit {_NOT_LINUX}; for p in {chosen or _PYTHONS}; do '
        '"$p" -Ic "$1" >/dev/null 2>&1 && exec "$p" -Ic "$0"; done; '
        f"{chosen or 'python3'} -V >&2; exit {_NO_PYTHON}"
    )
    return shlex.join(["sh", "-c", script, _LOAD, _IS_NEW_ENOUGH])


@cache
def _program() -> bytes:
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in MODULES:
            source = Path(stoker.__file__).parent / f"{name}.py"
            archive.writestr(f"stoker/{name}.py", source.read_bytes())
    return out.getvalue()


def _sized(data: bytes) -> bytes:
    return b"%d\n%b" % (len(data), data)


def _explain(ending: LoginEnded, host: Host, by_hand: str) -> str:
    said, last = ending.said, ending.last_line
    if ending.code == _NOT_LINUX:
        return "It does not run Linux, which a worker needs."
    if ending.code == _NO_PYTHON:
        found = f"has {last}" if last.startswith("Python ") else f"cannot run Python ({last})"
        return (
            f"It {found}, and a worker needs Python 3.11 or newer. Install one there, as with "
            "`uv python install`, or name one with --python PATH."
        )
    if ending.code == 0 and host.python:
        return f"{host.python} did not behave as Python does. Name another with --python."
    if ending.code != _SSH_FAILED:
        return f"Its login ended early: {last}. Check that this works: {by_hand} true"
    if "HOST IDENTIFICATION HAS CHANGED" in said:
        return (
            "Its host key has changed, so it may be another machine. If it was reinstalled, "
            f"`{by_hand}` on the server says how to forget the old key."
        )
    if "Host key verification failed" in said:
        return f"Its host key is not known. Check and accept it once, on the server: {by_hand}"
    if "Permission denied (" in said or "Too many authentication failures" in said:
        return (
            "The login was refused. The server's account needs a key that asks for no password: "
            f"add one with `ssh-copy-id{by_hand.removeprefix('ssh')}`, "
            "or unlock one with `ssh-add`."
        )
    return f"ssh failed: {last}. Check that this works on the server: {by_hand}"
