"""What the HTTP API returns, and `--json` prints. Times are RFC 3339 in UTC; unknown is null."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from stoker.protocol.options import OptionsView


class ReasonView(TypedDict):
    code: str
    message: str


class UsageView(TypedDict):
    vram_peak_bytes: int | None
    gpu_util_mean: float | None
    memory_peak_bytes: int | None
    cpu_seconds: float | None
    gpus_used: int | None
    stray_gpus: list[int] | None  # null if it used none but its own
    # The driver gives these three only for whole cards.
    energy_j: float | None
    sm_activity_mean: float | None
    tensor_activity_mean: float | None
    shared_cards: bool | None  # whether those include the work of others


class LoadView(TypedDict):
    """The latest sample of a running job."""

    vram_bytes: int | None  # on the fullest of its GPUs
    gpu_util: float | None
    cpus: float | None
    memory_bytes: int | None
    idle_s: float | None
    power_w: float | None  # This and the next two are of its whole cards.
    sm_activity: float | None
    tensor_activity: float | None


class JobGpuView(TypedDict):
    """One GPU of a running job, now."""

    worker: str
    label: str
    model: str | None
    util: int | None  # the job's own
    vram_bytes: int | None  # the job's own
    vram_total_bytes: int | None
    is_shared: bool  # The rest is of the whole card, and then includes the work of others.
    sm_activity: float | None
    tensor_activity: float | None
    power_w: float | None
    temperature_c: float | None
    throttled: bool | None


class ProgressView(TypedDict):
    iteration: int
    total: int | None
    metrics: dict[str, float | None]


class RequestView(OptionsView):
    gpus: int
    after: list[int]
    after_any: list[int]
    labels: dict[str, str]
    image: str | None


class WorkspaceView(TypedDict):
    kind: Literal["path", "snapshot", "git"]
    digest: str | None
    git_url: str | None
    git_commit: str | None


class PlacementView(TypedDict):
    rank: int
    worker: str
    gpus: list[int]


NodeState = Literal[
    "booking",
    "preparing",
    "ready",
    "running",
    "silent",
    "stopping",
    "succeeded",
    "failed",
    "stopped",
    "lost",
]


class NodeView(PlacementView):
    """One rank of a job on several nodes, in its latest attempt."""

    address: str
    state: NodeState
    exit_code: int | None
    reason: ReasonView | None
    usage: UsageView
    load: LoadView
    progress: ProgressView | None
    cost: float | None


class PauseView(TypedDict):
    step: Literal["pausing", "paused", "resuming"]
    cause: Literal["user", "preempt", "idle"]
    wants_back: bool  # It resumes as soon as it has room.
    awaits_others: bool  # They are giving way to it just now.
    parked_bytes: int  # its VRAM, which is in the host's memory meanwhile


class JobView(TypedDict):
    id: int
    name: str
    user: str
    queue: str
    command: list[str]
    folder: str
    workspace: WorkspaceView
    priority: int
    array_id: int | None
    array_index: int | None
    array_size: int | None
    parameters: dict[str, str] | None
    request: RequestView
    state: str
    reason: ReasonView | None
    exit_code: int | None
    signal: int | None
    left_running: list[str]  # the processes that were ended after its command had exited
    attempts: int
    worker: str | None
    gpus: list[int]
    placements: list[PlacementView]  # `worker` and `gpus` are those of rank 0
    pid: int | None
    enforcement: str | None
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    ran_s: float | None  # by the server's clock, and without its pauses
    paused_s: float  # in this attempt
    pause: PauseView | None
    pause_refusal: str | None  # why the latest pause or resume was not carried out
    gave_way_to: int | None  # until it runs again
    borrowed_from: int | None  # a session that may take its GPU back at any time
    made_way: list[int]  # the jobs that gave way to it, and have not run since
    silent_s: float | None  # set while it runs on a worker that is silent
    cost: float | None
    usage: UsageView
    vram_booked_bytes: int | None  # null for whole cards
    load: LoadView
    progress: ProgressView | None
    report: str | None
    advice: list[str]
    estimated_start_at: str | None  # worked out only for a job that is asked for by itself


class LineView(TypedDict):
    """A job, or a whole sweep with one of its jobs."""

    job: JobView
    name: str
    states: dict[str, int] | None  # for a sweep: how many of its jobs are in each


class EndedView(TypedDict):
    succeeded: list[int]
    failed: list[int]
    cancelled: list[int]


class AttemptView(TypedDict):
    number: int
    worker: str
    gpus: list[int]
    placements: list[PlacementView]
    vram_booked_bytes: int | None
    started_at: str | None
    ended_at: str | None
    ran_s: float | None
    exit_code: int | None
    reason: ReasonView | None
    usage: UsageView


class EventView(TypedDict):
    at: str
    text: str


class ProcessView(TypedDict):
    pid: int
    parent_pid: int
    state: str  # as `ps` has it: R, S, D, T or Z
    command: list[str]  # cut to 500 characters, and with secrets masked
    cpu_seconds: float
    memory_bytes: int  # resident
    ports: list[int]  # on which it listens


class JobDetailView(JobView):
    history: list[AttemptView]
    events: list[EventView]
    gpus_now: list[JobGpuView]  # while it runs
    nodes: list[NodeView]  # empty unless it has several


class SubmittedView(TypedDict):
    ids: list[int]  # empty for a dry run
    jobs: int
    name: str
    queue: str
    request: RequestView
    workspace: WorkspaceView
    inherits_environment: bool
    is_repeat: bool  # Its key was known, so these are the jobs of an earlier request.
    notes: list[str]


class ChangedView(TypedDict):
    ids: list[int]


class ChosenView(TypedDict):
    ids: list[int | str]  # numbers, and ranges such as "5-900", as a request takes them


class MovedView(TypedDict):
    id: int
    queue: str
    position: int  # from 1
    priority: int
    former_priority: int


class QueueView(TypedDict):
    name: str
    is_default: bool  # Jobs that name no queue go to it.
    paused: bool
    queued: int
    held: int
    running: int
    paused_jobs: int
    default_time_s: float | None
    max_time_s: float | None
    idle_limit_s: float | None
    image: str | None
    max_gpus: int | None
    max_gpus_per_user: int | None
    preempt: Literal["never", "pause", "requeue", "any"] | None
    short_time_s: float | None
    users: list[str]
    projects: list[str]
    workers: list[str]  # that listen to it
    mean_wait_s: float | None  # so far, of the jobs that are queued now
    notes: NotRequired[list[str]]  # in the answer to a change


class StatisticView(TypedDict):
    name: str
    unit: str
    maximum: float | None
    role: str | None


class FigureView(StatisticView):
    value: float | None


class SeriesView(StatisticView):
    points: list[tuple[str, float, float]]  # a step's start, mean and peak; none for a gap
    present: float | None  # the latest sample, if it is current


class HistoryView(TypedDict):
    scope: str
    subject: str
    step_s: int
    are_means: bool  # If not, each point is one sample.
    now: str  # by the server's clock
    series: list[SeriesView]


class UsageRow(TypedDict):
    user: NotRequired[str]
    queue: NotRequired[str]
    pool: NotRequired[str]
    project: NotRequired[str | None]
    jobs: int
    gpu_hours_held: float
    gpu_hours_busy: float | None
    gpu_hours_measured: float  # the part of the time held for which use is known
    gpu_hours_idle: float | None  # Busy, idle and unmeasured add up to held.
    gpu_hours_unmeasured: float
    cost: float | None


class JobUsageRow(UsageRow):
    job: int
    name: str
    submit_s: float  # after the first job's submit
    duration_s: float
    gpus: int  # on each node
    nodes: int
    vram_mib: int | None
    cpus: float | None
    memory_mib: int | None
    gpu_model: str | None
    time_limit_s: float | None
    priority: int
    preempt: str | None  # only its own choice, so that a replay can give its queue another


class OutsideView(TypedDict):
    pid: int | None
    user: str | None
    command: str | None
    vram_bytes: int | None
    util: int | None
    idle_s: float | None


class GpuView(TypedDict):
    worker: str
    index: int
    mig_slice: int | None
    uuid: str
    model: str | None
    simulated: bool
    state: Literal["free", "busy", "outside", "drained", "faulty"]
    problem: str | None
    drained: bool  # also while a last job keeps it busy
    reservation: str | None  # one that is on now
    vram_total_bytes: int | None
    vram_used_bytes: int | None
    vram_bookable_bytes: int  # what a `--vram` job could book now
    unshareable: str | None
    util: int | None
    temperature_c: float | None
    power_w: float | None
    throttled: bool | None
    idle_s: float | None  # set while it is held and all of its holders are idle
    figures: list[FigureView]
    jobs: list[int]
    idle_jobs: list[int]
    paused_jobs: list[int]  # which will want it back
    stray_jobs: list[int]  # those of its jobs that were not given it
    outside: list[OutsideView]
    holders: list[str]  # all who hold it, in words
    restriction: str | None


class WorkerView(TypedDict):
    name: str
    state: Literal["online", "draining", "unreachable"]
    drained: bool  # by an administrator, whatever its state
    drain_reason: str | None
    queues: list[str]
    labels: dict[str, str]
    container_engine: str | None
    pool: str | None
    ssh: str | None  # [USER@]HOST, if it was added over SSH
    problem: str | None
    jobs: list[int]
    last_seen_at: str
    silent_s: float | None  # set once its readings are overdue, connected or not
    figures: list[FigureView]
    device_kind: str | None
    gpu_models: list[str | None]  # one for each GPU
    driver_version: str | None
    simulated: bool
    restriction: str | None
    cpus: float
    memory_bytes: int
    enforcement: str | None
    notes: NotRequired[list[str]]  # after an undrain or a removal: what else that means


class GroupView(TypedDict):
    """An array or a sweep."""

    id: int  # of its first job; the others follow
    size: int
    name: str
    command: list[str]  # with its placeholders; empty if each job has its own
    user: str
    submitted_at: str
    states: dict[str, int]  # how many of its jobs are in each


class FoundView(TypedDict):
    """A job, or the newest of several in one array or sweep."""

    job: JobView
    matches: int
    group: GroupView | None  # set if several match


class FoundPageView(TypedDict):
    total: int  # of rows
    jobs: int
    rows: list[FoundView]


class JobPageView(TypedDict):
    total: int
    jobs: list[JobView]


class HolderView(TypedDict):
    job: int | None  # null for someone outside this Stoker
    name: str
    user: str | None
    pid: int | None  # of someone outside
    vram_bytes: int | None


class TileView(TypedDict):
    label: str
    model: str | None
    state: Literal["free", "busy", "idle", "outside", "drained", "faulty", "unknown"]
    drained: bool  # itself or with its worker, also while a last job keeps it busy
    reservation: str | None  # one that is on now
    problem: str | None
    util: int | None
    vram_total_bytes: int | None
    vram_used_bytes: int | None
    idle_s: float | None
    holders: list[HolderView]
    paused: list[HolderView]


class MachineView(TypedDict):
    name: str
    state: Literal["online", "draining", "unreachable"]
    silent_s: float | None
    problem: str | None
    jobs: int
    gpus: list[TileView]


class ProblemView(TypedDict):
    kind: Literal["worker", "queue", "pool"]
    name: str
    message: str


class OverviewView(TypedDict):
    running: int
    paused: int
    queued: int
    held: int
    mean_wait_s: float | None
    problems: list[ProblemView]
    workers: list[MachineView]  # those with trouble first


class LinkView(TypedDict):
    address: str
    code: str
    expires_in_s: int


class EmbedView(TypedDict):
    id: int
    title: str
    period: str
    user: str
    created_at: str


class NewEmbedView(EmbedView):
    path: str  # holds its token, and is shown this once


class CurveView(TypedDict):
    id: int
    label: str
    points: list[tuple[float, float | None]]  # each a step and a value


class EmbeddedView(TypedDict):
    curves: list[CurveView] | None  # for a chart of a metric, whose history is then empty
    title: str
    period: str
    history: HistoryView


class CallerView(TypedDict):
    name: str
    role: str
    server_version: str
    snapshot_limit_bytes: int
    copy_env_paths: list[str]  # in these folders, a submit sends its variables unasked


class TokenView(TypedDict):
    id: int
    name: str
    role: str
    created_at: str
    created_by: str


class NewTokenView(TokenView):
    token: str  # shown this once


class SecretView(TypedDict):
    name: str
    shared: bool
    updated_at: str


class AuditView(TypedDict):
    at: str
    user: str
    token_id: int | None
    action: str
    detail: str


class StoredView(TypedDict):
    stored: bool


class LogPlace(TypedDict):
    attempt: int
    offset: int


class OutputEvent(TypedDict):
    """A piece of a log. An offset past the end of the last piece means that bytes were dropped."""

    type: Literal["output"]
    attempt: int
    offset: int
    stderr: bool
    base64: str


class JobEvent(TypedDict):
    """The job has changed. One that has ended comes after all of its output."""

    type: Literal["job"]
    job: JobView


class RetryEvent(TypedDict):
    """An attempt has failed, and another will follow."""

    type: Literal["retry"]
    attempt: AttemptView


class EndEvent(TypedDict):
    """The stream is complete, not cut."""

    type: Literal["end"]


LogEvent = OutputEvent | JobEvent | RetryEvent | EndEvent


class ResultView(TypedDict):
    id: int
    name: str
    state: str
    parameters: dict[str, str]
    metrics: dict[str, float | None]  # the last value of each; null for NaN or infinity
    ran_s: float | None  # by its latest attempt, as is the VRAM
    vram_peak_bytes: int | None
    cost: float | None


class ResultsView(TypedDict):
    total: int
    parameters: list[str]
    metrics: list[str]
    rows: list[ResultView]


class PatchedView(TypedDict):
    digest: str
