"""ps, show, why, logs and wait."""

from __future__ import annotations

import base64
import os
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from stoker.cli import describe
from stoker.cli.commands.naming import job_id, job_ids
from stoker.cli.relay import Relay
from stoker.cli.streams import about_usage, note, say, say_json, say_json_list
from stoker.cli.tables import Column, paint_state, print_table
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.waiting import check_none_left, wait_with_bar
from stoker.model.pools import dollars
from stoker.model.ranges import compact
from stoker.model.units import format_duration
from stoker.model.words import about_job, count, printable

if TYPE_CHECKING:
    from stoker.protocol.views import AttemptView, JobDetailView, JobView, LineView, LogEvent

_ROWS_ON_A_TERMINAL = 200
_FAILURES_NAMED = 10
_QUEUE, _USER = 3, 4  # columns
_TELLING_STATES = ("running", "starting", "stopping", "queued", "held", "failed", "cancelled")
_PS_COLUMNS = (
    Column("ID", right=True),
    Column("NAME", least=12),
    Column("STATE", is_state=True),
    Column("QUEUE", optional=True),
    Column("USER", optional=True),
    Column("GPUS"),
    Column("TIME", right=True),
    Column("PROGRESS", least=16, optional=True),
    Column("REASON", least=24),
)


def ps(args: Namespace) -> int:
    capped = args.limit is None and not args.json and os.isatty(1)
    limit = _ROWS_ON_A_TERMINAL if capped else args.limit
    connection = connect(note)
    query = {"finished": args.all, "queue": args.queue, "user": args.user, "limit": limit}
    if args.json:
        say_json_list(connection.items("/jobs", **query))
        return 0
    found = connection.items("/jobs" if args.expand else "/jobs/lines", **query, brief=True)
    rows = [
        _ps_row({"job": one, "name": "", "states": None} if args.expand else one) for one in found
    ]
    if not rows:
        note("No jobs." if args.all else "No unfinished jobs. See finished ones with: stoker ps -a")
        return 0
    if all(row[_QUEUE] == "default" for row in rows):
        _blank(rows, _QUEUE)
    if len({row[_USER] for row in rows}) == 1 and connection.is_on_this_host:
        _blank(rows, _USER)
    print_table(_PS_COLUMNS, rows)
    if capped and len(rows) == limit:
        note(f"Stopped at {limit} jobs. For more, give --limit or pipe this to a pager.")
    return 0


def show(args: Namespace) -> int:
    job = _fetch(args)
    if args.json:
        say_json(job)
        return 0
    say(f"Job {job['id']}: {describe.display_name(job)} ({paint_state(job['state'])})")
    for label, text in _facts(job):
        if text:
            say(f"  {label:<10} {printable(text)}")
    if history := _history(job):
        say("\nHistory")
        for at, text in history:
            say(f"  {describe.local_time(at)}  {text}")
    say(f"\n{describe.describe_state(job)}")
    if usage := about_usage(job):
        say(usage)
    return 0


def why(args: Namespace) -> int:
    job = _fetch(args)
    if args.json:
        say_json(job["reason"])
    else:
        say(describe.describe_state(job))
    return 0


def logs(args: Namespace) -> int:
    connection = connect(note)
    events = connection.log_events(job_id(connection, args.id), args.follow, args.attempt)
    if args.json:
        say_json(_outputs(events))
        return 0
    relay = Relay(keep_streams_apart=False, announce_starts=False)
    job = relay.copy(events)
    if job["reason"] and job["ended_at"] and (args.follow or job["started_at"] is None):
        relay.note(about_job(job["id"], job["reason"]["message"]))
    return 0


def wait(args: Namespace) -> int:
    connection = connect(note)
    ids = list(chain(*job_ids(connection, args.ids, args.whole)))
    bad, left = wait_with_bar(connection, ids, args.timeout)
    if args.json:
        say_json(_views(connection, ids))
    check_none_left(left, args.timeout)
    for job in _views(connection, bad[:_FAILURES_NAMED]):
        if job["reason"]:  # unless it has just been retried
            note(about_job(job["id"], job["reason"]["message"].partition("\n")[0]))
    if len(bad) > _FAILURES_NAMED:
        note(f"In all, {count(len(bad), 'job')} of {len(ids):,} did not succeed.")
    return 1 if bad else 0


def _outputs(events: Iterable[LogEvent]) -> list[dict[str, object]]:
    outputs: defaultdict[int, bytearray] = defaultdict(bytearray)
    for event in events:
        if event["type"] == "output":
            outputs[event["attempt"]] += base64.b64decode(event["base64"])
    return [{"attempt": n, "output": data.decode(errors="replace")} for n, data in outputs.items()]


def _views(connection: Connection, ids: list[int]) -> list[JobView]:
    body = {"ids": compact(ids), "timeout_s": 0}
    return list(connection.request("POST", "/jobs/wait", body, repeatable=True)) if ids else []


def _fetch(args: Namespace) -> JobDetailView:
    connection = connect(note)
    job: JobDetailView = connection.get(f"/jobs/{job_id(connection, args.id)}")
    return job


def _blank(rows: list[list[object]], column: int) -> None:
    """The table leaves out a column that is empty."""
    for row in rows:
        row[column] = None


def _ps_row(line: LineView) -> list[object]:
    job, states = line["job"], line["states"]
    wanted = f"({job['request']['gpus']})" if job["request"]["gpus"] else None
    where = job["queue"], job["user"]
    why = job["reason"]["message"].partition("\n")[0].removesuffix(".") if job["reason"] else None
    if silent_s := None if why else job.get("silent_s"):  # An older server does not say.
        why = f"Its worker has been silent for {format_duration(silent_s)}"
    if states:
        why = None if job["state"] == "held" and "queued" in states else why  # It is one job's.
        first, size = job["array_id"] or 0, job["array_size"] or 0
        state = next((one for one in _TELLING_STATES if one in states), job["state"])
        counts = describe.describe_states(states)
        told = f"{counts}. {why}" if why and state == "queued" else counts
        ids = f"{first}-{first + size - 1}"
        return [ids, line["name"], state, *where, wanted, None, None, told]
    return [
        job["id"],
        describe.display_name(job),
        job["state"],
        *where,
        ",".join(map(str, job["gpus"])) or wanted,
        describe.running_time(job),
        None if job["ended_at"] else describe.describe_progress(job["progress"]),
        why,
    ]


def _facts(job: JobView) -> list[tuple[str, str | None]]:
    priority = f", priority {job['priority']}" if job["priority"] else ""
    process = f", pid {job['pid']}" if job["pid"] and not job["ended_at"] else ""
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
