"""What a user asks for. `overrides` changes it for one job."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from stoker.model import limits
from stoker.model.ids import NO_IDS, Ids
from stoker.model.notices import MOMENTS
from stoker.model.options import Bounds, option, options_of
from stoker.model.pauses import Preempt
from stoker.model.sharing import Shared

DEFAULT_GRACE_S = 30.0
DEFAULT_DETACHED_LIMIT_S = 3600.0

NAME = Bounds(min_length=1, max_length=limits.MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")
TIME_LIMIT = Bounds(gt=0, le=limits.MAX_SECONDS)
_SIZE = Bounds(gt=0, le=limits.MAX_INTEGER)
_LIST = Bounds(max_length=limits.MAX_LIST_LENGTH)
PATH = Bounds(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A job's resources on each node. Jobs with equal requests fit in exactly the same places."""

    gpus: int = 0
    nodes: int | None = option(
        None, ge=1, le=limits.MAX_NODES, description="Workers at once. Resources are for each."
    )
    within: str | None = option(
        None,
        **NAME,
        label="Within one",
        description="A label that all of its nodes have one value of. Default: rack.",
    )
    mounts: tuple[str, ...] = option(
        (), max_length=100, each=PATH, label="Mounts", description="Each as PATH or PATH:AS."
    )
    gpu_model: str | None = option(None, **NAME)
    min_vram_bytes: int | None = option(None, **_SIZE)
    vram_bytes: int | None = option(
        None, **_SIZE, description="A share of each GPU. Default: all of it."
    )
    cpus: float | None = option(None, ge=0.01, le=1_000_000)
    memory_bytes: int | None = option(None, **_SIZE)
    worker: str | None = option(None, **NAME)
    visible_devices: tuple[str, ...] | None = None  # the submitter's CUDA_VISIBLE_DEVICES
    labels: tuple[tuple[str, str], ...] = ()
    container: bool = False
    time_limit_s: float | None = None  # the spec's, as a worker may not last that long
    among: tuple[str, ...] | None = None  # the only workers that have its folder
    not_on: tuple[str, ...] = ()  # the workers on which it could not start
    abilities: tuple[str, ...] = ()  # that its options need of a worker; see `Ability`
    # For several nodes.
    avoid: str | None = None  # the worker that failed its last attempt
    apart: tuple[tuple[str, ...], ...] = ()  # each a worker, and then those that could not reach it
    only_model: str | None = None  # set while a group of workers is weighed
    # UUIDs, set while it is weighed against reservations.
    barred: tuple[str, ...] = ()
    only_gpus: tuple[str, ...] | None = None

    @property
    def node_count(self) -> int:
        return self.nodes or 1

    @property
    def is_gang(self) -> bool:
        return self.node_count > 1

    @property
    def names_gpus(self) -> bool:
        """Whether it may tell apart cards that are alike, by an index or a UUID."""
        return bool(self.visible_devices or self.barred or self.only_gpus)

    @property
    def total_gpus(self) -> int:
        return self.gpus * self.node_count

    @property
    def booked_millicpus(self) -> int:
        """In thousandths, so that ten jobs of 0.1 CPUs add up to exactly one."""
        if self.cpus is None:
            return 0 if self.gpus else 1000
        return round(self.cpus * 1000)

    @property
    def booked_memory_bytes(self) -> int:
        return self.memory_bytes or 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Workspace:
    """Where the job's code is."""

    kind: Literal["path", "snapshot", "git"] = "path"
    path: str  # the folder that it was submitted from
    umask: int = 0o022
    digest: str | None = None  # of the snapshot
    git_url: str | None = None
    git_commit: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    """What the job runs in."""

    kind: Literal["process", "container"] = "process"
    image: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A Python function to run. The spec's command then only describes it."""

    digest: str  # of the file that `stoker.calls` reads
    pythons: tuple[str, ...]  # the first of these that the worker has runs it
    inputs: tuple[int, ...] = ()  # the jobs whose results it takes


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    name: Shared[str]
    command: tuple[str, ...]
    request: Request
    workspace: Shared[Workspace]
    runtime: Shared[Runtime] = Runtime()
    rebuild: str | None = None  # names the request to run the set-up afresh, which is met once
    after: Ids = NO_IDS
    after_any: Ids = NO_IDS
    sweep: Literal["values", "lines"] | None = None  # what each job's parameters hold
    call: Call | None = None

    setup: str | None = option(None, min_length=1, max_length=10_000, label="Set-up")
    fresh: bool = option(False, shown=False, description="Never fork its call from a warm process.")
    secrets: tuple[str, ...] = option((), **_LIST, each=NAME, label="Secrets")  # their names
    keep: tuple[str, ...] = option((), **_LIST, each=NAME, label="Keeps")
    inputs: tuple[str, ...] = option(
        (), max_length=100, each=PATH, label="Inputs", description="Each as ID:PATH or ID:PATH:AS."
    )
    project: str | None = option(None, **NAME, label="Project")
    reservation: str | None = option(None, **NAME, label="Reservation")
    on_lost: Literal["wait", "requeue"] = option("wait")
    time_limit_s: float | None = option(None, **TIME_LIMIT)
    idle_limit_s: float | None = option(None, **TIME_LIMIT)
    on_idle: Literal["stop", "pause"] = option("stop", description="What its idle limit does.")
    preempt: Preempt | None = option(  # noqa: RUF009 - it is text
        None, description="What may be done to it for more urgent work. Default: its queue's."
    )
    vram_auto: bool = option(False)
    grace_s: float = option(DEFAULT_GRACE_S, ge=0, le=limits.MAX_SECONDS, label="Grace")
    retries: int = option(0, ge=0, le=limits.MAX_RETRIES)
    continues: int = option(
        0, ge=0, le=limits.MAX_RETRIES, description="More attempts after a time limit."
    )
    warning_signal: str | None = option(
        None, pattern=f"^({'|'.join(limits.WARNING_SIGNALS)})$", description="As in USR1."
    )
    warning_s: float = option(
        limits.DEFAULT_WARNING_S, **TIME_LIMIT, description="How long before the time limit."
    )
    begin_at: float | None = option(
        None, ge=0, le=limits.LATEST_TIME, description="The earliest start, in seconds since 1970."
    )
    output: str | None = option(None, **PATH, label="Output")  # a file that gets the log too
    error: str | None = option(None, **PATH, label="Errors")  # gets stderr, in place of that one
    appends_output: bool = option(False, shown=False)  # also in its first attempt
    is_batch: bool = option(
        False, shown=False, description="It runs the Slurm script in its variable STOKER_SBATCH."
    )
    pty: bool = option(False, description="Give it a terminal.")
    terminal_size: tuple[int, ...] = option(
        (), max_length=2, each=Bounds(ge=0, le=0xFFFF), shown=False, description="Rows, columns."
    )
    detached_limit_s: float = option(
        DEFAULT_DETACHED_LIMIT_S,
        **TIME_LIMIT,
        description="A terminal's job is stopped once it has been detached and idle for so long.",
    )
    array_limit: int | None = option(None, ge=1, le=limits.MAX_INTEGER, shown=False)
    limit_group: str | None = option(
        None, **NAME, shown=False, description="Submits that share `array_limit`."
    )
    notify: str | None = option(None, max_length=2000, shown=False)  # a URL, which may hold a key
    notify_on: tuple[str, ...] = option(
        (),
        max_length=3,
        each=Bounds(pattern=f"^({'|'.join(MOMENTS)})$"),
        shown=False,
        description="Default: end.",
    )
    notify_each: bool = option(
        False, shown=False, description="A message for each job of an array."
    )
    # One pipe keeps stdout and stderr in exact order; two keep them apart. No pipe does both.
    split_streams: bool = option(False, shown=False)


