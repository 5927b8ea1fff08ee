"""cancel, hold, release, retry and move."""

from __future__ import annotations

from argparse import Namespace
from itertools import chain
from typing import TYPE_CHECKING

from stoker.cli.commands.naming import job_id, job_ids
from stoker.cli.streams import note, say_json
from stoker.client.connection import ONLY_ONCE
from stoker.client.discovery import connect
from stoker.model.ranges import to_json
from stoker.model.words import numbered

if TYPE_CHECKING:
    from stoker.protocol.views import ChangedView, MovedView

# What was done, and why a job may not have needed it.
_WORDS = {
    "cancel": ("Cancelled", "Already finished"),
    "requeue": ("Stopping, to queue again:", "Not running, or already stopping"),
    "hold": ("Held", "Already held"),
    "release": ("Released", "Not held"),
    "retry": ("Queued again:", "Not failed"),
}


def change(args: Namespace) -> int:
    connection = connect(note)
    spans = job_ids(connection, args.ids, args.whole)
    options = {
        "only_failed": vars(args).get("failed") or None,
        "within_s": vars(args).get("within"),
    }
    body = {"ids": to_json(spans)} | {k: v for k, v in options.items() if v is not None}
    changed: ChangedView = connection.request(
        "POST", f"/jobs/{args.command}", body, repeatable=args.command not in ONLY_ONCE
    )
    done, needless = _WORDS[args.command]
    if args.json:
        say_json(changed)
    elif changed["ids"]:
        note(f"{done} {numbered('job', changed['ids'])}.")
    if unchanged := sorted(set(chain(*spans)) - set(changed["ids"])):
        note(f"{needless}: {numbered('job', unchanged)}.")
    return 0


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
