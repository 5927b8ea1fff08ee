"""The worker's view of its GPUs: the driver's readings, outside use and other Stokers."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from stoker.devices import naming
from stoker.devices.attribution import Tracer
from stoker.devices.bookings import Board, BookingFailed, Bookings, Entry, Hold
from stoker.devices.outside import OutsideWatch
from stoker.devices.probe import Probe
from stoker.devices.readings import GpuProcess, Reading, Source, Survey
from stoker.devices.simulated import SimulatedGpus
from stoker.devices.waiters import Waiter
from stoker.model.machines import Gpu
from stoker.settings import Settings
from stoker.worker.monitoring.cards import Card, Share, WholeCard
from stoker.worker.options import WorkerOptions

_BOARD_GOOD_FOR_S = 0.02
_SIGHTINGS_TO_CONVINCE = 3  # A process that has just exited cannot be traced either.


class GpuMonitor:
    def __init__(self, party: str, options: WorkerOptions, settings: Settings) -> None:
        self._party, self._devices = party, options.devices
        self.are_simulated = bool(options.simulate_gpus)
        self._source: Source = (
            SimulatedGpus(options.simulate_gpus, party)
            if options.simulate_gpus
            else Probe(settings.device_plugin, settings.device_timeout, settings.gpu_activity)
        )
        self._reading, self._fresh_for_s = asyncio.Lock(), min(0.1, settings.sample_interval / 10)
        self._bookings = Bookings(settings.bookings_dir)
        self._board, self._board_good_until = Board(), 0.0
        self._tracer = Tracer(settings.outside_tolerance)
        self._cards: defaultdict[str, Card] = defaultdict(
            lambda: Card(OutsideWatch(settings.quiet_period, settings.outside_tolerance))
        )
        self._offered: list[Gpu] = []
        self._in_use: dict[str, Entry] = {}  # the bookings of running attempts, by attempt id
        self._posted_again: dict[str, Hold] = {}
        self._has_traced = False
        self._foreign_sightings = 0
        self.all: dict[str, Gpu] = {}
        self.survey = Survey()
        self.waiter = Waiter(self._bookings, party)
        self.restriction: str | None = None
        self.supervisors: dict[str, int] = {}  # by attempt id
        self.away: set[str] = set()  # the attempts that are paused
        # By card index, until the server has them: an event is seen only once.
        self.faults: dict[int, Reading] = {}

    async def sample(self, uuids: Collection[str] = (), brief: bool = False) -> None:
        """Read these GPUs afresh, or all."""
        async with self._reading:
            indices = sorted({self.all[uuid].index for uuid in uuids if uuid in self.all})
            read_at = time.monotonic()
            fresh = await asyncio.to_thread(self._source.read, indices or None, brief)
            self._merge(fresh, partial=bool(indices))
            self._attribute(fresh.readings, read_at)

    async def freshen(self, uuids: Collection[str]) -> None:
        """Reads these GPUs before a start, unless their readings are very recent."""
        if stale := [uuid for uuid in uuids if not self._cards[uuid].is_fresh(self._fresh_for_s)]:
            await self.sample(stale)

    async def read_ahead(self, uuids: Collection[str]) -> None:
        """Renews readings before they go stale. One that shows a process will not do anyway."""
        cards = ((uuid, self._cards[uuid]) for uuid in uuids)
        empty = ((u, card) for u, card in cards if card.reading and card.reading.processes == [])
        if aging := [uuid for uuid, card in empty if not card.is_fresh(0.7 * self._fresh_for_s)]:
            await self.sample(aging)

    def refresh_bookings(self) -> bool:
        """Reads the host's bookings, and returns whether they have changed."""
        before, self._board = self._board, self._read_bookings() if self.all else Board()
        remaining = {booking.key for booking in self._board.bookings}
        for booking in before.bookings:
            if booking.key not in remaining:
                self.note_released(booking.uuids)
        self._board_good_until = time.monotonic() + _BOARD_GOOD_FOR_S
        return before != self._board

    def catch_up_with_bookings(self) -> None:
        """Reads the bookings, unless a sample has only just done so."""
        if time.monotonic() > self._board_good_until:
            self.refresh_bookings()

    def note_released(self, uuids: Sequence[str]) -> None:
        self._board_good_until = 0.0
        for uuid in uuids:
            self._cards[uuid].outside.released_at = time.monotonic()

    def has_lingering_use(self) -> bool:
        """Whether a GPU is blocked by what may be only the last traces of a finished job."""
        now, watches = time.monotonic(), (card.outside for card in self._cards.values())
        return any(watch.is_settling(now) and watch.blocking_use(now) for watch in watches)

    def describe(self, ours: Collection[str], only: Collection[str] = ()) -> tuple[Gpu, ...]:
        """`ours` are the attempts that the server accounts for. Other bookings are neighbours."""
        owed, keys = self.waiter.owed(self._board), set(map(self._key, ours))
        described = []
        for gpu in (gpu for gpu in self._offered if not only or gpu.uuid in only):
            card, bookings = self._cards[gpu.uuid], self._bookings_on(gpu.uuid)
            seen = card.describe(gpu, bookings, keys, self._party, self._blind)
            fault = self.faults[gpu.index].fault if gpu.index in self.faults else None
            if fault or gpu.uuid in owed:
                problem = gpu.problem or fault
                seen = replace(seen, promised_to=owed.get(gpu.uuid), fault=fault, problem=problem)
            # Simulated GPUs report nothing, but there is no harm in trying sharing on them.
            described.append(replace(seen, unshareable=None) if self.are_simulated else seen)
        return tuple(described)

    def shares_of(self, attempt: str, uuids: Sequence[str]) -> list[Share]:
        return [self._cards[uuid].share_of(self._key(attempt), self._blind) for uuid in uuids]

    def whole_cards(self, attempt: str, uuids: Sequence[str]) -> list[WholeCard]:
        return [self._cards[uuid].whole(self._key(attempt), self.survey.kind) for uuid in uuids]

    def processes_of(self, attempt: str) -> list[tuple[Reading, list[GpuProcess]]]:
        """On each GPU of the machine."""
        key, cards = self._key(attempt), self._cards.values()
        return [(one.reading, one.occupancy.booked.get(key, [])) for one in cards if one.reading]

    def strayed_onto(self, attempt: str) -> list[int]:
        key = self._key(attempt)
        return [gpu.index for gpu in self.all.values() if key in self._cards[gpu.uuid].strays]

    async def book(
        self, attempt: str, what: str, uuids: tuple[str, ...], vram_bytes: int | None
    ) -> Hold | None:
        """Books the GPUs.

        None unless each is free, or has that much room, and is not owed to another.
        """
        async with self._bookings.exclusive_async():
            self.refresh_bookings()
            gpus = self.describe(ours=(), only=uuids)
            fit = (g for g in gpus if (g.room_bytes >= vram_bytes if vram_bytes else g.available))
            if not {gpu.uuid for gpu in fit}.issuperset(uuids):
                return None
            entry = replace(self._entry(attempt), what=what, uuids=uuids, vram_bytes=vram_bytes)
            hold = self._bookings.post(entry)
            self.waiter.leave()
        self._board_good_until = 0.0
        return hold

    def set_away(self, attempt: str, is_away: bool) -> None:
        (self.away.add if is_away else self.away.discard)(attempt)
        if is_away and attempt in self._in_use:
            self.note_released(self._in_use[attempt].uuids)

    async def take_back(self, attempt: str, uuids: Sequence[str], vram_bytes: int | None) -> bool:
        """For a paused attempt, if it has room by the latest reading."""
        async with self._bookings.exclusive_async():
            self.refresh_bookings()
            job_id, gpus = int(attempt.partition(".")[0]), self.describe(ours=())
            fit = {gpu.uuid for gpu in gpus if gpu.room_to_return(job_id, vram_bytes)}
            if fit.issuperset(uuids):
                self.set_away(attempt, False)
            return fit.issuperset(uuids)

    def keep_booked(
        self,
        attempt: str,
        what: str,
        uuids: Sequence[str],
        vram_bytes: int | None,
        pids: Sequence[int],
    ) -> None:
        """From now on, the attempt's booking is posted again if it is deleted."""
        self._in_use[attempt] = replace(
            self._entry(attempt, *pids), what=what, uuids=tuple(uuids), vram_bytes=vram_bytes
        )

    def stop_keeping_booked(self, attempt: str) -> None:
        self._in_use.pop(attempt, None)
        self._drop_copy(attempt)

    def job_variables(self, uuids: Sequence[str]) -> Mapping[str, str]:
        names = naming.runtime_names([self.all[uuid] for uuid in uuids], self.survey)
        return naming.selecting_variables(self.survey.kind, names)

    @property
    def _blind(self) -> bool:
        """Whether the driver's pids are of no use here. One traced process proves otherwise."""
        return not self._has_traced and self._foreign_sightings >= _SIGHTINGS_TO_CONVINCE

    def _bookings_on(self, uuid: str) -> list[Entry]:
        """A paused attempt's booking keeps off only the host's other Stokers."""
        away = set(map(self._key, self.away))
        return [booking for booking in self._board.on(uuid) if booking.key not in away]

    def _read_bookings(self) -> Board:
        board = self._bookings.read(self.all)
        keys = {booking.key for booking in board.bookings}
        deleted = [attempt for attempt, entry in self._in_use.items() if entry.key not in keys]
        for attempt in deleted:
            self._drop_copy(attempt)
            with suppress(BookingFailed):
                self._posted_again[attempt] = self._bookings.post(self._in_use[attempt])
        return self._bookings.read(self.all) if deleted else board

    def _drop_copy(self, attempt: str) -> None:
        if hold := self._posted_again.pop(attempt, None):
            hold.release()

    def _merge(self, fresh: Survey, partial: bool) -> None:
        readings = fresh.readings
        self.faults |= {r.index: r for r in readings if r.fault and r.index not in self.faults}
        if partial and fresh.driver_version:
            reread = {reading.index for reading in readings}
            kept = [old for old in self.survey.readings if old.index not in reread]
            fresh = replace(fresh, readings=sorted(kept + readings, key=lambda r: r.index))
        gpus = naming.identify(fresh.readings)
        inherited = naming.inherited(fresh.kind, os.environ)
        self.survey, self.all = fresh, {gpu.uuid: gpu for gpu in gpus}
        self._offered = naming.select(naming.allowed(gpus, inherited), self._devices)
        self.restriction = naming.describe_restriction(inherited, self._devices)

    def _attribute(self, readings: list[Reading], read_at: float) -> None:
        self.refresh_bookings()
        self._tracer.keep_only(self.survey.readings)
        ours = [self._entry(attempt, pid) for attempt, pid in self.supervisors.items()]
        job_ids = {entry.key: int(str(entry.attempt).partition(".")[0]) for entry in ours}
        for uuid in self._cards.keys() - self.all.keys():
            self._cards[uuid].reading = None  # An old reading says nothing of what happens now.
        for reading in readings:
            if reading.uuid:
                card, bookings = self._cards[reading.uuid], self._bookings_on(reading.uuid)
                occupancy = self._tracer.attribute(reading, [*bookings, *ours])
                card.update(reading, occupancy, bookings, job_ids, read_at)
                self._has_traced |= bool(occupancy.booked)
                self._foreign_sightings += card.shows_foreign_pids()

    def _entry(self, attempt: str, *pids: int) -> Entry:
        return Entry(party=self._party, what="", since=time.time(), attempt=attempt, pids=pids)

    def _key(self, attempt: str) -> str:
        return Entry.key_of(self._party, attempt)
