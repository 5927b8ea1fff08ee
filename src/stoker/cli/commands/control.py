"""cancel, requeue, hold, release, retry, update and move."""

from __future__ import annotations

from argparse import Namespace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from stoker.cli.commands.naming import chosen_ids, has_selectors, job_id
from stoker.cli.streams import note, say_json
from stoker.client.connection import ONLY_ONCE, Connection
from stoker.client.discovery import connect
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.ranges import compact
from stoker.model.words import numbered

if TYPE_CHECKING:
    from stoker.protocol.views import MovedView


class _Verb(NamedTuple):
    done: str
    needless: str  # why a job may not have needed it
    states: tuple[str, ...] = ()  # that a selector means
    leniency: str | None = None  # the field that passes over a job whose state has moved on


_ACTIVE = ("starting", "running", "paused", "stopping")
_VERBS = {
    "cancel": _Verb("Cancelled", "Already finished:", ("queued", "held", *_ACTIVE)),
    "requeue": _Verb("Stopping, to queue again:", "Not running, or already stopping:", _ACTIVE),
    "hold": _Verb("Held", "Already held:", ("queued",), "only_waiting"),
    "release": _Verb("Released", "Not held:", ("held",), "only_waiting"),
    "retry": _Verb("Queued again:", "Not failed:", ("failed",), "only_finished"),
    "update": _Verb("Changed", "Nothing to change in", ("queued", "held", *_ACTIVE)),
}


def change(args: Namespace, **fields: object) -> int:
    connection, verb = connect(note), _VERBS[args.command]
    ids = Ids(chain(*chosen_ids(connection, args, verb.states)))
    fields |= {"within_s": vars(args).get("within")}
    fields |= {verb.leniency: True} if verb.leniency and has_selectors(args) else {}
    changed: list[int] = []
    pages = list(ids.pages(MAX_JOBS_AT_ONCE))
    if args.command == "cancel":  # Later jobs first, or they would fail for want of earlier ones.
        pages.reverse()
    for page in pages:
        body = {"ids": compact(page)} | {k: v for k, v in fields.items() if v is not None}
        route, repeatable = f"/jobs/{args.command}", args.command not in ONLY_ONCE
        changed += connection.request("POST", route, body, repeatable)["ids"]
    changed.sort()
    if args.json:
        say_json({"ids": changed})
    elif args.command == "update" and len(changed) == 1:
        note(f"Job {changed[0]}: {_last_change(connection, changed[0])}.")
    elif changed:
        note(f"{verb.done} {numbered('job', changed)}.")
    if not ids:
        note(f"No job {'' if args.user else 'of yours '}matches, so nothing was changed.")
    elif unchanged := ids - Ids(changed):
        note(f"{verb.needless} {numbered('job', unchanged)}.")
    return 0


def retry(args: Namespace) -> int:
    return change(args, changes=_changes_of(args) or None, only_failed=args.failed or None)


def update(args: Namespace) -> int:
    if not (changes := _changes_of(args)):
        raise Refused(
            "Say what to change, as in: stoker update 42 --time +2h. With no id, --name and "
            "--queue choose jobs."
        )
    return change(args, changes=changes)


def _changes_of(args: Namespace) -> dict[str, object]:
    """With no ids, --name and --queue are selectors."""
    changes = dict(args.changes)
    if not args.ids:
        args.name, args.queue = changes.pop("name", None), changes.pop("queue", None)
    return changes


def _last_change(connection: Connection, job: int) -> str:
    texts = (event["text"] for event in reversed(connection.get(f"/jobs/{job}")["events"]))
    return next((text for text in texts if text.startswith("changed")), "changed")


def move(args: Namespace) -> int:
    connection = connect(note)
    body = {"top": args.top, "bottom": args.bottom, "before": args.before, "queue": args.queue}
    body |= {} if args.after is None else {"after": args.after}  # An older server refuses the key.
    moved: MovedView = connection.request(
        "POST", f"/jobs/{job_id(connection, args.id)}/move", body, repeatable=True
    )
    if args.json:
        say_json(moved)
        return 0
    text = f"Job {moved['id']} is number {moved['position']} in the queue {moved['queue']}."
    if moved["priority"] != moved["former_priority"]:
        text += (
            f" Its priority went from {moved['former_priority']} to {moved['priority']} to match."
        )
    note(text)
    return 0
