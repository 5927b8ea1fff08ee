"""The guard's part in one pass: which blocked jobs it weighs, and what it keeps for them.

Each queue has at most one job with room earmarked on workers. Quotas are guarded apart from
that, since a user who waits for a quota must not keep GPUs from other users.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.gangs import Group, groups
from stoker.scheduling.quotas import Limit, Quotas, Scope
from stoker.scheduling.starvation.draining import Drain, Drains, cost_of
from stoker.scheduling.starvation.earmarks import Earmark, QuotaEarmarks
from stoker.scheduling.starvation.guards import Guard

MAX_GUARDED_KINDS = 8  # in each queue
_ALL_WEIGHED_UP_TO, _WEIGHED_IN_TURN = 32, 4  # workers
_SURVEYED_PER_S = 200  # workers, for each gang in a large fleet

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
    more_machines: Callable[[Job, Worker], int]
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
        is_gang = job.request.is_gang
        singles = [] if is_gang else self._drain_costs(job.request, self._sample(job, workers))
        gangs = self._gang_options(job, workers) if is_gang else []
        # A job that no draining would help must not use up a turn.
        self._weighed[queue.id] += bool(singles or gangs or len(workers) > _ALL_WEIGHED_UP_TO)
        if not (singles or gangs):
            return
        guard, now = self._guard_of(job), self.drains.now
        guard.note_place(queue.id not in self._queues_with_a_first, now)
        self._queues_with_a_first.add(queue.id)
        if gangs and (group := guard.choose_nodes(gangs, self.reserve_after_s, now)):
            self._earmark(job, queue, group.request, [one.free for one in group.members])
        elif singles and (free := guard.choose_worker(singles, self.reserve_after_s, now)):
            self._earmark(job, queue, job.request, [free])

    def _earmark(self, job: Job, queue: Queue, request: Request, chosen: list[Capacity]) -> None:
        guard, earmarks = self._guard_of(job), []
        for free in chosen:
            gpus = guard.choose_gpus(free, request, self.drains)
            earmarks.append(earmark := Earmark(job, free.worker, gpus))
            earmark.take_from(free)
        guard.note_earmarks(earmarks)
        self.earmarks += earmarks
        self._weighed[queue.id] = MAX_GUARDED_KINDS
        self.quota_earmarks.add(job, _gpu_limits(job, queue, self.quotas))

    def guard_quota(self, job: Job, queue: Queue, workers: Workers, passed: Limit | None) -> None:
        """Earmarks room in a blocked job's quotas, if due.

        `passed` is the limit that blocks it, if any.
        """
        limits = _gpu_limits(job, queue, self.quotas) if job.request.total_gpus > 1 else []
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
        if job.request.is_gang:
            on_workers = list(map(cost_of, self._gang_options(job, workers)))
        else:
            drains = self._drain_costs(job.request, self._sample(job, workers))
            on_workers = [one.cost_s for one in drains]
        on_workers += [0.0] if self.pool_can_take(job) else []
        if not on_workers or any(limit.asked > limit.most for limit in limits):
            return None
        in_quotas = (self.drains.quota_cost(self.quotas, job, one) for one in limits)
        return max(min(on_workers), *in_quotas)

    def _drain_costs(self, request: Request, workers: Iterable[Capacity]) -> list[Drain]:
        return [
            Drain(cost_s, free)
            for free in workers
            if free.is_open and (cost_s := self.drains.cost(free.worker, request)) is not None
        ]

    def _gang_options(self, job: Job, workers: Workers) -> list[Group[Drain]]:
        """The best workers of each group that has enough, with those that its pool could add."""
        now, options = self.drains.now, []
        is_large = len(workers) > _ALL_WEIGHED_UP_TO
        guard = self._guard_of(job) if is_large else self.guards.get(job.id) or Guard(now)
        for group in groups(job.request, self._survey(guard, workers)):
            nodes = job.request.node_count - self.more_machines(job, group.members[0].worker)
            drains = Group(group.request, self._drain_costs(group.request, group.members))
            ready = min(job.request.node_count, sum(not one.cost_s for one in drains.members))
            if best := guard.best_nodes(drains, max(1, nodes, ready), now):
                options.append(best)
        if is_large and options:
            cheapest = (one.worker.name for one in min(options, key=cost_of).members)
            guard.shortlist = tuple(dict.fromkeys([*cheapest, *sorted(guard.workers)]))
        return sorted(options, key=lambda group: group.members[0].worker.name)

    def _survey(self, guard: Guard, workers: Workers) -> Iterable[Capacity]:
        """In a large fleet, all of it now and then, and in between the best and the changed."""
        age_s = math.inf if guard.surveyed_at is None else self.drains.now - guard.surveyed_at
        if len(workers) <= _ALL_WEIGHED_UP_TO or not 0 <= age_s < len(workers) / _SURVEYED_PER_S:
            guard.surveyed_at = self.drains.now
            return workers.values()
        names = dict.fromkeys([*guard.shortlist, *self.changed])
        return [workers[name] for name in names if name in workers]

    def _sample(self, job: Job, workers: Workers) -> Iterable[Capacity]:
        """Picks from a large fleet: the worker being drained, changed ones, and a few in turn."""
        if len(workers) <= _ALL_WEIGHED_UP_TO:
            return workers.values()
        guard, first = self.guards.get(job.id), self.pass_number * _WEIGHED_IN_TURN % len(workers)
        names = [
            *(guard.workers if guard else ()),
            job.request.worker,
            *islice(self.changed, 2),
            *islice(workers, first, first + _WEIGHED_IN_TURN),
        ]
        return [workers[name] for name in dict.fromkeys(names) if name and name in workers]


def can_starve_of_quota(job: Job, queue: Queue, quotas: Quotas) -> bool:
    """False for a job of one GPU, since no smaller job can take the room that it waits for."""
    return job.request.total_gpus > 1 and bool(_gpu_limits(job, queue, quotas))


def _gpu_limits(job: Job, queue: Queue, quotas: Quotas) -> list[Limit]:
    return [limit for limit in quotas.limits_on(job, queue) if limit.scope.kind != "array"]
