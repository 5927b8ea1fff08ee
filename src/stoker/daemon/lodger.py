"""The worker of a host that was added over SSH, as `stoker.landing` starts it."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from stoker.client.addresses import Address
from stoker.daemon.team_worker import run_worker
from stoker.errors import StokerError
from stoker.home import Home
from stoker.model.codec import decode
from stoker.model.hosts import WorkerFlags
from stoker.settings import load_settings
from stoker.worker.options import Membership, WorkerOptions


def main(home: Home) -> None:
    grant = json.loads(Path(home.root, "grant.json").read_text())
    flags = decode(WorkerFlags, json.dumps(grant["flags"]))
    membership = Membership(
        name=grant["name"],
        addresses=(Address(f"tunnel:{home.socket_address()}"),),
        token=grant["token"],
        queues=flags.queues,
        labels=flags.labels,
        run_as_submitter=flags.run_as_submitter,
        ephemeral=flags.ephemeral,
    )
    options = WorkerOptions(
        devices=flags.devices,
        cpus=flags.cpus,
        memory_bytes=flags.memory_bytes,
        simulate_gpus=flags.simulate_gpus,
    )
    try:
        settings = load_settings(home)
        settings = replace(settings, address=flags.address or settings.address)
        run_worker(home, membership, options, settings)
    except StokerError as error:
        sys.exit(f"stoker: {error}")
