"""Plain options: the fields of a job that a submit gives, and that are kept as given.

The body of a submit, a job's `request` in JSON and the rows of `stoker show` are made from them.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypedDict, TypeVar, Unpack

T = TypeVar("T")


class Bounds(TypedDict, total=False):
    """What a submit may give, named as in pydantic's `Field`. Stored jobs are not held to it."""

    gt: float
    ge: float
    le: float
    min_length: int
    max_length: int
    pattern: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Option:
    name: str
    annotation: Any
    default: Any
    bounds: Bounds
    item_bounds: Bounds  # for each item of a tuple
    description: str | None  # in the HTTP API's description
    label: str | None  # of its row in `stoker show`; None if `cli/describe.py` words it itself
    shown: bool  # in the job's `request`, which every user of the server may read


def option(
    default: T,
    *,
    each: Bounds | None = None,
    description: str | None = None,
    label: str | None = None,
    shown: bool = True,
    **bounds: Unpack[Bounds],
) -> T:
    """Declares a dataclass field that is an `Option`. Jobs stored before it get the default."""
    facts = {
        "bounds": bounds,
        "item_bounds": each or {},
        "description": description,
        "label": label,
        "shown": shown,
    }
    return field(default=default, metadata={"option": facts})


def options_of(model: type) -> tuple[Option, ...]:
    return tuple(
        Option(name=one.name, annotation=one.type, default=one.default, **one.metadata["option"])
        for one in fields(model)
        if "option" in one.metadata
    )
