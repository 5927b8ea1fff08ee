"""pause and resume. Each waits for the workers' answers."""

from argparse import Namespace
from itertools import chain

from stoker.cli.commands.naming import chosen_ids, has_selectors
from stoker.cli.streams import note, say_json
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.pausing import settled, what_became_of, why_not_paused
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.words import numbered


def pause(args: Namespace) -> int:
    connection = connect(note)
    ids = Ids(chain(*chosen_ids(connection, args, ("running", "paused"))))
    lenient = has_selectors(args) or args.whole
    ordered = _order(connection, args, ids, force=args.force, only_running=lenient)
    # Another command may have ordered a named job's pause, and still be waiting for it.
    jobs = settled(connection, ordered if lenient else ids, note)
    failures = {job["id"]: text for job in jobs if (text := why_not_paused(job))}
    paused = [one for one in ordered if one not in failures]
    if args.json:
        say_json({"ids": paused})
    elif paused:
        note(f"Paused {numbered('job', paused)}.")
    if needless := ids - Ids(ordered) - Ids(failures):
        cause = "Not running, or already paused" if lenient else "Already paused"
        note(f"{cause}: {numbered('job', needless)}.")
    if failures:
        raise Refused("\n".join(failures.values()))
    return 0


def resume(args: Namespace) -> int:
    connection = connect(note)
    ids = Ids(chain(*chosen_ids(connection, args, ("paused",))))
    paused = connection.items("/jobs", state=["paused"], brief=True)
    attempts = {job["id"]: job["attempts"] for job in paused if job["id"] in ids}
    asked = Ids(_order(connection, args, ids)) | Ids(attempts)
    resumed, waiting, broken = list[int](), list[int](), list[int]()
    for job in settled(connection, asked, note):
        is_same = job["worker"] and job["attempts"] == attempts.get(job["id"], job["attempts"])
        group = broken if not is_same else waiting if job["state"] == "paused" else resumed
        group.append(job["id"])
        if group is not resumed:
            note(what_became_of(job))
    if args.json:
        say_json({"ids": sorted(resumed + waiting), "waiting": waiting})
    elif resumed:
        note(f"Resumed {numbered('job', resumed)}.")
    if needless := ids - asked:
        note(f"Not paused: {numbered('job', needless)}.")
    return int(bool(broken))


def _order(connection: Connection, args: Namespace, ids: Ids, **fields: object) -> list[int]:
    if not ids:
        note(f"No job {'' if args.user else 'of yours '}matches, so nothing was changed.")
        return []
    body = {"ids": ids.to_json(), **fields}
    return list(connection.request("POST", f"/jobs/{args.command}", body, repeatable=True)["ids"])
