"""Keeps a tunnel to each machine of a pool whose server has no public address."""

import asyncio
import json
import shlex
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from stoker.errors import StokerError
from stoker.landing import MARK
from stoker.model.pools import Sighting
from stoker.providers.base import DOOR_ACCOUNT, Door
from stoker.server.auth.vault import Vault
from stoker.server.tunnels.ssh import Login, LoginEnded, Tunnels
from stoker.textfiles import write_atomically

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_SOCKET = f"/home/{DOOR_ACCOUNT}/socket"
MACHINES_URL = f"tunnel:{_SOCKET}"
_COMMAND = f"rm -f {_SOCKET}; echo {shlex.quote(MARK + json.dumps({}))}; exec cat"
_PAUSE_S = 2
_OPTIONS = (
    "IdentitiesOnly=yes", "IdentityAgent=none", "StrictHostKeyChecking=yes", "CheckHostIP=no",
    "GlobalKnownHostsFile=/dev/null", "UpdateHostKeys=no", "HostKeyAlgorithms=ssh-ed25519",
)  # fmt: skip


class MachineTunnels:
    """Its keys follow from the server's own, so none is stored, and a standby has the same."""

    def __init__(
        self, tunnels: Tunnels, vault: Vault, pool: str, say: Callable[[str], Awaitable[None]]
    ) -> None:
        self._tunnels, self._vault, self._pool, self._say = tunnels, vault, pool, say
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}  # by machine and address

    def door_for(self, machine: str) -> Door:
        return Door(host_key=_private(self._key(machine)), pool_key=_public(self._key("")))

    def keep(self, sightings: Iterable[Sighting]) -> None:
        """To these machines, and to no others."""
        wanted = {(s.launch_id, s.address) for s in sightings if s.address and s.state == "running"}
        for gone in self._tasks.keys() - wanted:
            self._tasks.pop(gone).cancel()
        for new in wanted - self._tasks.keys():
            self._tasks[new] = asyncio.create_task(self._keep_open(*new))

    async def _keep_open(self, machine: str, address: str) -> None:
        known: set[str] = set()
        while True:
            try:
                await self._hold(machine, address)
            except (LoginEnded, StokerError, OSError, ValueError) as error:
                cause = error.last_line if isinstance(error, LoginEnded) else str(error)
                if cause not in known:
                    known.add(cause)
                    with suppress(StokerError):
                        await self._say(f"No tunnel to {machine} for now: {cause.rstrip('.')}.")
            await asyncio.sleep(_PAUSE_S)

    async def _hold(self, machine: str, address: str) -> None:
        folder = self._tunnels.open_folder()
        key, hosts = folder / f"{machine}.key", folder / f"{machine}.hosts"
        own = (f"IdentityFile=./{key.name}", f"UserKnownHostsFile=./{hosts.name}")
        options = (f"-o{one}" for one in (*_OPTIONS, *own, f"HostKeyAlias={machine}"))
        login = Login(worker=machine, target=f"{DOOR_ACCOUNT}@{address}", options=tuple(options))
        try:
            write_atomically(key, _private(self._key("")), private=True)
            hosts.write_text(f"{machine} {_public(self._key(machine))}\n")
            async with self._tunnels.log_in(login, _COMMAND) as session:
                await session.hear()
                await session.forward(_SOCKET)
                await session.hear()
        finally:
            key.unlink(missing_ok=True)
            hosts.unlink(missing_ok=True)

    def _key(self, machine: str) -> "Ed25519PrivateKey":
        """A machine's host key, or with no name the pool's key for logging in."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        seed = self._vault.sign(f"ssh {self._pool} {machine}")
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed))


def _private(key: "Ed25519PrivateKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def _public(key: "Ed25519PrivateKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
