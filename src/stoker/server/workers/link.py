"""One worker's connection, and whether that worker is still at its other end."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import WebSocket

from stoker.aio import race
from stoker.model.access import Caller
from stoker.model.machines import Machine
from stoker.server.workers.orders import OrderTracker

_ANSWER_PATIENCE_S = 2.0  # for a worker whose name a newcomer claims
_CONTEST_S = 30.0


@dataclass(slots=True)
class Link:
    socket: WebSocket
    caller: Caller
    name: str
    machine: Machine
    is_personal: bool
    tracker: OrderTracker
    ousted_another_at: float = -math.inf
    news: asyncio.Event = field(default_factory=asyncio.Event)
    refreshed: asyncio.Event = field(default_factory=asyncio.Event)
    heard: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    def ask_for_readings(self) -> None:
        self.tracker.refresh += 1
        self.refreshed.clear()
        self.news.set()

    async def answers(self) -> bool:
        self.heard.clear()
        self.ask_for_readings()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_PATIENCE_S):
                await race(self.heard.wait(), self.closed.wait())
        return self.heard.is_set() and not self.closed.is_set()

    def is_surely_replaced_by(self, machine: Machine) -> bool:
        """Whether the newcomer is this same home in this same boot, which has only one worker."""
        ours, theirs = ((m.spool_id, m.home_inode, m.boot_id) for m in (self.machine, machine))
        is_contested = time.monotonic() < self.ousted_another_at + _CONTEST_S
        return ours == theirs and machine.home_inode is not None and not is_contested
