"""stoker doctor: checks this machine, and starts no daemon."""

import os
import shutil
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from stoker.cli.commands.doctor_logout import check_logout
from stoker.cli.commands.doctor_pausing import check_pausing
from stoker.cli.findings import Finding, report
from stoker.client.addresses import Address
from stoker.client.discovery import find_team
from stoker.client.team import TeamConnection
from stoker.daemon.options import load_options
from stoker.devices import naming
from stoker.devices.bookings import Bookings
from stoker.devices.probe import Probe
from stoker.errors import StokerError
from stoker.home import Home, is_on_network
from stoker.interpreter import describe_removal
from stoker.model.units import GIB, format_size
from stoker.model.words import count, listing
from stoker.pidlock import holder
from stoker.protocol.views import WorkerView
from stoker.settings import Settings, load_settings
from stoker.supervisor.processes import read_proc
from stoker.systems import IS_LINUX, require_linux
from stoker.worker.launch import cgroups
from stoker.worker.launch.forks import ForkServer
from stoker.worker.launch.scopes import jobs_scope_command
from stoker.worker.options import WorkerOptions

_SQLITE_HEADER = b"SQLite format 3"


def doctor(args: Namespace) -> int:
    return report(_examine(Home.find()), args.json)


def _examine(home: Home) -> Iterator[Finding]:
    yield _check_home(home)
    settings, options = Settings(), WorkerOptions()
    try:
        settings, options = load_settings(home), load_options(home)
        source = home.config if os.path.exists(home.config) else "the defaults and the environment"
        yield Finding("ok", "settings", f"From {source}.")
    except StokerError as error:
        yield Finding("fail", "settings", str(error))
    if IS_LINUX:
        yield from _check_gpus(home, settings, options)
        yield _check_bookings(settings)
    subject = "server"
    try:
        if team := find_team(home):
            yield from _check_team(team)
        else:
            subject = "daemon"
            require_linux("The personal daemon")
            yield from _check_daemon(home, settings)
    except StokerError as error:
        yield Finding("fail", subject, str(error))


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


def _check_gpus(home: Home, settings: Settings, options: WorkerOptions) -> Iterator[Finding]:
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
    inherited = naming.inherited(survey.kind, os.environ)
    if gpus and not options.simulate_gpus:
        offered = naming.select(naming.allowed(gpus, inherited), options.devices)
        yield check_pausing(home, survey, offered, settings)
    if options.simulate_gpus:
        yield Finding("warn", "devices", "The daemon is set to use simulated GPUs.")
    elif inherited:
        left = count(len(naming.allowed(gpus, inherited)), "GPU")
        yield Finding("warn", "devices", f"{naming.describe_variables(inherited)} leaves {left}.")


def _check_bookings(settings: Settings) -> Finding:
    bookings, folder = Bookings(settings.bookings_dir), settings.bookings_dir
    try:
        with bookings.exclusive():
            booked = count(len(bookings.read().bookings), "booking")
    except StokerError as error:
        return Finding("fail", "sharing", f"{error}.")
    if not os.access(folder, os.W_OK):
        return Finding("fail", "sharing", f"{folder} cannot be written. It needs mode 1777.")
    return Finding("ok", "sharing", f"This host's Stokers meet in {folder}: {booked} now.")


def _check_team(team: TeamConnection) -> Iterator[Finding]:
    me = team.get("/me")
    if workers := team.get("/workers", fresh=False) if me["role"] != "worker" else []:
        yield _check_limits_of(workers)
    where = f"{team.addresses[0].url}, Stoker {me['server_version']}"
    yield Finding("ok", "server", f"{where}. You are {me['name']} ({me['role']}).")


def _check_daemon(home: Home, settings: Settings) -> Iterator[Finding]:
    server, worker = holder(home.server_lock), holder(home.worker_lock)
    yield check_logout(home)
    for pid in filter(None, (server, worker)):
        python = os.fsdecode(read_proc(pid, "cmdline").partition(b"\0")[0])
        if os.path.isabs(python) and not os.path.exists(python):
            raise StokerError(describe_removal(python))
    if server is None:
        _check_database(home)
        yield _predict_limits(settings)
        yield Finding("ok", "daemon", "Not running. The first command that needs it starts it.")
        return
    if worker is None:
        raise StokerError(f"Its worker is not running. See {home.daemon_log}.")
    # Unlike the usual connection, this one starts no daemon.
    daemon = TeamConnection([Address(f"unix:{home.socket_address()}")], None)
    workers = daemon.get("/workers")
    daemon.get("/jobs", finished=True, limit=1)  # This fails with the cause if the database does.
    yield _check_limits_of(workers)
    for one in filter(itemgetter("problem"), workers):
        if not one.get("ssh"):
            raise StokerError(f"It starts no jobs: {one['problem']}.")
        yield Finding("warn", "workers", f"{one['name']}: {one['problem']}")
    yield Finding("ok", "daemon", f"Running: server pid {server}, worker pid {worker}.")


def _check_database(home: Home) -> None:
    with suppress(OSError), open(home.database, "rb") as file:
        if file.read(len(_SQLITE_HEADER)) not in (_SQLITE_HEADER, b""):
            raise StokerError(
                f"{home.database} is damaged. Restore a backup, or move it away to start with an "
                "empty queue."
            )


def _check_limits_of(workers: list[WorkerView]) -> Finding:
    names = defaultdict(list)
    for worker in workers:
        names[worker["enforcement"] or "not known"].append(worker["name"])
    message = " ".join(f"On {listing(some)}: {how}." for how, some in names.items())
    return Finding("ok", "limits", message or "Not known until the worker has started.")


def _predict_limits(settings: Settings) -> Finding:
    parents = cgroups.NO_CGROUPS
    if settings.enforcement == "auto" and jobs_scope_command():
        parents = ForkServer(use_cgroups=True).cgroups  # It ends with this command.
    elif settings.enforcement == "auto":
        parents = cgroups.find_parents(cgroups.own_cgroups(), our_pids=())
    return Finding("ok", "limits", f"For a daemon started from this shell: {parents.describe()}.")
