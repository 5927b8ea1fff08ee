"""The engine's memory, and the indexes over it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from sortedcontainers import SortedKeyList

from stoker.engine.changes import Changes, Event, Snapshot
from stoker.engine.dependencies import Dependencies
from stoker.engine.tally import Tally
from stoker.errors import NotFound
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job, JobState, Series, Submission
from stoker.model.notices import Notice, Occasion
from stoker.model.pools import Fleet, Lease, Pool, Stage
from stoker.model.queues import EVERY_QUEUE, Queue
from stoker.model.specs import Environment
from stoker.model.words import listing
from stoker.model.workers import Worker
from stoker.scheduling.backlog import Backlog, Place, in_order
from stoker.scheduling.fairness import (
    DEFAULT_HALF_LIFE_S,
    Accounts,
    Turns,
    in_fair_order,
    milligpus_of,
)
from stoker.scheduling.packing import Mix
from stoker.scheduling.planner import Demand, Plan, Planner
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.virtual_workers import imagine

RANK_STEP = 1 << 20


class State:
    """Holds the unfinished jobs. Finished ones stay only until the end of the turn."""

    def __init__(
        self,
        snapshot: Snapshot,
        now: float,
        reserve_after_s: float | None = None,
        half_life_s: float = DEFAULT_HALF_LIFE_S,
    ) -> None:
        self.now = self.loaded_at = now
        self.tokens = {token.digest: token for token in snapshot.tokens}
        self.secrets = {(secret.owner, secret.name): secret for secret in snapshot.secrets}
        self.accounts = Accounts(dict(snapshot.accounts), half_life_s)
        self.run_times = dict(snapshot.run_times)
        self.queues = {queue.id: queue for queue in snapshot.queues}
        self.workers = {worker.name: worker for worker in snapshot.workers}
        self.jobs = {job.id: job for job in snapshot.unfinished_jobs}
        self.last_job_id = snapshot.last_job_id
        self.vram_peaks = dict(snapshot.vram_peaks)
        self.last_rank = max((job.rank for job in self.jobs.values()), default=0)
        self.environments: WeakValueDictionary[str, Environment] = WeakValueDictionary()
        self.planner = Planner(reserve_after_s)
        self.touched: set[str] = set()  # the workers that may have new orders
        self.changes = Changes()
        self.pools = {pool.id: pool for pool in snapshot.pools}  # deleted ones too
        self.fleets = {pool.id: Fleet(pool) for pool in snapshot.pools if not pool.deleted}
        self.old_ledgers: dict[int, list[Lease]] = {}  # of deleted pools
        self.awaited: dict[int, Lease] = {}  # by job: the machine that is starting for it
        for lease in snapshot.leases:
            self._file_lease(lease)
        self.webhooks: dict[Occasion, str] = {}  # the server's own
        self.outbox: dict[str, dict[int, Notice]] = {}  # by address
        self.last_notice_id = max((notice.id for notice in snapshot.notices), default=0)
        for notice in snapshot.notices:
            self.outbox.setdefault(notice.url, {})[notice.id] = notice
        self.submissions: dict[str, Submission] = {}  # by key: those made or recalled this turn
        self._recalled: list[int] = []

        # Indexes. They follow from the jobs, so a job is changed only inside `editing`.
        self.lines = {queue_id: in_order() for queue_id in self.queues}  # queued and held jobs
        self.backlog = Backlog()
        self.dependencies = Dependencies()
        self.user_lines: dict[tuple[int, str], SortedKeyList[Job, Place]] = {}  # the same, split
        self.quotas = Quotas()
        self.mix = Mix()
        self.awaiting_guess: dict[Series, dict[int, Job]] = {}  # waiting `--vram auto` jobs
        self.tallies: defaultdict[int, Tally] = defaultdict(Tally)  # by queue
        for worker in self.workers.values():
            self.tune_in(worker)
        for job in self.jobs.values():
            self._index(job)
            if job.state in ACTIVE:
                self.accounts.of(job.user).milligpus += milligpus_of(job.live_attempt)

    @property
    def plan(self) -> Plan:
        return self.planner.latest

    def demand(self, queues: list[Queue]) -> Demand:
        return Demand(
            self.backlog, queues, self.quotas, Turns(self.accounts, self.now), self.mix, self.now
        )

    def touch(self, worker: Worker) -> None:
        """Call this for any change to a worker."""
        self.touched.add(worker.name)
        self.planner.vacancies.touch(worker)

    def job(self, job_id: int) -> Job:
        if job_id not in self.jobs:
            raise no_such_job(job_id)
        return self.jobs[job_id]

    def is_unfinished(self, job_id: int) -> bool:
        return job_id in self.jobs and self.jobs[job_id].state not in FINISHED

    def finished_jobs(self) -> list[Job]:
        """Those that ended in this turn or were recalled for it."""
        touched = (self.jobs[job_id] for job_id in {*self.changes.jobs, *self._recalled})
        return [job for job in touched if job.state in FINISHED]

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

    def possible_workers(self, queue_id: int) -> Iterator[Worker]:
        """Those that listen to a queue, and one of each type that a pool could start for it."""
        yield from (worker for worker in self.workers.values() if queue_id in worker.listens)
        for pool in self.pools_of(queue_id):
            for offer in {offer.machine_type: offer for offer in pool.offers}.values():
                yield imagine(pool, offer)

    def tune_in(self, worker: Worker) -> None:
        """Call this when its list of queues, or any queue's name, has changed."""
        self.touch(worker)
        if worker.lease:
            worker.listens = {self.pools[worker.lease.pool_id].queue_id: 0}
            return
        queues = self.open_queues()
        by_name = {name: [queue] for queue in queues for name in queue.former_names}
        by_name |= {queue.name: [queue] for queue in queues} | {EVERY_QUEUE: queues}
        worker.listens = {}
        for preference, name in enumerate(worker.machine.queues):
            for queue in by_name.get(name, ()):
                worker.listens.setdefault(queue.id, preference)

    def waiting_in_order(self, queue_id: int | None) -> Iterator[Job]:
        lines = [line for (its, _), line in self.user_lines.items() if queue_id in (None, its)]
        if len(lines) == 1:
            return iter(lines[0])
        return in_fair_order(lines, self.accounts, self.now)

    def next_rank(self) -> int:
        self.last_rank += RANK_STEP
        return self.last_rank

    def add(self, job: Job) -> None:
        self.jobs[job.id] = self.changes.jobs[job.id] = job
        self._index(job)

    def recall(self, jobs: Iterable[Job]) -> None:
        """Lend the engine finished jobs from the store, for a command that names them."""
        for job in jobs:
            self.submissions[job.submission.key] = job.submission
            if job.id not in self.jobs:
                self.jobs[job.id] = job
                self._recalled.append(job.id)

    @contextmanager
    def editing(self, job: Job) -> Iterator[None]:
        self._unindex(job)
        yield
        self._index(job)
        self.changes.jobs[job.id] = job

    def record(self, job: Job, text: str) -> None:
        self.changes.events.append(Event(self.now, job.id, text))

    def end_turn(self) -> Changes:
        """Hand over what has changed, and forget the finished jobs."""
        for job in self.finished_jobs():
            del self.jobs[job.id]
        self._recalled.clear()
        self.submissions.clear()
        changes, self.changes = self.changes, Changes()
        return changes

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
        if job.state in FINISHED:
            self.dependencies.discard(job)
        else:
            self.dependencies.add(job, self.is_unfinished)
            self.mix.count(job.request, 1)
        if job.state in WAITING:
            self.lines[job.queue_id].add(job)
            if (job.queue_id, job.user) not in self.user_lines:
                self.user_lines[job.queue_id, job.user] = in_order()
            self.user_lines[job.queue_id, job.user].add(job)
            if job.spec.vram_auto:
                self.awaiting_guess.setdefault(job.series, {})[job.id] = job
        if job.state is JobState.QUEUED and not self.dependencies.blockers(job.submission):
            self.backlog.add(job)
        if job.state in ACTIVE:
            self.touch(worker := self.workers[job.live_attempt.worker])
            worker.jobs[job.id] = job
            self.quotas.count(job, 1)
        if job.state in FINISHED or job.state is JobState.HELD:
            self.planner.claims.pop(job.id, None)

    def _unindex(self, job: Job) -> None:
        self.tallies[job.queue_id].count(job, -1)
        if job.state not in FINISHED:
            self.mix.count(job.request, -1)
        if job.state in WAITING:
            self.lines[job.queue_id].remove(job)
            self.user_lines[job.queue_id, job.user].remove(job)
            if not self.user_lines[job.queue_id, job.user]:
                del self.user_lines[job.queue_id, job.user]
            self.backlog.discard(job)
            if job.spec.vram_auto:
                del self.awaiting_guess[job.series][job.id]
                if not self.awaiting_guess[job.series]:
                    del self.awaiting_guess[job.series]
        if job.state in ACTIVE:
            self.touch(worker := self.workers[job.live_attempt.worker])
            del worker.jobs[job.id]
            self.quotas.count(job, -1)


def no_such_job(job_id: int) -> NotFound:
    return NotFound(f"There is no job {job_id}. List them with: stoker ps -a")
