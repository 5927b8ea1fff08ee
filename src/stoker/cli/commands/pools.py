"""stoker pool."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from stoker.cli.describe import local_time
from stoker.cli.pool_flags import table_from_flags
from stoker.cli.streams import note, say, say_json
from stoker.cli.tables import Column, paint_state, print_table
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.errors import NotFound, Refused
from stoker.model.pools import dollars
from stoker.model.units import format_size
from stoker.model.words import count, listing, printable
from stoker.textfiles import read_user_text

if TYPE_CHECKING:
    from stoker.protocol.pools import (
        ConsoleView,
        OfferView,
        PoolView,
        SavedPoolView,
    )

_POLL_S = 0.5
_DELETE_PATIENCE_S = 30
_OUTAGE_PATIENCE_S = 3  # for one more call, in case the provider is back
_POOL_COLUMNS = (
    Column("NAME", least=10),
    Column("STATUS", is_state=True),
    Column("PROVIDER", optional=True),
    Column("QUEUE", optional=True),
    Column("TYPE", least=10),
    *(Column(title, right=True) for title in ("MACHINES", "PRICE", "SPENT", "BUDGET")),
)
_MACHINE_COLUMNS = (
    Column("MACHINE"),
    Column("STATE", is_state=True),
    Column("LAUNCHED", optional=True),
    Column("JOBS", right=True),
    Column("COST", right=True),
    Column("NOTE", least=12),
)


def save(args: Namespace) -> int:
    """A file may hold several pools. All are checked before any is made."""
    connection = connect(note)
    from_flags = table_from_flags(args, connection)
    text = "" if from_flags else read_user_text(Path(args.file))

    def send(table: dict[str, Any], dry_run: bool) -> SavedPoolView:
        route = (
            ("POST", "/pools")
            if args.verb == "create"
            else ("PUT", f"/pools/{quote(table.get('name'))}")
        )
        saved: SavedPoolView = connection.request(*route, {"settings": table, "dry_run": dry_run})
        return saved

    try:
        imported: dict[str, Any] = {"pools": [from_flags], "left_out": []}
        if not from_flags:
            imported = connection.request("POST", "/pools/import", {"text": text})
        for table in imported["pools"] if len(imported["pools"]) > 1 else ():
            send(table, dry_run=True)
        results = [send(table, args.dry_run) for table in imported["pools"]]
    except Refused as error:
        raise Refused(f"{args.file}: {error}" if args.file else str(error)) from None
    if imported["left_out"]:
        note(f"These have no counterpart, and were left out: {', '.join(imported['left_out'])}.")
    for saved in results:
        done = f"Would {args.verb}" if args.dry_run else f"{args.verb.capitalize()}d"
        what = f"{done} the pool {saved['name']}: {_describe(saved['offer'])}."
        summary = f"{what}\n{_most(saved['offer'])}"
        (note if args.json else say)(summary)
        for text in saved["notes"]:
            note(text)
    if from_flags and "ec2" in from_flags and args.verb == "create":
        region = from_flags["ec2"]["region"]
        note(f"Its machines will be in {region}, with port 22 open to all, for the pool's own key.")
    if args.json:
        say_json(results[0] if len(results) == 1 else results)
    return 0


def list_pools(args: Namespace) -> int:
    pools: list[PoolView] = connect(note).get("/pools")
    if args.json:
        say_json(pools)
    elif pools:
        print_table(_POOL_COLUMNS, list(map(_pool_row, pools)))
    else:
        note("No pools. Make one with: stoker pool create FILE")
    return 0


def show(args: Namespace) -> int:
    pool: PoolView = connect(note).get(_route(args))
    if args.json:
        say_json(pool)
        return 0
    settings, budget = pool["settings"], pool["budget"]
    of_budget = "" if budget is None else f" of {dollars(budget)}"
    sizes, idle = (
        f"{settings['min_machines']} to {settings['max_machines']}",
        settings["idle_limit"],
    )
    forecast = f"{dollars(pool['forecast'])} by {pool['cycle_ends_at'][:10]} at its mean rate"
    when = f" (at {local_time(at)})" if (at := pool["last_error_at"]) else ""
    set_aside, waiting = round(pool["set_aside"], 2), pool["waiting_jobs"]
    say(f"Pool {pool['name']} ({paint_state(pool['status'])})")
    for label, text in (
        (
            "Provider",
            settings["provider"] + ("" if pool["available"] else ", which does not answer"),
        ),
        ("Queue", settings["queue"]),
        ("Machine", _describe(pool["offer"])),
        ("Size", f"{len(pool['machines'])} now; {sizes}, each ended after {idle} idle"),
        ("Spent", f"{dollars(pool['spent'])}{of_budget}; about {forecast}"),
        ("Set aside", set_aside and f"{dollars(set_aside)}, for the machines that are running"),
        ("Costs now", pool["hourly_cost"] and f"{dollars(pool['hourly_cost'])} an hour"),
        ("Queued", waiting and f"{count(waiting, 'job')}. {pool['obstacle'] or ''}".strip()),
        ("Secrets", ", ".join(pool["secrets"])),
        *(("Warning", warning) for warning in pool["warnings"]),
        ("Error", pool["last_error"] and pool["last_error"] + when),
        *(("", line) for line in (pool["last_output"] or "").splitlines()),
    ):
        if text:
            say(f"  {label:<11} {printable(str(text))}")
    if pool["machines"]:
        say("")
        rows = [
            (
                m["id"],
                m["state"],
                local_time(m["launched_at"]),
                len(m["jobs"]),
                dollars(m["cost"]),
                m["note"],
            )
            for m in pool["machines"]
        ]
        print_table(_MACHINE_COLUMNS, rows)
    return 0


def export(args: Namespace) -> int:
    connection = connect(note)
    pool: PoolView = connection.get(_route(args))
    if args.json:
        say_json(pool["settings"])
    else:
        say(tomli_w.dumps(pool["settings"], multiline_strings=True).rstrip("\n"))
    if connection.get("/me")["role"] != "admin":
        note("Its script, its workers' settings and its provider's table are for administrators.")
    if pool["secrets"]:
        note(f"Its secrets are left out: {listing(pool['secrets'])}.")
    return 0


def logs(args: Namespace) -> int:
    connection, route, last = connect(note), _route(args), 0
    if args.level:
        connection.request("PATCH", route, {"level": args.level}, repeatable=True)
    while True:
        lines: list[ConsoleView] = connection.get(f"{route}/console", after=last, limit=args.limit)
        if args.json:
            say_json(lines)
        for line in () if args.json else lines:
            text = "\n    ".join(map(printable, line["text"].splitlines()))
            say(f"{local_time(line['at'])}  {line['level']:<7}  {text}")
        if not args.follow:
            return 0
        last = lines[-1]["id"] if lines else last
        sys.stdout.flush()
        time.sleep(_POLL_S)


def pause(args: Namespace) -> int:
    paused = args.verb == "pause"
    pool = connect(note).request("PATCH", _route(args), {"paused": paused}, repeatable=True)
    if args.json:
        say_json(pool)
    elif paused:
        note(" ".join([f"Paused the pool {args.name}: it launches nothing.", *pool["warnings"]]))
    else:
        note(f"Resumed the pool {args.name}.")
    return 0


def drain(args: Namespace) -> int:
    pool: PoolView = connect(note).request("POST", f"{_route(args)}/drain", repeatable=True)
    if args.json:
        say_json(pool)
    else:
        note(" ".join([f"The pool {args.name} takes no more jobs.", *pool["warnings"]]))
        note(f"Open it again with: stoker pool resume {args.name}")
    return 0


def delete(args: Namespace) -> int:
    if args.force:
        return _delete_by_force(args)
    connection, began = connect(note), time.monotonic()
    pool: PoolView = connection.request("DELETE", _route(args))
    if pool["machines"]:
        note(f"Ending its {count(len(pool['machines']), 'machine')}. Their jobs are queued again.")
    try:
        while time.monotonic() - began < _patience_s(pool):
            time.sleep(_POLL_S / 5)
            pool = connection.get(_route(args))
        note("It stays listed until its machines are confirmed gone.")
        if pool["last_error"]:
            note(f"The provider's error: {pool['last_error']}")
        note(f"If its provider cannot be asked any more: stoker pool delete {args.name} --force")
    except NotFound:
        pool["machines"] = []
        note(f"Deleted the pool {args.name}.")
    if args.json:
        say_json(pool)
    return 0


def _patience_s(pool: PoolView) -> float:
    return _DELETE_PATIENCE_S if pool["available"] else _OUTAGE_PATIENCE_S


def _delete_by_force(args: Namespace) -> int:
    pool: PoolView = connect(note).request("DELETE", f"{_route(args)}?force=true")
    note(f"Deleted the pool {args.name}.")
    if pool["abandoned"]:
        note(
            f"These may be left at {pool['settings']['provider']}, and cost money. End them there:"
        )
    if args.json:
        say_json(pool)
    elif pool["abandoned"]:
        print_table(
            [Column(title) for title in ("MACHINE", "PROVIDER'S ID", "TYPE", "ZONE")],
            [(m["id"], m["provider_id"], m["machine_type"], m["zone"]) for m in pool["abandoned"]],
        )
    return 0


def _route(args: Namespace) -> str:
    return f"/pools/{quote(args.name)}"


def _describe(offer: OfferView) -> str:
    parts = [
        f"{offer['gpus']} x {offer['gpu_model'] or 'GPU'}" if offer["gpus"] else "no GPU",
        count(offer["cpus"], "vCPU"),
        f"{format_size(offer['memory_bytes'])} of memory to book",
        offer["disk_bytes"] and f"{format_size(offer['disk_bytes'])} of disk",
    ]
    source = f" (from {offer['price_source']})" if offer["price_source"] else ""
    price = (
        f", at {dollars(offer['hourly_price'])} an hour{source}" if offer["hourly_price"] else ""
    )
    others = f"; or {listing(offer['stand_ins'])} if that is sold out" if offer["stand_ins"] else ""
    return f"{offer['machine_type']} with {listing([p for p in parts if p])}{price}{others}"


def _most(offer: OfferView) -> str:
    hourly, cycle = dollars(offer["most_hourly"]), dollars(offer["most_per_cycle"])
    return f"It can cost at most {hourly} an hour, and {cycle} in a billing cycle."


def _pool_row(pool: PoolView) -> tuple[object, ...]:
    settings, offer = pool["settings"], pool["offer"]
    return (
        pool["name"],
        pool["status"],
        settings["provider"],
        settings["queue"],
        offer["machine_type"],
        f"{len(pool['machines'])}/{settings['max_machines']}",
        dollars(offer["hourly_price"]),
        dollars(pool["spent"]),
        None if pool["budget"] is None else dollars(pool["budget"]),
    )
