"""One scheduling pass.

Jobs are offered a start in fair order. One that fits may pass one that does not, until the
starvation guard earmarks room for the blocked one. One that does not fit may displace others.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Protocol

from stoker.model.jobs import Job
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity, may_fit
from stoker.scheduling.capacity_index import CapacityIndex, Route
from stoker.scheduling.gangs import Group
from stoker.scheduling.listeners import Listeners
from stoker.scheduling.packing import Packer
from stoker.scheduling.plans import Demand, Plan, Spot, Start
from stoker.scheduling.preemption.consent import is_short
from stoker.scheduling.preemption.displacing import Displacing
from stoker.scheduling.quotas import Limit
from stoker.scheduling.starvation.draining import Drains
from stoker.scheduling.starvation.guarding import Guarding, can_starve_of_quota
from stoker.scheduling.starvation.guards import Guard

# Every request may differ, so a pass looks past only so many kinds in each queue.
MAX_BLOCKED_KINDS = 256
_FEW_WORKERS = 32
_FRESH_S = 1.0  # If nothing changes, only the guard can come to a new view, and slowly.


@dataclass(slots=True)
class Planner:
    reserve_after_s: float | None = None
    capacities: CapacityIndex = field(default_factory=CapacityIndex)
    guards: dict[int, Guard] = field(default_factory=dict)  # by job
    latest: Plan = field(default_factory=Plan)
    passes: int = 0
    searched_at: float = -math.inf  # for victims, on every worker
    _listeners: dict[int, Listeners] = field(default_factory=dict)  # a cache, by queue

    def is_current(self, now: float) -> bool:
        """Whether the latest plan stands, given that no job or queue has changed."""
        self._refresh()
        if self.latest.starts and self.latest.earmarks:
            return False  # A start changes whose turn it is, and frees what was earmarked for it.
        return not self.capacities.changed and 0 <= now - self.latest.made_at < _FRESH_S

    def reconsider(self, has_new_victim: bool = False) -> None:
        """Call it for a change that concerns pre-emption, and may not show in what is free."""
        self.latest.made_at = -math.inf
        if has_new_victim:
            self.searched_at = -math.inf

    def plan(self, demand: Demand) -> Plan:
        for earmark in self.latest.earmarks:  # Each is weighed anew.
            self.capacities.touch(earmark.worker)
        self._refresh()
        self.latest, self.passes = _Pass(self, demand).run(), self.passes + 1
        self.capacities.changed, self.capacities.reread, self._listeners = {}, set(), {}
        return self.latest

    def listeners(self, queue_id: int) -> Listeners:
        """The queue's workers with what is free on each, earmarked or not."""
        self._refresh()
        if queue_id not in self._listeners:
            earmarked = {earmark.worker.name for earmark in self.latest.earmarks}
            self._listeners[queue_id] = Listeners(
                Capacity.of(free.worker) if free.worker.name in earmarked else free
                for free in self.capacities.listeners(queue_id)
            )
        return self._listeners[queue_id]

    def _refresh(self) -> None:
        if self.capacities.refresh():
            self._listeners = {}


class Launcher(Protocol):
    def one_more(self, job: Job) -> Worker | None: ...

    def gather(self, job: Job, expected: Collection[Capacity]) -> list[Capacity]:
        """All of a gang's machines, or none. It launches those that are missing."""


def plan_ahead(
    demand: Demand,
    latest: Plan,
    expected: Collection[Worker],
    launcher: Launcher,
) -> Plan:
    """The same pass, on workers that are yet to come. It asks for more when a job needs them."""
    planner = Planner()
    capacities = list(map(once_open, expected))
    for queue in demand.queues:
        listeners = {c.worker.name: c for c in capacities if queue.id in c.worker.listens}
        planner.capacities.routes[0, queue.id] = listeners
    ahead = _Pass(planner, demand, launcher)
    ahead.plan.quota_earmarks = latest.quota_earmarks.copy()  # Launch nothing for jobs behind one.
    ahead.served = {one.job.id for one in latest.earmarks if one.is_promise}
    return ahead.run()


