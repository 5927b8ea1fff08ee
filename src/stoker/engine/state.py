"""The engine's memory, and the indexes over it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from weakref import WeakValueDictionary

from sortedcontainers import SortedDict

from stoker.engine.allowances import Holdings
from stoker.engine.changes import Changes, Event, StoredState
from stoker.engine.dependencies import Dependencies
from stoker.engine.job_table import JobTable
from stoker.engine.lines import Line
from stoker.engine.tally import Tally
from stoker.engine.yielders import Yielders
from stoker.errors import NotFound
from stoker.model.ids import Ids
from stoker.model.jobs import (
    ACTIVE,
    FINISHED,
    RANK_STEP,
    WAITING,
    Job,
    JobState,
    RunGroup,
    Submission,
)
from stoker.model.notices import Notice, Occasion
from stoker.model.pools import STARTING, Fleet, Lease, Pool, Stage
from stoker.model.projects import Project
from stoker.model.queues import EVERY_QUEUE, Queue
from stoker.model.reasons import Code, Reason
from stoker.model.reservations import Reservation
from stoker.model.specs import Environment
from stoker.model.words import listing
from stoker.model.workers import Worker
from stoker.scheduling.backlog import Backlog, Kind
from stoker.scheduling.calendar import Calendar
from stoker.scheduling.fairness import (
    DEFAULT_HALF_LIFE_S,
    Accounts,
    FairOrder,
    accounts_of,
    in_fair_order,
    milligpus_of,
)
from stoker.scheduling.forecast import Forecast
from stoker.scheduling.guarantees import Guarantees
from stoker.scheduling.packing import Mix
from stoker.scheduling.planner import Planner
from stoker.scheduling.plans import Demand, Plan, Promise
from stoker.scheduling.preemption.consent import leaving_way
from stoker.scheduling.preemption.tenants import Tenants
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.terms import Terms
from stoker.scheduling.virtual_workers import virtual_worker


class State:
    """Holds the unfinished jobs. Finished ones stay only until the end of the turn."""

    def __init__(
        self,
        stored: StoredState,
        now: float,
        reserve_after_s: float | None = None,
        half_life_s: float = DEFAULT_HALF_LIFE_S,
    ) -> None:
        self.now = self.loaded_at = now
        self.tokens = {token.digest: token for token in stored.tokens}
        self.secrets = {(secret.owner, secret.name): secret for secret in stored.secrets}
        self.accounts = Accounts(dict(stored.accounts), half_life_s)
        self.run_times = dict(stored.run_times)
        self.projects = {project.name: project for project in stored.projects}
        self.reservations = {one.name: one for one in stored.reservations}
        self.hosts = {host.name: host for host in stored.hosts}
        self.queues = {queue.id: queue for queue in stored.queues}
        self.workers = {worker.name: worker for worker in stored.workers}
        self.jobs = JobTable(stored.unfinished_jobs)
        self.last_job_id = stored.last_job_id
        self.vram_peaks = dict(stored.vram_peaks)
        self.crowdings = dict(stored.crowdings)
        self.last_rank = max((job.ranks[-1] for job in stored.unfinished_jobs), default=0)
        self.environments: WeakValueDictionary[str, Environment] = WeakValueDictionary()
        self.planner = Planner(reserve_after_s)
        self.forecasts: dict[int, tuple[Plan, Forecast]] = {}  # a cache, by queue
        self.touched: set[str] = set()  # the workers that may have new orders
        self.changes = Changes()
        self.store_problem: str | None = None  # why a commit has lately failed
        self.pools = {pool.id: pool for pool in stored.pools}  # deleted ones too
        self.fleets = {pool.id: Fleet(pool) for pool in stored.pools if not pool.deleted}
        self.old_ledgers: dict[int, list[Lease]] = {}  # of deleted pools
        self.awaited: dict[int, Lease] = {}  # by job: the machine that is starting for it
        self.lacking: dict[int, Reason] = {}  # by gang: why its machines are not launched
        for lease in stored.leases:
            self._file_lease(lease)
        self.webhooks: dict[Occasion, str] = {}  # the server's own
        self.outbox: dict[str, dict[int, Notice]] = {}  # by address
        self.last_notice_id = max((notice.id for notice in stored.notices), default=0)
        for notice in stored.notices:
            self.outbox.setdefault(notice.url, {})[notice.id] = notice
        self.submissions: dict[str, Submission] = {}  # by key: those made or recalled this turn
        self._recalled: dict[int, Job] = {}

        # Indexes. They follow from the jobs, so a job is changed only inside `editing`.
        self.lines = {queue_id: Line() for queue_id in self.queues}  # queued and held jobs
        self.backlog = Backlog()
        self.dependencies = Dependencies(self.jobs)
        self.user_lines: defaultdict[tuple[int, str], Line] = defaultdict(Line)  # the same, split
        self.deferred: SortedDict[tuple[float, int], Job] = SortedDict()  # by `begin_at` and id
        self.quotas = Quotas()
        self.mix = Mix()
        self.tenants = Tenants()
        self.gangs: dict[int, Job] = {}  # those that are live
        self.chains: dict[str, Kind | None] = {}  # by worker: the kind that may have successors
        self.upcoming: dict[int, Worker] = {}  # by job: who prepares for it
        self.upcoming_chosen_at = 0.0
        self.chain_bars = 0  # commands that wait for all successors to be withdrawn
        self._yielders = Yielders()
        self.awaiting_guess: dict[RunGroup, dict[int, Job]] = {}  # waiting `--vram auto` jobs
        self.tallies: defaultdict[int, Tally] = defaultdict(Tally)  # by queue
        self.project_tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.holdings: defaultdict[str, Holdings] = defaultdict(Holdings)  # by user
        for worker in self.workers.values():
            self.subscribe_queues(worker)
        for job in self.jobs.records():
            self._index(job)
            if job.state in ACTIVE:
                for account in accounts_of(job):
                    self.accounts.of(account).milligpus += milligpus_of(job.live_attempt)
                self._restore_promise(job)
        self.renew_terms()

    @property
    def plan(self) -> Plan:
        return self.planner.latest

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.reservations.values(), self.now)

    def demand(self, queues: list[Queue]) -> Demand:
        guarantees = Guarantees(self.quotas, self._has_room_cleared)
        return Demand(
            self.backlog,
            queues,
            self.quotas,
            self.calendar,
            guarantees,
            FairOrder(self.accounts, guarantees, self.now),
            self.mix,
            self.now,
            self._pool_can_take,
            self._more_machines,
            self.tenants,
            self._unstarted,
            self.made_way_for,
        )

    def renew_terms(self) -> None:
        self.quotas.terms = Terms.of(
            self.projects, self.workers.values(), self.gpus_to_rent, self.now
        )

    @property
    def gpus_to_rent(self) -> int:
        pools = (fleet.pool.settings for fleet in self.fleets.values())
        return sum(pool.max_machines * (pool.gpus or 0) for pool in pools)

    def charge(self, job: Job, sign: int) -> None:
        """Starts or stops counting a live attempt in fair share, and in its project's allowance."""
        attempt = job.live_attempt
        for name in accounts_of(job):
            held = sign * milligpus_of(attempt)
            self.changes.accounts[name] = self.accounts.change(name, held, self.now)
        if (project := self.projects.get(job.project)) and attempt.paused_from_s is None:
            project.hold(sign * attempt.milligpus, self.now)
            self.changes.projects[project.name] = project

    def refund(self, job: Job, seconds: float) -> None:
        """For an end that was learned of late. Call it after `charge`."""
        attempt = job.live_attempt
        for name in accounts_of(job):
            self.accounts.refund(name, milligpus_of(attempt), seconds)
        if (project := self.projects.get(job.project)) and attempt.paused_from_s is None:
            project.refund(attempt.milligpus, seconds)

    def made_way_for(self, job_id: int) -> list[Job]:
        """Those that gave way to it, and have not run since."""
        return self._yielders.to(job_id)

    def touch(self, worker: Worker) -> None:
        """Marks a worker for a new plan and new orders. Call it for any change to the worker."""
        self.touched.add(worker.name)
        self.planner.capacities.touch(worker)

    def job(self, job_id: int) -> Job:
        """One job, for reading."""
        if (job := self.jobs.get(job_id)) is None:
            raise no_such_job(job_id)
        return job

    def named(self, ids: Iterable[int]) -> list[Job]:
        """Just these jobs, as ranges where they are kept so, in order of id and for reading."""
        wanted = Ids.of(ids)
        parts = [
            record.part(span)
            for record in self.jobs.overlapping(wanted)
            for span in wanted.within(record.ids)
        ]
        if sum(part.size for part in parts) < len(wanted):
            raise no_such_job(next(iter(wanted - Ids(part.ids for part in parts))))
        return parts

    def take(self, ids: Iterable[int]) -> list[Job]:
        """As `named`, but it splits ranges, so that each result is a record that can be edited."""
        return [self._cut_out(part.ids) for part in self.named(ids)]

    def take_one(self, job_id: int) -> Job:
        return self._cut_out(self.job(job_id).ids)

    def is_unfinished(self, job_id: int) -> bool:
        return self.jobs.state_of(job_id) not in (None, *FINISHED)

    def is_ready(self, job: Job) -> bool:
        """Whether it waits only for room."""
        is_due = not (self.is_deferred(job) or job.is_in_doubt)
        return job.state is JobState.QUEUED and is_due and not self.dependencies.is_blocked(job)

    def is_deferred(self, job: Job) -> bool:
        """As of the last `wake_due_jobs`, for a job that is in the indexes."""
        begin_at = job.spec.begin_at
        return bool(begin_at and (begin_at > self.now or (begin_at, job.id) in self.deferred))

    def has_due_jobs(self, now: float) -> bool:
        return bool(self.deferred) and self.deferred.peekitem(0)[0][0] <= now

    def wake_due_jobs(self) -> None:
        """Their wait for room counts from now."""
        while self.has_due_jobs(self.now):
            with self.editing(job := self.deferred.peekitem(0)[1]):
                job.queued_at = self.now

    def note_parents(self, submission_id: int, after: Ids, after_any: Ids) -> None:
        """Call it before any of its jobs get them: `Dependencies` needs them as whole records."""
        self.take(after_any)
        self.changes.dependencies += [(parent.id, submission_id) for parent in self.take(after)]

    def finished_jobs(self) -> list[Job]:
        """The records that ended in this turn or were recalled for it."""
        touched = self._recalled | self.changes.jobs
        return [job for job in touched.values() if job.state in FINISHED]

    def open_queues(self) -> list[Queue]:
        return [queue for queue in self.queues.values() if not queue.deleted]

    def queue(self, name: str) -> Queue:
        for queue in self.open_queues():
            if queue.name == name:
                return queue
        others = listing([queue.name for queue in self.open_queues()])
        raise NotFound(
            f"There is no queue named {name!r}{f', only {others}' if others else ''}. "
            "Make it with `stoker queue create`."
        )

    def project(self, name: str) -> Project:
        if name not in self.projects:
            others = f", only {listing(self.projects)}" if self.projects else ""
            raise NotFound(f"There is no project named {name!r}{others}.")
        return self.projects[name]

    def reservation(self, name: str) -> Reservation:
        if name not in self.reservations:
            raise NotFound(f"There is no reservation named {name!r}. See: stoker reserve list")
        return self.reservations[name]

    def worker(self, name: str) -> Worker:
        if name not in self.workers:
            others = f", only {listing(self.workers)}" if self.workers else ""
            raise NotFound(f"There is no worker named {name!r}{others}.")
        return self.workers[name]

    def listeners(self, queue_id: int) -> list[Worker]:
        return [worker for worker in self.workers.values() if queue_id in worker.listens]

    def fleet(self, name: str) -> Fleet:
        for fleet in self.fleets.values():
            if fleet.pool.name == name:
                return fleet
        raise NotFound(f"There is no pool named {name!r}. List them with: stoker pool list")

    def lease(self, lease_id: str) -> Lease | None:
        found = (fleet.leases.get(lease_id) for fleet in self.fleets.values())
        return next(filter(None, found), None)

    def pools_of(self, queue_id: int) -> list[Pool]:
        pools = (fleet.pool for fleet in self.fleets.values())
        return [pool for pool in pools if pool.queue_id == queue_id and not pool.deleting]

    def possible_workers(self, queue_id: int, nodes: int = 1) -> Iterator[Worker]:
        """Those that listen to a queue, and of each type as many as a pool could give a job."""
        listeners = (worker for worker in self.workers.values() if queue_id in worker.listens)
        yield from (worker for worker in listeners if nodes == 1 or not worker.lease)
        for pool in self.pools_of(queue_id):
            most = max(1, min(nodes, pool.settings.max_machines))
            for offer in {offer.machine_type: offer for offer in pool.offers}.values():
                # Each in a zone of its own, since a gang's machines are all of one type.
                typical = replace(offer, zone=offer.machine_type) if nodes > 1 else offer
                yield from [virtual_worker(pool, typical)] * most

    def subscribe_queues(self, worker: Worker) -> None:
        """Works out which queues a worker takes from.

        Call it when its list or a queue's name changes.
        """
        self.touch(worker)
        if worker.lease:
            worker.listens = {self.pools[worker.lease.pool_id].queue_id: 0}
            return
        queues = self.open_queues()
        by_name = {name: [queue] for queue in queues for name in queue.former_names}
        by_name |= {queue.name: [queue] for queue in queues} | {EVERY_QUEUE: queues}
        worker.listens = {}
        for preference, name in enumerate(worker.machine.queues):
            kept = [queue for queue in queues if queue.id == worker.kept_queues.get(name)]
            for queue in (*kept, *by_name.get(name, ())):
                worker.listens.setdefault(queue.id, preference)

    def user_lines_in(self, queue_id: int | None, user: str | None = None) -> list[Line]:
        """Each user's waiting jobs. None stands for every queue, or for every user."""
        return [
            line
            for (its_queue, its_user), line in self.user_lines.items()
            if line and queue_id in (None, its_queue) and user in (None, its_user)
        ]

    def waiting_in_order(self, queue_id: int | None) -> Iterator[Job]:
        """Single jobs, in the order in which they should start. Use it before anything changes."""
        lines = self.user_lines_in(queue_id)
        return in_fair_order(lines, self.accounts, self.projects, self.run_times, self.now)

    def next_rank(self, size: int = 1) -> int:
        """The first rank of a record of this size that goes behind every other."""
        self.last_rank += size * RANK_STEP
        return self.last_rank - (size - 1) * RANK_STEP

    def add(self, job: Job) -> None:
        self.jobs.put(job)
        self.changes.jobs[job.id] = job
        self._index(job)

    def recall(self, jobs: Iterable[Job]) -> None:
        """Lend the engine finished jobs from the store, for a command that names them."""
        for job in jobs:
            self.submissions[job.submission.key] = job.submission
            if job.id not in self.jobs:
                self.jobs.put(job)
                self._recalled[job.id] = job

    @contextmanager
    def editing(self, job: Job) -> Iterator[None]:
        """Keeps the indexes and the store in step with a change to a record. See `take`."""
        assert self.jobs.record_of(job.id) is job, f"job {job.id} is a copy"
        self._unindex(job)
        yield
        self._index(job)
        self.changes.jobs[job.id] = job

    def record(self, job: Job, text: str) -> None:
        self.changes.events.append(Event(self.now, job.id, text, job.size))

    def end_turn(self) -> Changes:
        """Hand over what has changed, and forget the finished jobs."""
        for job in self.finished_jobs():
            self.jobs.remove(job)
        self._recalled.clear()
        self.submissions.clear()
        changes, self.changes = self.changes, Changes()
        return changes

    def _restore_promise(self, job: Job) -> None:
        if job.yielded.to_job and leaving_way(job):
            known = self.plan.promises.get(job.yielded.to_job)
            urgent = self.jobs.get(job.yielded.to_job)
            rooms = dict(known.rooms) if known else {}
            for placement in job.live_attempt.holders:
                rooms[placement.worker] = placement.gpu_uuids + rooms.get(placement.worker, ())
            as_short = urgent is not None and urgent.priority == job.priority
            self.plan.promises[job.yielded.to_job] = Promise(rooms, self.now, as_short)

    def _has_room_cleared(self, paused: Job) -> bool:
        placement = paused.live_attempt.first
        others = (self.workers[placement.worker].jobs_on(uuid) for uuid in placement.gpu_uuids)
        return bool(self.made_way_for(paused.id)) and all(map(leaving_way, chain(*others)))

    def _unstarted(self, job_id: int) -> Job | None:
        job = self.jobs.get(job_id)
        return job if job and (job.state is JobState.STARTING or self.is_ready(job)) else None

    def _pool_can_take(self, job: Job) -> bool:
        """Whether a machine is starting for the job, or a pool is free to start one."""
        pools = (pool for pool in self.pools_of(job.queue_id) if not self.fleets[pool.id].obstacle)
        machines = (virtual_worker(pool, offer) for pool in pools for offer in pool.offers)
        return job.id in self.awaited or any(could_ever_fit(m, job.request) for m in machines)

    def _more_machines(self, job: Job, worker: Worker) -> int:
        if worker.lease is None:
            return 0
        fleet = self.fleets[worker.lease.pool_id]
        booting = sum(lease.stage in STARTING for lease in fleet.leases.values())
        spare = max(0, fleet.pool.settings.max_machines - len(fleet.leases))
        lack = self.lacking.get(job.id)
        is_stuck = fleet.obstacle or (lack and lack.code is not Code.POOL_LIMIT)
        return booting + (0 if is_stuck else spare)

    def _cut_out(self, ids: range) -> Job:
        """Makes a record of ids that all lie in one."""
        record = self.jobs.record_of(ids.start)
        assert record is not None
        if record.id < ids.start:
            record = self._split(record, ids.start)
        if ids.stop in record.ids:
            self._split(record, ids.stop)
        return record

    def _split(self, record: Job, at: int) -> Job:
        """Returns the new record, which has the ids from `at` on."""
        tail = record.part(range(at, record.ids.stop))
        with self.editing(record):
            record.size -= tail.size
        self.add(tail)
        self.dependencies.follow_split(record, tail)
        return tail

    def _file_lease(self, lease: Lease) -> None:
        if (fleet := self.fleets.get(lease.pool_id)) is None:
            self.old_ledgers.setdefault(lease.pool_id, []).append(lease)
            return
        if lease.stage is Stage.GONE:
            fleet.past.append(lease)
            return
        fleet.leases[lease.id] = lease
        if lease.id in self.workers:
            self.workers[lease.id].lease = lease

    def _index(self, job: Job) -> None:
        self.tallies[job.queue_id].count(job, 1)
        if job.spec.project:
            self.project_tallies[job.project].count(job, 1)
        if job.state in FINISHED:
            self.dependencies.discard(job)
        else:
            self.dependencies.add(job)
            self.mix.count(job.request, job.size)
            self.holdings[job.user].count(job, 1)
            self._yielders.add(job)
        if job.state in WAITING:
            self.lines[job.queue_id].add(job)
            self.user_lines[job.queue_id, job.user].add(job)
            if job.pledged_to:
                self.workers[job.pledged_to].successors[job.id] = job
                self.chains.setdefault(job.pledged_to, None)
                self.touched.add(job.pledged_to)
            if job.spec.vram_auto:
                self.awaiting_guess.setdefault(job.run_group, {})[job.id] = job
        if job.state is JobState.QUEUED and self.is_deferred(job):
            self.deferred[job.spec.begin_at or 0, job.id] = job
        elif self.is_ready(job):
            self.backlog.add(job)
        if job.state in ACTIVE:
            self._index_live(job)
        if job.state in FINISHED or job.state is JobState.HELD:
            self.planner.guards.pop(job.id, None)

    def _index_live(self, job: Job) -> None:
        for placement in job.live_attempt.holders:
            self.touch(worker := self.workers[placement.worker])
            worker.jobs[job.id] = job
        if job.live_attempt.gang:
            self.gangs[job.id] = job
        self.tenants.add(job)
        if not job.live_attempt.first.is_shelved:
            self.quotas.add(job)

    def _unindex(self, job: Job) -> None:
        self.tallies[job.queue_id].count(job, -1)
        if job.spec.project:
            self.project_tallies[job.project].count(job, -1)
        if job.state not in FINISHED:
            self.mix.count(job.request, -job.size)
            self.holdings[job.user].count(job, -1)
            self._yielders.remove(job)
        if job.state in WAITING:
            self._unindex_waiting(job)
        if job.state in ACTIVE:
            for placement in job.live_attempt.holders:
                self.touch(worker := self.workers[placement.worker])
                del worker.jobs[job.id]
            self.gangs.pop(job.id, None)
            self.tenants.discard(job)
            if not job.live_attempt.first.is_shelved:
                self.quotas.remove(job)

    def _unindex_waiting(self, job: Job) -> None:
        self.lines[job.queue_id].remove(job)
        self.user_lines[job.queue_id, job.user].remove(job)
        self.backlog.discard(job)
        if job.pledged_to:
            del self.workers[job.pledged_to].successors[job.id]
            self.touched.add(job.pledged_to)
        if job.spec.begin_at:
            self.deferred.pop((job.spec.begin_at, job.id), None)
        if job.spec.vram_auto:
            del self.awaiting_guess[job.run_group][job.id]
            if not self.awaiting_guess[job.run_group]:
                del self.awaiting_guess[job.run_group]


def no_such_job(job_id: int) -> NotFound:
    return NotFound(f"There is no job {job_id}. List them with: stoker ps -a")
