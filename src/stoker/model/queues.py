"""Named queues."""

from dataclasses import dataclass

from stoker.model.pauses import Preempt

DEFAULT_QUEUE = "default"
EVERY_QUEUE = "*"


@dataclass(slots=True, kw_only=True)
class Queue:
    id: int
    name: str
    paused: bool = False
    deleted: bool = False  # the row stays, since finished jobs point to it
    default_time_s: float | None = None
    max_time_s: float | None = None
    idle_limit_s: float | None = None
    image: str | None = None
    max_gpus: int | None = None
    max_gpus_per_user: int | None = None
    preempt: Preempt | None = None
    short_time_s: float | None = None
    users: tuple[str, ...] = ()  # With neither of these, it is open to all.
    projects: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()  # Workers that were started with one still find it.
