"""Which of a machine's resources a worker offers, and to whom."""

from dataclasses import dataclass, field

from stoker.client.addresses import Address
from stoker.model.queues import EVERY_QUEUE


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerOptions:
    """What a worker offers of its machine. None means all that the machine has."""

    devices: tuple[str, ...] | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    simulate_gpus: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Membership:
    """How a worker belongs to its server."""

    name: str
    addresses: tuple[Address, ...]
    token: str | None = None
    queues: tuple[str, ...] = (EVERY_QUEUE,)
    labels: dict[str, str] = field(default_factory=dict)
    run_as_submitter: bool = False
    ephemeral: bool = False  # Its disk will not outlast it, so it uploads what jobs write.
    personal: bool = False  # It shares a home with its server, which reads its logs in place.
