"""An attempt's folder: all that passes between a worker and a supervisor.

    job.json   what to run; written by the worker
    claim      made exclusively by the supervisor before it starts the job, so that only one does
    started    written once the job runs
    ready      for a gang's rank, made once only its own command is left to start
    prepared   for a staged job, written once its own command runs
    exit       written once its last process is gone
    pulse      a FIFO that the supervisor holds open; a byte means news, its end means an exit
    control    a FIFO of JSON lines to the supervisor: {stop, message}, {note}, {time_limit_s},
               {run} or {pausing}, which holds a `PauseOrder`
    pausing    how far it has come with those; only for a job that has had one
    socket     where the supervisor takes visits: see `visits`
    totals     the worker's measurements so far

So a worker that restarts can tell: a pulse means running, an exit record means finished, a claim
with neither means lost, and no claim means never started. Nothing here is synced to disk, so after
a reboot the server takes any attempt that has no exit record to be lost.

Old supervisors outlive upgrades, so fields are only ever added, and readers do without new ones.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NotRequired, TypedDict

# In each job's environment, so that its processes can be found even with no supervisor.
MARKER = "STOKER_SPOOL"

NEWS_STARTED = b"r"
NEWS_STOPPING = b"s"
NEWS_PAUSING = b"p"

Cause = Literal[
    "cancel", "time_limit", "memory_limit", "vram_limit", "idle_gpu", "gpu_fault", "shutdown",
    "start_failed", "machine_ending", "requeue", "idle_terminal", "resume_failed",
]  # fmt: skip
# See `model.placements.Ability`.
ABILITIES = ["stop_causes", "streams", "limits", "output_file", "pause"]

SPARE = ".spare"  # ends the name of a spool that is to be used again

_RECORD_BYTES = 4096
_REUSED = {"job.json", "started", "exit", "pulse", "control"}
_ANEW = os.O_CREAT | os.O_TRUNC


class CgroupPaths(TypedDict):
    version: int
    memory: str | None
    cpu: str | None


class GitSource(TypedDict):
    url: str
    commit: str
    user: str | None
    password: str | None


class ContainerSpec(TypedDict):
    engine: str
    name: str
    image: str
    arguments: list[str]  # for its GPUs, limits and mounts
    variables: dict[str, str]
    python_path: NotRequired[str | None]  # to put before the image's own


class Kept(TypedDict):
    """What the job's earlier attempts kept, to be put in its folder."""

    archive: str | None  # a file
    problem: str | None  # why there is none
    digest: NotRequired[str]


class Staging(TypedDict):
    """What `stoker.staging` must do before the job's command can start."""

    account: str | None  # to run as
    workspace: str | None  # holds the job's folder, unless it runs in place
    snapshot: str | None  # a file
    snapshot_limit: int
    git: GitSource | None
    setup: str | None
    environments: str
    container: ContainerSpec | None
    rebuild: NotRequired[str | None]  # see `Spec.rebuild`
    kept: NotRequired[Kept | None]
    inputs: NotRequired[list[str]]  # archives
    links: NotRequired[list[tuple[str, str]]]  # each a path, and its name in the job's folder
    is_repeat: NotRequired[bool]
    is_ahead: NotRequired[bool]  # Its job still waits, so it only prepares, and has no GPU.
    said_ahead: NotRequired[str]  # as its folder was prepared


class Results(TypedDict):
    """Which of a job's files `stoker.staging` is to pack."""

    account: str | None
    folder: str
    workspace: str | None  # if set, also all that the job wrote there
    keep: list[str]
    limit: int | None
    is_repeat: NotRequired[bool]  # An earlier attempt may have sent some.
    old: NotRequired[Literal["mark", "omit"] | None]  # a gang's files that it has not changed


class Prepared(TypedDict):
    container_pid: int | None


class Inheritance(TypedDict):
    """What the job takes from the process that submitted it. See `model.specs.ProcessSettings`."""

    niceness: int
    policy: int
    cores: list[int]
    limits: list[tuple[int, int]]


class TerminalSpec(TypedDict):
    size: list[int]  # rows and columns, or empty
    detached_limit_s: float


class WarningSpec(TypedDict):
    signal: str
    before_s: float
    may_continue: bool


class OutputFile(TypedDict):
    """`stoker.staging` opens it, as the job's account."""

    path: str
    append: bool
    uid: int | None  # of that account, if it is not the supervisor's


