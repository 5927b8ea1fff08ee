"""A machine and its GPUs, as its worker reports them."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter

from stoker.model.queues import EVERY_QUEUE
from stoker.model.statistics import DeviceKind, Figures
from stoker.model.units import format_duration, format_size
from stoker.model.words import printable

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"

IDLE_WORTH_SAYING_S = 3
IDLE_SLOWDOWN = 5  # times less often does a worker with nothing to do take a sample


def longest_gap_s(interval_s: float) -> float:
    """Between two samples. After a longer one, nothing is known of the time in between."""
    return 2 * interval_s + 3


def describe_idleness(idle_s: float | None) -> str:
    """A clause to follow a holder's name, or nothing."""
    return (
        f", idle for {format_duration(idle_s)}" if idle_s and idle_s >= IDLE_WORTH_SAYING_S else ""
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class OutsideProcess:
    """Use of a GPU that is not Stoker's. With no pid, it is use that the driver does not list."""

    pid: int | None
    user: str | None = None
    command: str | None = None
    vram_bytes: int | None = None
    util: int | None = None
    idle_s: float | None = None

    def describe(self) -> str:
        who = ", ".join(filter(None, (self.command, self.user)))
        name = "an unlisted process" if self.pid is None else f"pid {self.pid}"
        parts = [f"{name} ({printable(who)})" if who else name]
        if self.vram_bytes:
            parts.append(format_size(self.vram_bytes))
        if self.util:
            parts.append(f"{self.util}% busy")
        return ", ".join(parts) + describe_idleness(self.idle_s)


@dataclass(frozen=True, slots=True, kw_only=True)
class OutsideUse:
    """Outside use that is enough to keep a job off the card."""

    processes: tuple[OutsideProcess, ...]
    quiet_left_s: float | None = None  # set once they are gone, until the quiet period is over

    def describe(self) -> str:
        names = "; ".join(process.describe() for process in self.processes)
        if self.quiet_left_s is None:
            return f"outside Stoker: {names}"
        wait = format_duration(self.quiet_left_s)
        return f"outside Stoker until just now: {names}; free in {wait} if it stays quiet"


@dataclass(frozen=True, slots=True, kw_only=True)
class Neighbour:
    """Another Stoker on the same host: a personal daemon or a `stoker exec`."""

    user: str
    what: str
    pid: int | None = None
    age_s: float = 0.0
    vram_bytes: int | None = None  # None for the whole card
    is_own: bool | None = None  # a job of this very worker, which its server does not know

    def describe(self) -> str:
        share = f", {format_size(self.vram_bytes)} booked" if self.vram_bytes else ""
        if self.is_own:
            return printable(
                f"an earlier {self.what} that the server has lost, under pid {self.pid}"
            )
        return printable(f"another Stoker: {self.user}'s {self.what}{share}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    """A card, or a MIG slice of one. Readings that the driver cannot give are None."""

    uuid: str
    index: int  # as nvidia-smi shows it; slices have their card's
    mig_slice: int | None = None
    mig_instance: int | None = None  # the id of a slice's GPU instance
    card_uuid: str | None = None  # of the card that a slice is on
    cuda_index: int | None = None  # what an integer in CUDA_VISIBLE_DEVICES means
    model: str | None = None
    vram_total_bytes: int | None = None
    distances: dict[int, int] = field(default_factory=dict)  # to other cards, by index
    bus_id: str | None = None
    vram_bookable_bytes: int | None = None  # the total, less the driver's reserve and a margin
    problem: str | None = None
    fault: str | None = None  # a problem that must outlast its symptoms; see `Worker.quarantine`
    figures: Figures = field(default_factory=dict)
    vram_used_bytes: int | None = None
    util: int | None = None
    outside: OutsideUse | None = None
    tolerated: tuple[OutsideProcess, ...] = ()  # too small and idle to block the card
    neighbours: tuple[Neighbour, ...] = ()
    promised_to: str | None = None  # the user whose turn it is
    strays: tuple[int, ...] = ()  # this worker's jobs that use it without having been given it
    unshareable: str | None = None  # why jobs cannot share it
    # By outside use at its recent peak, by neighbours, and by our jobs beyond their bookings.
    vram_taken_bytes: int = 0

    @property
    def label(self) -> str:
        return str(self.index) if self.mig_slice is None else f"{self.index}.{self.mig_slice}"

    @property
    def available(self) -> bool:
        """Whether the host leaves it to this worker, whose own jobs may still hold it."""
        return not (
            self.problem or self.outside or self.neighbours or self.promised_to or self.strays
        )

    @property
    def room_bytes(self) -> int:
        """The VRAM that the host leaves to this worker's jobs to share."""
        held_whole = any(neighbour.vram_bytes is None for neighbour in self.neighbours)
        if self.problem or self.unshareable or self.promised_to or self.strays or held_whole:
            return 0
        return max(0, (self.vram_bookable_bytes or 0) - self.vram_taken_bytes)

    def room_to_return(self, job_id: int, vram_bytes: int | None, shares_bytes: int = 0) -> bool:
        """Whether a paused job could have it back, beside so much of its own worker's shares.

        The job has kept its booking, so it need not wait for another Stoker's turn.
        """
        gpu = replace(self, promised_to=None, strays=tuple({*self.strays} - {job_id}))
        if vram_bytes is None:
            return gpu.available and not shares_bytes
        return gpu.room_bytes - shares_bytes >= vram_bytes

    def is_named_by(self, entry: str) -> bool:
        """Whether an entry of CUDA_VISIBLE_DEVICES means this device."""
        if entry.startswith(("GPU-", "MIG-")):
            return self.uuid.startswith(entry)
        return entry == str(self.cuda_index)

    def without_readings(self) -> "Gpu":
        return Gpu(**{name: getattr(self, name) for name in _GPU_IDENTITY})


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    boot_id: str
    cpus: float
    memory_bytes: int
    gpus: tuple[Gpu, ...] = ()  # in the order in which to hand them out
    kind: DeviceKind | None = None
    figures: Figures = field(default_factory=dict)  # see HOST_STATISTICS
    simulated: bool = False
    restriction: str | None = None  # why it offers only some of the host's GPUs
    enforcement: str | None = None
    jobs_end_at_logout: bool | None = None  # of the account that runs the worker
    driver_version: str | None = None  # None where there is no working driver
    driver_problem: str | None = None
    problem: str | None = None  # why it can start no job at all
    queues: tuple[str, ...] = (EVERY_QUEUE,)  # in the order in which it takes from them
    labels: dict[str, str] = field(default_factory=dict)
    container_engine: str | None = None
    mount_paths: tuple[str, ...] = ()  # under which jobs may ask for its folders
    host_name: str | None = None
    address: str | None = None  # at which a job's other nodes reach it
    account: str | None = None  # that its jobs run as; None if each runs as its submitter
    time_left_s: float | None = None  # until its grant ends
    abilities: tuple[str, ...] = ()  # see `Ability`; a newer worker may have others
    is_ending: bool = False  # It has had notice, and is stopping its jobs.
    spool_id: str | None = None  # tells two workers apart that were given the same name
    # These tell a worker from a copy of its home, which has its `spool_id` too.
    home: str | None = None
    home_inode: int | None = None
    machine_id: str | None = None
    init_started: int | None = None  # A container is restarted within one `boot_id`.
    ends_by: float | None = None  # A pool's machine repeats the last that it was told.
    sample_interval_s: float | None = None
    spare_bytes: int | None = None  # of memory, for the VRAM of jobs that are to be paused

    @property
    def millicpus(self) -> int:
        return round(self.cpus * 1000)

    def was_restarted_since(self, earlier: "Machine") -> bool:
        return self.boot_id != earlier.boot_id or _differ(self.init_started, earlier.init_started)

    def is_copy_of(self, earlier: "Machine") -> bool:
        """Whether this is a clone of that home.

        A machine may change its id or its name, but not both.
        """
        is_elsewhere = (
            _differ(self.machine_id, earlier.machine_id) and self.host_name != earlier.host_name
        )
        is_moved = is_elsewhere or _differ(self.home_inode, earlier.home_inode)
        return is_moved and self.spool_id == earlier.spool_id

    def without_readings(self) -> "Machine":
        """The part that is worth storing."""
        gpus = tuple(gpu.without_readings() for gpu in self.gpus)
        return replace(
            self, gpus=gpus, figures={}, problem=None, time_left_s=None, spare_bytes=None
        )

    def lasting_part(self) -> object:
        """The stored part, for comparing. That is done for every report, so it copies nothing."""
        return _LASTING_OF_MACHINE(self), list(map(_LASTING_OF_GPU, self.gpus))


_GPU_IDENTITY = (
    "uuid", "index", "mig_slice", "cuda_index", "model", "vram_total_bytes", "distances", "bus_id",
    "vram_bookable_bytes",
)  # fmt: skip
_LASTING_OF_GPU = attrgetter(*_GPU_IDENTITY)
_LASTING_OF_MACHINE = attrgetter(
    *{*Machine.__slots__} - {"gpus", "figures", "problem", "time_left_s", "spare_bytes"}
)


@dataclass(frozen=True, slots=True)
class Want:
    """Any `count` of these GPUs would start a waiting job."""

    count: int
    uuids: tuple[str, ...]


@lru_cache(maxsize=4096)
def model_matches(wanted: str, model: str) -> bool:
    """Compares whole words, so `A10` is no A100, but `RTX4090` is a "GeForce RTX 4090"."""
    words = _words(model)
    runs = {"".join(words[i:j]) for i in range(len(words)) for j in range(i + 1, len(words) + 1)}
    return any(_words(choice) and runs.issuperset(_words(choice)) for choice in wanted.split("|"))


def _differ(one: object, other: object) -> bool:
    """False if either is unknown."""
    return None not in (one, other) and one != other


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
