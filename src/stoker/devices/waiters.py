"""Whose turn it is, among the Stokers on one host.

A freed GPU goes to the waiting user who holds fewest, then to the daemon of theirs that holds
fewest, then to whoever has gone longest without a turn. Each works this out from the same files.
"""

import os
import time
from collections.abc import Sequence

from stoker.devices.bookings import Board, Bookings, Entry, Hold
from stoker.model.machines import Want
from stoker.scheduling.starvation.policy import worth_draining


class Waiter:
    """One party's place among the waiters."""

    def __init__(self, bookings: Bookings, party: str, vram_bytes: int | None = None) -> None:
        self._bookings, self._party, self._vram_bytes = bookings, party, vram_bytes
        self._wants: tuple[Want, ...] = ()
        self._since: float | None = None
        self._hold: Hold | None = None

    @property
    def is_waiting(self) -> bool:
        return self._hold is not None

    def wait_for(self, wants: Sequence[Want], may_block: bool = True) -> None:
        """Call this every few seconds at least. With no wants, it gives up the place."""
        if not wants:
            self.leave()
        elif self._hold and tuple(wants) == self._wants:
            self._hold.show_life()
        else:
            self._since = self._since or time.time()
            with self._bookings.exclusive(may_block):
                self._wants = tuple(wants)
                self._replace(self._bookings.post(self._entry(self._since)))

    def leave(self) -> None:
        """Also when a booking begins or ends: a party that has had its turn goes to the back."""
        self._replace(None)
        self._since = None

    def owed(self, board: Board) -> dict[str, str]:
        """The GPUs that this party must leave for others, with who they are for."""
        now = time.time()
        return owed_to_others(board, self._entry(self._since or now), now)

    def _entry(self, since: float) -> Entry:
        return Entry(
            party=self._party,
            what="waiting",
            since=since,
            wants=self._wants,
            vram_bytes=self._vram_bytes,
            uid=os.geteuid(),
        )

    def _replace(self, hold: Hold | None) -> None:
        if self._hold:
            self._hold.release()
        self._hold = hold


def owed_to_others(board: Board, me: Entry, now: float) -> dict[str, str]:
    gathering = _gathering_party(board, now)

    def rank(waiter: Entry) -> tuple[bool, int, int, float]:
        by_user = {uuid for b in board.bookings if b.uid == waiter.uid for uuid in b.uuids}
        by_party = {uuid for b in board.bookings if b.party == waiter.party for uuid in b.uuids}
        return waiter.party != gathering, len(by_user), len(by_party), waiter.since

    owed: dict[str, str] = {}
    for waiter in sorted(board.waiters, key=rank):
        can_share = waiter.vram_bytes is not None and me.vram_bytes is not None
        if waiter.party != me.party and rank(waiter) < rank(me) and not can_share:
            owed |= dict.fromkeys(_claim(board, waiter, owed, now), waiter.user)
    return owed


def _gathering_party(board: Board, now: float) -> str | None:
    """The longest waiter, if several GPUs are being cleared for it.

    It goes first whatever it holds. Otherwise those who make room for it would come to hold fewer
    by doing so, and would take the last GPU back each time.
    """
    oldest = min(board.waiters, key=lambda waiter: waiter.since, default=None)
    return oldest.party if oldest and len(_claim(board, oldest, {}, now)) > 1 else None


def _claim(board: Board, waiter: Entry, taken: dict[str, str], now: float) -> list[str]:
    """The GPUs that would start one of a waiter's jobs, now or after a drain worth making."""
    for want in waiter.wants:
        candidates = [uuid for uuid in want.uuids if uuid not in taken]
        free = [uuid for uuid in candidates if not board.on(uuid)]
        if len(free) >= want.count:
            return free[: want.count]
        busy = sorted(
            (now - held[0].since, uuid) for uuid in candidates if (held := board.on(uuid))
        )
        to_drain = busy[: want.count - len(free)]
        enough = len(free) + len(to_drain) == want.count
        if enough and worth_draining(now - waiter.since, to_drain[-1][0]):
            return free + [uuid for _, uuid in to_drain]  # or newcomers would go on sharing them
    return []
