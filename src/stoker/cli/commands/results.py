"""results, and `history --metric`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from stoker.cli.commands.naming import chosen_ids, has_selectors, job_ids
from stoker.cli.plotting import colours, plot
from stoker.cli.spreadsheets import print_csv
from stoker.cli.streams import note, paint, say, say_json
from stoker.cli.tables import Column, print_table, screen_width
from stoker.client.discovery import connect
from stoker.client.job_options import read_ids
from stoker.client.results import as_records, get_curves, get_results
from stoker.errors import NotFound, Refused
from stoker.model.jobs import JobState
from stoker.model.pools import dollars
from stoker.model.results import columns_of, titles_of
from stoker.model.units import format_duration, format_size
from stoker.model.words import listing, printable

if TYPE_CHECKING:
    from stoker.protocol.views import CurveView, ResultView

_WIDTH_BESIDE_PLOT = 30
_HOW = "A job gives them with stoker.report(loss=...), or as JSON lines in $STOKER_METRICS."


def results(args: Namespace) -> int:
    connection = connect(note)
    args.whole |= not (args.ids or has_selectors(args))
    ids = chosen_ids(connection, args, list(JobState))
    rows = get_results(connection, ids, args.sort, args.desc)[: args.limit]
    if args.json:
        say_json(rows)
    elif not rows:
        note("No job matches.")
    elif args.csv:
        records = as_records(rows)
        print_csv(list(records[0]), records, exact=True)
    else:
        _print_results(rows, args.sort)
    return 0


def _print_results(rows: list[ResultView], sort: str | None) -> None:
    parameters, metrics = columns_of(rows)
    named = titles_of(metrics, parameters)
    titles = sorted(named, key=lambda title: title != sort)  # A narrow screen drops the last.
    metrics = [named[title] for title in titles]
    has_names = len({row["name"] for row in rows}) > 1 or not parameters
    columns = (
        Column("ID", right=True),
        Column("NAME", least=10),
        Column("STATE", is_state=True),
        *(Column(printable(name), least=10) for name in parameters),
        *(Column(printable(name), right=True, optional=name != titles[0]) for name in titles),
        *(Column(title, right=True, optional=True) for title in ("TIME", "VRAM", "COST")),
    )
    cells = [
        (
            row["id"],
            row["name"] if has_names else None,
            row["state"],
            *map(row["parameters"].get, parameters),
            *(
                _number(row["metrics"][name]) if name in row["metrics"] else None
                for name in metrics
            ),
            None if row["ran_s"] is None else format_duration(row["ran_s"]),
            format_size(row["vram_peak_bytes"]) if row["vram_peak_bytes"] else None,
            dollars(row["cost"]) if row["cost"] else None,
        )
        for row in rows
    ]
    print_table(columns, cells)
    if not metrics:
        note(f"There are no metrics yet. {_HOW}")


def curves(args: Namespace) -> int:
    if any(vars(args)[name] is not None for name in ("queue", "worker", "gpu", "pool")):
        raise Refused("Only jobs have metrics. Choose them with --job, as in --job 4-9.")
    connection = connect(note)
    ids = job_ids(connection, [read_ids(args.job)] if args.job else [], whole=not args.job)
    width = max(20, (screen_width() or 110) - _WIDTH_BESIDE_PLOT)
    found = get_curves(connection, ids, args.metric, None if args.json else 2 * width)
    if not any(curve["points"] for curve in found):
        _, known = columns_of(get_results(connection, ids))
        if known or not args.json:
            others = f"There are: {listing(known)}." if known else _HOW
            raise NotFound(printable(f"No such job has the metric {args.metric!r}. {others}"))
    if args.json:
        say_json(found)
    else:
        _print_curves([curve for curve in found if curve["points"]], width)
    return 0


def _print_curves(found: list[CurveView], width: int) -> None:
    if any(value is not None for curve in found for _, value in curve["points"]):
        say("\n".join(plot({str(curve["id"]): curve["points"] for curve in found}, width)))
    for curve, colour in zip(found, colours(), strict=False):
        step, value = curve["points"][-1]
        name = paint(f"{curve['id']:>6}", colour)
        say(f"{name}  {printable(curve['label'])}: {_number(value)} at step {step:,}")


def _number(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.5g}"
