"""ps and wait."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from stoker.cli import describe
from stoker.cli.commands.endings import name_failures, views_of
from stoker.cli.commands.naming import chosen_ids
from stoker.cli.streams import note, say_json, say_json_list
from stoker.cli.tables import Column, print_table
from stoker.client.discovery import connect
from stoker.client.waiting import check_none_left, wait_with_bar
from stoker.errors import Refused
from stoker.model.jobs import FINISHED, JobState
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.units import format_duration
from stoker.model.words import count

if TYPE_CHECKING:
    from stoker.protocol.views import LineView

_ROWS_ON_A_TERMINAL = 200
_FAILURES_NAMED = 10
_QUEUE, _USER, _WORKER = 3, 4, 6  # in a row, where its GPUs follow its worker
_TELLING_STATES = (
    "running",
    "starting",
    "stopping",
    "paused",
    "queued",
    "held",
    "failed",
    "cancelled",
)
_PS_COLUMNS = (
    Column("ID", right=True),
    Column("NAME", least=12),
    Column("STATE", is_state=True),
    Column("QUEUE", optional=True),
    Column("USER", optional=True),
    Column("GPUS", right=True),
    Column("ON", optional=True),
    Column("TIME", right=True),
    Column("PROGRESS", least=16, optional=True),
    Column("REASON", least=24),
)


def ps(args: Namespace) -> int:
    capped = args.limit is None and not args.json and os.isatty(1)
    limit = _ROWS_ON_A_TERMINAL if capped else args.limit
    connection = connect(note)
    query = {"finished": args.all, "queue": args.queue, "user": args.user, "limit": limit}
    query |= {"name": args.name, "state": args.state}
    expand = args.expand or args.name or args.state  # Only some of a sweep's jobs may match.
    if args.json:
        say_json_list(connection.items("/jobs", **query))
        return 0
    found = connection.items("/jobs" if expand else "/jobs/lines", **query, brief=True)
    lines: Iterable[Any] = (
        {"job": one, "name": "", "states": None} if expand else one for one in found
    )
    rows, are_in_place = [], True
    for line in lines:
        rows.append(_ps_row(line))
        are_in_place &= line["job"]["workspace"]["kind"] == "path"
    if not rows and (args.name or args.state):
        note("No job matches." + " Add -a for finished ones." * (not args.all and not args.state))
        return 0
    if not rows:
        note("No jobs." if args.all else "No unfinished jobs. See finished ones with: stoker ps -a")
        return 0
    if all(row[_QUEUE] == "default" for row in rows):
        _blank(rows, _QUEUE)
    if len({row[_USER] for row in rows}) == 1 and connection.is_on_this_host:
        _blank(rows, _USER)
    if (
        len({row[_WORKER] for row in rows} - {None}) == 1
        and connection.is_on_this_host
        and are_in_place
    ):
        _blank(rows, _WORKER)
    for row in rows:
        row[_WORKER : _WORKER + 2] = [
            ":".join(map(str, filter(None, row[_WORKER : _WORKER + 2]))) or None
        ]
    print_table(_PS_COLUMNS, rows)
    if capped and len(rows) == limit:
        note(f"Stopped at {limit} jobs. For more, give --limit or pipe this to a pager.")
    return 0


def wait(args: Namespace) -> int:
    connection = connect(note)
    # A name stands for the same jobs whenever it is asked for, so those that have ended count.
    states = [state.value for state in JobState if args.name or state not in FINISHED]
    ids = list(chain(*chosen_ids(connection, args, states)))
    if len(ids) > MAX_JOBS_AT_ONCE:
        raise Refused(f"That is {len(ids):,} jobs; one command waits for {MAX_JOBS_AT_ONCE:,}.")
    if not ids:
        note("No job matches, so there is nothing to wait for.")
    bad, left = wait_with_bar(connection, ids, args.timeout)
    if args.json:
        say_json(views_of(connection, ids))
    check_none_left(left, args.timeout)
    name_failures(views_of(connection, bad[:_FAILURES_NAMED]))
    if len(bad) > _FAILURES_NAMED:
        note(f"In all, {count(len(bad), 'job')} of {len(ids):,} did not succeed.")
    return 1 if bad else 0


def _blank(rows: list[list[object]], column: int) -> None:
    """The table leaves out a column that is empty."""
    for row in rows:
        row[column] = None


def _ps_row(line: LineView) -> list[object]:
    job, states = line["job"], line["states"]
    nodes = job["request"].get("nodes") or 1  # An older server does not say.
    wanted = f"{nodes}x{job['request']['gpus']}" if nodes > 1 else job["request"]["gpus"] or None
    where = job["queue"], job["user"]
    why = job["reason"]["message"].partition("\n")[0].removesuffix(".") if job["reason"] else None
    if silent_s := None if why else job.get("silent_s"):  # An older server does not say.
        why = f"Its worker has been silent for {format_duration(silent_s)}"
    why = why or describe.describe_turns(job)
    if job["reason"] and job["reason"]["code"] == "begin":
        why = f"Waits until {describe.local_moment(job['request']['begin_at'] or 0)}"
    if states:
        why = None if job["state"] == "held" and "queued" in states else why  # It is one job's.
        first, size = job["array_id"] or 0, job["array_size"] or 0
        state = next((one for one in _TELLING_STATES if one in states), job["state"])
        counts = describe.describe_states(states)
        told = f"{counts}. {why}" if why and state == "queued" else counts
        ids = f"{first}-{first + size - 1}"
        return [ids, line["name"], state, *where, wanted, None, None, None, None, told]
    return [
        job["id"],
        describe.display_name(job),
        job["state"],
        *where,
        wanted,
        f"{job['worker']}+{nodes - 1}" if job["worker"] and nodes > 1 else job["worker"],
        f"gpu{','.join(map(str, job['gpus']))}" if job["gpus"] and nodes == 1 else None,
        describe.running_time(job),
        None if job["ended_at"] else describe.describe_progress(job["progress"]),
        why,
    ]
