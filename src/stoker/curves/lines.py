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
_DECODER = json.JSONDecoder(parse_int=float)


class Point(NamedTuple):
    step: float | None
    values: dict[str, float]


def write_points(points: Iterable[Point]) -> bytes:
    return "".join(json.dumps({**values, "step": step}) + "\n" for step, values in points).encode()


def read_points(data: bytes) -> Iterator[Point]:
    """What is no object is skipped, as is a value that is no number."""
    for line in data.splitlines():
        for found in _objects_in(line.decode(errors="replace")):
            step = _number(found.get("step"))
            values = {
                printable(name[:_LONGEST_NAME]): number
                for name, value in found.items()
                if name and name not in _NOT_METRICS and (number := _number(value)) is not None
            }
            yield Point(step if step is not None and math.isfinite(step) else None, values)


def _objects_in(line: str) -> Iterator[dict[str, object]]:
    """A writer may leave out the line break, or be killed in mid-line before the next one."""
    end = 0
    while (start := line.find("{", end)) >= 0:
        try:
            found, end = _DECODER.raw_decode(line, start)
        except (ValueError, RecursionError):
            end = max(start + 1, line.rfind("{"))
        else:
            yield found


def _number(value: object) -> float | None:
    """JSON has no NaN, so writers other than Python's put null for it. Scripts quote numbers."""
    with suppress(ValueError):
        if isinstance(value, float | str):
            return float(value)
    return math.nan if value is None else None