class Launch(TypedDict):
    command: list[str]
    folder: str
    umask: int
    environment: dict[str, str]
    split_streams: bool
    time_limit_s: float | None
    grace_s: float
    memory_bytes: int | None
    cpus: float | None
    cores: list[int]  # to pin it to if no cgroup can bound its CPU time
    cgroup: CgroupPaths | None
    log_folder: str
    log_limit: int
    gpu_uuids: list[str]
    port: int
    gpu_indices: NotRequired[list[int]]  # A card that is lost cannot give its UUID.
    vram_bytes: NotRequired[int | None]
    idle_limit_s: NotRequired[float | None]
    staging: NotRequired[Staging | None]
    results: NotRequired[Results | None]  # to upload when it ends
    is_call: NotRequired[bool]  # so it has a result to upload
    may_be_warm: NotRequired[bool]  # The last descriptor is then the line for the next call.
    secrets: NotRequired[list[str]]  # to mask in its log
    inheritance: NotRequired[Inheritance | None]
    vram_enforcement: NotRequired[str | None]  # what holds it to `vram_bytes`, in words
    job_key: NotRequired[str]  # see `Job.key`
    terminal: NotRequired[TerminalSpec | None]
    warning: NotRequired[WarningSpec | None]
    output_file: NotRequired[OutputFile | None]
    requeue_marker: NotRequired[str | None]  # a file by which it asks to be continued
    error_file: NotRequired[OutputFile | None]
    may_pause: NotRequired[bool]  # for another job
    lends_when_idle: NotRequired[bool]
    rank: NotRequired[int | None]  # in a gang; its command then waits for the order to run
    metrics: NotRequired[str]  # the file to which it may add points


class PauseOrder(TypedDict):
    number: int
    pause: bool  # or resume, which uses the rest as the pause had it
    lends: bool  # so it watches for the session's user to come back
    pids: list[int]  # those that hold VRAM
    vram_bytes: int
    indices: list[int]  # of the GPUs to read
    plugin: str
    timeout_s: float


class Pausing(TypedDict):
    taken: int  # the number of the latest order
    done: int
    is_paused: bool  # as of the latest that is done
    paused_s: float  # before `since`
    since: NotRequired[float | None]  # monotonic
    step: NotRequired[str | None]
    refusal: NotRequired[str | None]
    parked_bytes: NotRequired[int]
    wants_back: NotRequired[bool]
    is_fragile: NotRequired[bool]


class Started(TypedDict):
    at: float
    boot_id: str
    pid: int
    start_ticks: int | None
    enforcement: str | None
    supervisor: NotRequired[int]
    abilities: NotRequired[list[str]]
    monotonic: NotRequired[float]  # `at`, by a clock that is never set; valid within one boot


class Exit(TypedDict):
    at: float
    cause: Cause | None  # None if it ended by itself
    status: NotRequired[int]  # an exit code, or minus a signal's number
    error: NotRequired[str]
    blame: NotRequired[Literal["job", "machine", "folder"] | None]
    message: NotRequired[str | None]  # the worker's own words for a stop that it ordered
    cpu_seconds: NotRequired[float]
    memory_peak_bytes: NotRequired[int | None]
    left_running: NotRequired[list[str]]  # what had to be ended after its command had exited
    scope_stopped: NotRequired[bool]  # The shutdown was systemd's, and no stray signal.
    was_just_restored: NotRequired[bool]
    was_warned: NotRequired[bool]  # of its time limit
    attempt: NotRequired[str]
    monotonic: NotRequired[float]


# The fields that readers compute with. A record with another type in one is taken for damaged.
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("at", "monotonic", "grace_s", "cpu_seconds", "paused_s"), (int, float)),
    **dict.fromkeys(("pid", "supervisor", "status", "port", "log_limit", "taken", "done"), int),
    **dict.fromkeys(("boot_id", "log_folder", "error", "job_key"), str),
    **dict.fromkeys(("cause", "enforcement", "message"), (str, type(None))),
    **dict.fromkeys(("gpu_uuids", "cores", "left_running", "abilities"), list),
    "environment": dict,
}


def is_in_gang(launch: Launch) -> bool:
    return launch.get("rank") is not None


def asks_for_more(launch: Launch) -> bool:
    """Whether its script has run `scontrol requeue`."""
    return os.path.lexists(launch.get("requeue_marker") or "")


def container_of(launch: Launch) -> ContainerSpec | None:
    staging = launch.get("staging")
    return staging["container"] if staging else None


