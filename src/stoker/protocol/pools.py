"""A pool as its file and the API write it."""

import difflib
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from typing_extensions import TypedDict

from stoker.errors import Refused
from stoker.model.limits import MAX_SECONDS
from stoker.model.pools import PoolSettings
from stoker.model.units import parse_duration, parse_size
from stoker.model.words import printable
from stoker.protocol.requests import Body, Digest, Image, Name

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
Money = Annotated[float, Field(ge=0, le=1e9)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")]
Value = Annotated[str, Field(min_length=1, max_length=64 * 1024, pattern=r"^[^\x00]*$")]
SECRET_TABLES = ("credentials", "git", "storage")


class PoolFile(BaseModel):
    """All but the provider's own table, which is checked by the provider."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    name: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")]
    provider: Name
    queue: Name = "default"
    gpu: Name | None = None
    gpus: int = Field(default=1, ge=0, le=1024)
    cpus: float | None = Field(default=None, gt=0, le=100_000)
    memory: Name | None = None
    disk: Name | None = None
    min_machines: int = Field(default=0, ge=0)
    max_machines: int = Field(default=1, ge=1, le=10_000)
    idle_limit: Name = "5m"
    start_limit: Name = "20m"
    budget: Money | None = None
    cycle_day: int = Field(default=1, ge=1, le=31)
    hourly_price: Money | None = None
    image: Image | None = None
    spot: bool = False
    startup_script: Value | None = None
    labels: dict[Name, Name] = {}
    worker: dict[Name, Value] = {}
    credentials: dict[Variable, Value] = {}
    git: dict[Literal["user", "password", "host"], Value] = {}
    storage: dict[Variable, Value] = {}

    @field_validator("budget", "hourly_price", mode="before")
    @classmethod
    def _is_no_switch(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("give an amount in dollars, or leave it out")
        return value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_machines > self.max_machines:
            raise ValueError("min_machines is above max_machines")
        if self.gpu and not self.gpus:
            raise ValueError("gpu names a model, but gpus is 0")
        return self

    def settings(self, options: dict[str, Any]) -> PoolSettings:
        units = {"memory", "disk", "idle_limit", "start_limit", *SECRET_TABLES}
        return PoolSettings(
            **self.model_dump(exclude=units),
            memory_bytes=_read("memory", self.memory, _size) if self.memory else None,
            disk_bytes=_read("disk", self.disk, _size) if self.disk else None,
            idle_limit_s=_read("idle_limit", self.idle_limit, _duration),
            start_limit_s=_read("start_limit", self.start_limit, _duration),
            options=options,
        )

    def secrets(self) -> dict[str, dict[str, str]]:
        """The tables that were given, even empty."""
        return {
            name: getattr(self, name) for name in SECRET_TABLES if name in self.model_fields_set
        }


def checked(model: type[M], table: object, prefix: str = "") -> M:
    """Names each key that is wrong, and never repeats a value, which may be a secret."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:5]:
            key = printable(prefix + ".".join(map(str, fault["loc"])))
            close = difflib.get_close_matches(
                key.removeprefix(prefix).lower(), model.model_fields, n=1
            )
            words = {
                "extra_forbidden": f"{key} is not a setting"
                + (f" (did you mean {close[0]}?)" if close else ""),
                "missing": f"{key} is missing",
            }
            words["string_pattern_mismatch"] = _about_pattern(key)
            cause = fault["msg"].removeprefix("Value error, ")
            faults.append(words.get(fault["type"], f"{key}: {cause}".lstrip(": ")))
        raise Refused(f"The pool is not valid: {'; '.join(faults)}.") from None


def _about_pattern(key: str) -> str:
    if key == "name":
        return "name takes up to 40 of a-z, 0-9 and dashes"
    table = key.partition(".")[0]
    if key.endswith(".[key]") and table in SECRET_TABLES:
        return f"{table} has a name that is not only letters, digits and underscores"
    return f"{table if key.endswith('.[key]') else key} has a character that it cannot take"


def _read(key: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except Refused as error:
        raise Refused(f"{key}: {error}") from None


def _size(text: str) -> int:
    if not 2**20 <= (size := parse_size(text)) <= 2**53:
        raise Refused(f"{text!r} is out of range. Give 1M to 8192T.")
    return size


def _duration(text: str) -> float:
    if (seconds := parse_duration(text)) > MAX_SECONDS:
        raise Refused(f"{text!r} is over the limit of ten years.")
    return seconds


class PoolBody(Body):
    settings: dict[str, Any] = Field(description="The keys and tables of a pool's file.")
    dry_run: bool = False
    keep_secrets: bool = Field(
        default=False, description="A table of secrets adds to the stored one, not replaces it."
    )
    remove_secrets: list[Name] = Field(
        default=[], description="Stored secrets to remove, as in `credentials.session_token`."
    )
    revision: int | None = Field(default=None, description="Refuse if the pool has another by now.")
    most_hourly: Money | None = Field(default=None, description="Refuse if the quote is higher.")
    create_queue: bool = Field(default=False, description="Make its queue, if there is none.")


class PoolTextBody(Body):
    text: Annotated[str, Field(max_length=2**20)]


class PoolChangesBody(Body):
    paused: bool | None = None
    level: Literal["debug", "info"] | None = None


class JoinBody(Body):
    id: Name
    code: Digest
    digest: Digest = Field(description="Of the token that the machine has made for itself.")


class ImportedView(TypedDict):
    pools: list[dict[str, Any]]
    left_out: list[str]  # what had no counterpart


class OfferView(TypedDict):
    machine_type: str
    gpu_model: str | None
    gpus: int
    cpus: float
    memory_bytes: int
    disk_bytes: int | None
    hourly_price: float
    price_source: str | None
    price_warning: str | None  # why the provider may bill more
    stand_ins: list[str]  # for when that type is sold out
    most_hourly: float
    most_per_cycle: float


class LeaseView(TypedDict):
    id: str
    provider_id: str | None
    machine_type: str
    zone: str | None
    state: str
    note: str | None
    launched_at: str
    ended_at: str | None
    paid_until: str | None
    hourly_price: float
    cost: float
    jobs: list[int]


class PoolView(TypedDict):
    """Also has each of `settings` as a field of its own."""

    name: str
    settings: dict[str, Any]  # as in its file, with no secret
    secrets: list[str]  # their names
    status: Literal["active", "paused", "failing", "out_of_budget", "deleting"]
    revision: int  # goes up with each change of its settings
    git_host: str | None  # the only one that gets its git login
    available: bool  # whether its provider answers
    answered_at: str | None  # when its provider last listed its machines
    last_error: str | None  # only while it holds something up
    last_error_at: str | None
    last_output: str | None  # of the machine that failed, for administrators
    warnings: list[str]
    waiting_jobs: int  # in its queue
    obstacle: str | None  # why it launches nothing for them
    level: Literal["debug", "info"]
    offer: OfferView
    budget: float | None
    spent: float
    set_aside: float  # of the budget, as time that its machines have been given
    hourly_cost: float  # of the machines that it has now
    forecast: float
    cycle_ends_at: str
    machines: list[LeaseView]
    abandoned: NotRequired[list[LeaseView]]  # after a delete: what may be left at the provider


class SavedPoolView(TypedDict):
    name: str
    offer: OfferView
    notes: list[str]


class ConsoleView(TypedDict):
    id: int
    at: str
    level: str
    text: str
