"""stoker daemon."""

import os
from argparse import Namespace
from dataclasses import asdict, replace

from stoker.cli.streams import note, say, say_json
from stoker.client import launcher
from stoker.client.personal import PersonalConnection
from stoker.daemon import booting
from stoker.daemon.options import check_devices, load_options, save_options
from stoker.errors import Refused, StokerError
from stoker.home import Home
from stoker.model.units import format_size
from stoker.model.words import count
from stoker.pidlock import holder
from stoker.settings import load_settings
from stoker.worker.options import WorkerOptions


def start(args: Namespace) -> int:
    home = Home.find()
    _refuse_team_server(home)
    if os.path.exists(home.team_marker):
        os.unlink(home.team_marker)
    settings = load_settings(home)
    remembered = None if args.reset else load_options(home)
    flags = {name: getattr(args, name) for name in asdict(WorkerOptions()) if name in args}
    options = replace(remembered or WorkerOptions(), **flags)
    # Naming devices restarts it in any case, which drops a restriction that it inherited.
    if options != remembered or "devices" in flags:
        check_devices(options, settings)
        home.create()
        save_options(home, options)
        if launcher.stop(home):
            note("Restarting the daemon with its new options. Running jobs carry on.")
    elif holder(home.server_lock) is not None and holder(home.worker_lock) is None:
        launcher.stop(home)  # Quicker than waiting for the server to revive its worker.
    launcher.start(home, on_demand=False)
    workers = PersonalConnection(home).get("/workers")
    if all(worker["state"] == "unreachable" for worker in workers if not worker.get("ssh")):
        raise StokerError(f"The daemon's worker did not start. See {home.daemon_log}.")
    return status(args)


def stop(args: Namespace) -> int:
    home = Home.find()
    _refuse_team_server(home)
    if launcher.stop(home):
        note("Stopped the daemon. Running jobs carry on; waiting ones start when it is back.")
    else:
        note("The daemon was not running.")
    if args.json:
        say_json(_status(home))
    return 0


def restart(args: Namespace) -> int:
    home = Home.find()
    _refuse_team_server(home)
    if launcher.is_inside_a_job_of(home):
        raise Refused(
            "Inside one of its jobs, the daemon could not be started again. Run this outside."
        )
    load_settings(home)  # A fault in them must not leave it stopped.
    if launcher.stop(home):
        note("Restarting the daemon. Running jobs carry on.")
    return start(Namespace(**vars(args), reset=False))


def install(args: Namespace) -> int:
    home = Home.find()
    _refuse_team_server(home)
    starter = booting.install(home)
    note(f"From now on, {starter} starts the daemon at boot. Undo it with: stoker daemon uninstall")
    return start(Namespace(**vars(args), reset=False))


def uninstall(args: Namespace) -> int:
    home = Home.find()
    if starter := booting.uninstall(home):
        note(f"From now on, {starter} does not start the daemon. One that is running carries on.")
    else:
        note("The daemon was not set to start at boot.")
    if args.json:
        say_json(_status(home))
    return 0


def status(args: Namespace) -> int:
    home = Home.find()
    if args.json:
        say_json(_status(home))
        return 0
    server, worker = holder(home.server_lock), holder(home.worker_lock)
    if os.path.exists(home.team_marker):
        state = f"runs as pid {server}" if server else "is not running"
        say(f"This home is a team server's, which {state}.")
        return 0
    if server is None:
        say("The daemon is not running. Any command that needs it starts it.")
    else:
        its_worker = "its worker is being restarted" if worker is None else f"worker pid {worker}"
        say(f"The daemon is running: server pid {server}, {its_worker}.")
    say(f"  Home     {home.root}")
    say(f"  Log      {home.daemon_log}")
    if flags := _describe_options(load_options(home)):
        say(f"  Options  {flags}")
    if starter := booting.installed(home):
        say(f"  At boot  started by {starter}")
    return 0


def _refuse_team_server(home: Home) -> None:
    if os.path.exists(home.team_marker) and (pid := holder(home.server_lock)) is not None:
        raise Refused(f"A team server runs in {home.root}, and no daemon. To stop it: kill {pid}")


def _status(home: Home) -> dict[str, object]:
    server, worker = holder(home.server_lock), holder(home.worker_lock)
    return {
        "running": server is not None,
        "pids": [pid for pid in (server, worker) if pid],
        "server_pid": server,
        "worker_pid": worker,
        "home": home.root,
        "socket": home.socket,
        "log": home.daemon_log,
        "options": asdict(load_options(home)),
        "at_boot": booting.installed(home),
    }


def _describe_options(options: WorkerOptions) -> str:
    parts = [
        options.simulate_gpus and count(options.simulate_gpus, "simulated GPU"),
        options.devices and f"devices {','.join(options.devices)}",
        options.cpus and count(options.cpus, "CPU"),
        options.memory_bytes and f"{format_size(options.memory_bytes)} of memory",
    ]
    return "; ".join(str(part) for part in parts if part)
