"""WebSockets whose frames go straight to another, with no task or queue in between.

That shortens a keystroke's echo. It also bounds memory under the older uvicorns that we allow,
whose sends never wait for a slow reader.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import WebSocket
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from stoker.client.addresses import keep_alive


class SplicingProtocol(WebSocketsSansIOProtocol):
    peer: "SplicingProtocol | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.app_state = {**self.app_state, "protocol": self}
        with suppress(OSError):  # A viewer that has vanished must come to count as detached.
            keep_alive(transport.get_extra_info("socket"))

    def handle_text(self, event: Frame) -> None:
        self.peer.send_frame(event) if self.peer else super().handle_text(event)

    def handle_bytes(self, event: Frame) -> None:
        self.peer.send_frame(event) if self.peer else super().handle_bytes(event)

    def handle_cont(self, event: Frame) -> None:
        self.peer.send_frame(event) if self.peer else super().handle_cont(event)

    def send_frame(self, frame: Frame) -> None:
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self.conn.send_frame(frame)
            self.transport.writelines(self.conn.data_to_send())

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.peer:
            self.peer.read_on()

    def read_on(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()


@contextmanager
def spliced(one: WebSocket, other: WebSocket) -> Iterator[None]:
    """Meanwhile, all that either's `receive` gives is what came before, and its disconnection."""
    ends: list[SplicingProtocol] = [one.state.protocol, other.state.protocol]
    ends[0].peer, ends[1].peer = ends[1], ends[0]
    try:
        yield
    finally:
        for end in ends:
            end.peer = None
            end.read_on()
