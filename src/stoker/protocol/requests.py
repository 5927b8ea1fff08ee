"""The bodies that the HTTP API accepts."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    model_validator,
)

from stoker.model import limits
from stoker.model.access import Role
from stoker.model.data import Input
from stoker.model.fail_fast import fail_fast
from stoker.model.ids import Ids
from stoker.model.limits import MAX_INTEGER as MAX_INTEGER
from stoker.model.pauses import Preempt
from stoker.model.queues import DEFAULT_QUEUE
from stoker.model.specs import NAME, TIME_LIMIT
from stoker.protocol.id_lists import sent_as_list, to_ids
from stoker.protocol.options import OptionsBody

JobId = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
JobIds = Annotated[list[JobId], Field(max_length=limits.MAX_JOBS_AT_ONCE)]
IdSet = Annotated[Ids, sent_as_list(JobId), AfterValidator(to_ids)]
Name = Annotated[str, Field(**NAME)]
Names = Annotated[list[Name], Field(max_length=limits.MAX_LIST_LENGTH)]
Labels = Annotated[dict[Name, Name], Field(max_length=limits.MAX_LIST_LENGTH)]
Image = Annotated[str, Field(pattern=limits.IMAGE_PATTERN)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Scope = Literal["cluster", "queue", "worker", "gpu", "job", "pool"]
Period = Literal["3h", "6h", "12h", "1d", "1w", "1mo", "all"]
Port = Annotated[int, Field(ge=0, le=65535)]
Priority = Annotated[int, Field(ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY)]
Quota = Annotated[int, Field(ge=1, le=1_000_000)]
Seconds = Annotated[float, Field(ge=0, le=limits.MAX_SECONDS)]
TimeLimit = Annotated[float, Field(**TIME_LIMIT)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return fail_fast(handler(source))


class WorkspaceBody(Body):
    """`auto` runs in place where it can. Otherwise the answer is 409: send a snapshot first."""

    kind: Literal["auto", "path", "snapshot", "git"] = "path"
    path: str
    umask: int = Field(default=0o022, ge=0, le=0o777)
    digest: Digest | None = None
    git_url: Annotated[str, Field(max_length=2000)] | None = None
    git_ref: Name | None = Field(
        default=None, description="A branch, tag or commit. Default: HEAD."
    )


class RuntimeBody(Body):
    kind: Literal["process", "container"] = "process"
    image: Image | None = None


class SweepBody(Body):
    """One job for each row. Without names, each row is one command line."""

    names: Names = []
    rows: Annotated[list[list[str]], Field(min_length=1, max_length=limits.MAX_JOBS_AT_ONCE)]


class CallBody(Body):
    digest: Digest = Field(description="Of the call's file, which is PUT as a snapshot is.")
    pythons: Annotated[
        list[Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]+$")]],
        Field(min_length=1, max_length=8),
    ]
    inputs: JobIds = []


class SubmitBody(Body, OptionsBody):
    # The plain options are inherited. These are the fields that the server interprets.
    command: list[str]
    workspace: WorkspaceBody
    copy_of: JobId | None = Field(
        default=None,
        description="Take its workspace and variables, and by default its worker and priority.",
    )
    like: JobId | None = Field(
        default=None, description="As `copy_of`, and take each of its options that is left out."
    )
    key: Name | None = Field(default=None, description="A repeat with the same key adds no jobs.")
    name: Name | None = None
    queue: Name = DEFAULT_QUEUE
    priority: Priority = 0
    hold: bool = False
    begin_in_s: Seconds | None = Field(default=None, description="Sets `begin_at`, from now.")
    dry_run: bool = False

    gpus: int | None = Field(
        default=None, ge=0, le=1_000_000, description="Default: 1 if there are any."
    )
    visible_devices: Annotated[list[Name], Field(max_length=1024)] | None = None

    after: IdSet = Field(default_factory=Ids, json_schema_extra={"default": []})
    after_any: IdSet = Field(default_factory=Ids, json_schema_extra={"default": []})
    array: Annotated[list[range], sent_as_list(JobId, at_least=1)] | None = None
    sweep: SweepBody | None = None
    call: CallBody | None = None

    inherited_env: dict[str, str] = {}
    env: dict[str, str | None] = Field(
        default={}, description="Variables to set, or with null to unset."
    )
    copy_env: bool = Field(
        default=False, description="Send `inherited_env` on to other machines too."
    )
    labels: Labels = {}
    rebuild: bool = Field(default=False, description="Run `setup` afresh, once on each worker.")
    runtime: RuntimeBody = RuntimeBody()

    @property
    def parents(self) -> Ids:
        """The jobs that must succeed first."""
        sources = [Input.read(text).job_id for text in self.inputs]
        return self.after | Ids([*sources, *(self.call.inputs if self.call else ())])

    @property
    def describes_gpus(self) -> bool:
        return bool(self.gpu_model or self.min_vram_bytes or self.vram_bytes or self.vram_auto)


class IdsBody(Body):
    ids: IdSet


class ChangesBody(Body, OptionsBody):
    """Fields that are left out stay as they are. Null clears one."""

    name: Name = "job"
    queue: Name = DEFAULT_QUEUE
    priority: Priority = 0
    gpus: int = Field(default=1, ge=0, le=1_000_000)
    more_time_s: float = Field(
        default=0, ge=-limits.MAX_SECONDS, le=limits.MAX_SECONDS, description="On its time limit."
    )
    begin_in_s: Seconds | None = Field(default=None, description="Sets `begin_at`, from now.")
    after: IdSet = Field(default_factory=Ids, json_schema_extra={"default": []})
    after_any: IdSet = Field(default_factory=Ids, json_schema_extra={"default": []})
    env: dict[str, str | None] = Field(
        default={}, description="More to set, or with null to unset."
    )
    labels: Labels = {}
    rebuild: bool = False
    runtime: RuntimeBody = RuntimeBody()
    folder: str = "/"


class UpdateBody(IdsBody):
    changes: ChangesBody


class RequeueBody(IdsBody):
    within_s: Seconds | None = Field(default=None, description="Cuts a longer grace to this.")


class PauseBody(IdsBody):
    force: bool = Field(default=False, description="Even if it is not known to be safe.")
    only_running: bool = Field(default=False, description="Leave any other job as it is.")


class WaitBody(Body):
    ids: Annotated[list[range], sent_as_list(JobId)]  # The reply keeps their order.
    timeout_s: Seconds | None = None


class JobsBody(IdsBody):
    only_waiting: bool = Field(default=False, description="Leave any other job as it is.")


class CancelBody(JobsBody):
    """Released under this name."""


class RetryBody(IdsBody):
    only_failed: bool = False
    only_finished: bool = Field(default=False, description="Leave any other job as it is.")
    changes: ChangesBody | None = None


class MoveBody(Body):
    top: bool = False
    bottom: bool = False
    before: JobId | None = None
    after: JobId | None = None
    queue: Name | None = None

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        named = sum(one is not None for one in (self.before, self.after, self.queue))
        if self.top + self.bottom + named != 1:
            raise ValueError("give exactly one of top, bottom, before, after and queue")
        return self


class StreamBody(Body):
    """The first message of a stream. See `protocol.streams`."""

    kind: Literal["terminal", "enter", "port", "ports", "processes"]
    rank: int = Field(default=0, ge=0)
    use: Name | None = None  # The streams of one command share this, and one audit entry.
    size: tuple[Port, Port] | None = None  # rows and columns; for `enter`, it asks for a terminal
    attempt: int | None = None  # Any other is refused.
    offset: int | None = Field(default=None, ge=0, le=MAX_INTEGER)
    command: list[str] = []
    term: Name | None = None
    port: Port = 0


class NewQueueBody(Body):
    name: Name


class QueueChangesBody(Body):
    """Fields that are left out stay as they are. Null clears one."""

    name: Name = DEFAULT_QUEUE
    paused: bool = False
    default_time_s: TimeLimit | None = None
    max_time_s: TimeLimit | None = None
    idle_limit_s: TimeLimit | None = None
    image: Image | None = None
    max_gpus: Quota | None = None
    max_gpus_per_user: Quota | None = None
    preempt: Preempt | None = None
    short_time_s: TimeLimit | None = None
    users: Names = Field([], description="Who may submit to it. With no project either, anyone.")
    projects: Names = []


class DrainBody(Body):
    drained: bool
    gpu: Name | None = Field(
        default=None, description="An index or a UUID. Default: the whole worker."
    )
    reason: Name | None = None
    only_drain: bool = Field(
        default=False, description="Undo just this drain: clear no fault, and open no other GPU."
    )


class NewTokenBody(Body):
    name: Name
    role: Role = Role.USER


class SecretBody(Body):
    value: Annotated[str, Field(min_length=1)]


class LinkBody(Body):
    port: int = Field(
        default=0, ge=0, le=65535, description="For the personal daemon. Default: any."
    )


class SignInBody(Body):
    token: Name | None = None
    code: Name | None = None


class EmbedBody(Body):
    title: Name
    scope: Scope
    subject: Annotated[str, Field(max_length=limits.MAX_NAME_LENGTH)] = ""
    names: Names = Field(description="Of the statistics to show.")
    period: Period = "3h"
    curves_of: Annotated[str, Field(max_length=2000)] | None = Field(
        None, description="Jobs, as in `4-9,12`. It then shows their metric of that name."
    )
