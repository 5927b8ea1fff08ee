"""Pools of machines that are started on demand, and the record of each machine."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal

from stoker.model.reasons import Reason

Level = Literal["debug", "info", "warning"]


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolSettings:
    name: str
    provider: str
    queue: str = "default"
    gpu: str | None = None
    gpus: int = 1
    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    min_machines: int = 0
    max_machines: int = 1
    idle_limit_s: float = 300.0
    start_limit_s: float = 1200.0
    budget: float | None = None
    cycle_day: int = 1
    hourly_price: float | None = None
    image: str | None = None
    spot: bool = False
    startup_script: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    worker: dict[str, str] = field(default_factory=dict)  # settings for its workers
    options: dict[str, Any] = field(default_factory=dict)  # the provider's own table

    def differences(self, other: "PoolSettings") -> set[str]:
        return {f.name for f in fields(self) if getattr(self, f.name) != getattr(other, f.name)}


# The settings that say nothing of the machines themselves, so that a provider need not be asked.
LIMITS = frozenset(
    (
        "queue",
        "min_machines",
        "max_machines",
        "idle_limit_s",
        "start_limit_s",
        "budget",
        "cycle_day",
    )
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """What jobs can book on a machine."""

    gpus: int
    gpu_model: str | None = None
    vram_bytes: int | None = None
    cpus: float
    memory_bytes: int
    has_containers: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """What a provider's machines need, in seconds."""

    boot_s: float = 300.0  # as a rule
    wind_down_s: float = 120.0  # to stop its jobs and send their files
    shutdown_s: float = 120.0  # from ending itself until it costs no more
    lag_s: float = 0.0  # for which a list may leave out a machine that exists
    poll_s: float = 10.0
    least_billed_s: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    """One type of machine in one place."""

    machine_type: str
    zone: str | None = None
    shape: Shape
    disk_bytes: int | None = None
    hourly_price: float = 0.0
    price_source: str | None = None
    price_warning: str | None = None  # why the provider may bill more than that
    has_door: bool = False  # The server logs in to it, and so needs no address of its own.
    lifetime_s: float | None = None  # after which the provider ends it
    timing: Timing = Timing()

    @property
    def name(self) -> str:
        return f"{self.machine_type} in {self.zone}" if self.zone else self.machine_type


class Stage(StrEnum):
    LAUNCHING = "launching"  # It may exist, or not.
    BOOTING = "booting"
    RUNNING = "running"
    DRAINING = "draining"
    TERMINATING = "terminating"
    GONE = "gone"


STARTING = (Stage.LAUNCHING, Stage.BOOTING)


@dataclass(slots=True, kw_only=True, eq=False)
class Lease:
    """One machine, from before its launch until it is confirmed gone. Its worker has its id."""

    id: str
    pool_id: int
    offer: Offer
    launched_at: float
    join_by: float
    stage: Stage = Stage.LAUNCHING
    paid_until: float | None = None  # It ends itself by then, even with no server.
    cut_to: float | None = None  # an earlier `paid_until`, which it has yet to confirm
    billed_from: float | None = None  # if its launch is known to have come later
    provider_id: str | None = None
    calls: int = 0  # to launch it, counted before each is made
    called_at: float | None = None  # the last call to launch or to terminate it
    end_asked_at: float | None = None
    told_to_end: bool = False  # The provider has accepted a call to terminate it.
    seen_at: float | None = None  # alive, in the provider's list
    joined_at: float | None = None
    idle_since: float | None = None
    has_worked: bool = False
    ended_at: float | None = None
    cause: str | None = None  # of its ending
    has_failed: bool = False  # so its boot output is wanted
    note: str | None = None  # the provider's, such as why it is still pending
    for_job: int | None = None  # a gang that it waits for the other machines of
    gather_by: float | None = None  # It is given back if they have not all come by then.

    @property
    def began_at(self) -> float:
        """The earliest that the machine can have been launched."""
        return self.billed_from or self.launched_at

    @property
    def ends_by(self) -> float | None:
        """When it must begin to shut down."""
        until = self.paid_until and min(self.paid_until, self.cut_to or self.paid_until)
        return until and until - self.offer.timing.shutdown_s

    def is_running_out(self, now: float) -> bool:
        """A little early, so that no job is placed just as its worker begins to wind down."""
        return bool(self.ends_by and now >= self.ends_by - 1.1 * self.offer.timing.wind_down_s)


@dataclass(slots=True, kw_only=True)
class Shortfall:
    """A gang's machines were given back, as only some of them came."""

    text: str
    retry_at: float
    times: int


@dataclass(slots=True, kw_only=True, eq=False)
class Pool:
    id: int
    settings: PoolSettings
    queue_id: int
    offers: tuple[Offer, ...]  # the cheapest first
    created_at: float
    revision: int = 0  # of its settings and secrets
    launches: int = 0
    shapes: dict[str, Shape] = field(default_factory=dict)  # by type, as workers really report
    paused: bool = False
    deleting: bool = False
    deleted: bool = False
    is_debugging: bool = False
    failures: int = 0  # in a row
    retry_at: float = 0.0
    last_error: str | None = None
    last_error_at: float | None = None
    last_output: str | None = None  # of the machine that failed last
    list_error: str | None = None  # while the provider cannot be asked
    sold_out: dict[str, float] = field(default_factory=dict)  # until when, by the offer's name
    shortfalls: dict[int, Shortfall] = field(default_factory=dict)  # by job
    warned_in: float | None = None  # the start of the last cycle with a warning about the budget

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def secrets_owner(self) -> str:
        return f"pool:{self.id}"  # No user's name has a colon.

    def note_error(self, error: str | None, at: float | None = None) -> None:
        self.last_error, self.last_error_at, self.last_output = error, at, None

    def shape_of(self, offer: Offer) -> Shape:
        return self.shapes.get(offer.machine_type, offer.shape)


@dataclass(slots=True)
class Fleet:
    """A pool with its machines."""

    pool: Pool
    leases: dict[str, Lease] = field(default_factory=dict)  # not yet confirmed gone
    past: list[Lease] = field(default_factory=list)  # gone, in this billing cycle or the last
    past_trimmed_in: float | None = None  # the start of the cycle in which old ones were dropped
    past_cost: dict[float, float] = field(default_factory=dict)  # a cache, by the cycle's start
    obstacle: Reason | None = None  # why it could launch no more at the last look
    listed_at: float | None = None
    asked_at: float | None = None  # while a call to the provider is under way
    answered_at: float | None = None  # the last list that it gave
    explained: dict[str, str] = field(default_factory=dict)  # the last debug line, by topic

    def error(self, now: float) -> str | None:
        """The last error, for as long as it holds something up."""
        pool = self.pool
        is_short = any(until > now for until in pool.sold_out.values())
        is_in_doubt = any(
            one.note if one.stage is Stage.LAUNCHING else one.end_asked_at and not one.told_to_end
            for one in self.leases.values()
        )
        return pool.last_error if pool.failures or is_short or is_in_doubt else None

    def in_service(self) -> list[Lease]:
        """The machines that take jobs, or will."""
        return [one for one in self.leases.values() if one.stage in (*STARTING, Stage.RUNNING)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """A machine in a provider's list. `ended` has stopped, but still has to be terminated."""

    launch_id: str
    provider_id: str
    state: Literal["pending", "running", "ended", "gone"]
    note: str | None = None
    ended_at: float | None = None
    launched_at: float | None = None  # if the provider says
    address: str | None = None  # of its sshd


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsoleLine:
    at: float
    pool_id: int
    level: Level
    text: str


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"
