"""An attempt's part on one worker: what it holds there, and what the server wants of it."""

from dataclasses import dataclass, field
from enum import StrEnum

from stoker.model.usage import Load


class StopCause(StrEnum):
    CANCEL = "cancel"
    REQUEUE = "requeue"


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

    stop: Stop | None = None  # Its desired state: running, unless this is set.

    card_bytes: int | None = None  # the VRAM of the smallest of its GPUs
    pool_id: int | None = None
    hourly_cost: float | None = None  # its part of a pool machine's price
    pid: int | None = None
    enforcement: str | None = None  # what holds it to its limits, in words
    # These are not stored.
    load: Load | None = None
    has_old_supervisor: bool = field(default=False, compare=False)  # which has only `STOP_CAUSES`
    launched: bool = field(default=False, compare=False)  # Its command has started.

    @property
    def gpu_share(self) -> float:
        """The part of each of its cards that it has booked."""
        return self.vram_bytes / self.card_bytes if self.vram_bytes and self.card_bytes else 1.0

    def idle_s_on(self, gpu_uuid: str) -> float | None:
        if self.load is None:
            return None
        each = dict(zip(self.gpu_uuids, self.load.gpus_idle_s, strict=False))
        return each.get(gpu_uuid, self.load.idle_s)

    def vram_used_on(self, gpu_uuid: str) -> int | None:
        used = self.load.vram_bytes if self.load else ()
        return dict(zip(self.gpu_uuids, used, strict=False)).get(gpu_uuid)


def with_rank(name: object, rank: int) -> str:
    """A placement's id from its attempt's, or its log's folder from its attempt's number."""
    return f"{name}.{rank}" if rank else str(name)
