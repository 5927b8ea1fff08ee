"""The jobs that this worker may start without asking. It does no I/O."""

import asyncio
from collections.abc import Container
from dataclasses import replace
from itertools import accumulate

from stoker.protocol.worker import Assignment, Orders


class Successors:
    """To decline one is to drop it from here, since nothing else can start it."""

    def __init__(self) -> None:
        self.pledged: tuple[str, ...] = ()
        self._waiting: dict[str, Assignment] = {}
        self.some_wait, self.none_waits = asyncio.Event(), asyncio.Event()
        self.none_waits.set()
        self._followed: tuple[str, ...] = ()
        self._unlisted: set[str] = set()  # begun, and not yet in the server's `live`

    def obey(self, orders: Orders, runs: Container[str]) -> set[str]:
        """Returns those that were begun, though the server no longer wants them."""
        new = {
            one.id: one
            for one in accumulate(orders.successors, _in_full)
            if one.id not in self.pledged
        }
        self.pledged, self._followed, waiting = orders.pledged, orders.followed, self._waiting | new
        self._waiting = {name: waiting[name] for name in orders.pledged if name in waiting}
        if not orders.followed or self.declined(runs):  # None may pass one that was declined.
            self.decline_all()
        self._signal()
        self._unlisted.difference_update(orders.live)
        unwanted = self._unlisted.difference(orders.pledged)
        self._unlisted -= unwanted
        return unwanted

    def take_after(self, attempt_id: str) -> Assignment | None:
        """The one that is to have the place of an attempt that has succeeded."""
        if not (self._waiting and attempt_id in self._followed):
            return None
        self._unlisted.add(first := next(iter(self._waiting)))
        taken = self._waiting.pop(first)
        self._signal()
        return taken

    def is_listed(self, attempt_id: str) -> bool:
        return attempt_id not in self._unlisted

    def declined(self, runs: Container[str]) -> tuple[str, ...]:
        return tuple(one for one in self.pledged if one not in self._waiting and one not in runs)

    def decline_all(self) -> None:
        self._waiting = {}
        self._signal()

    def _signal(self) -> None:
        on, off = self.some_wait, self.none_waits
        (on if self._waiting else off).set()
        (off if self._waiting else on).clear()


def _in_full(before: Assignment, one: Assignment) -> Assignment:
    return replace(one, environment=before.environment) if one.repeats_environment else one
