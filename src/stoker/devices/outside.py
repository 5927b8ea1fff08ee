"""Deciding how much of a GPU is in use outside Stoker, and whether that keeps jobs off it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stoker.devices.attribution import Occupancy
from stoker.devices.bookings import Entry
from stoker.devices.readings import Reading
from stoker.model.machines import OutsideProcess, OutsideUse

BUSY_PERCENT = 5

# The driver's figures trail a job's end by up to a second. That must not start a quiet period.
SETTLING_S = 2.0


@dataclass(slots=True)
class OutsideWatch:
    """Follows one GPU. Times are monotonic."""

    quiet_period_s: float
    tolerance_bytes: int
    released_at: float = -math.inf  # when a booking on it last ended
    present: tuple[OutsideProcess, ...] = ()
    _blocks_now: bool = False
    _last_blockers: tuple[OutsideProcess, ...] = ()
    _quiet_at: float = -math.inf
    _peaks: deque[tuple[float, int]] = field(default_factory=deque)  # sizes fall with time
    _idle_since: dict[int | None, float] = field(default_factory=dict)

    def update(
        self, reading: Reading, occupancy: Occupancy, bookings: Sequence[Entry], read_at: float
    ) -> None:
        settling = self.is_settling(read_at)
        present = occupancy.outside + _untraced_outsiders(reading, occupancy, bookings)
        if not bookings and not settling:
            present = _with_card_util(present, reading, occupancy)
        # Only what holds memory, and cannot be a job of Stoker's in flux, is likely to come back.
        seen_before = {process.pid for process in self.present}
        doubtful = [
            p for p in occupancy.untraced if settling or (bookings and p.pid not in seen_before)
        ]
        doubtful_pids = {process.pid for process in doubtful}
        lasting = [p for p in present if (p.pid or p.vram_bytes) and p.pid not in doubtful_pids]
        self.present = self._with_idleness(present, reading, read_at)
        self._blocks_now = self._blocks(present, reading)
        self._note_peak(_held_bytes(lasting), read_at)
        if self._blocks(lasting, reading):
            self._last_blockers, self._quiet_at = self.present, read_at + self.quiet_period_s

    def is_settling(self, now: float) -> bool:
        return now < self.released_at + SETTLING_S

    def blocking_use(self, now: float) -> OutsideUse | None:
        if self._blocks_now:
            return OutsideUse(processes=self.present)
        if now < self._quiet_at:
            return OutsideUse(processes=self._last_blockers, quiet_left_s=self._quiet_at - now)
        return None

    def peak_bytes(self, now: float) -> int:
        """The most that outsiders hold now, or have held within the quiet period."""
        while self._peaks and self._peaks[0][0] + self.quiet_period_s <= now:
            self._peaks.popleft()
        return max(_held_bytes(self.present), self._peaks[0][1] if self._peaks else 0)

    def _note_peak(self, size: int, at: float) -> None:
        while self._peaks and self._peaks[-1][1] <= size:
            self._peaks.pop()
        self._peaks.append((at, size))

    def _with_idleness(
        self, present: list[OutsideProcess], reading: Reading, now: float
    ) -> tuple[OutsideProcess, ...]:
        idle = [p.pid for p in present if (reading.util if p.util is None else p.util) == 0]
        since = self._idle_since = {pid: self._idle_since.get(pid, now) for pid in idle}
        return tuple(
            replace(p, idle_s=now - since[p.pid]) if p.pid in since else p for p in present
        )

    def _blocks(self, processes: Sequence[OutsideProcess], reading: Reading) -> bool:
        if not processes:
            return False
        if reading.exclusive and any(process.pid for process in processes):
            return True  # However small it is, the card takes no other.
        if reading.vram_used_bytes is None and any(p.vram_bytes is None for p in processes):
            return True  # Nothing shows that it is small.
        busy = sum(process.util or 0 for process in processes) >= BUSY_PERCENT
        return busy or _held_bytes(processes) >= self.tolerance_bytes


def may_be_booked_use(reading: Reading, occupancy: Occupancy, bookings: Sequence[Entry]) -> bool:
    """Whether the card's untraced use could well be that of its bookings."""
    if any(booking.vram_bytes is None for booking in bookings):
        return True
    if any(p.vram_bytes is None for group in occupancy.booked.values() for p in group):
        return True
    foreign_pids = reading.processes is None or any(p.pid for p in occupancy.untraced)
    return bool(bookings) and foreign_pids and not occupancy.booked


def _untraced_outsiders(
    reading: Reading, occupancy: Occupancy, bookings: Sequence[Entry]
) -> list[OutsideProcess]:
    return [] if may_be_booked_use(reading, occupancy, bookings) else occupancy.untraced


def _held_bytes(processes: Sequence[OutsideProcess]) -> int:
    return sum(process.vram_bytes or 0 for process in processes)


def _with_card_util(
    present: list[OutsideProcess], reading: Reading, occupancy: Occupancy
) -> list[OutsideProcess]:
    """With none of ours on a card, all of its load is outside load, whoever the driver lists."""
    explained = sum(process.util or 0 for process in present) >= BUSY_PERCENT
    if explained or occupancy.booked or (reading.util or 0) < BUSY_PERCENT:
        return present
    has_desktop = occupancy.desktop_bytes is not None
    if not present:
        return [] if has_desktop else [OutsideProcess(pid=None, util=reading.util)]
    *rest, last = present  # Unlisted use, if there is any, comes last.
    if has_desktop and last.util is not None:
        return present
    return [*rest, replace(last, util=reading.util)]