class Spool:
    def __init__(self, path: str) -> None:
        self.path = path
        self.pulse = self._file("pulse")
        self.control = self._file("control")
        self.exit = self._file("exit")
        self.totals = self._file("totals")
        self.log = self._file("log")  # on a worker that must upload it

    def create(self, launch: Launch) -> None:
        self._restore_parent()
        os.mkdir(self.path, 0o700)
        # Room for the records is taken now, so that a disk that fills later cannot lose them.
        staged = ["prepared", "ready"] if launch.get("staging") else []
        for name in ("started", "exit", *staged):
            self._write(f"{name}.draft", b" " * _RECORD_BYTES, _ANEW)
        self._write("job.json", json.dumps(launch).encode(), _ANEW)
        os.mkfifo(self.pulse, 0o600)
        os.mkfifo(self.control, 0o600)

    def empty(self) -> "Spool":
        """Makes a spare of one whose job has ended: new files cost more than a brief job does."""
        spare = Spool(f"{self.path}{SPARE}")
        os.rename(self.path, spare.path)
        for name in set(os.listdir(spare.path)) - _REUSED:
            os.unlink(spare._file(name))
        for record in ("started", "exit"):
            spare._write(record, b" " * _RECORD_BYTES, 0)
            os.rename(spare._file(record), spare._file(f"{record}.draft"))
        return spare

    def create_from(self, spare: "Spool", launch: Launch) -> None:
        """For a launch with no staging. Spaces cover the rest of a longer one."""
        size = os.path.getsize(spare._file("job.json"))
        spare._write("job.json", json.dumps(launch).encode().ljust(size), 0)
        os.rename(spare.path, self.path)

    def remove(self) -> None:
        """Most hold only files, and are then removed at a fraction of the cost."""
        try:
            for name in os.listdir(self.path):
                os.unlink(self._file(name))
            os.rmdir(self.path)
        except OSError:
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def socket_address(self) -> Iterator[str]:
        """A path to the socket that is short enough, however deep the spool is."""
        folder = os.open(self.path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/socket"
        finally:
            os.close(folder)

    def claim(self) -> bool:
        try:
            os.close(os.open(self._file("claim"), os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        return True

    def is_claimed(self) -> bool:
        return any(os.path.exists(self._file(name)) for name in ("claim", "started", "exit"))

    def awaits_exit(self) -> bool:
        """Whether the room for an exit record is still unused."""
        return os.path.exists(f"{self.exit}.draft")

    def read_launch(self) -> Launch | None:
        return self._read("job.json", Launch)  # type: ignore[no-any-return]

    def write_launch(self, launch: Launch) -> None:
        """For limits that have changed, so that a later worker knows them."""
        self._publish("job.json", launch)

    def read_started(self) -> Started | None:
        return self._read("started", Started)  # type: ignore[no-any-return]

    def read_prepared(self) -> Prepared | None:
        return self._read("prepared", Prepared)  # type: ignore[no-any-return]

    def write_prepared(self, record: Prepared) -> None:
        self._publish("prepared", record)

    def is_ready(self) -> bool:
        return os.path.exists(self._file("ready"))

    def write_ready(self) -> None:
        self._publish("ready", {})

    def read_pausing(self) -> Pausing | None:
        return self._read("pausing", Pausing)  # type: ignore[no-any-return]

    def write_pausing(self, record: Pausing) -> None:
        self._publish("pausing", record)
        self.make_room_for_pausing()

    def make_room_for_pausing(self) -> None:
        """So that a disk that fills meanwhile cannot hide how far a pause has come."""
        if not os.path.exists(self._file("pausing.draft")):
            self._write("pausing.draft", b" " * _RECORD_BYTES, _ANEW)

    def read_exit(self) -> Exit | None:
        """After a power cut, a spare may still show the record of the attempt that had it."""
        record: Exit | None = self._read("exit", Exit)
        own = os.path.basename(self.path)
        return record if record and record.get("attempt", own) == own else None

    def write_started(self, record: Started) -> None:
        self._publish("started", record)

    def write_exit(self, record: Exit) -> None:
        self._publish("exit", {**record, "attempt": os.path.basename(self.path)})

    def _publish(self, name: str, record: object) -> None:
        data = json.dumps(record).encode()
        try:
            self._write(f"{name}.draft", data, 0)
        except FileNotFoundError:  # The spool was deleted under the job.
            self._restore_parent()
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            self._write(f"{name}.draft", data, _ANEW)
        os.rename(self._file(f"{name}.draft"), self._file(name))

    def _restore_parent(self) -> None:
        """But never the home: a daemon whose home is deleted is meant to be gone."""
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(self.path), 0o700)

    def _write(self, name: str, data: bytes, flags: int) -> None:
        descriptor = os.open(self._file(name), os.O_WRONLY | flags, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)

    def _read(self, name: str, kind: Any) -> Any:
        """None if it is missing or damaged, as by a power cut."""
        try:
            with open(self._file(name), "rb", buffering=0) as file:
                record = json.load(file)
        except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
            return None
        is_whole = isinstance(record, dict) and kind.__required_keys__ <= record.keys()
        if is_whole and all(isinstance(record[k], _TYPES[k]) for k in record.keys() & _TYPES):
            return record
        return None

    def _file(self, name: str) -> str:
        return f"{self.path}/{name}"
