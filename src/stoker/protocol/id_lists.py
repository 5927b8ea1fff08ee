"""Lists of ids or indices in a request. Each item is a number, or a range such as "5-900"."""

from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

from pydantic import AfterValidator, Field, GetPydanticSchema, WrapValidator
from pydantic_core import PydanticCustomError, PydanticKnownError

from stoker.model import ranges
from stoker.model.ids import Ids
from stoker.model.limits import MAX_JOBS_AT_ONCE

_RangeText = Annotated[
    str, Field(pattern=ranges.PATTERN, description="FIRST-LAST[:STEP], with both ends included.")
]


def to_ids(spans: list[range]) -> Ids:
    return Ids(chain.from_iterable([span] if span.step == 1 else span for span in spans))


def _read_item(item: object, read_number: Callable[[object], int]) -> int | range:
    span = ranges.parse_range(item) if isinstance(item, str) else None
    if span is None:
        return read_number(item)
    if not span:
        raise PydanticCustomError("empty_range", "The range is empty. Put the smaller number first")
    read_number(span[-1])  # Refuses one that is too large.
    return span


def _join(items: list[int | range]) -> list[range]:
    spans = ranges.as_ranges(items)
    if (size := sum(map(len, spans))) > MAX_JOBS_AT_ONCE:
        facts = {"field_type": "List", "max_length": MAX_JOBS_AT_ONCE, "actual_length": size}
        raise PydanticKnownError("too_long", facts)
    return spans


def sent_as_list(number: Any, at_least: int | None = None) -> GetPydanticSchema:
    """Annotates a field that is read as a list of ranges. `number` is the type of a plain item."""
    item = Annotated[number, WrapValidator(_read_item, json_schema_input_type=number | _RangeText)]
    lengths = Field(min_length=at_least, max_length=MAX_JOBS_AT_ONCE, fail_fast=True)
    sent = Annotated[list[item], lengths, AfterValidator(_join)]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(sent))
