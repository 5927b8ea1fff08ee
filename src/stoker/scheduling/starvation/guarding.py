"""The guard's part in one pass: which blocked jobs it weighs, and what it keeps for them.

Each queue has at most one job with room earmarked on a worker. Quotas are guarded apart from
that, since a user who waits for a quota must not keep GPUs from other users.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.queues import Queue
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.quotas import Limit, Quotas, Scope, limits_on
from stoker.scheduling.starvation.draining import Drains
from stoker.scheduling.starvation.earmarks import Earmark, QuotaEarmarks
from stoker.scheduling.starvation.guards import Guard

MAX_GUARDED_KINDS = 8  # in each queue
_ALL_WEIGHED_UP_TO, _WEIGHED_IN_TURN = 32, 4  # workers

Workers = dict[str, Capacity]


@dataclass(slots=True)
class Guarding:
    guards: dict[int, Guard]  # by job; these outlive the pass
    reserve_after_s: float | None
    quotas: Quotas
    drains: Drains
    changed: Workers  # since the last pass
    pass_number: int
    pool_can_take: Callable[[Job], bool]
    earmarks: list[Earmark]
    quota_earmarks: QuotaEarmarks
    _weighed: Counter[int] = field(default_factory=Counter)  # by queue
    _queues_with_a_first: set[int] = field(default_factory=set)
    _first_under: dict[Scope, int] = field(default_factory=dict)

    def is_done_with(self, queue_id: int) -> bool:
        """Whether it will earmark no more room on workers for this queue."""
        return self._weighed[queue_id] >= MAX_GUARDED_KINDS

    def guard_room(self, job: Job, queue: Queue, workers: Workers) -> None:
        """Earmarks room on a worker, if that is due, for a job that fits on none of them."""
        if self.is_done_with(queue.id):
            return
        options = self._drain_costs(job, workers)
        # A job that no draining would help must not use up a turn.
        self._weighed[queue.id] += bool(options or len(workers) > _ALL_WEIGHED_UP_TO)
        if not options:
            return
        guard, now = self._guard_of(job), self.drains.now
        guard.note_place(queue.id not in self._queues_with_a_first, now)
        self._queues_with_a_first.add(queue.id)
        if free := guard.choose_worker(options, self.reserve_after_s, now):
            self._weighed[queue.id] = MAX_GUARDED_KINDS
            earmark = Earmark(job, free.worker, guard.choose_gpus(free, job.request, self.drains))
            earmark.take_from(free)
            self.earmarks.append(earmark)
            self.quota_earmarks.add(job, _gpu_limits(job, queue))

    def guard_quota(self, job: Job, queue: Queue, workers: Workers, passed: Limit | None) -> None:
        """Earmarks room in a blocked job's quotas, if due.

        `passed` is the limit that blocks it, if any.
        """
        limits = _gpu_limits(job, queue) if can_starve_of_quota(job, queue) else []
        if passed:  # While it waits for that one, it must not hold up the jobs of a wider scope.
            limits = limits[: limits.index(passed) + 1] if passed in limits else []
        if not limits or any(self._first_under.get(o.scope, job.id) != job.id for o in limits):
            return
        if (cost_s := self._cost_of_start(job, limits, workers)) is None:
            return
        self._first_under.update((limit.scope, job.id) for limit in limits)
        if self._guard_of(job).wants_quota(cost_s, self.reserve_after_s, self.drains.now):
            self.quota_earmarks.add(job, limits)

    def _guard_of(self, job: Job) -> Guard:
        return self.guards.setdefault(job.id, Guard(blocked_since=self.drains.now))

    def _cost_of_start(self, job: Job, limits: list[Limit], workers: Workers) -> float | None:
        """Seconds until both the quotas and a worker have room. None if that is never."""
        on_workers = [cost_s for cost_s, _ in self._drain_costs(job, workers)]
        on_workers += [0.0] if self.pool_can_take(job) else []
        if not on_workers or any(limit.asked > limit.most for limit in limits):
            return None
        return max(min(on_workers), *(self.drains.quota_cost(self.quotas, one) for one in limits))

    def _drain_costs(self, job: Job, workers: Workers) -> list[tuple[float, Capacity]]:
        is_large = len(workers) > _ALL_WEIGHED_UP_TO
        return [
            (cost_s, free)
            for free in (self._sample(job, workers) if is_large else workers.values())
            if free.is_open and (cost_s := self.drains.cost(free.worker, job.request)) is not None
        ]

    def _sample(self, job: Job, workers: Workers) -> list[Capacity]:
        """Picks from a large fleet: the worker being drained, changed ones, and a few in turn."""
        guard, first = self.guards.get(job.id), self.pass_number * _WEIGHED_IN_TURN % len(workers)
        names = [
            guard and guard.worker,
            job.request.worker,
            *islice(self.changed, 2),
            *islice(workers, first, first + _WEIGHED_IN_TURN),
        ]
        return [workers[name] for name in dict.fromkeys(names) if name and name in workers]


def can_starve_of_quota(job: Job, queue: Queue) -> bool:
    """False for a job of one GPU, since no smaller job can take the room that it waits for."""
    return job.request.gpus > 1 and bool(queue.max_gpus or queue.max_gpus_per_user)


def _gpu_limits(job: Job, queue: Queue) -> list[Limit]:
    return [limit for limit in limits_on(job, queue) if limit.scope.kind != "array"]