def once_open(worker: Worker) -> Capacity:
    return replace(Capacity.of(worker), is_open=True)


class _Pass:
    def __init__(self, planner: Planner, demand: Demand, launcher: Launcher | None = None) -> None:
        self.planner, self.capacities, self.launcher = planner, planner.capacities, launcher
        self.backlog, self.fair_order, self.now = demand.backlog, demand.fair_order, demand.now
        self.queues = {queue.id: queue for queue in demand.queues if not queue.paused}
        self.quotas, self.packer = (
            demand.quotas.for_a_pass(),
            Packer(demand.mix, self.capacities.cards),
        )
        self.plan = Plan(self.now)
        self.guarding = Guarding(
            guards=planner.guards,
            reserve_after_s=planner.reserve_after_s,
            quotas=self.quotas,
            drains=Drains(self.now),
            changed=self.capacities.changed,
            pass_number=planner.passes,
            pool_can_take=demand.pool_can_take,
            more_machines=demand.more_machines,
            earmarks=self.plan.earmarks,
            quota_earmarks=self.plan.quota_earmarks,
        )
        every_queue = {queue.id: queue for queue in demand.queues}
        self.displacing = Displacing(demand, self.capacities, self.quotas, self.plan, every_queue)
        self.tenants, self.guarantees = demand.tenants, demand.guarantees
        self.calendar = demand.calendar
        self.served: set[int] = set()  # before their turns, by a promise
        self._may_search_all = not 0 <= self.now - planner.searched_at < _FRESH_S
        self._last_rounds: dict[int, int] = {}  # by queue
        self._shorts_gone: set[tuple[Route, int]] = set()  # with a priority
        self._sifted: set[Route] = set()
        self._changed: dict[Route, list[Capacity]] = {}

    def run(self) -> Plan:
        """Plans in rounds: every worker takes from its first queue, then its second, and so on."""
        if self._may_search_all:
            self.planner.searched_at = self.now
        self._keep_promises()
        fronts = {q: list(self.backlog.heads(q, MAX_BLOCKED_KINDS)) for q in self.queues}
        routes = [route for route in self.capacities.routes if fronts.get(route[1])]
        self._last_rounds = {queue_id: preference for preference, queue_id in sorted(routes)}
        for preference in sorted({route[0] for route in routes}):
            for queue_id in (route[1] for route in routes if route[0] == preference):
                while fronts[queue_id]:
                    self.fair_order.add(fronts[queue_id].pop())
            for job in self.fair_order:
                route = preference, job.queue_id
                fronts[job.queue_id] += self._let_shorts_pass(job, route)
                if not self._offer_start(job, route):
                    fronts[job.queue_id] += [job, *self._drop_hopeless(route)]
        if not self.launcher:
            self.displacing.bring_back(self._worth_searching())
        return self.plan

    def _keep_promises(self) -> None:
        for job_id, promise in self.planner.latest.promises.items():
            if job := self.displacing.keep_promise(job_id, promise):
                self.served.add(job_id)
                self._charge(job)

    def _let_shorts_pass(self, job: Job, route: Route) -> list[Job]:
        """Offers short jobs a start before one that they would displace as soon as it ran.

        Returns those that found no room. A job that the guard has made room for is not passed.
        """
        queue = self.queues[job.queue_id]
        if not queue.short_time_s or job.preempt == "never" or is_short(job, queue):
            return []
        if self.guarantees.is_owed(job):
            return []
        if (route, job.priority) in self._shorts_gone or self._awaits_its_earmark(queue.id):
            return []
        self._shorts_gone.add((route, job.priority))

        def may_pass(other: Job) -> bool:
            is_equal = (other.queue_id, other.priority) == (queue.id, job.priority)
            return is_equal and is_short(other, queue)

        blocked = []
        while shorts := self.fair_order.remove(may_pass):
            shorts.sort(key=self.fair_order.turn_of)
            blocked += [one for one in shorts if not self._offer_start(one, route, as_short=True)]
        return blocked

    def _awaits_its_earmark(self, queue_id: int) -> bool:
        """Whether a job that had room earmarked in the last pass may yet come in this one."""
        earlier = (one.job for one in self.planner.latest.earmarks if not one.is_promise)
        return any(job.queue_id == queue_id and job.id not in self.plan.blocked for job in earlier)

    def _offer_start(self, job: Job, route: Route, as_short: bool = False) -> bool:
        self.plan.blocked.pop(job.id, None)
        if job.id not in self.served:
            views = self.calendar.views(job)
            if not self._place(views, route, as_short):
                if views:
                    self._note_blocked(views[-1], route, as_short)
                return False
        if follower := self.backlog.behind(job):
            self.fair_order.add(follower)
        return True

    def _place(self, views: list[Job], route: Route, as_short: bool) -> bool:
        """Whether it starts in one of its views, now or once others have left."""
        for job in views:
            if not self._full_quota(job) and (start := self._try_start(job, route, as_short)):
                self._charge(job, start.milligpus)
                return True
        for job in views:
            if self._try_displacing(job, route):
                self._charge(job)
                return True
        return False

    def _note_blocked(self, job: Job, route: Route, as_short: bool) -> None:
        if not (passed := self._full_quota(job)):
            self.plan.blocked[job.id] = job.queue_id, job.request
        if not as_short:
            self._guard(job, route, passed)

    def _full_quota(self, job: Job) -> Limit | None:
        obstacle = self.plan.quota_earmarks.obstacle(job, self.queues[job.queue_id], self.quotas)
        return obstacle[0] if obstacle else None

    def _charge(self, job: Job, milligpus: int | None = None) -> None:
        self.plan.quota_earmarks.discard(job)
        self.quotas.charge(job, milligpus)
        self.guarantees.charge(job, milligpus)
        self.fair_order.charge(job)

    def _try_displacing(self, job: Job, route: Route) -> bool:
        """Only in the last round for its queue, since a free GPU is better."""
        if self.launcher or route[0] != self._last_rounds[job.queue_id]:
            return False
        if not self.displacing.may_help(job):
            return False
        is_known = job.id in self.planner.latest.blocked
        names = self._worth_searching() if is_known else self.tenants.by_worker
        if job.request.is_gang:  # It has to weigh them all.
            is_due = names is self.tenants.by_worker
            workers = self._workers_for(job, route)
            return is_due and self.displacing.make_room(job, workers)
        return self.displacing.make_room(job, names)

    def _worth_searching(self) -> Collection[str]:
        """The workers with tenants. In a large fleet, most passes take only those with news."""
        names = self.tenants.by_worker
        if self._may_search_all or len(names) <= _FEW_WORKERS:
            return names
        return sorted(name for name in self.capacities.reread if name in names)

    def _guard(self, job: Job, route: Route, passed: Limit | None) -> None:
        if self.launcher:
            return
        if job.request.is_gang:  # or those of this round would be taken while it waits for others
            route = self._last_rounds[job.queue_id], job.queue_id
        queue, workers = self.queues[job.queue_id], self._workers_for(job, route)
        if not passed:
            self.guarding.guard_room(job, queue, workers)
        self.guarding.guard_quota(job, queue, workers, passed)

    def _drop_hopeless(self, route: Route) -> list[Job]:
        """Skips jobs that were blocked in the last pass, unless a changed worker now has room.

        That is safe only once the guard has no more use for them.
        """
        queue_id, known = route[1], self.planner.latest.blocked
        if not self.guarding.is_done_with(queue_id) or route in self._sifted:
            return []
        self._sifted.add(route)
        changed = self._changed_on(route)
        hopeless = self.fair_order.remove(
            lambda job: (
                job.queue_id == queue_id
                and known.get(job.id) == (queue_id, job.request)
                and not (
                    self._may_have_new_node(job)
                    if job.request.is_gang
                    else may_fit(changed, job.request)
                )
                and not can_starve_of_quota(job, self.queues[queue_id], self.quotas)
                and not self.displacing.may_help(job)
            )
        )
        self.plan.blocked.update((job.id, known[job.id]) for job in hopeless)
        return hopeless

    def _try_start(self, job: Job, route: Route, as_short: bool) -> Start | None:
        found = self._find_nodes(job, route) if job.request.is_gang else self._find_one(job, route)
        if found is None:
            return None
        spots = []
        for free in found.members:
            gpus, vram_bytes = free.choose_gpus(found.request)
            known = None if self.launcher else self.capacities.of(free.worker.name)
            (known or free).take(job.request, [gpu.uuid for gpu in gpus], vram_bytes)
            spots.append(Spot(free.worker, gpus, vram_bytes))
        self.plan.starts.append(start := Start(job, tuple(spots), as_short))
        return start

    def _find_one(self, job: Job, route: Route) -> Group[Capacity] | None:
        candidates = self._candidates(job, route)
        free = self.packer.choose(job, candidates) if candidates else None
        if free is None and self.launcher and (worker := self.launcher.one_more(job)):
            free = self.capacities.routes[route][worker.name] = once_open(worker)
        return Group(job.request, [free]) if free else None

    def _find_nodes(self, job: Job, route: Route) -> Group[Capacity] | None:
        is_known = self.planner.latest.blocked.get(job.id) == (job.queue_id, job.request)
        if is_known and not self._may_have_new_node(job):
            return None
        if self.launcher is None:
            workers = self._workers_for(job, route) | self._kept_for(job, route)
            return self.packer.choose_nodes(job, workers.values())
        expected = self.capacities.routes[route]
        absent = [free for free in expected.values() if not free.worker.lease]
        if found := self.packer.choose_nodes(job, absent):  # They may be about to reconnect.
            return found
        gathered = self.launcher.gather(job, expected.values())
        expected.update((f.worker.name, f) for f in gathered if not f.worker.connected)
        return Group(job.request, gathered) if gathered else None

    def _may_have_new_node(self, job: Job) -> bool:
        """The room that has come free may be earmarked for it already, in an earlier round."""
        has_earmark = any(one.job.id == job.id for one in self.plan.earmarks)
        return has_earmark or bool(may_fit(self.capacities.changed.values(), job.request))

    def _kept_for(self, job: Job, route: Route) -> dict[str, Capacity]:
        """Workers as they would be without what the guard kept for it in an earlier round."""
        kept = {}
        for earmark in (one for one in self.plan.earmarks if one.job.id == job.id):
            worker, free = earmark.worker, self.capacities.of(earmark.worker.name)
            if free and worker.listens[job.queue_id] <= route[0]:
                taken = list(free.taken)
                taken.remove(earmark.holding)
                held = (placement.holding for _, placement in worker.placements())
                kept[worker.name] = Capacity.of(worker, [*held, *taken])
        return kept

    def _workers_for(self, job: Job, route: Route) -> dict[str, Capacity]:
        """A gang may also have those that take from its queue in an earlier round."""
        if not job.request.is_gang:
            return self.capacities.routes[route]
        earlier = (self.capacities.routes.get((n, route[1]), {}) for n in range(route[0] + 1))
        return {name: free for workers in earlier for name, free in workers.items()}

    def _candidates(self, job: Job, route: Route) -> Collection[Capacity]:
        """The workers to try. For a job that found no room in the last pass, those that changed."""
        is_known = self.planner.latest.blocked.get(job.id) == (job.queue_id, job.request)
        return self._changed_on(route) if is_known else self.capacities.routes[route].values()

    def _changed_on(self, route: Route) -> list[Capacity]:
        listeners, changed = self.capacities.routes[route], self.capacities.changed
        if route not in self._changed:
            in_order = listeners if len(changed) > 1 else changed
            self._changed[route] = [changed[n] for n in in_order if n in changed and n in listeners]
        return self._changed[route]
