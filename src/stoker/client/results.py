"""Asking for runs' results and curves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stoker.client.connection import Connection
from stoker.model.ranges import to_json
from stoker.model.results import FIGURES, as_value, columns_of, in_order

if TYPE_CHECKING:
    from stoker.protocol.views import CurveView, ResultView

_RANGES_PER_REQUEST = 200  # They go in its address.


def get_results(
    connection: Connection, ids: Sequence[range], sort: str | None = None, desc: bool = False
) -> list[ResultView]:
    rows = [row for some in _lists(ids) for row in connection.get("/results", ids=some)["rows"]]
    return in_order(rows, sort or "id", desc) if rows and (sort or desc) else rows


def get_curves(
    connection: Connection, ids: Sequence[range], metric: str, points: int | None = None
) -> list[CurveView]:
    query = {"metric": metric, "points": points}
    return [one for some in _lists(ids) for one in connection.get("/curves", ids=some, **query)]


def as_records(rows: Sequence[ResultView]) -> list[dict[str, Any]]:
    """Flat, and all with the same keys. A name that is taken gets `parameter_` or `metric_`."""
    parameters, metrics = columns_of(rows)
    taken = {"id", "name", "state", *FIGURES.values()}
    for_parameters = {name: f"parameter_{name}" if name in taken else name for name in parameters}
    taken |= {*for_parameters.values()}
    for_metrics = {name: f"metric_{name}" if name in taken else name for name in metrics}
    return [
        {key: row.get(key) for key in ("id", "name", "state")}
        | {key: as_value(row["parameters"].get(name)) for name, key in for_parameters.items()}
        | {key: row["metrics"].get(name) for name, key in for_metrics.items()}
        | {key: row.get(key) for key in FIGURES.values()}
        for row in rows
    ]


def _lists(ids: Sequence[range]) -> Iterator[str]:
    for start in range(0, len(ids), _RANGES_PER_REQUEST):
        yield ",".join(map(str, to_json(ids[start : start + _RANGES_PER_REQUEST])))
