"""An attempt's part on one worker: what it holds there, and what the server wants of it."""

import zlib
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from stoker.model.pauses import Pause, PauseCause, PauseReport, Step
from stoker.model.usage import Load

# Below torch's default of 29500, and below the ports that Linux hands to outgoing connections.
PORTS = range(20000, 29400)


class StopCause(StrEnum):
    CANCEL = "cancel"
    REQUEUE = "requeue"
    PREEMPT = "preempt"
    FAILURE = "failure"  # of another rank


@dataclass(frozen=True, slots=True)
class Stop:
    cause: StopCause
    deadline: float | None = None  # by when it is killed, if that is before its grace would end


class Ability(StrEnum):
    """What a worker or a supervisor can do that the first release's could not.

    Old ones outlive an upgrade, so each says which it has, and is ordered only to do those.
    """

    STOP_CAUSES = "stop_causes"
    STREAMS = "streams"  # terminals, commands inside a job, and ports
    LIMITS = "limits"  # a signal before the time limit, and limits that change while it runs
    OUTPUT_FILE = "output_file"
    PAUSE = "pause"
    NODES = "nodes"
    BATCH = "batch"  # Slurm scripts, and a file for errors
    INPUTS = "inputs"
    SUCCESSORS = "successors"
    AHEAD = "ahead"  # preparing for a job that is next in line


class StartStep(IntEnum):
    """How a gang starts. Each step is ordered only once every rank has done the one before."""

    BOOK = 1
    CHECK = 2  # that it reaches rank 0
    PREPARE = 3  # Until this one there is no process, so the attempt can be withdrawn.
    RUN = 4


class Holding(NamedTuple):
    """Amounts on one worker."""

    gpu_uuids: tuple[str, ...] = ()
    vram_bytes: int | None = None  # on each of the GPUs; None for the whole of them
    millicpus: int = 0
    memory_bytes: int = 0


@dataclass(slots=True, kw_only=True)
class Placement:
    id: str  # names its spool; see `with_rank`
    rank: int = 0
    worker: str

    # What it holds now
    gpu_uuids: tuple[str, ...]
    gpu_indices: tuple[int, ...]
    vram_bytes: int | None = None  # on each of its GPUs; None if it holds them whole
    millicpus: int = 0
    memory_bytes: int = 0
    is_released: bool = False  # It has succeeded, and holds none of that while its files are sent.

    # Its desired state: running, unless one of these is set.
    stop: Stop | None = None
    pause: Pause | None = None
    pause_orders: int = 0  # how many orders to pause or resume it has had
    short_s: float | None = None  # the `short_time` by which it went ahead of others

    card_bytes: int | None = None  # the VRAM of the smallest of its GPUs
    pool_id: int | None = None
    hourly_cost: float | None = None  # its part of a pool machine's price
    pid: int | None = None
    enforcement: str | None = None  # what holds it to its limits, in words
    # These are not stored.
    load: Load | None = None
    has_old_supervisor: bool = field(default=False, compare=False)  # which has only `STOP_CAUSES`
    launched: bool = field(default=False, compare=False)  # Its command has started.
    pause_report: PauseReport | None = field(default=None, compare=False)
    refused_at: float | None = field(default=None, compare=False)  # an order to pause or resume

    @property
    def is_away(self) -> bool:
        """Whether it has left its GPUs and CPUs, being paused or released."""
        return self.is_released or (self.pause is not None and self.pause.step is Step.PAUSED)

    @property
    def is_shelved(self) -> bool:
        """Whether it is away with no thought of coming back, so that any job may have its room."""
        pause = self.pause
        if pause is None or pause.step is not Step.PAUSED:
            return self.is_released
        return bool(self.stop) or (pause.cause is PauseCause.USER and not pause.wants_back)

    @property
    def pause_refusal(self) -> str | None:
        """Why the latest order was not carried out."""
        report = self.pause_report
        return report.refusal if report and report.order == self.pause_orders else None

    @property
    def holding(self) -> Holding:
        """What it uses or, while it is away, has a claim on."""
        if self.is_released:
            return Holding()
        memory_bytes = self.memory_bytes + (self.pause.parked_bytes if self.pause else 0)
        if self.is_shelved:
            return Holding(memory_bytes=memory_bytes)
        return Holding(self.gpu_uuids, self.vram_bytes, self.millicpus, memory_bytes)

    @property
    def vram_used_bytes(self) -> int:
        return sum(filter(None, self.load.vram_bytes)) if self.load else 0

    @property
    def gpu_share(self) -> float:
        """The part of each of its cards that it has booked."""
        return share_of_card(self.vram_bytes, self.card_bytes)

    def idle_s_on(self, gpu_uuid: str) -> float | None:
        if self.load is None:
            return None
        each = dict(zip(self.gpu_uuids, self.load.gpus_idle_s, strict=False))
        return each.get(gpu_uuid, self.load.idle_s)

    def vram_used_on(self, gpu_uuid: str) -> int | None:
        used = self.load.vram_bytes if self.load else ()
        return dict(zip(self.gpu_uuids, used, strict=False)).get(gpu_uuid)


def share_of_card(vram_bytes: int | None, card_bytes: int | None) -> float:
    return vram_bytes / card_bytes if vram_bytes and card_bytes else 1.0


def with_rank(name: object, rank: int) -> str:
    """A placement's id from its attempt's, or its log's folder from its attempt's number."""
    return f"{name}.{rank}" if rank else str(name)


def attempt_in(placement_id: str) -> str:
    return ".".join(placement_id.split(".")[:2])


def rank_in(placement_id: str) -> int:
    return int(f"{placement_id}.0".split(".")[2])


def port_of(job_key: str, attempt_id: str) -> int:
    """On which a gang's ranks meet. If it is taken, rank 0 refuses, and the next id has another."""
    return PORTS[zlib.crc32(f"{job_key} {attempt_id}".encode()) % len(PORTS)]
