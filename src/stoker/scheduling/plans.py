"""What a scheduling pass is given, and what it decides."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.placements import share_of_card
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.backlog import Backlog
from stoker.scheduling.calendar import Calendar
from stoker.scheduling.fairness import FairOrder
from stoker.scheduling.guarantees import Guarantees
from stoker.scheduling.packing import Mix
from stoker.scheduling.preemption.consent import Way
from stoker.scheduling.preemption.tenants import Tenants
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.starvation.earmarks import Earmark, QuotaEarmarks


class Spot(NamedTuple):
    """Room on one worker."""

    worker: Worker
    gpus: tuple[Gpu, ...]
    vram_bytes: int | None  # None for whole cards

    @property
    def card_bytes(self) -> int | None:
        return min((gpu.vram_total_bytes or 0 for gpu in self.gpus), default=0) or None


@dataclass(frozen=True, slots=True)
class Start:
    job: Job
    spots: tuple[Spot, ...]  # by rank
    as_short: bool = False  # It has gone ahead of others only for being short.

    @property
    def milligpus(self) -> int:
        first = self.spots[0]
        share = share_of_card(first.vram_bytes, first.card_bytes)
        return round(1000 * self.job.request.total_gpus * share)


@dataclass(frozen=True, slots=True)
class Displacement:
    job: Job
    way: Way
    for_job: int


@dataclass(frozen=True, slots=True)
class Promise:
    """Room that others are leaving for a job, which then goes before all that wait."""

    rooms: dict[str, tuple[str, ...]]  # the UUIDs of its GPUs, by worker
    kept_at: float  # when it last looked as if it could be kept
    as_short: bool = False


@dataclass(slots=True)
class Plan:
    made_at: float = -math.inf
    starts: list[Start] = field(default_factory=list)
    displacements: list[Displacement] = field(default_factory=list)
    resumes: list[Job] = field(default_factory=list)
    earmarks: list[Earmark] = field(default_factory=list)
    quota_earmarks: QuotaEarmarks = field(default_factory=QuotaEarmarks)
    promises: dict[int, Promise] = field(default_factory=dict)  # by job; the next pass keeps them
    # By job, in order: the queue and the request with which it found no room.
    blocked: dict[int, tuple[int, Request]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Demand:
    """What a pass has to place."""

    backlog: Backlog
    queues: Collection[Queue]
    quotas: Quotas
    calendar: Calendar
    guarantees: Guarantees
    fair_order: FairOrder
    mix: Mix
    now: float
    pool_can_take: Callable[[Job], bool]
    more_machines: Callable[[Job, Worker], int]  # that could join this one as a gang's nodes
    tenants: Tenants
    unstarted: Callable[[int], Job | None]  # a job by its id, if it is ready or starting
    made_way_for: Callable[[int], list[Job]]