REQUEST_OPTIONS, SPEC_OPTIONS = options_of(Request), options_of(Spec)
OPTIONS = REQUEST_OPTIONS + SPEC_OPTIONS


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcessSettings:
    """What a child of the submitting process would inherit, besides variables and umask."""

    niceness: int
    policy: int  # as `chrt` sets it
    cores: tuple[int, ...] | None
    limits: tuple[tuple[int, int], ...]  # soft and hard, by resource number; -1 is unlimited


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Kept apart from the spec: it is large, often repeats, and may hold secrets."""

    inherited: dict[str, str] = field(default_factory=dict)
    # From --env and --unset-env (None). These also win over the variables that Stoker sets.
    chosen: dict[str, str | None] = field(default_factory=dict)
    process: ProcessSettings | None = None  # only for a job that stays on the submit's machine

    @cached_property
    def digest(self) -> str:
        process = [repr(self.process)] if self.process else []
        text = json.dumps([self.inherited, self.chosen, *process], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    @cached_property
    def size(self) -> int:
        """In characters."""
        variables = (*self.inherited.items(), *self.chosen.items())
        return sum(len(name) + len(value or "") for name, value in variables)

    def apply(self, ours: dict[str, str | None]) -> dict[str, str]:
        """The variables that a job starts with, given the ones that Stoker sets."""
        merged = self.inherited | ours | self.chosen
        return {name: value for name, value in merged.items() if value is not None}
