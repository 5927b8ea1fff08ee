"""What the server learns from a connection itself, before it reads a request."""

import asyncio
import os
import select
import socket
import struct
from typing import Any

from stoker.server.limits.headers import HeaderLimitProtocol

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class ServerProtocol(HeaderLimitProtocol):
    def __init__(self, *arguments: Any, tunnels: dict[int, str] | None, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._tunnels = tunnels

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        link = transport.get_extra_info("socket")
        if _has_hung_up(link):
            # Its client gave up on a frozen server, and the user may since have submitted again.
            transport.abort()
        elif link.family == socket.AF_UNIX:  # The kernel vouches for the caller's uid.
            answer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, uid, _ = _CREDENTIALS.unpack(answer)
            self.app_state = {**self.app_state, **self._about(pid, uid)}

    def _about(self, pid: int, uid: int) -> dict[str, object]:
        """A tunnel's `ssh` has the server's own uid, which must not vouch for the far side."""
        if self._tunnels is None:
            return {"peer_uid": uid, "peer_pid": pid or None}
        try:
            return {"tunnel_of": self._tunnels[os.getsid(pid)]}
        except (OSError, KeyError):
            return {"tunnel_of": ""}


def _has_hung_up(link: socket.socket | None) -> bool:
    if link is None or link.fileno() < 0:
        return True
    poller = select.poll()
    poller.register(link.fileno(), select.POLLRDHUP)
    return bool(poller.poll(0))
