"""Points as they travel, and as a job writes them: a JSON object on each line."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stoker.model.words import printable

REPORTED, PRINTED = SOURCES = ("reported", "printed")
_LONGEST_NAME = 100
_NOT_METRICS = ("step", "total")


class Point(NamedTuple):
    step: float | None
    values: dict[str, float]


def write_points(points: Iterable[Point]) -> bytes:
    return "".join(json.dumps({**values, "step": step}) + "\n" for step, values in points).encode()


def read_points(data: bytes) -> Iterator[Point]:
    """A line that is no object is skipped, as is a value that is no number."""
    for line in data.decode(errors="replace").split("\n"):
        # A writer that was killed in mid-line leaves its start before the next one's.
        if found := _object_in(line) or _object_in(line[max(0, line.rfind("{")) :]):
            step = _number(found.get("step"))
            values = {
                printable(name[:_LONGEST_NAME]): number
                for name, value in found.items()
                if name and name not in _NOT_METRICS and (number := _number(value)) is not None
            }
            yield Point(step if step is not None and math.isfinite(step) else None, values)


def _object_in(line: str) -> dict[str, object] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line.lstrip("\ufeff"), parse_int=float), dict):
            return found
    return None


def _number(value: object) -> float | None:
    """JSON has no NaN, so writers other than Python's put null for it."""
    return value if isinstance(value, float) else math.nan if value is None else None
