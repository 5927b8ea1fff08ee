"""stoker doctor: checks this machine, and starts nothing."""

import os
import re
import shutil
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from stoker.cli.streams import say, say_json
from stoker.cli.tables import paint_state, screen_width
from stoker.client.discovery import find_team
from stoker.daemon.options import load_options
from stoker.devices import naming
from stoker.devices.bookings import Ledger
from stoker.devices.probe import Probe
from stoker.errors import StokerError
from stoker.home import Home, is_on_network
from stoker.model.units import GIB, format_size
from stoker.model.words import count, printable
from stoker.pidlock import holder
from stoker.settings import Settings, load_settings
from stoker.worker.launch import cgroups
from stoker.worker.options import WorkerOptions

_INDENT = " " * 16


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "warn", "fail"]
    check: str
    message: str


def doctor(args: Namespace) -> int:
    findings = list(_examine(Home.find()))
    if args.json:
        say_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            _print(finding)
    return int(any(finding.status == "fail" for finding in findings))


def _print(finding: Finding) -> None:
    room = max((screen_width() or 10_000) - len(_INDENT), 20)
    lines = textwrap.wrap(printable(finding.message), room, break_on_hyphens=False)
    status = paint_state(finding.status) + " " * (6 - len(finding.status))
    say(f"{status}{finding.check:<10}" + f"\n{_INDENT}".join(lines))


def _examine(home: Home) -> Iterator[Finding]:
    yield _check_home(home)
    settings, options = Settings(), WorkerOptions()
    try:
        settings, options = load_settings(home), load_options(home)
        source = home.config if os.path.exists(home.config) else "the defaults and the environment"
        yield Finding("ok", "settings", f"From {source}.")
    except StokerError as error:
        yield Finding("fail", "settings", str(error))
    yield from _check_gpus(settings, options)
    yield _check_bookings(settings)
    yield _check_limits(settings)
    yield check_logout()
    yield _check_daemon(home)


def _check_home(home: Home) -> Finding:
    nearest = next(p for p in (Path(home.root), *Path(home.root).parents) if os.path.exists(p))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding("fail", "home", f"{nearest} cannot be written. Set STOKER_HOME elsewhere.")
    if is_on_network(home.root):
        message = f"{home.root} is on a network disk. Use it from this host only, or move it."
        return Finding("warn", "home", message)
    free = shutil.disk_usage(nearest).free
    message = f"{home.root}, with {format_size(free)} free."
    return Finding("ok" if free >= GIB else "warn", "home", message)


def _check_gpus(settings: Settings, options: WorkerOptions) -> Iterator[Finding]:
    probe = Probe(settings.device_plugin, settings.device_timeout)
    try:
        survey = probe.read()
    finally:
        probe.close()
    gpus = naming.identify(survey.readings)
    if survey.problem:
        yield Finding("fail", "driver", f"{survey.problem}.")
    elif survey.kind is None:
        message = "No GPU or driver, so jobs run without one. `stoker demo` simulates some."
        yield Finding("warn", "driver", message)
    else:
        driver = f"{survey.kind.name} {survey.driver_version}"
        yield Finding("ok", "driver", f"{driver}, {count(len(gpus), 'GPU')}.")
    for gpu in gpus:
        size = f", {format_size(gpu.vram_total_bytes)}" if gpu.vram_total_bytes else ""
        message = f"Faulty: {gpu.problem}." if gpu.problem else f"{gpu.model}{size}."
        yield Finding("fail" if gpu.problem else "ok", f"GPU {gpu.label}", message)
    if options.simulate_gpus:
        yield Finding("warn", "devices", "The daemon is set to use simulated GPUs.")
    elif inherited := naming.inherited(survey.kind, os.environ):
        left = count(len(naming.allowed(gpus, inherited)), "GPU")
        yield Finding("warn", "devices", f"{naming.describe_variables(inherited)} leaves {left}.")


def _check_bookings(settings: Settings) -> Finding:
    ledger, folder = Ledger(settings.bookings_dir), settings.bookings_dir
    try:
        with ledger.exclusive():
            bookings = count(len(ledger.read().bookings), "booking")
    except StokerError as error:
        return Finding("fail", "sharing", f"{error}.")
    if not os.access(folder, os.W_OK):
        return Finding("fail", "sharing", f"{folder} cannot be written. It needs mode 1777.")
    return Finding("ok", "sharing", f"This host's Stokers meet in {folder}: {bookings} now.")


def _check_limits(settings: Settings) -> Finding:
    parents = cgroups.NO_CGROUPS
    if settings.enforcement == "auto":
        parents = cgroups.find_parents(cgroups.own_cgroups(), our_pids=())
    message = f"From this shell: {parents.describe()}. `stoker show` names what holds each job."
    return Finding("ok", "limits", message)


def check_logout(systemd: Path = Path("/etc/systemd")) -> Finding:
    files = [systemd / "logind.conf", *sorted(systemd.glob("logind.conf.d/*.conf"))]
    text = "\n".join(file.read_text(errors="replace") for file in files if os.access(file, os.R_OK))
    values = re.findall(r"^\s*KillUserProcesses\s*=\s*(\w+)", text, re.MULTILINE)
    if values and values[-1].lower() in ("yes", "true", "on", "1"):
        return Finding(
            "warn",
            "logout",
            "systemd is set to kill your processes when you log out. For jobs to outlive that, "
            "run `loginctl enable-linger` once, then `stoker daemon stop`.",
        )
    return Finding("ok", "logout", "systemd is not set to kill your processes when you log out.")


def _check_daemon(home: Home) -> Finding:
    try:
        if team := find_team(home):
            me = team.get("/me")
            where = f"{team.addresses[0].url}, Stoker {me['server_version']}"
            return Finding("ok", "server", f"{where}. You are {me['name']} ({me['role']}).")
    except StokerError as error:
        return Finding("fail", "server", str(error))
    server, worker = holder(home.server_lock), holder(home.worker_lock)
    if server is None:
        return Finding("ok", "daemon", "Not running. The first command that needs it starts it.")
    if worker is None:
        return Finding("fail", "daemon", f"Its worker is not running. See {home.daemon_log}.")
    return Finding("ok", "daemon", f"Running: server pid {server}, worker pid {worker}.")
