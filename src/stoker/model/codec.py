"""The model as JSON.

The standard library writes and parses it, and pydantic only validates. Pydantic's own parser
refuses the lone surrogates that stand for non-UTF-8 bytes in arguments, paths and variables.
"""

import json
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator

from stoker.model.fail_fast import fail_fast
from stoker.model.ids import Ids

T = TypeVar("T")


def encode(value: object) -> str:
    return json.dumps(value, default=_plain, separators=(",", ":"))


def decode(kind: type[T], text: str) -> T:
    """Raises ValueError for bad text. Ignores unknown fields, so a newer writer can add some."""
    try:
        parsed = json.loads(text)
    except RecursionError as error:
        raise ValueError(error) from None
    value: T = _validator(kind).validate_python(parsed)  # type: ignore[arg-type]
    return value


def _plain(value: object) -> object:
    return value.to_json() if isinstance(value, Ids) else _as_dict(value)


def _as_dict(value: Any) -> dict[str, object]:
    """Leaves out fields that are empty by default and now, which halves a worker's reports."""
    return {
        name: item
        for name, empty in _fields(type(value))  # type: ignore[arg-type]
        if (item := getattr(value, name)) != empty
    }


@cache
def _fields(kind: type) -> list[tuple[str, object]]:
    """Each name, with its default if that is empty. Others are written, so they can be changed."""
    return [(field.name, MISSING if field.default else field.default) for field in fields(kind)]


@cache
def _validator(kind: type) -> SchemaValidator:
    return SchemaValidator(fail_fast(TypeAdapter(kind).core_schema))
