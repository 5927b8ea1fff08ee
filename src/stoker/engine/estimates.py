"""When a waiting job may start, by playing the queue forward with the run times that are known."""

import math
from dataclasses import dataclass, field
from itertools import islice, takewhile
from statistics import median

from stoker.engine.state import State
from stoker.model.jobs import Job, JobState
from stoker.model.specs import Request
from stoker.model.units import format_duration
from stoker.model.workers import Worker
from stoker.scheduling.matching import could_ever_fit
from stoker.scheduling.starvation.draining import within_reach

_RUNS_REMEMBERED = 5
_MOST_JOBS_AHEAD = 200


@dataclass(frozen=True, slots=True)
class Estimate:
    wait_s: float | None
    sentence: str


@dataclass(slots=True)
class _Timeline:
    worker: Worker
    ends: list[tuple[float, Job]] = field(default_factory=list)
    last_start: float = 0.0

    def first_room(self, request: Request) -> tuple[float, Job | None]:
        """The moment, and the job whose end makes it."""
        self.ends.sort(key=lambda end: (end[0], end[1].id))
        for gone in range(len(self.ends) + 1):
            if self._fits(request, [job.request for _, job in self.ends[gone:]]):
                at, cause = self.ends[gone - 1] if gone else (0.0, None)
                return max(at, self.last_start), cause
        return math.inf, None

    def _fits(self, request: Request, beside: list[Request]) -> bool:
        machine, everyone = self.worker.machine, [request, *beside]
        gpus = [gpu for gpu in within_reach(self.worker, request) if not gpu.neighbours]
        card = min((gpu.vram_bookable_bytes or 1 for gpu in gpus), default=1)
        held = sum(r.gpus * min(1, (r.vram_bytes or card) / card) for r in everyone)
        return (
            (not request.gpus or held <= len(gpus))
            and sum(r.booked_millicpus for r in everyone) <= round(machine.cpus * 1000)
            and sum(r.booked_memory_bytes for r in everyone) <= machine.memory_bytes
        )


def learn(state: State, job: Job) -> None:
    attempt = job.live_attempt
    if attempt.started_at is not None and attempt.ended_at is not None:
        took = round(attempt.ended_at - attempt.started_at, 3)
        times = (*state.run_times.get(job.series, ()), took)[-_RUNS_REMEMBERED:]
        state.run_times[job.series] = state.changes.run_times[job.series] = times


def estimate_start(state: State, job: Job) -> Estimate:
    before = takewhile(lambda other: other is not job, state.waiting_in_order(job.queue_id))
    ahead = list(islice(before, _MOST_JOBS_AHEAD + 1))
    if len(ahead) > _MOST_JOBS_AHEAD:
        return _unknown(f"over {_MOST_JOBS_AHEAD} jobs are ahead of it")
    timelines = [
        _Timeline(worker, [(_time_left(state, one), one) for one in worker.jobs.values()])
        for worker in state.listeners(job.queue_id)
        if worker.accepts_jobs and could_ever_fit(worker, job.request)
    ]
    for other in ahead:
        at, _, timeline = _earliest(timelines, other.request)
        if timeline and at < math.inf and _is_ready(state, other):
            timeline.ends.append((at + _time_left(state, other), other))
            timeline.last_start = at
    at, cause, _ = _earliest(timelines, job.request)
    if at < math.inf:
        basis = "going by time limits and earlier runs"
        return Estimate(at, f"Estimated start: in about {format_duration(at)}, {basis}.")
    if cause is None:
        return _unknown("it waits for more than this queue's jobs")
    return _unknown(f"job {cause.id} has no time limit, and no earlier run to go by")


def _unknown(cause: str) -> Estimate:
    return Estimate(None, f"No estimate of its start: {cause}.")


def _is_ready(state: State, job: Job) -> bool:
    return job.state is JobState.QUEUED and not state.dependencies.blockers(job.submission)


def _earliest(
    timelines: list[_Timeline], request: Request
) -> tuple[float, Job | None, _Timeline | None]:
    options = [(*t.first_room(request), t) for t in timelines if could_ever_fit(t.worker, request)]
    return min(options, key=lambda option: option[0], default=(math.inf, None, None))


def _time_left(state: State, job: Job) -> float:
    """Earlier runs say nothing of a job that has outlasted them all."""
    age = state.now - (job.attempt.started_at or state.now) if job.attempt else 0.0
    longer = [took for took in state.run_times.get(job.series, ()) if took >= age]
    total = min(median(longer) if longer else math.inf, job.spec.time_limit_s or math.inf)
    return max(0.0, total - age)
