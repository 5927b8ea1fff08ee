"""What a scheduling pass is given, and what it decides."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.backlog import Backlog
from stoker.scheduling.fairness import FairOrder
from stoker.scheduling.packing import Mix
from stoker.scheduling.quotas import Quotas
from stoker.scheduling.starvation.earmarks import Earmark, QuotaEarmarks


@dataclass(frozen=True, slots=True)
class Start:
    job: Job
    worker: Worker
    gpus: tuple[Gpu, ...]
    vram_bytes: int | None  # None for whole cards


@dataclass(slots=True)
class Plan:
    made_at: float = -math.inf
    starts: list[Start] = field(default_factory=list)
    earmarks: list[Earmark] = field(default_factory=list)
    quota_earmarks: QuotaEarmarks = field(default_factory=QuotaEarmarks)
    # By job, in order: the queue and the request with which it found no room.
    blocked: dict[int, tuple[int, Request]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Demand:
    """What a pass has to place."""

    backlog: Backlog
    queues: Collection[Queue]
    quotas: Quotas
    fair_order: FairOrder
    mix: Mix
    now: float
    pool_can_take: Callable[[Job], bool]
