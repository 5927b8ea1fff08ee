"""The worker of a pool's machine, as its pilot starts it."""

import json
import math
import os
import signal
from dataclasses import replace
from pathlib import Path

from stoker.client.addresses import Address
from stoker.daemon.process import raise_file_limit, run_until_one_ends, take_the_foreground
from stoker.home import Home
from stoker.model.machines import VISIBLE_DEVICES
from stoker.settings import load_settings
from stoker.worker.deadline import Deadline
from stoker.worker.options import Membership, WorkerOptions
from stoker.worker.worker import Worker


def main(home: Home) -> None:
    grant = json.loads(Path(home.root, "grant.json").read_text())
    deadline = Deadline(
        deadline_file=Path(home.root, "deadline"),
        idle_limit_s=grant["idle_limit_s"],
        wind_down_s=grant["wind_down_s"],
        lifetime_ends=grant["began"] + (grant["lifetime_s"] or math.inf),
        most_gpus=grant["gpus"] if grant["is_part_of_a_host"] else None,
    )
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda *_: deadline.give_notice())
    take_the_foreground(home, home.worker_lock, "A worker is running already")
    trusted = Path(home.root, "server.pem")
    trusted.write_text(grant["certificate"] or "")
    if not grant["gpus"]:
        os.environ[VISIBLE_DEVICES] = ""
    membership = Membership(
        name=grant["id"],
        addresses=tuple(
            Address.parse_all(grant["url"], str(trusted) if grant["certificate"] else None)
        ),
        token=grant["token"],
        labels=grant["labels"],
        ephemeral=True,
    )
    options = WorkerOptions(
        cpus=grant["cpus"],
        memory_bytes=grant["memory_bytes"],
        simulate_gpus=grant.get("simulate_gpus", 0),
    )
    overrides = {f"STOKER_{name.upper()}": value for name, value in grant["worker"].items()}
    settings = load_settings(home, os.environ | overrides)
    settings = replace(settings, address=settings.address or grant.get("address"))
    worker = Worker(membership, home, options, settings, deadline)
    raise_file_limit()
    run_until_one_ends(worker.run)
