"""What passes between the engine and its store."""

from dataclasses import dataclass, field
from operator import attrgetter

from stoker.model.access import AuditEntry, Secret, Token
from stoker.model.accounting import UsageRecord
from stoker.model.attempts import Attempt
from stoker.model.crowding import Crowding
from stoker.model.hosts import Host
from stoker.model.jobs import Job, RunGroup, Submission
from stoker.model.notices import Notice
from stoker.model.pools import ConsoleLine, Lease, Pool
from stoker.model.projects import Project
from stoker.model.queues import Queue
from stoker.model.reservations import Reservation
from stoker.model.workers import Worker
from stoker.scheduling.fairness import Account


@dataclass(frozen=True, slots=True)
class Event:
    """A line of a job's history, for people to read. No state is rebuilt from events."""

    at: float
    job_id: int
    text: str
    size: int = 1  # how many jobs it is about, from that id on


@dataclass(slots=True)
class Changes:
    """The rows that one transaction must write."""

    submissions: list[Submission] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    dependencies: list[tuple[int, int]] = field(default_factory=list)  # parent and submission
    attempts: dict[str, Attempt] = field(default_factory=dict)
    usage: list[UsageRecord] = field(default_factory=list)  # of the attempts that have ended
    withdrawn_attempts: list[str] = field(default_factory=list)
    queues: dict[int, Queue] = field(default_factory=dict)
    projects: dict[str, Project | None] = field(default_factory=dict)  # None deletes
    reservations: dict[str, Reservation | None] = field(default_factory=dict)  # the same
    hosts: dict[str, Host | None] = field(default_factory=dict)  # the same
    workers: dict[str, Worker] = field(default_factory=dict)
    vram_peaks: dict[RunGroup, tuple[int, ...]] = field(default_factory=dict)
    crowdings: dict[RunGroup, Crowding] = field(default_factory=dict)
    run_times: dict[RunGroup, tuple[float, ...]] = field(default_factory=dict)
    accounts: dict[str, Account] = field(default_factory=dict)
    tokens: dict[int, Token] = field(default_factory=dict)
    secrets: dict[tuple[str, str], Secret | None] = field(default_factory=dict)  # None deletes
    pools: dict[int, Pool] = field(default_factory=dict)
    leases: dict[str, Lease] = field(default_factory=dict)
    notices: dict[int, Notice | None] = field(default_factory=dict)  # None deletes
    console: list[ConsoleLine] = field(default_factory=list)
    audit: list[AuditEntry] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(_ALL_OF(self))


_ALL_OF = attrgetter(*Changes.__slots__)


@dataclass(frozen=True, slots=True)
class StoredState:
    """All that an engine needs in order to carry on."""

    queues: list[Queue]
    workers: list[Worker] = field(default_factory=list)
    unfinished_jobs: list[Job] = field(default_factory=list)
    last_job_id: int = 0
    vram_peaks: dict[RunGroup, tuple[int, ...]] = field(default_factory=dict)
    crowdings: dict[RunGroup, Crowding] = field(default_factory=dict)
    run_times: dict[RunGroup, tuple[float, ...]] = field(default_factory=dict)
    accounts: dict[str, Account] = field(default_factory=dict)
    projects: list[Project] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    hosts: list[Host] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    secrets: list[Secret] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)
    leases: list[Lease] = field(default_factory=list)  # at least those of this billing cycle
    notices: list[Notice] = field(default_factory=list)  # oldest first
