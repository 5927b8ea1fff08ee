"""Projects and reservations in the HTTP API."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from stoker.model import limits
from stoker.model.reservations import DEFAULT_LAPSE_S
from stoker.protocol.requests import Body, Name, Names, Quota, Seconds, TimeLimit


class ProjectChangesBody(Body):
    """Fields that are left out stay as they are. Null clears one."""

    users: Names = Field([], description="With none, anyone may name it.")
    max_gpus: Quota | None = None
    guaranteed_gpus: Quota | None = None
    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1
    gpu_hours: Annotated[float, Field(gt=0, le=1e9)] | None = None


class NewProjectBody(ProjectChangesBody):
    name: Name


class ProjectView(TypedDict):
    name: str
    users: list[str]
    max_gpus: int | None
    guaranteed_gpus: int | None
    weight: float
    gpu_hours: float | None
    gpu_hours_used: float  # in this month, by UTC
    gpus_held: float
    running: int
    queued: int
    notes: NotRequired[list[str]]  # in the answer to a change


class ReservationBody(Body):
    """It is for its maker, unless it names a user, a project or maintenance."""

    name: Name
    gpus: Quota
    gpu_model: Name | None = None
    worker: Name | None = None
    begin_at: Annotated[float, Field(ge=0, le=limits.LATEST_TIME)] | None = None
    begin_in_s: Seconds | None = Field(None, description="Instead of `begin_at`. Default: now.")
    duration_s: TimeLimit
    user: Name | None = None
    project: Name | None = None
    maintenance: bool = False
    lapse_s: TimeLimit | None = Field(DEFAULT_LAPSE_S, description="Unused so long, it ends.")

    @model_validator(mode="after")
    def _has_one_holder(self) -> Self:
        if sum(map(bool, (self.user, self.project, self.maintenance))) > 1:
            raise ValueError("give only one of user, project and maintenance")
        return self


class ReservationView(TypedDict):
    name: str
    state: Literal["scheduled", "active", "lapsed"]
    maker: str
    user: str | None
    project: str | None
    maintenance: bool
    starts_at: str
    ends_at: str
    lapse_s: float | None
    gpus: int
    places: dict[str, list[str]]  # its GPUs' indices, by worker
    warnings: list[str]
