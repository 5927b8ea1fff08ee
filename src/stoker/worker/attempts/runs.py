"""One attempt on this machine, followed through its spool."""

import asyncio
import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.devices.bookings import Hold
from stoker.logs.signs import read_progress
from stoker.model.attempts import Outcome
from stoker.model.codec import decode, encode
from stoker.model.placements import Ability, StartStep, StopCause
from stoker.model.reports import AttemptReport, Phase
from stoker.model.usage import Usage
from stoker.protocol.worker import Assignment, LimitsOrder, StopOrder
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.processes import boot_id
from stoker.supervisor.spool import (
    NEWS_PAUSING,
    NEWS_STOPPING,
    Cause,
    Exit,
    Kept,
    Launch,
    PauseOrder,
    Prepared,
    Spool,
    Started,
    container_of,
    is_in_gang,
)
from stoker.worker.attempts import remains
from stoker.worker.attempts.meeting import Meeting
from stoker.worker.attempts.orphans import end_orphans
from stoker.worker.attempts.outcomes import LOST, outcome_of, start_failed
from stoker.worker.attempts.pauses import Pauses
from stoker.worker.attempts.spares import Spares
from stoker.worker.attempts.timing import Timing, seconds_since
from stoker.worker.launch.forks import ForkServer
from stoker.worker.launch.warm import Line
from stoker.worker.monitoring.meter import Meter, Totals

_SAVE_TOTALS_S = 30
_REQUEUES = (StopCause.REQUEUE, StopCause.PREEMPT, StopCause.FAILURE)


