"""What an attempt uses. None means unknown, never zero."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """As the job last printed it."""

    iteration: int
    total: int | None = None
    metrics: tuple[tuple[str, float | None], ...] | None = None  # from `stoker.report`


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """The summary so far, which is kept for good."""

    vram_peak_bytes: int | None = None  # on any one of its GPUs
    gpu_util_mean: float | None = None  # percent, over its GPUs and its time
    memory_peak_bytes: int | None = None
    cpu_seconds: float | None = None
    gpus_used: int | None = None  # how many of its GPUs it ever took memory on
    stray_gpus: tuple[int, ...] = ()  # those that it used without being given them
    progress: Progress | None = None
    unmeasured_s: float | None = None  # for how long its GPU use could not be seen, if at all
    ended_unwatched: bool = False  # so its peaks may be too low
    measured_s: float | None = None  # for how long its GPU use could be seen
    busy_s: float | None = None  # of that, as the mean of its GPUs
    # The driver gives these three only for whole cards.
    energy_j: float | None = None
    sm_activity_mean: float | None = None  # percent of the chip's SMs that were at work
    tensor_activity_mean: float | None = None
    shared_cards: bool = False  # so those three include the work of others

    @property
    def watched_s(self) -> float:
        return (self.measured_s or 0) + (self.unmeasured_s or 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """The latest sample of a running attempt."""

    vram_bytes: tuple[int | None, ...] = ()  # on each of its GPUs
    gpu_util: float | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    idle_s: float | None = None  # for how long all of its GPUs have done nothing for it
    gpus_idle_s: tuple[float | None, ...] = ()  # the same for each, if it has several
    gpu_utils: tuple[int | None, ...] = ()  # on each of its GPUs
    # Of its whole cards.
    power_w: float | None = None
    sm_activity: float | None = None
    tensor_activity: float | None = None
    shared_cards: bool = False
