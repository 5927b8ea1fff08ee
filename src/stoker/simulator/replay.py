"""Replaying a trace through the real engine, on a clock that jumps from event to event."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from stoker.engine import attempts, control, pausing, submitting, workers
from stoker.engine.changes import StoredState
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.attempts import Outcome
from stoker.model.jobs import Job, JobState
from stoker.model.machines import Machine
from stoker.model.pauses import PauseReport, Preempt
from stoker.model.pools import Lease, Offer, PoolSettings, Stage
from stoker.model.queues import DEFAULT_QUEUE, Queue
from stoker.model.specs import Environment, Request, Spec, Workspace
from stoker.scaling import commands, leases, provider_calls
from stoker.scaling.policy import schedule_and_scale
from stoker.scheduling.admission import describe_shortfall
from stoker.scheduling.gangs import could_ever_start
from stoker.scheduling.preemption.consent import Way
from stoker.simulator.traces import TracedJob, machine_of

_QUEUE_ID = 1
PLAIN_QUEUE = Queue(id=_QUEUE_ID, name=DEFAULT_QUEUE)
PAUSE_COST_S = 60.0  # all of it as the job comes back, and holds its GPUs
_STOPPED = Outcome(reason=control.REQUEUED)
_SUCCESS, _ENVIRONMENT = Outcome(exit_code=0), Environment()
_END, _JOIN, _SUBMIT, _IDLE = range(4)  # the order of events at one moment
_SLACK_S = 1e-6  # so that rounding cannot leave a machine just short of its idle limit


class ReplayedRun(NamedTuple):
    """The attempt that finished a job."""

    row: int
    start_s: float
    end_s: float
    paused_s: float
    nodes: tuple[tuple[str, tuple[int, ...]], ...]  # each machine, with its GPUs
    duration_s: float  # within its limit


class Spell(NamedTuple):
    """Of a job on its GPUs, without a break."""

    start_s: float
    end_s: float
    cards: float  # with a share as its part


@dataclass(slots=True)
class _Progress:
    """Of an attempt."""

    duration_s: float
    since: float  # when it last came onto its GPUs or left them
    ran_s: float = 0.0
    paused_s: float = 0.0


class Life(NamedTuple):
    """Of a machine."""

    start_s: float
    end_s: float
    gpus: int


@dataclass(slots=True)
class Record:
    placements: list[ReplayedRun] = field(default_factory=list)
    spells: list[Spell] = field(default_factory=list)
    lives: list[Life] = field(default_factory=list)
    shortfalls: dict[int, str] = field(default_factory=dict)  # by row: why it could never start


class Replay:
    def __init__(
        self, jobs: Sequence[TracedJob], queue: Queue = PLAIN_QUEUE, no_queue: bool = False
    ) -> None:
        self._jobs, self._no_queue = jobs, no_queue
        self._origin = min(job.submit_s for job in jobs)
        self._state = State(StoredState(queues=[replace(queue)]), self._origin)
        self._progress: dict[int, _Progress] = {}  # by job
        self._events: list[tuple[float, int, int, Callable[[], object]]] = []
        self._numbers, self._rows = itertools.count(), dict[int, int]()
        self._record, self._unfinished = Record(), len(jobs)
        for row, job in enumerate(jobs):
            self._at(job.submit_s, _SUBMIT, partial(self._submit, row))

    def on_machines(self, machines: Mapping[str, Machine], show: Callable[[int], None]) -> Record:
        """`show` is told how many jobs are done with."""
        for name, machine in machines.items():
            workers.connect(self._state, name, machine, ())
        self._run(show)
        end_s = max((one.end_s for one in self._record.placements), default=self._origin)
        self._record.lives = [Life(self._origin, end_s, len(one.gpus)) for one in machines.values()]
        return self._record

    def on_pool(self, settings: PoolSettings, offer: Offer, show: Callable[[int], None]) -> Record:
        """Its budget is left out, so that the cost of all of the work can be seen."""
        fleet = commands.store(
            self._state, replace(settings, budget=None), [offer], {}, is_new=True
        )
        self._bring_up_least_machines()
        self._run(show)
        for lease in fleet.leases.values():
            self._record_life(lease)
        return self._record

    def _record_life(self, lease: Lease) -> None:
        self._record.lives.append(Life(lease.launched_at, self._state.now, lease.offer.shape.gpus))

    def _bring_up_least_machines(self) -> None:
        """They would have been running long before the first job, so it waits for no boot."""
        schedule_and_scale(self._state)
        for lease in self._state.end_turn().leases.values():
            provider_calls.launched(self._state, lease.id, lease.id)
            self._join(lease)
        self._take_turn()

    def _at(self, moment: float, order: int, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (moment, order, next(self._numbers), action))

    def _run(self, show: Callable[[int], None]) -> None:
        for turn in itertools.count():
            if not self._events:
                return
            self._state.now = now = self._events[0][0]
            while self._events and self._events[0][0] == now:
                heapq.heappop(self._events)[-1]()
            self._take_turn()
            if turn % 256 == 0:
                show(len(self._jobs) - self._unfinished)

    def _take_turn(self, decide: Callable[[State], object] = schedule_and_scale) -> None:
        state = self._state
        decide(state)
        plan = state.plan
        for start in plan.starts:
            self._start(start.job)
        for order in (order for order in plan.displacements if order.way is not Way.AWAY):
            self._give_way(order.job)
        for job in plan.resumes:
            self._at(state.now + PAUSE_COST_S, _END, partial(self._resume, job))
        if plan.displacements or any(start.job.preempt != "never" for start in plan.starts):
            self._at(state.now, _IDLE, lambda: None)  # What a worker then reports brings a pass.
        for lease in state.end_turn().leases.values():
            self._provide(lease)

    def _submit(self, row: int) -> None:
        traced = self._jobs[row]
        draft = submitting.Draft(
            key=str(row),
            user=traced.user,
            spec=_spec_for(traced.request, traced.preempt),
            environment=_ENVIRONMENT,
            priority=traced.priority,
        )
        try:
            job = self._state.jobs[submitting.submit(self._state, draft).id]
        except Refused as refusal:
            possible = list(self._state.possible_workers(_QUEUE_ID, traced.request.node_count))
            self._record.shortfalls[row] = (
                str(refusal)  # by a setting of the queue
                if could_ever_start(traced.request, possible)
                else describe_shortfall(traced.request, possible, advise=False)
            )
            self._unfinished -= 1
            return
        self._rows[job.id] = row
        if self._no_queue:
            self._start_or_drop(job)

    def _start_or_drop(self, job: Job) -> None:
        """No machine is launched for a job that will not wait for it."""
        self._take_turn(attempts.schedule)
        if job.state is JobState.QUEUED and job.id not in self._state.plan.promises:
            control.cancel(self._state, [job.id])
            self._unfinished -= 1

    def _start(self, job: Job) -> None:
        duration_s = min(
            self._jobs[self._rows[job.id]].duration_s, job.spec.time_limit_s or math.inf
        )
        self._progress[job.id] = _Progress(duration_s, self._state.now)
        attempts.mark_started(self._state, job, self._state.now)
        self._run_on(job)

    def _run_on(self, job: Job) -> None:
        progress, placement = self._progress[job.id], job.live_attempt.first
        if job.preempt != "never" and not job.request.is_gang:
            report = PauseReport(
                order=placement.pause_orders, paused_s=progress.paused_s, is_safe=True
            )
            pausing.hear(self._state, job, report)
        end_s = self._state.now + progress.duration_s - progress.ran_s
        self._at(end_s, _END, partial(self._end, job, progress))

    def _give_way(self, job: Job) -> None:
        """At once. A job that is requeued loses all that it has done."""
        progress, placement = self._leave_gpus(job), job.live_attempt.first
        if placement.stop:
            del self._progress[job.id]
            attempts.mark_ended(self._state, job, _STOPPED, self._state.now)
            return
        self._progress[job.id] = replace(progress)  # so that the end that was due is not
        report = PauseReport(
            order=placement.pause_orders, is_paused=True, paused_s=progress.paused_s
        )
        pausing.hear(self._state, job, report)

    def _resume(self, job: Job) -> None:
        progress, now = self._progress[job.id], self._state.now
        progress.paused_s, progress.since = progress.paused_s + now - progress.since, now
        self._record.spells.append(Spell(now - PAUSE_COST_S, now, _cards_of(job)))
        self._run_on(job)

    def _leave_gpus(self, job: Job) -> _Progress:
        progress, now = self._progress[job.id], self._state.now
        self._record.spells.append(Spell(progress.since, now, _cards_of(job)))
        progress.ran_s, progress.since = progress.ran_s + now - progress.since, now
        return progress

    def _end(self, job: Job, progress: _Progress) -> None:
        if self._progress.get(job.id) is not progress:  # It has given way since this was due.
            return
        self._leave_gpus(job)
        del self._progress[job.id]
        attempt, now = job.live_attempt, self._state.now
        self._record.placements.append(
            ReplayedRun(
                row=self._rows.pop(job.id),
                start_s=attempt.assigned_at,
                end_s=now,
                paused_s=progress.paused_s,
                nodes=tuple((one.worker, one.gpu_indices) for one in attempt.placements),
                duration_s=progress.duration_s,
            )
        )
        self._unfinished -= 1
        for placement in attempt.placements:
            self._expect_idleness(self._state.workers[placement.worker].lease)
        attempts.mark_ended(self._state, job, _SUCCESS, now)

    def _provide(self, lease: Lease) -> None:
        """A provider that never fails, and whose machines end the moment that they are told to."""
        state = self._state
        if lease.stage is Stage.LAUNCHING:
            provider_calls.launched(state, lease.id, lease.id)
            self._at(state.now + lease.offer.timing.boot_s, _JOIN, partial(self._join, lease))
        elif lease.stage is Stage.TERMINATING:
            self._record_life(lease)
            leases.close(state, lease, state.now)
            self._at(state.now, _IDLE, lambda: None)

    def _join(self, lease: Lease) -> None:
        workers.connect(
            self._state, lease.id, machine_of(lease.id, lease.offer.shape), (), lease.id
        )
        self._expect_idleness(lease)

    def _expect_idleness(self, lease: Lease | None) -> None:
        if lease:
            limit_s = self._state.pools[lease.pool_id].settings.idle_limit_s
            self._at(self._state.now + limit_s + _SLACK_S, _IDLE, lambda: None)


def _cards_of(job: Job) -> float:
    return job.live_attempt.gpus * job.live_attempt.first.gpu_share


@lru_cache(maxsize=1024)
def _spec_for(request: Request, preempt: Preempt | None) -> Spec:
    return Spec(
        name="job",
        command=("job",),
        request=request,
        workspace=Workspace(path="/"),
        time_limit_s=request.time_limit_s,
        preempt=preempt,
    )
