"""One GPU over time: who is on it, whether it can be shared, and any fault."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from stoker.devices.attribution import Occupancy
from stoker.devices.bookings import Entry
from stoker.devices.outside import BUSY_PERCENT, OutsideWatch, may_be_booked_use
from stoker.devices.readings import GpuProcess, Reading
from stoker.model import statistics
from stoker.model.machines import Gpu, Neighbour
from stoker.model.statistics import DeviceKind

FOREIGN_PIDS = "the driver's pids mean nothing here, as in a container, so use cannot be traced"
NO_SIZES = "the driver does not say how much memory each process holds"


@dataclass(frozen=True, slots=True)
class Share:
    """One job's part of a card at one moment. None is unknown."""

    vram_bytes: int | None = None
    util: int | None = None
    idle: bool = False  # known to be so


@dataclass(frozen=True, slots=True)
class WholeCard:
    """What the driver says only of a whole card, at one moment."""

    power_w: float | None = None
    sm_activity: float | None = None
    tensor_activity: float | None = None
    is_shared: bool = False


@dataclass(slots=True)
class Card:
    outside: OutsideWatch
    reading: Reading | None = None
    occupancy: Occupancy = field(default_factory=Occupancy)
    bookings: Sequence[Entry] = ()  # as they were at the reading
    strays: dict[str, int] = field(default_factory=dict)  # job ids, by booking key
    hides_sizes: bool = False
    read_at: float = -math.inf
    outsiders_since: dict[int | None, float] = field(default_factory=dict)  # by pid

    def update(
        self,
        reading: Reading,
        occupancy: Occupancy,
        bookings: Sequence[Entry],
        our_jobs: dict[str, int],
        read_at: float,
    ) -> None:
        self.reading, self.occupancy, self.bookings = reading, occupancy, bookings
        self.read_at = read_at
        here = {booking.key for booking in bookings}
        self.strays = {k: our_jobs[k] for k in occupancy.booked if k in our_jobs and k not in here}
        if computing := [p for p in reading.processes or () if not p.graphics_only]:
            self.hides_sizes = all(process.vram_bytes is None for process in computing)
        known = self.outsiders_since
        self.outsiders_since = {p.pid: known.get(p.pid, time.time()) for p in occupancy.outside}
        self.outside.update(reading, occupancy, bookings, read_at)

    def is_fresh(self, for_s: float) -> bool:
        """Whether the reading is recent, and shows no process of a job that has ended since."""
        reading = self.reading
        if reading is None or time.monotonic() > self.read_at + for_s:
            return False
        return self.read_at > self.outside.released_at or reading.processes == []

    def shows_foreign_pids(self) -> bool:
        """Whether it is booked and has processes, none of which can be traced to a booking."""
        occupancy = self.occupancy
        return (
            bool(self.bookings) and not occupancy.booked and any(p.pid for p in occupancy.untraced)
        )

    def share_of(self, key: str, pids_are_foreign: bool) -> Share:
        reading, occupancy = self.reading, self.occupancy
        if reading is None or reading.problem:
            return Share()
        processes = occupancy.booked.get(key, [])
        hidden = occupancy.untraced and may_be_booked_use(reading, occupancy, self.bookings)
        if not processes and (
            reading.processes is None or hidden or pids_are_foreign or self._may_have_proxy(key)
        ):
            return Share(idle=reading.util == 0)
        sizes = [process.vram_bytes for process in processes]
        util = self._util_of(processes, reading)
        vram_bytes = None if None in sizes else sum(filter(None, sizes))
        # The card's figure covers as little as 1/6 s, and misses bursts that a process's catches.
        worked = any(process.util for process in processes)
        return Share(vram_bytes, util, idle=not worked and 0 in (util, reading.util))

    def whole(self, key: str, kind: DeviceKind | None) -> WholeCard:
        if self.reading is None or self.reading.problem or kind is None:
            return WholeCard()
        figures, occupancy = self.reading.figures, self.occupancy
        has_others = bool(occupancy.outside or occupancy.booked.keys() - {key})
        return WholeCard(
            power_w=kind.by_role(figures, statistics.POWER),
            sm_activity=kind.by_role(figures, statistics.SM_ACTIVITY),
            tensor_activity=kind.by_role(figures, statistics.TENSOR_ACTIVITY),
            is_shared=has_others or self.reading.mig_slice is not None,
        )

    def _may_have_proxy(self, key: str) -> bool:
        """A process that came after the job may work for it, as under Docker, Ray or MPS."""
        booked_at = min((b.since for b in self.bookings if b.key == key), default=math.inf)
        return any(since > booked_at for since in self.outsiders_since.values())

    def _util_of(self, processes: list[GpuProcess], reading: Reading) -> int | None:
        utils = [process.util for process in processes]
        own = None if None in utils else min(100, sum(filter(None, utils)))
        unlisted = sum(process.vram_bytes or 0 for process in self.occupancy.untraced)
        crowded = self.outside.present or unlisted >= self.outside.tolerance_bytes
        alone = processes and len(processes) == len(reading.processes or ()) and not crowded
        if not alone or reading.util is None:
            return own
        # The card's own figure is the more exact, unless the two disagree on whether it works.
        return None if own == 0 and reading.util >= BUSY_PERCENT else reading.util

    def describe(
        self,
        gpu: Gpu,
        bookings: Sequence[Entry],
        ours: Collection[str],
        party: str,
        pids_are_foreign: bool,
    ) -> Gpu:
        """`ours` are the keys of the bookings that the server accounts for by itself."""
        now = time.monotonic()
        outside = self.outside.blocking_use(now)
        taken = self.outside.peak_bytes(now) + (self.occupancy.desktop_bytes or 0)
        taken += sum(map(self.occupancy.measured_bytes, self.strays))
        for booking in bookings:
            booked = booking.vram_bytes or 0
            taken += max(booked, self.occupancy.measured_bytes(booking.key))
            taken -= booked if booking.key in ours else 0
        return replace(
            gpu,
            outside=outside,
            tolerated=() if outside else self.outside.present,
            neighbours=tuple(_neighbour(b, party) for b in bookings if b.key not in ours),
            strays=tuple(self.strays.values()),
            unshareable=self._why_unshareable(pids_are_foreign),
            vram_taken_bytes=taken,
        )

    def _why_unshareable(self, pids_are_foreign: bool) -> str | None:
        reading = self.reading
        if reading is None or reading.problem:
            return None
        if reading.exclusive:
            return "its compute mode allows one process at a time"
        if reading.vram_total_bytes is None or reading.vram_used_bytes is None:
            return "it reports no memory figure"
        if reading.processes is None:
            return "the driver does not list its processes"
        if self.hides_sizes:
            return NO_SIZES
        return FOREIGN_PIDS if pids_are_foreign or self.shows_foreign_pids() else None


def _neighbour(booking: Entry, party: str) -> Neighbour:
    return Neighbour(
        user=booking.user,
        what=booking.what,
        pid=booking.pids[0] if booking.pids else None,
        age_s=max(0.0, time.time() - booking.since),
        vram_bytes=booking.vram_bytes,
        is_own=bool(booking.party == party and booking.pids) or None,
    )
