"""One attempt on this machine, followed through its spool."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.devices.bookings import Hold
from stoker.logs.signs import read_progress
from stoker.model.codec import decode, encode
from stoker.model.jobs import Outcome
from stoker.model.reports import AttemptReport, Phase
from stoker.model.usage import Usage
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import (
    NEWS_STOPPING,
    Cause,
    Exit,
    Launch,
    Prepared,
    Spool,
    Started,
    container_of,
)
from stoker.worker.attempts.orphans import end_orphans
from stoker.worker.attempts.outcomes import LOST, outcome_of, start_failed
from stoker.worker.launch.forks import ForkServer
from stoker.worker.monitoring.meter import Meter, Totals

_SAVE_TOTALS_S = 30


class Run:
    def __init__(self, attempt_id: str, spool: Spool, on_change: Callable[["Run"], None]) -> None:
        self.id = attempt_id
        self.phase = Phase.STARTING
        self.spool = spool
        self.launch: Launch | None = None
        self.meter = Meter(Totals(), time.monotonic())
        self.warned_of_idleness = False
        self.chores: set[asyncio.Task[None]] = set()  # Its end is not reported until they are done.
        self._prepared: Prepared | None = None
        self._on_change = on_change
        self.hold: Hold | None = None  # released when the run is over
        self._pulse: int | None = None
        self._stops_sent: set[Cause] = set()
        self._started: Started | None = None
        self._ended_at: float | None = None
        self._outcome: Outcome | None = None
        self._final_usage: Usage | None = None
        self._saved: tuple[object, float] = (None, 0.0)  # the peaks, and when
        self._cleanup: asyncio.Task[None] | None = None

    @property
    def is_over(self) -> bool:
        return self.phase in (Phase.ENDED, Phase.REFUSED)

    @property
    def supervisor(self) -> int | None:
        """Its pid, while the job runs."""
        return self._started.get("supervisor") if self._started and self._pulse else None

    @property
    def root(self) -> int | None:
        """The pid that all of its processes descend from, while it runs."""
        container = self._prepared["container_pid"] if self._prepared else None
        return self.supervisor and (container or self.supervisor)

    @property
    def is_preparing(self) -> bool:
        """Whether its own command has yet to start."""
        ran = self._outcome is not None and self._outcome.exit_code == 0
        return bool(self.launch and self.launch.get("staging") and not (self._prepared or ran))

    @property
    def has_failed(self) -> bool:
        return bool(self._outcome and self._outcome.reason)

    def start(self, launch: Launch, forks: ForkServer) -> None:
        """If this raises, nothing was started: call `refuse`."""
        self.spool.create(launch)
        # Opened for both reading and writing, a FIFO never blocks the supervisor or breaks on it.
        pipes = [os.open(path, os.O_RDWR) for path in (self.spool.pulse, self.spool.control)]
        try:
            self._follow_pulse()
            forks.supervise(self.spool, pipes + ([self.hold.descriptor] if self.hold else []))
        finally:
            for pipe in pipes:
                os.close(pipe)
        self.launch = launch

    def adopt(self) -> None:
        """Take over from an earlier worker."""
        self.launch = self.spool.read_launch()
        with suppress(OSError, ValueError):
            self.meter.totals = decode(Totals, Path(self.spool.totals).read_text())
        if started := self.spool.read_started():
            record = self.spool.read_exit()
            until = record["at"] if record else time.time()
            self.meter.note_gap(until - (self.meter.totals.saved_at or started["at"]))
        try:
            self._follow_pulse()
        except FileNotFoundError:
            self._supervisor_gone()
        else:
            self._read_pulse()

    def fail(self, failure: StartFailed) -> None:
        self._outcome = start_failed(str(failure), failure.blame)
        self._end(Phase.ENDED)

    def refuse(self) -> None:
        self._end(Phase.REFUSED)

    def stop(self, cause: Cause, message: str | None = None, within_s: float | None = None) -> None:
        if self.is_over or cause in self._stops_sent:
            return
        if self._pulse is None and self._cleanup is None:
            self.refuse()  # It was not handed to a supervisor yet.
            return
        self._stops_sent.add(cause)
        self._tell_supervisor({"stop": cause, "message": message, "within_s": within_s})

    def warn(self, text: str) -> None:
        """In the job's own log."""
        self._tell_supervisor({"note": text})

    def save_totals(self) -> None:
        """At each new VRAM peak, which later jobs are sized by, and otherwise now and then."""
        peaks, now = dict(self.meter.totals.vram_peaks), time.monotonic()
        if peaks != self._saved[0] or now > self._saved[1] + _SAVE_TOTALS_S:
            self._saved, self.meter.totals.saved_at = (peaks, now), time.time()
            with suppress(OSError):
                Path(self.spool.totals).write_text(encode(self.meter.totals))

    def discard(self) -> None:
        self.spool.remove()

    def report(self) -> AttemptReport:
        started, now = self._started, time.time()
        return AttemptReport(
            id=self.id,
            phase=self.phase,
            started_ago_s=max(0.0, now - started["at"]) if started else None,
            ended_ago_s=max(0.0, now - self._ended_at) if self._ended_at else None,
            preparing=self.is_preparing,
            pid=started["pid"] if started else None,
            enforcement=started["enforcement"] if started else None,
            outcome=self._outcome,
            usage=self._final_usage or self.meter.usage(),
            load=None if self.is_over else self.meter.load,
        )

    def _tell_supervisor(self, order: dict[str, object]) -> None:
        with suppress(OSError):  # No one is listening: it has just ended.
            control = os.open(self.spool.control, os.O_WRONLY | os.O_NONBLOCK)
            with open(control, "wb", buffering=0) as pipe:
                pipe.write(json.dumps(order).encode() + b"\n")

    def _follow_pulse(self) -> None:
        self._pulse = os.open(self.spool.pulse, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pulse, self._read_pulse)

    def _drop_pulse(self) -> None:
        if self._pulse is not None:
            asyncio.get_running_loop().remove_reader(self._pulse)
            os.close(self._pulse)
            self._pulse = None

    def _read_pulse(self) -> None:
        assert self._pulse is not None
        news = b""
        try:
            while more := os.read(self._pulse, 64):
                news += more
        except BlockingIOError:
            self._read_records()
            if NEWS_STOPPING in news:
                self.phase = Phase.STOPPING
            elif self._started and self.phase is Phase.STARTING:
                self.phase = Phase.RUNNING
            self._on_change(self)
        else:
            self._supervisor_gone()

    def _read_records(self) -> None:
        self._started = self._started or self.spool.read_started()
        if self.is_preparing:
            self._prepared = self.spool.read_prepared()

    def _supervisor_gone(self) -> None:
        self._drop_pulse()
        self._read_records()
        record = self.spool.read_exit()
        if record and self.launch:
            self._ended_at = record["at"]
            self._outcome = outcome_of(record, self.launch, self._started)
            usage = replace(self.meter.usage(), ended_unwatched=not self.meter.samples)
            self._final_usage = _sum_up(usage, record, self.launch)
            self._end(Phase.ENDED)
        elif self.spool.is_claimed():
            self._cleanup = asyncio.create_task(self._give_up_as_lost())
        else:
            self.refuse()

    async def _give_up_as_lost(self) -> None:
        await end_orphans(self.spool, self.launch, self._started)
        self._outcome = LOST
        self._end(Phase.ENDED)

    def _end(self, phase: Phase) -> None:
        self._drop_pulse()
        if self.hold:
            self.hold.release()
            self.hold = None
        self.phase = phase
        self._on_change(self)


def _sum_up(sampled: Usage, record: Exit, launch: Launch) -> Usage:
    peaks = (sampled.memory_peak_bytes, record.get("memory_peak_bytes"))
    return replace(
        sampled,
        # A container's processes are not the supervisor's children, whose time the record has.
        cpu_seconds=sampled.cpu_seconds if container_of(launch) else record.get("cpu_seconds"),
        memory_peak_bytes=max(filter(None, peaks), default=None),
        progress=read_progress(Path(launch["log_folder"])),
    )