class Run:
    def __init__(self, attempt_id: str, spool: Spool, on_change: Callable[["Run"], None]) -> None:
        self.id = attempt_id
        self.phase = Phase.STARTING
        self.spool = spool
        self.launch: Launch | None = None
        self.offered: Assignment | None = None  # for a successor, whose GPUs the server must learn
        self.line: Line | None = None  # for a call that may leave a warm process
        self.said_ahead: str | None = None  # if its folder was made while it waited
        self.kept: Kept | None = None  # from its download until its launch
        self.meter = Meter(Totals(), time.monotonic())
        self.pauses = Pauses()
        self.meeting: Meeting | None = None  # for a gang's rank that this worker was sent
        self.waiting: asyncio.Task[None] | None = None  # in that meeting
        self._is_ready = False  # A gang's rank is prepared.
        self.warned_of_idleness = False
        self.chores: set[asyncio.Task[None]] = set()  # Its end is not reported until they are done.
        self._prepared: Prepared | None = None
        self._on_change = on_change
        self.hold: Hold | None = None  # released when the run is over
        self._pulse: int | None = None
        self._control: int | None = None  # kept open, in case that the spool is deleted
        self._job_key: str | None = None
        self._limits: LimitsOrder | None = None  # the latest that were ordered
        self._stops_sent: dict[Cause, float] = {}  # with the monotonic deadline of each
        self._held_stop: StopOrder | None = None
        self._started: Started | None = None
        self._timing = Timing()
        self._outcome: Outcome | None = None
        self._exit: Exit | None = None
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
    def pids(self) -> tuple[int, ...]:
        """Those that its booking names."""
        return tuple(pid for pid in {self.supervisor, self.root} if pid)

    @property
    def is_preparing(self) -> bool:
        """Whether its own command has yet to start."""
        ran = self._outcome is not None and self._outcome.exit_code == 0
        return bool(self.launch and self.launch.get("staging") and not (self._prepared or ran))

    @property
    def has_old_supervisor(self) -> bool:
        return bool(self._started and Ability.STREAMS not in self._started.get("abilities", ()))

    @property
    def can_pause(self) -> bool:
        return bool(self._started and Ability.PAUSE in self._started.get("abilities", ()))

    @property
    def is_willing(self) -> bool:
        """To be paused for another job."""
        launch = self.launch
        return bool(launch and (launch.get("may_pause") or launch.get("lends_when_idle")))

    @property
    def account(self) -> str | None:
        staging = self.launch.get("staging") if self.launch else None
        return staging["account"] if staging else None

    @property
    def has_failed(self) -> bool:
        return bool(self._outcome and self._outcome.reason)

    @property
    def has_ended_cleanly(self) -> bool:
        return bool(self._outcome and not (self._outcome.reason or self._outcome.left_running))

    @property
    def has_left_no_output(self) -> bool:
        if not (self.is_over and self.launch):
            return False
        paths = self.launch["log_folder"], self.launch.get("metrics", "")
        return not any(map(os.path.exists, paths))

    def start(self, launch: Launch, forks: ForkServer, spares: Spares) -> None:
        """Hands the attempt to a supervisor. If this raises, nothing was started: call `refuse`."""
        if self._limits:
            _put_limits(launch, self._limits)
        launch["may_be_warm"] = self.line is not None
        spares.create(self.spool, launch)
        # Opened for both reading and writing, a FIFO never blocks the supervisor or breaks on it.
        pipes = [os.open(path, os.O_RDWR) for path in (self.spool.pulse, self.spool.control)]
        try:
            self._open_pipes(self.spool.pulse, self.spool.control)
            forks.supervise(
                self.spool, pipes + (self.hold.descriptors if self.hold else []), self.line
            )
        finally:
            for pipe in pipes:
                os.close(pipe)
        self.launch, self._job_key = launch, launch.get("job_key")

    def adopt(self, log_limit: int) -> None:
        """Take over from an earlier worker."""
        spool = self.spool
        self.launch = spool.read_launch()
        self._job_key = self.launch.get("job_key") if self.launch else None
        if self.launch is None and spool.is_claimed():
            self.launch = remains.stand_in_launch(spool, log_limit)
        self._read_pausing()
        self._adopt_totals()
        if remains.is_copy(spool, self.launch) and not spool.read_exit():
            self.launch, self._outcome = None, remains.LEFT_TO_THE_ORIGINAL
            self._end(Phase.ENDED)
            return
        if self.launch:
            remains.follow_move(spool, self.launch)
        pulse, control = (
            remains.pipe_of_supervisor(spool.read_started(), path) or path
            for path in (spool.pulse, spool.control)
        )
        if Path(pulse).is_fifo():
            with suppress(FileNotFoundError):  # It has ended just now.
                self._open_pipes(pulse, control)
        if self._pulse is None:
            self._supervisor_gone()
        else:
            self._read_pulse()

    def fail(self, failure: StartFailed) -> None:
        self._outcome = start_failed(str(failure), failure.blame)
        self._end(Phase.ENDED)

    def refuse(self) -> None:
        self._end(Phase.REFUSED)

    def take_step(self, step: int) -> None:
        if self.meeting:
            self.meeting.obey(step)
        if step >= StartStep.RUN and self._is_ready and self.is_preparing:
            self._tell_supervisor({"run": True})

    def obey(self, order: StopOrder) -> None:
        """Passes a stop on. A cause that the supervisor may not know goes as a cancel."""
        if self.pauses.weighing and self.pauses.stands_still:  # It may get its GPU back to save.
            self._held_stop = order
            return
        abilities = self._started.get("abilities", ()) if self._started else tuple(Ability)
        is_known = order.cause in _REQUEUES and Ability.STOP_CAUSES in abilities
        self.stop("requeue" if is_known else "cancel", within_s=order.within_s)

    def stop_if_held(self) -> None:
        order, self._held_stop = self._held_stop, None
        if order:
            self.obey(order)

    def order_pausing(self, order: PauseOrder) -> None:
        self.pauses.passed_on = order["number"]
        self._tell_supervisor({"pausing": order})

    def stop(self, cause: Cause, message: str | None = None, within_s: float | None = None) -> None:
        deadline = time.monotonic() + (math.inf if within_s is None else within_s)
        if self.is_over or (cause in self._stops_sent and deadline + 1 >= self._stops_sent[cause]):
            return  # A repeated order differs only by the time that it took to come.
        if self._pulse is None and self._cleanup is None:
            self.refuse()  # It was not handed to a supervisor yet.
            return
        self._stops_sent[cause] = deadline
        self._tell_supervisor({"stop": cause, "message": message, "within_s": within_s})

    def change_limits(self, limits: LimitsOrder) -> None:
        """A new worker passes them on again, which does no harm."""
        before, self._limits = self._limits, limits
        if self.launch and limits != before and not (self.is_over or self.has_old_supervisor):
            self._tell_supervisor({"time_limit_s": limits.time_limit_s})
            _put_limits(self.launch, limits)
            if stored := self.spool.read_launch():
                _put_limits(stored, limits)
                with suppress(OSError):
                    self.spool.write_launch(stored)

    def warn(self, text: str) -> None:
        """Writes a note in the job's own log."""
        self._tell_supervisor({"note": text})

    def save_totals(self) -> None:
        """Saves the measurements at each new VRAM peak, which sizes later jobs, and at times."""
        peaks, now = dict(self.meter.totals.vram_peaks), time.monotonic()
        if peaks != self._saved[0] or now > self._saved[1] + _SAVE_TOTALS_S:
            self._saved = peaks, now
            # As the date stood when it started, so that only a duration separates the two.
            self.meter.totals.saved_at = self._started and self._started["at"] + self._timing.ran_s
            self.meter.totals.paused_s = self.pauses.paused_s()
            with suppress(OSError):
                Path(self.spool.totals).write_text(encode(self.meter.totals))

    def discard(self) -> None:
        self.spool.remove()

    def report(self) -> AttemptReport:
        started, timing = self._started, self._timing
        is_pausing = self.is_willing or self.pauses.latest_order
        gpu_uuids, vram_bytes = self._booked()
        return AttemptReport(
            id=self.id,
            phase=self.phase,
            started_ago_s=seconds_since(timing.started),
            ended_ago_s=seconds_since(timing.ended),
            steady=timing.is_steady or None,
            job_key=self._job_key,
            gpu_uuids=gpu_uuids,
            vram_bytes=vram_bytes,
            preparing=self.is_preparing,
            has_old_supervisor=self.has_old_supervisor,
            pid=started["pid"] if started else None,
            enforcement=started["enforcement"] if started else None,
            outcome=self._outcome,
            usage=self._usage(),
            load=None if self.is_over or self._cleanup else self.meter.load,
            pause=self.pauses.report(timing.ended) if is_pausing else None,
            step=self._step(),
            unreached=self.meeting.unreached if self.meeting else None,
        )

    def _usage(self) -> Usage:
        """Summed up only when it is reported, so that a successor does not wait for that."""
        if self._exit and self.launch and not self._final_usage:
            sampled = replace(self.meter.usage(), ended_unwatched=not self.meter.samples)
            self._final_usage = _sum_up(sampled, self._exit, self.launch)
        return self._final_usage or self.meter.usage()

    def _booked(self) -> tuple[tuple[str, ...] | None, int | None]:
        if self.launch:
            return tuple(self.launch["gpu_uuids"]), self.launch.get("vram_bytes")
        return (self.offered.gpu_uuids, self.offered.vram_bytes) if self.offered else (None, None)

    def _step(self) -> int:
        if self.launch and is_in_gang(self.launch):
            return StartStep.PREPARE if self._is_ready else StartStep.CHECK
        return self.meeting.done if self.meeting else 0

    def _saved_totals(self) -> Totals:
        with suppress(OSError, ValueError):
            return decode(Totals, Path(self.spool.totals).read_text())
        return Totals()

    def _adopt_totals(self) -> None:
        self.meter.totals = self._saved_totals()
        if started := self.spool.read_started():
            measured_s = (self.meter.totals.saved_at or started["at"]) - started["at"]
            timing = Timing.of(started, self.spool.read_exit())
            paused_s = self.pauses.paused_s(timing.ended) - self.meter.totals.paused_s
            self.meter.note_gap(timing.ran_s - measured_s - paused_s)

    def _end_at_last_sign(self, started: Started) -> None:
        """For a job that went down with its machine, at some time after its totals were saved."""
        totals = self._saved_totals()
        ran_s = (totals.saved_at or started["at"]) - started["at"]
        self._timing = replace(self._timing, ended=(self._timing.started or 0) + ran_s)
        self._final_usage = Meter(totals, 0).usage()

    def _tell_supervisor(self, order: dict[str, object]) -> None:
        if self._control is not None:
            with suppress(OSError):
                os.write(self._control, json.dumps(order).encode() + b"\n")

    def _open_pipes(self, pulse: str, control: str) -> None:
        self._pulse = os.open(pulse, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pulse, self._read_pulse)
        self._control = os.open(control, os.O_RDWR | os.O_NONBLOCK)

    def _close_pipes(self) -> None:
        if self._pulse is not None:
            asyncio.get_running_loop().remove_reader(self._pulse)
            os.close(self._pulse)
        if self._control is not None:
            os.close(self._control)
        self._pulse = self._control = None

    def _read_pulse(self) -> None:
        assert self._pulse is not None
        news = b""
        try:
            while more := os.read(self._pulse, 64):
                news += more
        except BlockingIOError:
            self._read_records()
            if NEWS_PAUSING in news:
                self._read_pausing()
            if NEWS_STOPPING in news:
                self.phase = Phase.STOPPING
            elif self._started and self.phase is Phase.STARTING:
                self.phase = Phase.RUNNING
            self._on_change(self)
        else:
            self._supervisor_gone()

    def _read_records(self) -> None:
        if self._started is None:
            self._started = self.spool.read_started()
            self._timing = Timing.of(self._started, None)
        if self.is_preparing:
            self._prepared = self.spool.read_prepared()
            if self._prepared and self.launch and self.launch.get("may_be_warm"):  # another pid
                self._started = self.spool.read_started() or self._started
            self._is_ready = bool(self.launch and is_in_gang(self.launch) and self.spool.is_ready())

    def _read_pausing(self) -> None:
        record, started = self.spool.read_pausing(), self.spool.read_started()
        if record and started and started["boot_id"] == boot_id():  # Its times are monotonic.
            self.pauses.record = record

    def _supervisor_gone(self) -> None:
        self._close_pipes()
        if self.pauses.latest_order:
            self._read_pausing()
        self._read_records()
        record = self.spool.read_exit()
        if record and self.launch:
            self._timing = Timing.of(self._started, record)
            self._outcome = outcome_of(record, self.launch, self._started)
            self._exit = record
            self._end(Phase.ENDED)
        elif self._started or self.spool.is_claimed() or not os.path.isdir(self.spool.path):
            self._cleanup = asyncio.create_task(self._give_up_as_lost())
        else:
            self.refuse()

    async def _give_up_as_lost(self) -> None:
        if self._started and self._started["boot_id"] != boot_id():
            self._end_at_last_sign(self._started)
        await end_orphans(self.spool, self.launch, self._started)
        self._outcome = remains.RECORD_LOST if remains.has_lost_its_record(self.spool) else LOST
        self._end(Phase.ENDED)

    def _end(self, phase: Phase) -> None:
        self._close_pipes()
        if self.waiting:
            self.waiting.cancel()
        if self.hold:
            self.hold.release()
            self.hold = None
        self.phase = phase
        self._on_change(self)


def _put_limits(launch: Launch, limits: LimitsOrder) -> None:
    launch["time_limit_s"], launch["idle_limit_s"] = limits.time_limit_s, limits.idle_limit_s
    launch["may_pause"], launch["lends_when_idle"] = limits.may_pause, limits.lends_when_idle


def _sum_up(sampled: Usage, record: Exit, launch: Launch) -> Usage:
    peaks = (sampled.memory_peak_bytes, record.get("memory_peak_bytes"))
    return replace(
        sampled,
        # A container's processes are not the supervisor's children, whose time the record has.
        cpu_seconds=sampled.cpu_seconds if container_of(launch) else record.get("cpu_seconds"),
        memory_peak_bytes=max(filter(None, peaks), default=None),
        progress=read_progress(Path(launch["log_folder"])),
    )
