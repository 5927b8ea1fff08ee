"""A host on which the server keeps a worker, over SSH."""

from dataclasses import dataclass, field

from stoker.model.queues import DEFAULT_QUEUE


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerFlags:
    """Those of `stoker worker`."""

    queues: tuple[str, ...] = (DEFAULT_QUEUE,)
    labels: dict[str, str] = field(default_factory=dict)
    address: str | None = None
    run_as_submitter: bool = False
    ephemeral: bool = False
    devices: tuple[str, ...] | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    simulate_gpus: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    name: str  # its worker's
    target: str  # as `ssh` takes it
    sealed_token: str
    token_digest: str
    ssh_config: str | None = None
    ssh_agent: str | None = None  # the socket of whoever added it
    python: str | None = None
    home: str | None = None
    flags: WorkerFlags = field(default_factory=WorkerFlags)
    is_leaving: bool = False

    @property
    def place(self) -> tuple[object, ...]:
        """What decides where its files are."""
        return self.target, self.home, self.flags.run_as_submitter
