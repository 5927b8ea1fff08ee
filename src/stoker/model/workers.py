"""A worker, as the server knows it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from stoker.model.jobs import Job
from stoker.model.machines import IDLE_SLOWDOWN, Machine, longest_gap_s
from stoker.model.placements import Placement
from stoker.model.pools import STARTING, Lease, Stage


class Closure(Enum):
    """Why a worker takes no jobs at all."""

    DISCONNECTED = auto()
    SILENT = auto()  # A job that was sent to a dead machine would be stuck there.
    ENDING = auto()  # Its time is up, or its pool is giving it back.
    DRAINED = auto()
    SET_ASIDE = auto()
    BROKEN = auto()
    JOINING = auto()  # Its pool has yet to take it into service.


@dataclass(slots=True, kw_only=True, eq=False)
class Worker:
    name: str
    machine: Machine
    last_seen_at: float
    draining: bool = False
    drained_gpus: set[str] = field(default_factory=set)  # UUIDs
    drain_reasons: dict[str, str] = field(default_factory=dict)  # by UUID, or "" for all of it
    quarantine: dict[str, str] = field(default_factory=dict)  # the cause, by UUID
    # By a name that it was started with: a renamed queue, whose old name another now has.
    kept_queues: dict[str, int] = field(default_factory=dict)
    owner: str | None = None  # the name of the token that it joined with
    forgotten: bool = False  # The row stays, since finished jobs point to it.

    # Not stored.
    lease: Lease | None = None  # if it is a pool's
    connected: bool = False
    connected_at: float = 0.0
    overdue: bool = False  # connected, but its readings have stopped
    lost: bool = False  # silent for longer than `lost_after`
    saved_at: float = 0.0  # when `last_seen_at` and its jobs' usage were last stored
    jobs: dict[int, Job] = field(default_factory=dict)  # those with a live attempt here
    successors: dict[int, Job] = field(default_factory=dict)  # the jobs that are pledged to it
    followed: tuple[str, ...] = ()  # the attempts after which it may start one of those
    upcoming: dict[int, int] = field(default_factory=dict)  # each with its revision, by job
    leftovers: frozenset[str] = frozenset()  # the attempts that it had when it last connected
    listens: dict[int, int] = field(default_factory=dict)  # by queue id; it takes from 0 first
    tunnel_problem: str | None = None  # why SSH last failed, for one that is kept over it
    start_error: str | None = None  # if the last job that it was given did not start
    strikes: int = 0
    set_aside_until: float | None = None

    @property
    def closure(self) -> Closure | None:
        stage = self.lease.stage if self.lease else Stage.RUNNING
        if self.machine.is_ending or stage not in (Stage.RUNNING, *STARTING):
            return Closure.ENDING
        if not self.connected:
            return Closure.DISCONNECTED
        if self.overdue:
            return Closure.SILENT
        if self.draining:
            return Closure.DRAINED
        if self.set_aside_until:
            return Closure.SET_ASIDE
        if self.machine.problem:
            return Closure.BROKEN
        return Closure.JOINING if stage in STARTING else None

    @property
    def accepts_jobs(self) -> bool:
        return self.closure is None

    @property
    def hourly_price(self) -> float:
        """Its pool's price, or -1 for a machine that is owned, so that it is the cheapest."""
        return self.lease.offer.hourly_price if self.lease else -1.0

    def describe_drain(self, gpu_uuid: str = "") -> str:
        reason = self.drain_reasons.get(gpu_uuid)
        return f"drained: {reason}" if reason else "drained"

    def is_heard(self, now: float) -> bool:
        """Whether its readings are current. A connection can outlast its machine by minutes."""
        interval_s = (self.machine.sample_interval_s or 1) * (1 if self.jobs else IDLE_SLOWDOWN)
        return self.connected and now - self.last_seen_at < longest_gap_s(interval_s)

    def silent_s(self, now: float) -> float | None:
        return None if self.is_heard(now) else round(max(0.0, now - self.last_seen_at), 1)

    def placements(self) -> list[tuple[Job, Placement]]:
        return [(job, job.live_attempt.on(self.name)) for job in self.jobs.values()]

    def led_jobs(self) -> list[Job]:
        """Over all workers this gives each job once: a gang counts at its lowest rank."""
        return [j for j in self.jobs.values() if j.live_attempt.holders[0].worker == self.name]

    def live_placements(self) -> list[tuple[Job, Placement]]:
        """Without the ranks that have ended, and wait for the rest of their gangs."""
        placements = self.placements()
        return [(job, one) for job, one in placements if not job.live_attempt.has_ended_on(one)]

    def placements_on(self, gpu_uuid: str) -> list[tuple[Job, Placement]]:
        placements = self.placements()
        return [(j, one) for j, one in placements if gpu_uuid in one.gpu_uuids and not one.is_away]

    def paused_on(self, gpu_uuid: str) -> list[Job]:
        away = ((job, one) for job, one in self.placements() if one.is_away and one.pause)
        return [job for job, one in away if gpu_uuid in one.gpu_uuids]

    def jobs_on(self, gpu_uuid: str) -> list[Job]:
        return [job for job, _ in self.placements_on(gpu_uuid)]
