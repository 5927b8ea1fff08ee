"""What the daemon remembers between starts: the flags of `daemon start`, and its worker's name."""

import json
import os
import re
import socket
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from stoker.devices import naming
from stoker.devices.probe import Probe
from stoker.devices.readings import Source
from stoker.devices.simulated import SimulatedGpus
from stoker.errors import Refused
from stoker.home import Home
from stoker.model.access import check_name
from stoker.settings import Settings
from stoker.textfiles import read_user_text, write_atomically
from stoker.worker.options import WorkerOptions


def load_options(home: Home) -> WorkerOptions:
    path = Path(home.daemon_options)
    if not os.path.exists(path):
        return WorkerOptions()
    try:
        data = json.loads(read_user_text(path))
        devices, cpus, memory = data["devices"], data["cpus"], data["memory_bytes"]
        return WorkerOptions(
            devices=None if devices is None else tuple(map(str, devices)),
            cpus=None if cpus is None else float(cpus),
            memory_bytes=None if memory is None else int(memory),
            simulate_gpus=int(data["simulate_gpus"]),
        )
    except (Refused, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Refused(f"{path} is damaged. Replace it with: stoker daemon start --reset") from None


def save_options(home: Home, options: WorkerOptions) -> None:
    write_atomically(Path(home.daemon_options), json.dumps(asdict(options), indent=2) + "\n")


def worker_name(home: Home) -> str:
    """The host's name when the home was new. A renamed host is still the same worker."""
    path = Path(home.worker_name)
    with suppress(Refused):  # It is missing or damaged.
        return check_name(read_user_text(path).strip(), "a worker")
    name = re.sub(r"[^\w-]", "", socket.gethostname().partition(".")[0]).strip("-") or "localhost"
    write_atomically(path, f"{name}\n")
    return name


def check_devices(options: WorkerOptions, settings: Settings) -> None:
    if options.devices is None:
        return
    simulated = options.simulate_gpus
    source: Source = (
        SimulatedGpus(simulated, "")
        if simulated
        else Probe(settings.device_plugin, settings.device_timeout)
    )
    try:
        survey = source.read()
    finally:
        source.close()
    if survey.problem:
        raise Refused(f"--devices cannot be checked, as the driver is failing. {survey.problem}.")
    inherited = naming.inherited(survey.kind, os.environ)
    naming.check_devices(naming.identify(survey.readings), options.devices, inherited)
