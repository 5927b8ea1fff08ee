"""stoker worker add, and remove."""

from __future__ import annotations

import os
import sys
import time
from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from stoker.cli.commands.machines import describe_gpus
from stoker.cli.streams import note, say, say_json
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.errors import Refused, StokerError
from stoker.model.queues import DEFAULT_QUEUE
from stoker.model.words import listing, numbered
from stoker.worker.options import WorkerOptions

if TYPE_CHECKING:
    from stoker.protocol.hosts import AddedView
    from stoker.protocol.views import WorkerView

_POLL_S = 0.25
_OUTAGE_PATIENCE_S = 10


def joining_flags(args: Namespace) -> dict[str, Any]:
    queues = tuple(name.strip() for names in args.queue for name in names.split(","))
    return {
        "queues": queues or (DEFAULT_QUEUE,),
        "labels": {key: value for label in args.label for key, value in label.items()},
        "run_as_submitter": args.run_as_submitter,
        "ephemeral": args.ephemeral,
    }


def resource_flags(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in asdict(WorkerOptions()) if name in args}


def add(args: Namespace) -> int:
    connection = connect(note)
    body = {name: vars(args)[name] for name in ("target", "name", "python", "home", "address")}
    body |= joining_flags(args) | resource_flags(args) | {"ssh_config": args.ssh_config}
    if connection.is_on_this_host:
        body["ssh_config"] = args.ssh_config and os.path.abspath(args.ssh_config)
        body["ssh_agent"] = os.environ.get("SSH_AUTH_SOCK") or None
    note(f"Logging in to {args.target}, and starting a worker there.")
    try:
        added: AddedView = connection.request("POST", "/workers", body, repeatable=True)
    except KeyboardInterrupt:
        note("The server goes on with it. If it works, `stoker workers` will list it.")
        raise
    worker = added["worker"]
    if args.json:
        say_json(added)
    else:
        done, queues = "Added" if added["is_new"] else "Updated", listing(worker["queues"])
        say(f"{done} the worker {worker['name']}, with {describe_gpus(worker)}.")
        say(f"  Queues  {queues or 'none'}\n  Folder  {args.target}:{added['folder']}")
    for text in added["notes"] + [f"Warning: {worker['problem']}"] * bool(worker["problem"]):
        note(text)
    return 0


def remove(args: Namespace) -> int:
    connection, name = connect(note), args.name
    if sys.stdin and sys.stdin.isatty() and not args.yes and _find(connection, name):
        _confirm(name)
    worker: WorkerView = connection.request("POST", f"/workers/{quote(name)}/remove")
    for text in worker.get("notes", ()):
        note(text)
    if worker["jobs"]:
        note(f"Drained {name}. It will be removed after {numbered('job', worker['jobs'])},")
        note(f"even if you stop waiting. To keep it: stoker undrain {name}")
    _await_removal(connection, name)
    if args.json:
        say_json(worker)
    else:
        note(f"Removed the worker {name}, and its folder on {worker['ssh']}.")
    return 0


def _confirm(name: str) -> None:
    question = f"What jobs wrote on {name} and did not --keep will be deleted. Go on? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused("Nothing was removed. To copy a job's files first: stoker fetch ID")


def _await_removal(connection: Connection, name: str) -> None:
    well_at = time.monotonic()
    while worker := _find(connection, name):
        if not worker["drained"]:
            raise StokerError(f"The worker {name} was opened to jobs again, and so it stays.")
        if not (worker["state"] == "unreachable" and worker["problem"]):
            well_at = time.monotonic()
        elif time.monotonic() > well_at + _OUTAGE_PATIENCE_S:
            raise StokerError(
                f"{name} is not removed yet. {worker['problem']}\nThe server keeps trying. If "
                f"the host is gone for good: stoker forget {name}"
            )
        time.sleep(_POLL_S)


def _find(connection: Connection, name: str) -> WorkerView | None:
    workers: list[WorkerView] = connection.get("/workers", fresh=False)
    return next((one for one in workers if one["name"] == name and one.get("ssh")), None)
