"""Waiting until enough GPUs qualify, and booking them."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from stoker.devices import naming
from stoker.devices.bookings import Board, Bookings, Entry, Hold
from stoker.devices.outside import SETTLING_S
from stoker.devices.readings import Source, Survey
from stoker.devices.waiters import Waiter
from stoker.errors import Refused, StokerError
from stoker.model.machines import Want
from stoker.model.statistics import DeviceKind
from stoker.model.units import format_duration
from stoker.standalone.candidates import (
    Candidate,
    assess,
    check_possible,
    describe_need,
    usable_together,
)
from stoker.standalone.plan import Plan

_QUICKEST_CHECK_S = 0.1
_GLANCE_S = 0.2


@dataclass(frozen=True, slots=True)
class Booking:
    names: str
    kind: DeviceKind | None
    hold: Hold


class GpuWait:
    def __init__(
        self,
        plan: Plan,
        source: Source,
        bookings: Bookings,
        note: Callable[[str], None],
        verbose: bool,
    ) -> None:
        self._plan, self._source, self._bookings = plan, source, bookings
        self._note, self._verbose = note, verbose
        self._party = f"exec-{os.urandom(6).hex()}"
        self._waiter = Waiter(bookings, self._party, plan.vram_bytes)
        self._ancestors = {parent.pid for parent in psutil.Process().parents()}
        self._bookings_seen: set[str] = set()
        self._uuids: list[str] = []  # of the GPUs that it may use
        self._passes = 0
        self._last_shown: object = None
        self._driver_has_worked = False

    def book(self) -> Booking:
        try:
            while True:
                booking, wants = self._check(self._source.read())
                if booking:
                    return booking
                self._sleep(wants)
        finally:
            self._waiter.leave()

    def _check(self, survey: Survey) -> tuple[Booking | None, list[Want]]:
        if not self._driver_works(survey):
            return None, []
        plan, everything = self._plan, naming.identify(survey.readings)
        readings = {gpu.uuid: r for gpu, r in zip(everything, survey.readings, strict=True)}
        inherited = naming.inherited(survey.kind, os.environ)
        gpus = usable_together(naming.allowed(everything, inherited), plan)
        restriction = f" within {naming.describe_variables(inherited)}" if inherited else ""
        check_possible([readings[gpu.uuid] for gpu in gpus], plan, restriction)
        # The readings are older than the bookings, so memory in flux may be counted twice.
        with self._bookings.exclusive():
            board, inside = self._read_bookings([gpu.uuid for gpu in gpus])
            owed = {u: user for u, user in self._waiter.owed(board).items() if u not in inside}
            seen = [
                assess(g, readings[g.uuid], board.on(g.uuid), owed.get(g.uuid), plan) for g in gpus
            ]
            ready = sorted((c for c in seen if not c.obstacles), key=lambda c: c.busyness)
            self._passes = self._passes + 1 if len(ready) >= plan.core_count else 0
            chosen = [candidate.gpu for candidate in ready[: plan.core_count]]
            done = self._passes >= max(plan.check_times, 1)
            hold = self._post([gpu.uuid for gpu in chosen]) if done else None
        self._show(seen, len(ready), done)
        if hold:
            return Booking(naming.runtime_names(chosen, survey), survey.kind, hold), []
        hoped = tuple(c.gpu.uuid for c in seen if not c.obstacles or c.lacks_only_its_turn)
        return None, [Want(plan.core_count, hoped)] if len(hoped) >= plan.core_count else []

    def _read_bookings(self, uuids: list[str]) -> tuple[Board, set[str]]:
        """Without the booking of any job that we run in, whose GPUs are ours to use; and those."""
        board, self._uuids = self._bookings.read(uuids), uuids
        above = [b for b in board.bookings if self._ancestors.intersection(b.pids)]
        others = [booking for booking in board.bookings if booking not in above]
        self._bookings_seen = {booking.key for booking in others}
        return Board(others, board.waiters), {uuid for booking in above for uuid in booking.uuids}

    def _driver_works(self, survey: Survey) -> bool:
        """A failure at the start is an error. One during a long wait may pass."""
        if survey.driver_version:
            self._driver_has_worked = True
            return True
        if not self._driver_has_worked and survey.problem:
            raise StokerError(f"The GPU driver is failing, so nothing was run. {survey.problem}.")
        if not self._driver_has_worked:
            raise Refused("This could never start: this machine has no GPU or GPU driver.")
        self._passes = 0
        self._show_once(survey.problem, f"Waiting for the GPU driver. {survey.problem}.")
        return False

    def _post(self, uuids: list[str]) -> Hold:
        entry = Entry(
            party=self._party,
            what=f"stoker exec (pid {os.getpid()})",
            since=time.time(),
            uuids=tuple(uuids),
            vram_bytes=self._plan.vram_bytes,
        )
        hold = self._bookings.post(entry)
        hold.add_pid(os.getpid())
        return hold

    def _show(self, seen: list[Candidate], ready: int, done: bool) -> None:
        plan = self._plan
        if done and not self._verbose:
            return
        if self._passes:
            head = f"Check {self._passes} of {max(plan.check_times, 1)} passed."
        else:
            head = (
                f"Waiting for {describe_need(plan)} and {plan.gpu_percent:g}% idle; "
                f"{ready} ready. Checking every {format_duration(plan.check_interval)}."
            )
        lines = [candidate.describe() for candidate in seen if self._verbose or not self._passes]
        self._show_once((head, [bool(c.obstacles) for c in seen]), "\n".join([head, *lines]))

    def _show_once(self, gist: object, text: str) -> None:
        if self._verbose:
            self._note(f"{time.strftime('%H:%M:%S')} {text}")
        elif gist != self._last_shown:
            self._note(text)
        self._last_shown = gist

    def _sleep(self, wants: list[Want]) -> None:
        """Until the next check, or until a booking ends: others may leave that GPU idle for us."""
        wake_at = time.monotonic() + max(self._plan.check_interval, _QUICKEST_CHECK_S)
        while (left := wake_at - time.monotonic()) > 0:
            self._waiter.wait_for(wants)
            time.sleep(min(left, _GLANCE_S))
            remaining = {booking.key for booking in self._bookings.read(self._uuids).bookings}
            if not self._passes and self._bookings_seen - remaining:
                wake_at = min(wake_at, time.monotonic() + SETTLING_S)
                self._bookings_seen = set()
