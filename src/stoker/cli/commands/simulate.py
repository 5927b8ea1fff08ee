"""stoker simulate."""

import csv
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stoker.cli.commands.measures import BARS
from stoker.cli.spreadsheets import as_text
from stoker.cli.streams import note, say, say_json
from stoker.cli.tables import Column, print_table, screen_width
from stoker.client.progress import job_bar
from stoker.client.queue_settings import read_setting
from stoker.daemon.process import ease_the_collector
from stoker.errors import Refused
from stoker.model.pools import dollars
from stoker.model.units import format_duration
from stoker.model.words import count, printable
from stoker.simulator import traces
from stoker.simulator.replay import PLAIN_QUEUE, Record, Replay
from stoker.simulator.summary import Summary, summarise, timelines

_BOOT_S = 120.0
_WIDTH_BESIDE_CHART = 32
_COLUMNS = (
    Column("ON", least=12),
    *(Column(title, right=True) for title in ("STARTED", "MEAN WAIT", "P99 WAIT", "MAX WAIT")),
    *(Column(title, right=True) for title in ("MEAN DELAY", "BUSY", "PAID HOURS", "COST")),
)


class Scenario(NamedTuple):
    path: str
    play: Callable[[Callable[[int], None]], Record]
    hourly_price: float | None = None


def simulate(args: Namespace) -> int:
    _check(args)
    ease_the_collector()
    jobs = traces.read_jobs(args.jobs, note)
    scenarios = [
        *(_on_machines(path, jobs, args) for path in args.machines),
        *(_on_pool(path, jobs, args) for path in args.pool),
    ]
    records = [_play(scenario, len(jobs)) for scenario in scenarios]
    summaries = [
        summarise(scenario.path, jobs, record, scenario.hourly_price)
        for scenario, record in zip(scenarios, records, strict=True)
    ]
    if args.out:
        _write_placements(args.out, records[0])
    if args.json:
        say_json(summaries[0] if len(summaries) == 1 else summaries)
        return 0
    print_table(_COLUMNS, list(map(_row, summaries)))
    for scenario, record in zip(scenarios, records, strict=True) if args.chart else ():
        _print_chart(scenario.path, jobs, record)
    return 0


def _check(args: Namespace) -> None:
    if not (args.machines or args.pool):
        raise Refused("Say what to run the jobs on: --machines FILE.csv or --pool FILE.toml")
    if args.out and len(args.machines + args.pool) > 1:
        raise Refused("--out is for one replay. Give one --machines or --pool.")
    if args.out == "-":
        raise Refused("--out takes a file, since the summary goes to the standard output.")
    if args.out and any(
        _is_same_file(args.out, p) for p in (args.jobs, *args.machines, *args.pool)
    ):
        raise Refused(f"--out would overwrite {args.out}, which is an input. Name another file.")
    for flag, value in (("--boot", args.boot), ("--vram", args.vram)):
        if value is not None and not args.pool:
            raise Refused(f"{flag} is for a pool's machines. Add --pool, or leave it out.")


def _is_same_file(one: str, other: str) -> bool:
    return os.path.isfile(one) and os.path.isfile(other) and os.path.samefile(one, other)


def _replay(jobs: Sequence[traces.TracedJob], args: Namespace) -> Replay:
    settings: dict[str, Any] = dict(map(read_setting, args.set))
    return Replay(jobs, replace(PLAIN_QUEUE, **settings), args.no_queue)


def _on_machines(path: str, jobs: Sequence[traces.TracedJob], args: Namespace) -> Scenario:
    machines = traces.read_machines(path, note)
    return Scenario(path, lambda show: _replay(jobs, args).on_machines(machines, show))


def _on_pool(path: str, jobs: Sequence[traces.TracedJob], args: Namespace) -> Scenario:
    boot_s = _BOOT_S if args.boot is None else args.boot
    settings, offer = traces.read_pool(path, boot_s, args.vram)
    if settings.budget is not None:
        note(f"The budget in {path} is not applied, so the cost is that of all of the work.")
    if not args.vram and any(job.request.vram_bytes for job in jobs):
        note(f"Jobs get whole cards in {path}. To share them, give their size: --vram 24G")
        jobs = traces.on_whole_cards(jobs)
    return Scenario(
        path,
        lambda show: _replay(jobs, args).on_pool(settings, offer, show),
        offer.hourly_price,
    )


def _play(scenario: Scenario, jobs: int) -> Record:
    with job_bar(printable(scenario.path), jobs) as show:
        record = scenario.play(lambda done: show(done, 0))
    if shortfalls := record.shortfalls:
        note(
            f"{count(len(shortfalls), 'job')} could never start on {scenario.path}, such as row "
            f"{min(shortfalls)}. {shortfalls[min(shortfalls)]}"
        )
    return record


def _row(summary: Summary) -> tuple[object, ...]:
    waits = summary["mean_wait_s"], summary["p99_wait_s"], summary["max_wait_s"]
    delay = summary["mean_delay_s"]
    busy, paid, cost = summary["utilisation"], summary["paid_hours"], summary["cost"]
    return (
        summary["on"],
        f"{summary['started']:,} of {summary['jobs']:,}",
        *(None if wait is None else format_duration(wait) for wait in (*waits, delay)),
        None if busy is None else f"{busy:.0%}",
        None if paid is None else f"{paid:,.1f}",
        None if cost is None else dollars(cost),
    )


def _print_chart(path: str, jobs: Sequence[traces.TracedJob], record: Record) -> None:
    lines = timelines(jobs, record, max(10, (screen_width() or 100) - _WIDTH_BESIDE_CHART))
    say(f"\n{printable(path)}, from the first submit to the last end")
    for name, means in lines.items():
        top = max(lines["GPUs"] if "GPUs" in name else means) or 1
        bars = "".join(
            BARS[min(len(BARS) - 1, int(len(BARS) * n / top))] if n else " " for n in means
        )
        say(f"  {name:<13}{bars}  up to {max(means):,.1f}")


def _write_placements(path: str, record: Record) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(("row", "start_s", "machine", "gpus", "end_s", "paused_s"))
        for one in sorted(record.placements):
            for machine, gpus in one.nodes:
                where = as_text(machine), "|".join(map(str, gpus))
                table.writerow((one.row, one.start_s, *where, one.end_s, one.paused_s))
