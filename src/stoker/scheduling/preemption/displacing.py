"""Pre-emption's part in one pass: promises first, then jobs that find no room, then paused ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from stoker.model.jobs import Job, JobState
from stoker.model.machines import Gpu
from stoker.model.placements import Holding
from stoker.model.queues import Queue
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity, holding_for
from stoker.scheduling.capacity_index import CapacityIndex
from stoker.scheduling.plans import Demand, Displacement, Plan, Promise, Start
from stoker.scheduling.preemption import returning, victims
from stoker.scheduling.preemption.consent import Way, is_lending, is_short, leaving_way, way_for
from stoker.scheduling.preemption.victims import Harm, Victim, harm_of, held_after
from stoker.scheduling.quotas import Quotas, limits_on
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
        job, free = self.demand.unstarted(job_id), self.capacities.of(promise.worker)
        if not (job and free and job.queue_id in free.worker.listens):
            return None
        if job.state is JobState.STARTING or not free.worker.connected:  # It may yet be needed.
            self.plan.promises[job_id] = replace(promise, kept_at=self.demand.now)
        elif self.queues[job.queue_id].paused:
            pass
        elif (chosen := self._victims_on(free, job)) is not None:
            self._clear(job, free, chosen, promise.as_short)
            return job
        elif self.demand.made_way_for(job_id) and self.demand.now < promise.kept_at + _SETTLING_S:
            self.plan.promises[job_id] = promise
            gpus = (gpu for gpu in free.worker.machine.gpus if gpu.uuid in promise.gpu_uuids)
            self._earmark(job, free, tuple(gpus), None)
        return None

    def may_help(self, job: Job) -> bool:
        is_allowed = self._failures < _MOST_FAILURES
        return is_allowed and self.demand.tenants.may_yield_to(job, self.queues[job.queue_id])

    def make_room(self, job: Job, worker_names: Iterable[str]) -> bool:
        """Whether the job starts, now or once others have left."""
        if any(earmark.job.id == job.id for earmark in self.plan.earmarks):
            return False  # Others have given way for it already.
        options: list[tuple[Harm, int, Capacity, list[Victim]]] = []
        for free in filter(None, map(self.capacities.of, sorted(worker_names, key=self._ease))):
            if job.queue_id in free.worker.listens and (chosen := self._victims_on(free, job)):
                options.append((harm_of(chosen, self.demand.now), len(options), free, chosen))
            if len(options) == _MOST_COMPARED:
                break
        if options:
            self._clear(job, *min(options)[2:], as_short=False)
        self._failures += not options
        return bool(options)

    def bring_back(self, worker_names: Iterable[str]) -> None:
        """Call it last. The guard's earmarks do not count, since it waits for these jobs to end."""
        tenants = self.demand.tenants
        names = worker_names if tenants.paused else ()
        here = (tenants.by_worker[name].keys() & tenants.paused.keys() for name in names)
        away = [tenants.paused[job_id] for ids in here for job_id in ids]
        if not away:
            return
        quotas = self.quotas.for_a_pass()
        quotas.in_use.subtract(tenants.claimed)
        for start in self.plan.starts:
            self._give(start.worker, start.job, start.gpus, start.vram_bytes)
        for job in sorted(away, key=returning.precedence):
            if free := self.capacities.of(job.live_attempt.first.worker):
                self._bring_back(job, free.worker, quotas)

    def _bring_back(self, job: Job, worker: Worker, quotas: Quotas) -> None:
        def is_enough(leaving: list[Victim]) -> bool:
            jobs = [victim.job for victim in leaving]
            others = returning.in_use(worker, jobs) + self._given.get(worker.name, [])
            if returning.obstacle(job, worker, others):
                return False
            return not (limits_on(job, queue) and quotas.without(jobs).obstacle(job, queue))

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

    def _lenders_to(self, job: Job, worker: Worker) -> list[Victim]:
        """The sessions whose cards a paused borrower takes up again."""
        uuids = job.live_attempt.first.gpu_uuids if job.pause and job.pause.wants_back else ()
        others = (other for uuid in uuids for other in worker.paused_on(uuid))
        return [Victim(other, Way.AWAY, True) for other in others if is_lending(other)]

    def _ease(self, worker_name: str) -> tuple[bool, int]:
        """Sorts first the workers on which the harm is likely to be least."""
        if worker_name not in self._eases:
            tenants = self.demand.tenants.by_worker[worker_name].values()
            self._eases[worker_name] = min((j.preempt == "requeue", j.priority) for j in tenants)
        return self._eases[worker_name]

    def _victims_on(self, free: Capacity, job: Job) -> list[Victim] | None:
        if not (free.is_open and could_ever_fit(free.worker, job.request)):
            return None
        willing = self._willing(job, free.worker)
        return self._choose(free.worker, willing, partial(self._would_start, job, free))

    def _choose(
        self, worker: Worker, willing: list[Victim], is_enough: Callable[[list[Victim]], bool]
    ) -> list[Victim] | None:
        """A paused job's VRAM takes memory, so all of them together may be too many."""
        chosen = victims.choose(willing, is_enough, self.demand.now)
        return chosen if chosen is None or victims.can_be_parked(worker, chosen) else None

    def _willing(self, job: Job, worker: Worker) -> list[Victim]:
        found = []
        for tenant in self.demand.tenants.by_worker.get(worker.name, {}).values():
            if way := way_for(job, tenant, self.queues, self.demand.now):
                is_told = way is Way.AWAY or tenant.id in self._told or bool(leaving_way(tenant))
                found.append(Victim(tenant, self._told.get(tenant.id, way), is_told))
        return found

    def _would_start(self, job: Job, free: Capacity, leaving: list[Victim]) -> bool:
        if limits_on(job, queue := self.queues[job.queue_id]):
            quotas = self.quotas.without(victim.job for victim in leaving)
            if self.plan.quota_earmarks.obstacle(job, queue, quotas):
                return False
        return _after(free, leaving).fits(job.request)

    def _clear(self, job: Job, free: Capacity, chosen: list[Victim], as_short: bool) -> None:
        gpus, vram_bytes = _after(free, chosen).choose_gpus(job.request)
        uuids = tuple(gpu.uuid for gpu in gpus)
        has_equals = any(victim.job.priority == job.priority for victim in chosen)
        as_short |= has_equals and is_short(job, self.queues[job.queue_id])
        self.plan.promises[job.id] = Promise(free.worker.name, uuids, self.demand.now, as_short)
        self._tell(chosen, job)
        if all(victim.way is Way.AWAY for victim in chosen):
            free.take(job.request, uuids, vram_bytes)
            self.plan.starts.append(Start(job, free.worker, gpus, vram_bytes, as_short))
        else:
            self._earmark(job, free, gpus, vram_bytes)

    def _tell(self, chosen: list[Victim], job: Job) -> None:
        """A pause may yet be refused, so no job is requeued until the pauses are done."""
        has_pauses = any(victim.way in (Way.PAUSE, Way.LEND) for victim in chosen)
        for tenant, way, is_told in chosen:
            if way is Way.AWAY and tenant.yielded.to_job != job.id:
                self.plan.displacements.append(Displacement(tenant, way, job.id))
            elif not is_told and not (has_pauses and way is Way.REQUEUE):
                self.plan.displacements.append(Displacement(tenant, way, job.id))
                self._told[tenant.id] = way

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
