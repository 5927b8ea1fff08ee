"""One scheduling pass.

Jobs are offered a start in fair order. One that fits may pass one that does not, until a
blocked job has waited long enough to be worth draining a worker for. From then on,
what that job needs is reserved as it comes free. Each queue has at most one such job at a time.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.backlog import Backlog
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.capacity_index import Route, Vacancies
from stoker.scheduling.fairness import Turns
from stoker.scheduling.packing import Mix, Packer, have_room
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.starvation.draining import Drains
from stoker.scheduling.starvation.guards import Claim

# Every request may differ, so a pass looks past only so many kinds in each queue.
MAX_BLOCKED_KINDS = 256
MAX_GUARDED_KINDS = 8
_ALL_WEIGHED_UP_TO, _WEIGHED_IN_TURN = 32, 4  # workers, for draining
_FRESH_S = 1.0  # If nothing changes, only the guard can come to a new view, and slowly.


@dataclass(frozen=True, slots=True)
class Start:
    job: Job
    worker: Worker
    gpus: tuple[Gpu, ...]
    vram_bytes: int | None  # None for whole cards


@dataclass(frozen=True, slots=True)
class Reservation:
    job: Job
    worker: Worker
    gpus: tuple[Gpu, ...]


@dataclass(slots=True)
class Plan:
    made_at: float = -math.inf
    starts: list[Start] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    # By job, in order: the queue and the request with which it found no room.
    misfits: dict[int, tuple[int, Request]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Demand:
    """What a pass has to place."""

    backlog: Backlog
    queues: Collection[Queue]
    quotas: Quotas
    turns: Turns
    mix: Mix
    now: float


@dataclass(slots=True)
class Planner:
    reserve_after_s: float | None = None
    vacancies: Vacancies = field(default_factory=Vacancies)
    claims: dict[int, Claim] = field(default_factory=dict)  # by job
    latest: Plan = field(default_factory=Plan)
    passes: int = 0

    def is_current(self, now: float) -> bool:
        """Whether the latest plan stands, given that no job or queue has changed."""
        self.vacancies.refresh()
        return not self.vacancies.changed and 0 <= now - self.latest.made_at < _FRESH_S

    def plan(self, demand: Demand) -> Plan:
        for reservation in self.latest.reservations:  # Each is weighed anew.
            self.vacancies.touch(reservation.worker)
        self.vacancies.refresh()
        self.latest, self.passes = _Pass(self, demand).run(), self.passes + 1
        self.vacancies.changed = {}
        return self.latest


def plan_ahead(
    demand: Demand, expected: Collection[Worker], one_more: Callable[[Job], Worker | None]
) -> Plan:
    """The same pass, on workers that are yet to come. It asks for one more when a job needs it."""
    planner = Planner()
    capacities = list(map(_once_open, expected))
    for queue in demand.queues:
        listeners = {c.worker.name: c for c in capacities if queue.id in c.worker.listens}
        planner.vacancies.routes[0, queue.id] = listeners
    return _Pass(planner, demand, one_more).run()


def _once_open(worker: Worker) -> Capacity:
    return replace(Capacity.of(worker), is_open=True)


class _Pass:
    def __init__(
        self,
        planner: Planner,
        demand: Demand,
        one_more: Callable[[Job], Worker | None] | None = None,
    ) -> None:
        self.planner, self.vacancies, self.one_more = planner, planner.vacancies, one_more
        self.backlog, self.turns, self.now = demand.backlog, demand.turns, demand.now
        self.queues = {queue.id: queue for queue in demand.queues if not queue.paused}
        self.quotas, self.packer = demand.quotas.copy(), Packer(demand.mix, self.vacancies.cards)
        self.plan, self.drains = Plan(self.now), Drains(self.now)
        self.guards_used: Counter[int] = Counter()  # by queue
        self._have_a_first: set[int] = set()  # queues
        self._sifted: set[Route] = set()
        self._changed: dict[Route, list[Capacity]] = {}

    def run(self) -> Plan:
        """In rounds: every worker takes from its first queue, then from its second, and so on."""
        fronts = {q: list(self.backlog.heads(q, MAX_BLOCKED_KINDS)) for q in self.queues}
        routes = [route for route in self.vacancies.routes if fronts.get(route[1])]
        for preference in sorted({route[0] for route in routes}):
            for queue_id in (route[1] for route in routes if route[0] == preference):
                while fronts[queue_id]:
                    self.turns.add(fronts[queue_id].pop())
            for job in self.turns:
                if not self._offer_start(job, (preference, job.queue_id)):
                    fronts[job.queue_id] += [job, *self._drop_hopeless((preference, job.queue_id))]
        return self.plan

    def _offer_start(self, job: Job, route: Route) -> bool:
        self.plan.misfits.pop(job.id, None)
        if self.quotas.obstacle(job, self.queues[job.queue_id]):
            return False
        if not self._try_start(job, route):
            self.plan.misfits[job.id] = job.queue_id, job.request
            if not self.one_more and self.guards_used[job.queue_id] < MAX_GUARDED_KINDS:
                self._guard(job, self.vacancies.routes[route])
            return False
        self.quotas.count(job, 1)
        self.turns.charge(job)
        if follower := self.backlog.behind(job):
            self.turns.add(follower)
        return True

    def _drop_hopeless(self, route: Route) -> list[Job]:
        """Once a queue's guards are used up, those that plainly still have no room need no turn."""
        queue_id, known = route[1], self.planner.latest.misfits
        if self.guards_used[queue_id] < MAX_GUARDED_KINDS or route in self._sifted:
            return []
        self._sifted.add(route)
        changed = self._changed_on(route)
        hopeless = self.turns.remove(
            lambda job: (
                job.queue_id == queue_id
                and known.get(job.id) == (queue_id, job.request)
                and not have_room(changed, job.request)
            )
        )
        self.plan.misfits.update((job.id, known[job.id]) for job in hopeless)
        return hopeless

    def _try_start(self, job: Job, route: Route) -> bool:
        candidates = self._candidates(job, route)
        capacity = self.packer.choose(job, candidates) if candidates else None
        if capacity is None and self.one_more and (worker := self.one_more(job)):
            capacity = self.vacancies.routes[route][worker.name] = _once_open(worker)
        if capacity is None:
            return False
        gpus, vram_bytes = capacity.choose_gpus(job.request)
        capacity.take(job.request, [gpu.uuid for gpu in gpus], vram_bytes)
        self.plan.starts.append(Start(job, capacity.worker, gpus, vram_bytes))
        return True

    def _candidates(self, job: Job, route: Route) -> Collection[Capacity]:
        """A job that found no room in the last pass can find it only where something changed."""
        is_known = self.planner.latest.misfits.get(job.id) == (job.queue_id, job.request)
        return self._changed_on(route) if is_known else self.vacancies.routes[route].values()

    def _changed_on(self, route: Route) -> list[Capacity]:
        listeners, changed = self.vacancies.routes[route], self.vacancies.changed
        if route not in self._changed:
            in_order = listeners if len(changed) > 1 else changed
            self._changed[route] = [changed[n] for n in in_order if n in changed and n in listeners]
        return self._changed[route]

    def _guard(self, job: Job, listeners: dict[str, Capacity]) -> None:
        is_sampled = len(listeners) > _ALL_WEIGHED_UP_TO
        options = [
            (cost, capacity)
            for capacity in (self._sample(job, listeners) if is_sampled else listeners.values())
            if capacity.is_open
            and (cost := self.drains.cost(capacity.worker, job.request)) is not None
        ]
        # One that no draining would help must not use up a guard.
        self.guards_used[job.queue_id] += bool(options or is_sampled)
        if not options:
            return
        claim = self.planner.claims.setdefault(job.id, Claim(blocked_since=self.now))
        claim.note_place(job.queue_id not in self._have_a_first, self.now)
        self._have_a_first.add(job.queue_id)
        if capacity := claim.choose_worker(options, self.planner.reserve_after_s, self.now):
            self.guards_used[job.queue_id] = MAX_GUARDED_KINDS
            gpus = claim.choose_gpus(capacity, job.request, self.drains)
            capacity.take(job.request, [gpu.uuid for gpu in gpus], None)
            self.plan.reservations.append(Reservation(job, capacity.worker, gpus))

    def _sample(self, job: Job, listeners: dict[str, Capacity]) -> list[Capacity]:
        """The one that it is draining, some that have just changed, and the others in turn."""
        claim, first = self.planner.claims.get(job.id), self.planner.passes * _WEIGHED_IN_TURN
        names = [
            claim and claim.worker,
            job.request.worker,
            *islice(self.vacancies.changed, 2),
            *islice(listeners, first % len(listeners), first % len(listeners) + _WEIGHED_IN_TURN),
        ]
        return [listeners[name] for name in dict.fromkeys(names) if name and name in listeners]
