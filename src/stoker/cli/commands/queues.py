"""stoker queue."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from stoker.cli.streams import note, say_done, say_json
from stoker.cli.tables import Column, print_table
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.client.queue_settings import read_setting
from stoker.model.units import format_duration

if TYPE_CHECKING:
    from stoker.protocol.views import QueueView

_COLUMNS = (
    Column("NAME", least=10),
    Column("STATE", is_state=True),
    Column("RUNNING", right=True),
    Column("PAUSED", right=True, optional=True),
    Column("QUEUED", right=True),
    Column("HELD", right=True),
    Column("MEAN WAIT", right=True, optional=True),
    Column("IDLE LIMIT", right=True, optional=True),
    Column("TIME", right=True, optional=True),
    Column("MAX TIME", right=True, optional=True),
    Column("MAX GPUS", right=True, optional=True),
    Column("PER USER", right=True, optional=True),
    Column("PREEMPT", optional=True),
    Column("SHORT TIME", right=True, optional=True),
    Column("ONLY FOR", least=10),
    Column("IMAGE", least=12, optional=True),
)


def list_queues(args: Namespace) -> int:
    queues: list[QueueView] = connect(note).get("/queues")
    if args.json:
        say_json(queues)
    elif queues:
        print_table(_COLUMNS, [_row(queue) for queue in queues])
    else:
        note("No queues. Make one with: stoker queue create default")
    return 0


def create(args: Namespace) -> int:
    queue = connect(note).request("POST", "/queues", {"name": args.name})
    return say_done(args.json, queue, f"Created the queue {args.name}. Use it with: -q {args.name}")


def delete(args: Namespace) -> int:
    queue = connect(note).request("DELETE", f"/queues/{quote(args.name)}")
    return say_done(args.json, queue, f"Deleted the queue {args.name}.")


def rename(args: Namespace) -> int:
    return _change(args, {"name": args.new}, f"Renamed the queue {args.name} to {args.new}.")


def pause(args: Namespace) -> int:
    return _change(args, {"paused": True}, f"Paused the queue {args.name}. Running jobs carry on.")


def resume(args: Namespace) -> int:
    return _change(args, {"paused": False}, f"Resumed the queue {args.name}.")


def configure(args: Namespace) -> int:
    changes = dict(map(read_setting, args.settings))
    return _change(
        args, changes, f"Changed the queue {args.name}. Jobs that run or wait keep their defaults."
    )


def _change(args: Namespace, changes: dict[str, object], message: str) -> int:
    queue = connect(note).request("PATCH", f"/queues/{quote(args.name)}", changes)
    return say_done(args.json, queue, message)


def _row(queue: QueueView) -> tuple[object, ...]:
    times = (
        queue["mean_wait_s"],
        queue["idle_limit_s"],
        queue["default_time_s"],
        queue["max_time_s"],
    )
    return (
        queue["name"],
        "paused" if queue["paused"] else "open",
        queue["running"],
        queue.get("paused_jobs") or None,  # An older server does not say.
        queue["queued"],
        queue["held"],
        *(time and format_duration(time) for time in times),
        queue["max_gpus"],
        queue["max_gpus_per_user"],
        queue.get("preempt"),
        (short_s := queue.get("short_time_s")) and format_duration(short_s),
        ", ".join([*queue.get("users", ()), *queue.get("projects", ())]) or None,
        queue["image"],
    )
