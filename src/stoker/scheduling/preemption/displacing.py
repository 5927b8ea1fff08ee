"""Pre-emption's part in one pass: promises first, then jobs that find no room, then paused ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import itemgetter

from stoker.model.jobs import Job, JobState
from stoker.model.limits import MAX_PRIORITY
from stoker.model.machines import Gpu
from stoker.model.placements import Holding
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity, holding_for
from stoker.scheduling.capacity_index import CapacityIndex
from stoker.scheduling.gangs import Group, groups, pick
from stoker.scheduling.plans import Demand, Displacement, Plan, Promise, Spot, Start
from stoker.scheduling.preemption import returning, victims
from stoker.scheduling.preemption.consent import (
    Claim,
    Way,
    is_lending,
    is_short,
    leaving_way,
    way_for,
)
from stoker.scheduling.preemption.victims import (
    Clearing,
    Harm,
    Victim,
    harm_of,
    held_after,
    victims_of,
)
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.starvation.earmarks import Earmark

_SETTLING_S = 10  # for the driver to show that a card has been left
_MOST_FAILURES = 32  # in one pass, since each search weighs every worker that has tenants
_MOST_COMPARED = 16  # workers on which room could be made


@dataclass(slots=True)
class Displacing:
    demand: Demand
    capacities: CapacityIndex
    quotas: Quotas  # the pass's own
    plan: Plan
    queues: dict[int, Queue]  # paused ones too
    _told: dict[int, Way] = field(default_factory=dict)  # in this pass, by job
    _given: dict[str, list[Holding]] = field(default_factory=dict)  # the same, by worker
    _eases: dict[str, tuple[bool, int]] = field(default_factory=dict)  # a cache, by worker
    _failures: int = 0

    def keep_promise(self, job_id: int, promise: Promise) -> Job | None:
        """Returns the job if it starts now, or is sure to, and so needs no other turn."""
        job, now = self.demand.unstarted(job_id), self.demand.now
        places = self._listening(job, promise.rooms) if job else []
        if not (job and places):
            return None
        is_away = not all(free.worker.connected for free in places)
        if job.state is JobState.STARTING or is_away:  # It may yet be needed.
            self.plan.promises[job_id] = replace(promise, kept_at=now)
        elif self.queues[job.queue_id].paused:
            pass
        elif found := self._as_promised(job, places):
            self._clear(job, found, promise.as_short)
            return job
        elif self.demand.made_way_for(job_id) and now < promise.kept_at + _SETTLING_S:
            self.plan.promises[job_id] = promise
            for free in places:
                uuids = promise.rooms[free.worker.name]
                gpus = tuple(gpu for gpu in free.worker.machine.gpus if gpu.uuid in uuids)
                self._earmark(job, free, gpus, None)
        return None

    def may_help(self, job: Job) -> bool:
        tenants, queue = self.demand.tenants, self.queues[job.queue_id]
        if self._failures >= _MOST_FAILURES or not tenants.by_worker:
            return False
        is_owed = self.demand.guarantees.is_owed(job) or self.demand.calendar.is_active_for(job)
        return is_owed or tenants.may_yield_to(job, queue)

    def make_room(self, job: Job, worker_names: Iterable[str]) -> bool:
        """Whether the job starts, now or once others have left."""
        if any(earmark.job.id == job.id for earmark in self.plan.earmarks):
            return False  # Others have given way for it already.
        if job.request.is_gang:
            found = self._nodes_among(job, self._listening(job, worker_names))
        else:
            found = self._one_among(job, worker_names)
        if found:
            self._clear(job, found, as_short=False)
        self._failures += not found
        return bool(found)

    def _listening(self, job: Job, names: Iterable[str]) -> list[Capacity]:
        known = filter(None, map(self.capacities.of, names))
        return [free for free in known if job.queue_id in free.worker.listens]

    def _as_promised(self, job: Job, places: list[Capacity]) -> Group[Clearing] | None:
        found = (self._within(view, places) for view in self.demand.calendar.views(job))
        return next(filter(None, found), None)

    def _within(self, job: Job, places: list[Capacity]) -> Group[Clearing] | None:
        if job.request.is_gang:
            return self._nodes_among(job, places) or self._with_no_more_victims(job)
        clearings = (self._clearing(free, job, job.request) for free in places)
        return next((Group(job.request, [one]) for one in clearings if one), None)

    def _with_no_more_victims(self, job: Job) -> Group[Clearing] | None:
        """After a restart, a promise names only its victims' workers."""
        found = self._nodes_among(job, self.capacities.listeners(job.queue_id))
        return found if found and all(one.is_told for one in victims_of(found.members)) else None

    def _one_among(self, job: Job, names: Iterable[str]) -> Group[Clearing] | None:
        places = self._listening(job, sorted(names, key=self._ease))
        clearings = (self._clearing(free, job, job.request) for free in places)
        options = list(islice((one for one in clearings if one and one.victims), _MOST_COMPARED))
        return Group(job.request, [min(options, key=self._harm)]) if options else None

    def _nodes_among(self, job: Job, places: list[Capacity]) -> Group[Clearing] | None:
        """The quotas are weighed only for the victims of all nodes together."""
        options = []
        for group in groups(job.request, sorted(places, key=lambda f: self._ease(f.worker.name))):
            clearings = (self._clearing(free, job, group.request) for free in group.members)
            some = islice(filter(None, clearings), job.request.node_count + _MOST_COMPARED)
            chosen = pick(job.request, sorted(some, key=self._harm_and_victims))
            if chosen and self._has_quota(job, leaving := victims_of(chosen)):
                options.append((harm_of(leaving, self.demand.now), Group(group.request, chosen)))
        return min(options, key=itemgetter(0))[1] if options else None

    def _harm(self, clearing: Clearing) -> Harm:
        return harm_of(clearing.victims, self.demand.now)

    def _harm_and_victims(self, clearing: Clearing) -> tuple[Harm, list[int]]:
        """Sorts together the workers that one gang would leave."""
        return self._harm(clearing), [victim.job.id for victim in clearing.victims]

    def bring_back(self, worker_names: Iterable[str]) -> None:
        """Call it last. The guard's earmarks do not count, since it waits for these jobs to end."""
        tenants = self.demand.tenants
        names = worker_names if tenants.paused else ()
        here = (tenants.by_worker[name].keys() & tenants.paused.keys() for name in names)
        away = [tenants.paused[job_id] for ids in here for job_id in ids]
        if not away:
            return
        quotas = self.quotas.without(tenants.paused.values())
        for start in self.plan.starts:
            for spot in start.spots:
                self._give(spot.worker, start.job, spot.gpus, spot.vram_bytes)
        away.sort(key=returning.precedence)
        for job in sorted(away, key=self.demand.guarantees.precedence):
            free = self.capacities.of(job.live_attempt.first.worker)
            if free and not self.demand.calendar.on_its_gpus(job):
                self._bring_back(job, free.worker, quotas)

    def _bring_back(self, job: Job, worker: Worker, quotas: Quotas) -> None:
        def is_enough(leaving: list[Victim]) -> bool:
            jobs = [victim.job for victim in leaving]
            others = returning.in_use(worker, jobs) + self._given.get(worker.name, [])
            if returning.obstacle(job, worker, others):
                return False
            return not (quotas.limits_on(job, queue) and quotas.without(jobs).obstacle(job, queue))

        placement, queue = job.live_attempt.first, self.queues[job.queue_id]
        if is_enough([]):
            if not returning.was_just_refused(placement, self.demand.now):
                self.plan.resumes.append(job)
                self._tell(self._lenders_to(job, worker), job)
        elif job.pause and job.pause.wants_back:
            willing = [one for one in self._willing(job, worker) if one.way is not Way.AWAY]
            if not (chosen := willing and self._choose(worker, willing, is_enough)):
                return
            self._tell(chosen, job)
        else:
            return
        self._given.setdefault(worker.name, []).append(placement.holding)
        quotas.charge(job)
        self.demand.guarantees.charge(job)

    def _lenders_to(self, job: Job, worker: Worker) -> list[Victim]:
        """The sessions whose cards a paused borrower takes up again."""
        uuids = job.live_attempt.first.gpu_uuids if job.pause and job.pause.wants_back else ()
        others = (other for uuid in uuids for other in worker.paused_on(uuid))
        return [Victim(other, Way.AWAY, True) for other in others if is_lending(other)]

    def _ease(self, worker_name: str) -> tuple[bool, int]:
        """Sorts first the workers on which the harm is likely to be least."""
        if worker_name not in self._eases:
            tenants = self.demand.tenants.by_worker.get(worker_name, {}).values()
            eases = ((job.preempt == "requeue", job.priority) for job in tenants)
            self._eases[worker_name] = min(eases, default=(False, -MAX_PRIORITY))
        return self._eases[worker_name]

    def _clearing(self, free: Capacity, job: Job, request: Request) -> Clearing | None:
        if not (free.is_open and could_ever_fit(free.worker, request)):
            return None

        def is_enough(leaving: list[Victim]) -> bool:
            has_quota = request.is_gang or self._has_quota(job, leaving)
            return has_quota and _after(free, leaving).fits(request)

        chosen = self._choose(free.worker, self._willing(job, free.worker), is_enough)
        return None if chosen is None else Clearing(free, chosen)

    def _choose(
        self, worker: Worker, willing: list[Victim], is_enough: Callable[[list[Victim]], bool]
    ) -> list[Victim] | None:
        """A paused job's VRAM takes memory, so all of them together may be too many."""
        chosen = victims.choose(willing, is_enough, self.demand.now)
        return chosen if chosen is None or victims.can_be_parked(worker, chosen) else None

    def _willing(self, job: Job, worker: Worker) -> list[Victim]:
        tenants, found = self.demand.tenants.by_worker.get(worker.name, {}).values(), []
        claims = self.demand.guarantees.claims(job, tenants)
        for tenant in tenants:
            is_reserved = self.demand.calendar.has_claim(job, tenant)
            claim = Claim.OWED if is_reserved else claims.get(tenant.id, Claim.BY_RANK)
            if way := way_for(job, tenant, self.queues, self.demand.now, claim):
                is_told = way is Way.AWAY or tenant.id in self._told or bool(leaving_way(tenant))
                found.append(Victim(tenant, self._told.get(tenant.id, way), is_told))
        return found

    def _has_quota(self, job: Job, leaving: list[Victim]) -> bool:
        if not self.quotas.limits_on(job, queue := self.queues[job.queue_id]):
            return True
        quotas = self.quotas.without(victim.job for victim in leaving)
        return not self.plan.quota_earmarks.obstacle(job, queue, quotas)

    def _clear(self, job: Job, found: Group[Clearing], as_short: bool) -> None:
        chosen = victims_of(found.members)
        spots = [
            Spot(free.worker, *_after(free, leaving).choose_gpus(found.request))
            for free, leaving in found.members
        ]
        rooms = {spot.worker.name: tuple(gpu.uuid for gpu in spot.gpus) for spot in spots}
        has_equals = any(victim.job.priority == job.priority for victim in chosen)
        as_short |= has_equals and is_short(job, self.queues[job.queue_id])
        self.plan.promises[job.id] = Promise(rooms, self.demand.now, as_short)
        self._tell(chosen, job)
        is_clear = all(victim.way is Way.AWAY for victim in chosen)
        for (free, _), (worker, gpus, vram_bytes) in zip(found.members, spots, strict=True):
            if is_clear:
                free.take(job.request, rooms[worker.name], vram_bytes)
            else:
                self._earmark(job, free, gpus, vram_bytes)
        if is_clear:
            self.plan.starts.append(Start(job, tuple(spots), as_short))

    def _tell(self, chosen: list[Victim], job: Job) -> None:
        """A pause may yet be refused, so no job is requeued until the pauses are done."""
        has_pauses = any(victim.way in (Way.PAUSE, Way.LEND) for victim in chosen)
        for tenant, way, is_told in chosen:
            if way is Way.AWAY and tenant.yielded.to_job != job.id:
                self.plan.displacements.append(Displacement(tenant, way, job.id))
            elif not is_told and not (has_pauses and way is Way.REQUEUE):
                self.plan.displacements.append(Displacement(tenant, way, job.id))
                self._told[tenant.id] = way
                self.demand.guarantees.release(tenant)

    def _earmark(
        self, job: Job, free: Capacity, gpus: tuple[Gpu, ...], vram_bytes: int | None
    ) -> None:
        self.plan.earmarks.append(earmark := Earmark(job, free.worker, gpus, vram_bytes, True))
        earmark.take_from(free)
        self._give(free.worker, job, gpus, vram_bytes)

    def _give(self, worker: Worker, job: Job, gpus: Iterable[Gpu], vram_bytes: int | None) -> None:
        holding = holding_for(job.request, (gpu.uuid for gpu in gpus), vram_bytes)
        self._given.setdefault(worker.name, []).append(holding)


def _after(free: Capacity, leaving: list[Victim]) -> Capacity:
    return Capacity.of(free.worker, [*held_after(free.worker, leaving), *free.taken])
