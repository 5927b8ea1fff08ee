"""Replaying a trace through the real engine, on a clock that jumps from event to event."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from stoker.engine import attempts, control, submitting, workers
from stoker.engine.changes import StoredState
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.attempts import Outcome
from stoker.model.jobs import Job, JobState
from stoker.model.machines import Machine
from stoker.model.pools import Lease, Offer, PoolSettings, Stage
from stoker.model.queues import DEFAULT_QUEUE, Queue
from stoker.model.specs import Environment, Request, Spec, Workspace
from stoker.scaling import commands, leases, provider_calls
from stoker.scaling.policy import schedule_and_scale
from stoker.scheduling.admission import describe_shortfall
from stoker.simulator.traces import TracedJob, machine_of

_QUEUE_ID = 1
_SUCCESS, _ENVIRONMENT = Outcome(exit_code=0), Environment()
_END, _JOIN, _SUBMIT, _IDLE = range(4)  # the order of events at one moment
_SLACK_S = 1e-6  # so that rounding cannot leave a machine just short of its idle limit


class ReplayedRun(NamedTuple):
    row: int
    start_s: float
    end_s: float
    machine: str
    gpus: tuple[int, ...]
    cards: float  # with a share as its part


class Life(NamedTuple):
    """Of a machine."""

    start_s: float
    end_s: float
    gpus: int


@dataclass(slots=True)
class Record:
    placements: list[ReplayedRun] = field(default_factory=list)
    lives: list[Life] = field(default_factory=list)
    shortfalls: dict[int, str] = field(default_factory=dict)  # by row: why it could never start


class Replay:
    def __init__(self, jobs: Sequence[TracedJob], no_queue: bool = False) -> None:
        self._jobs, self._no_queue = jobs, no_queue
        self._origin = min(job.submit_s for job in jobs)
        self._state = State(
            StoredState(queues=[Queue(id=_QUEUE_ID, name=DEFAULT_QUEUE)]), self._origin
        )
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
        for start in state.plan.starts:
            self._start(start.job)
        for lease in state.end_turn().leases.values():
            self._provide(lease)

    def _submit(self, row: int) -> None:
        traced = self._jobs[row]
        draft = submitting.Draft(
            key=str(row), user=traced.user, spec=_spec_for(traced.request), environment=_ENVIRONMENT
        )
        try:
            job = self._state.jobs[submitting.submit(self._state, draft).id]
        except Refused:
            possible = list(self._state.possible_workers(_QUEUE_ID))
            self._record.shortfalls[row] = describe_shortfall(
                traced.request, possible, advise=False
            )
            self._unfinished -= 1
            return
        self._rows[job.id] = row
        if self._no_queue:
            self._start_or_drop(job)

    def _start_or_drop(self, job: Job) -> None:
        """No machine is launched for a job that will not wait for it."""
        self._take_turn(attempts.schedule)
        if job.state is JobState.QUEUED:
            control.cancel(self._state, [job.id])
            self._unfinished -= 1

    def _start(self, job: Job) -> None:
        row, attempt, now = self._rows.pop(job.id), job.live_attempt, self._state.now
        end_s = now + min(self._jobs[row].duration_s, job.spec.time_limit_s or math.inf)
        cards = len(attempt.first.gpu_indices) * attempt.first.gpu_share
        self._record.placements.append(
            ReplayedRun(row, now, end_s, attempt.first.worker, attempt.first.gpu_indices, cards)
        )
        self._at(end_s, _END, partial(self._end, job))

    def _end(self, job: Job) -> None:
        self._unfinished -= 1
        self._expect_idleness(self._state.workers[job.live_attempt.first.worker].lease)
        attempts.mark_ended(self._state, job, _SUCCESS, self._state.now)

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


@lru_cache(maxsize=1024)
def _spec_for(request: Request) -> Spec:
    return Spec(
        name="job",
        command=("job",),
        request=request,
        workspace=Workspace(path="/"),
        time_limit_s=request.time_limit_s,
    )
