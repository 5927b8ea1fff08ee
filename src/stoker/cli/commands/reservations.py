"""stoker reserve."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from stoker.cli.describe import local_moment, seconds_since_epoch
from stoker.cli.streams import note, say_done, say_json
from stoker.cli.tables import Column, print_table
from stoker.client import job_options
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.errors import Refused
from stoker.model.units import format_duration
from stoker.model.words import numbered

if TYPE_CHECKING:
    from stoker.protocol.labs import ReservationView

_COLUMNS = (
    Column("NAME", least=10),
    Column("STATE", is_state=True),
    Column("FOR", least=10),
    Column("FROM"),
    Column("UNTIL"),
    Column("GPUS", least=14),
)


def reserve(args: Namespace) -> int:
    match args.words:
        case [] | ["list"] if not (args.gpus or args.duration):
            return _list(args)
        case ["delete", name]:
            return _delete(args, name)
        case [name] if name != "delete":
            return _make(args, name)
    raise Refused("Give one name, or `list`, or `delete NAME`. See `stoker reserve --help`.")


def _make(args: Namespace, name: str) -> int:
    if not (args.gpus and args.gpus["gpus"] and args.duration):
        raise Refused(f"Say how many and how long, as in: stoker reserve {name} -G 4 --for 8h")
    body = {key: vars(args)[key] for key in ("worker", "user", "project", "maintenance")}
    body |= {"name": name, "duration_s": args.duration, **args.gpus, **(args.start or {})}
    if args.lapse:
        body["lapse_s"] = None if args.lapse == "never" else job_options.read_time_limit(args.lapse)
    made: ReservationView = connect(note).request("POST", "/reservations", body)
    if args.json:
        say_json(made)
    else:
        _, _, holder, start, end, gpus = _row(made)
        note(f"Reserved {gpus} for {holder}, from {start} until {end}.")
        if made["lapse_s"]:
            note(f"It lapses if it is left unused for {format_duration(made['lapse_s'])}.")
    for warning in made["warnings"]:
        note(f"Warning: {warning}")
    return 0


def _delete(args: Namespace, name: str) -> int:
    gone = connect(note).request("DELETE", f"/reservations/{quote(name)}")
    return say_done(args.json, gone, f"Deleted the reservation {name}.")


def _list(args: Namespace) -> int:
    found: list[ReservationView] = connect(note).get("/reservations")
    if args.json:
        say_json(found)
    elif found:
        print_table(_COLUMNS, list(map(_row, found)))
        for name, warning in ((one["name"], text) for one in found for text in one["warnings"]):
            note(f"{name}: {warning}")
    else:
        note("Nothing is reserved.")
    return 0


def _row(one: ReservationView) -> tuple[str, ...]:
    places = (f"{numbered('GPU', gpus)} of {name}" for name, gpus in one["places"].items() if gpus)
    return (
        one["name"],
        one["state"],
        one["user"] or (one["project"] and f"project {one['project']}") or "maintenance",
        *(local_moment(seconds_since_epoch(at)) for at in (one["starts_at"], one["ends_at"])),
        "; ".join(places),
    )
