"""show and why."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

from stoker.cli import describe
from stoker.cli.commands.naming import job_id, job_ids, names_several
from stoker.cli.streams import about_usage, note, say, say_json, say_json_list
from stoker.cli.tables import Column, format_table, paint_state
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.errors import StokerError
from stoker.model.pools import dollars
from stoker.model.units import format_duration, format_size
from stoker.model.words import printable

if TYPE_CHECKING:
    from stoker.protocol.views import AttemptView, JobDetailView, JobView, NodeView, ProcessView

_MOST_PROCESSES = 30
_PROCESS_COLUMNS = (
    Column("PID", right=True),
    Column("STATE"),
    Column("CPU", right=True),
    Column("MEMORY", right=True),
    Column("PORTS", optional=True),
    Column("COMMAND", least=24),
)
_NODE_COLUMNS = (
    Column("RANK", right=True),
    Column("WORKER"),
    Column("ADDRESS", optional=True),
    Column("ON"),
    Column("STATE"),
    *(Column(title, right=True) for title in ("GPU USE", "PEAK VRAM", "STEP", "COST", "EXIT")),
)


def show(args: Namespace) -> int:
    connection = connect(note)
    ids = chain(*job_ids(connection, args.ids, args.whole))
    jobs = (_with_processes(connection, connection.get(f"/jobs/{one}")) for one in ids)
    if args.json and names_several(args):
        say_json_list(jobs)
    elif args.json:
        say_json(next(jobs))
    for place, job in enumerate(() if args.json else jobs):
        say("\n" * bool(place) + "\n".join(_lines(job, job["processes"])))
    return 0


def why(args: Namespace) -> int:
    connection = connect(note)
    job: JobDetailView = connection.get(f"/jobs/{job_id(connection, args.id)}")
    if args.json:
        say_json(job["reason"])
    else:
        say(describe.describe_state(job))
    return 0


def _with_processes(connection: Connection, job: Any) -> Any:
    """They are null for another user's job, and if its worker does not say."""
    job["processes"] = None
    if job["state"] in ("running", "paused", "stopping") and not job.get("silent_s"):
        with suppress(StokerError):
            job["processes"] = connection.request("GET", f"/jobs/{job['id']}/processes")
    return job


def _lines(job: JobDetailView, processes: list[ProcessView] | None) -> Iterator[str]:
    yield f"Job {job['id']}: {describe.display_name(job)} ({paint_state(job['state'])})"
    yield from (f"  {label:<10} {printable(text)}" for label, text in _facts(job) if text)
    if nodes := job.get("nodes"):  # An older server does not say.
        yield ""
        yield from format_table(_NODE_COLUMNS, list(map(_node_row, nodes)))
    if processes:
        yield ""
        yield from format_table(_PROCESS_COLUMNS, list(_process_rows(processes[:_MOST_PROCESSES])))
        if more := len(processes[_MOST_PROCESSES:]):
            yield f"And {more:,} more, which --json lists."
    if history := _history(job):
        yield "\nHistory"
        yield from (f"  {describe.local_time(at)}  {text}" for at, text in history)
    yield f"\n{describe.describe_state(job)}"
    if usage := about_usage(job):
        yield usage


def _node_row(node: NodeView) -> list[object]:
    util, peak = node["usage"]["gpu_util_mean"], node["usage"]["vram_peak_bytes"]
    return [
        node["rank"],
        node["worker"],
        node["address"],
        f"gpu{','.join(map(str, node['gpus']))}" if node["gpus"] else None,
        node["state"],
        None if util is None else f"{util:.0f}%",
        format_size(peak) if peak else None,
        node["progress"] and f"{node['progress']['iteration']:,}",
        dollars(node["cost"]) if node["cost"] else None,
        node["exit_code"],
    ]


def _process_rows(processes: list[ProcessView]) -> Iterator[list[object]]:
    for one in processes:
        yield [
            one["pid"],
            one["state"],
            format_duration(one["cpu_seconds"]),
            format_size(one["memory_bytes"]),
            ",".join(map(str, one["ports"])) or None,
            " ".join(one["command"]),
        ]


def _facts(job: JobView) -> list[tuple[str, str | None]]:
    priority = f", priority {job['priority']}" if job["priority"] else ""
    process = f", pid {job['pid']}" if job["pid"] and not job["ended_at"] else ""
    process = "" if len(job.get("placements", [])) > 1 else process
    started, ended = job["started_at"], job["ended_at"]
    took = f", after {describe.running_time(job)}" if started else ""
    return [
        ("Command", describe.describe_command(job["command"])),
        ("Sweep", " ".join(map("=".join, (job["parameters"] or {}).items()))),
        ("Folder", job["folder"]),
        *describe.describe_code(job["workspace"], job["request"]),
        ("Queue", job["queue"] + priority),
        ("Asks for", describe.describe_request(job["request"])),
        ("Where", job["worker"] and describe.describe_place(job) + process),
        ("Limits", _describe_limits(job)),
        ("Submitted", f"{describe.local_time(job['submitted_at'])} by {job['user']}"),
        ("Started", started and describe.local_time(started)),
        (
            "Pauses",
            f"{format_duration(paused_s)} in all" if (paused_s := job.get("paused_s")) else None,
        ),
        ("Ended", ended and describe.local_time(ended) + took),
        ("Progress", describe.describe_progress(job["progress"])),
        ("Used", describe.describe_usage(job["usage"])),
        ("Its cards", describe.describe_cards(job["usage"])),
        ("Cost", dollars(job["cost"]) if job["cost"] else None),
    ]


def _describe_limits(job: JobView) -> str | None:
    """What was set up at its start, and whether polling has had a figure to go by since."""
    limits, usage = job["enforcement"], job["usage"]
    unseen = job["vram_booked_bytes"] and not (usage and usage["vram_peak_bytes"] is not None)
    return (
        f"{limits}, which has not seen its use"
        if limits and "polling" in limits and unseen
        else limits
    )


def _history(job: JobDetailView) -> list[tuple[str, str]]:
    """Empty for a job that simply ran once."""
    events = [(event["at"], event["text"]) for event in job["events"]]
    if len(job["history"]) <= 1 and all(text == job["state"] for _, text in events):
        return []
    runs = [(at, _describe_attempt(run)) for run in job["history"] if (at := _began(run))]
    return sorted(runs + events, key=lambda entry: entry[0])


def _began(run: AttemptView) -> str | None:
    return run["started_at"] or run["ended_at"]


def _describe_attempt(run: AttemptView) -> str:
    took = describe.running_time(run)
    text = f"attempt {run['number']} on {describe.describe_place(run)}{f', {took}' if took else ''}"
    return f"{text}: {run['reason']['message'].splitlines()[0]}" if run["reason"] else text
