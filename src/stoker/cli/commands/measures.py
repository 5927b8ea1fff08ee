"""usage, history and metrics."""

from __future__ import annotations

import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from stoker.cli.commands.results import curves
from stoker.cli.describe import describe_figure, seconds_since_epoch
from stoker.cli.spreadsheets import print_csv
from stoker.cli.streams import note, say, say_json
from stoker.cli.tables import Column, print_table, screen_width
from stoker.client.discovery import connect
from stoker.client.transfers import get_page
from stoker.model.pools import dollars
from stoker.model.units import format_duration, parse_duration

if TYPE_CHECKING:
    from stoker.protocol.views import HistoryView, SeriesView

_TOTALS = ["jobs", "gpu_hours_held", "gpu_hours_busy", "gpu_hours_measured", "cost"]
_LATER = ["gpu_hours_idle", "gpu_hours_unmeasured"]  # last, so that no earlier column moves
_CSV_FIELDS = {
    "user": ["user", *_TOTALS],
    "queue": ["queue", *_TOTALS],
    "project": ["project", *_TOTALS],
    "pool": ["pool", *_TOTALS],
    "job": [
        "job", "name", "user", "queue", *_TOTALS[1:], "submit_s", "duration_s", "gpus", "vram_mib",
        "cpus", "memory_mib", "gpu_model", "time_limit_s", "priority", "preempt", "nodes",
    ],
}  # fmt: skip
BARS = "▁▂▃▄▅▆▇█"
_WIDTH_BESIDE_CHART = 44


def usage(args: Namespace) -> int:
    rows: list[dict[str, Any]] = connect(note).get(
        "/usage", by=args.by, since_s=args.since, most_wasteful=args.most_wasteful
    )
    if args.json:
        say_json(rows)
    elif args.csv:
        print_csv(_CSV_FIELDS[args.by] + _LATER, rows)
    elif rows:
        _print_usage(args.by, rows)
    elif args.most_wasteful:
        note("No job was seen to leave its GPUs idle.")
    else:
        note("No job ran in that time." if args.since is not None else "No job has run yet.")
    return 0


def history(args: Namespace) -> int:
    if args.metric:
        return curves(args)
    scopes = ("queue", "worker", "gpu", "job", "pool")
    scope = next((name for name in scopes if getattr(args, name) is not None), "cluster")
    found: HistoryView = connect(note).get(
        f"/history/{scope}", subject=getattr(args, scope, None), period=args.period
    )
    charted = [series for series in found["series"] if series["points"]]
    if args.json:
        say_json(found)
    elif charted:
        now = seconds_since_epoch(found["now"]) if "now" in found else time.time()
        _print_history(charted, args.period, found["step_s"], now)
        if scope == "job" and any(series["role"] == "power" for series in charted):
            note("Power and activity are of whole cards, also where the job shared them.")
    else:
        note(f"Nothing was recorded for that in the last {args.period}.")
    return 0


def metrics(args: Namespace) -> int:
    text = get_page(connect(note), "/metrics")
    if not args.json:
        say(text.rstrip("\n"))
        return 0
    from prometheus_client.parser import text_string_to_metric_families

    samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
    say_json([{"name": one.name, "labels": one.labels, "value": one.value} for one in samples])
    return 0


def _print_usage(by: str, rows: list[dict[str, Any]]) -> None:
    columns = (
        Column(by.upper(), least=10, right=by == "job"),
        Column("NAME", least=12),
        Column("JOBS", right=True),
        Column("GPU-HOURS HELD", right=True),
        Column("BUSY", right=True),
        Column("IDLE", right=True),
        Column("UNMEASURED", right=True),
        Column("BUSY %", right=True),
        Column("COST", right=True),
    )
    print_table(columns, [_usage_row(by, row) for row in rows])
    held, measured = (
        sum(row[f"gpu_hours_{kind}"] for row in rows) for kind in ("held", "measured")
    )
    if measured < 0.99 * held:
        note(f"Use could not be measured for {1 - measured / held:.0%} of the time held.")


def _usage_row(by: str, row: dict[str, Any]) -> tuple[object, ...]:
    busy, measured = row["gpu_hours_busy"], row["gpu_hours_measured"]
    return (
        "(none)" if row[by] is None else row[by],
        row.get("name"),
        None if by == "job" else row["jobs"],
        _hours(row["gpu_hours_held"]),
        "-" if busy is None else _hours(busy),
        "-" if busy is None else _hours(max(0, measured - busy)),
        _hours(unmeasured) if (unmeasured := row["gpu_hours_held"] - measured) >= 5e-5 else None,
        f"{busy / measured:.0%}" if measured else "-",
        None if row["cost"] is None else dollars(row["cost"]),
    )


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.1 or not hours else f"{hours:.4f}"


def _print_history(charted: list[SeriesView], period: str, step_s: int, now: float) -> None:
    period_s = 31 * 86400 if period == "1mo" else parse_duration(period)
    width = max(10, min((screen_width() or 104) - _WIDTH_BESIDE_CHART, int(period_s // step_s)))
    columns = (
        Column("FIGURE"),
        Column("MEAN", right=True),
        Column("PEAK", right=True),
        Column(f"LAST {period}, {format_duration(period_s / width)} A BAR", least=10),
    )
    print_table(columns, [_history_row(series, period_s, width, now) for series in charted])


def _history_row(series: SeriesView, period_s: float, width: int, now: float) -> tuple[object, ...]:
    means = [mean for _, mean, _ in series["points"]]
    peak = max(peak for _, _, peak in series["points"])
    cells: list[list[float]] = [[] for _ in range(width)]
    for at, mean, _ in series["points"]:
        place = int(width * (1 - (now - seconds_since_epoch(at)) / period_s))
        cells[min(max(place, 0), width - 1)].append(mean)
    top = series["maximum"] or peak or 1
    levels = (min(1, max(0, sum(cell) / len(cell) / top)) if cell else None for cell in cells)
    return (
        series["name"].replace("_", " ").replace(":", ", GPU "),
        describe_figure(sum(means) / len(means), series["unit"]),
        describe_figure(peak, series["unit"]),
        "".join("·" if level is None else BARS[round(level * 7)] for level in levels),
    )
