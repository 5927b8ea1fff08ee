"""Putting runs in order, by a metric, a parameter or what they used."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from stoker.errors import Refused
from stoker.model.words import listing

if TYPE_CHECKING:
    from stoker.protocol.views import ResultView

FIGURES = {"time": "ran_s", "vram": "vram_peak_bytes", "cost": "cost"}
_OWN_COLUMNS = {"id": "id", "name": "name", "state": "state", **FIGURES}


def columns_of(rows: Sequence[ResultView]) -> tuple[list[str], list[str]]:
    """The names of the parameters and of the metrics, in the order first met."""
    parameters = dict.fromkeys(name for row in rows for name in row["parameters"])
    return list(parameters), list(dict.fromkeys(name for row in rows for name in row["metrics"]))


def titles_of(metrics: Iterable[str], parameters: Container[str]) -> dict[str, str]:
    """Each metric by its title, which differs from its name if a parameter has that."""
    return {f"metric_{name}" if name in parameters else name: name for name in metrics}


def in_order(rows: Sequence[ResultView], by: str, descending: bool = False) -> list[ResultView]:
    """Those that lack the value come last, either way. A metric beats a figure of its name."""
    parameters, names = columns_of(rows)
    metrics = titles_of(names, parameters)
    values: Iterable[object]
    if by in metrics:
        values = (row["metrics"].get(metrics[by]) for row in rows)
    elif by in parameters:
        values = (as_value(row["parameters"].get(by)) for row in rows)
    elif by in _OWN_COLUMNS:
        values = (row.get(_OWN_COLUMNS[by]) for row in rows)
    else:
        choices = listing(list(dict.fromkeys([*metrics, *parameters, *FIGURES])))
        raise Refused(f"None of these jobs has {by!r}. Sort by one of: {choices}.")
    pairs = list(zip(values, rows, strict=True))
    known = [pair for pair in pairs if pair[0] is not None]
    known.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]), reverse=descending)
    return [row for _, row in known] + [row for value, row in pairs if value is None]


def as_value(text: str | None) -> int | float | str | None:
    """A parameter is text, but mostly means a number. One such as 007 is a name."""
    with suppress(ValueError):
        if text and "_" not in text and not re.match(r"0\d", text):
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            return number if isinstance(number, int) or math.isfinite(number) else text
    return text
