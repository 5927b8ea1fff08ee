"""stoker exec."""

from argparse import Namespace
from pathlib import Path

from stoker.cli.streams import note, say
from stoker.devices.bookings import Bookings
from stoker.devices.probe import Probe
from stoker.errors import Refused
from stoker.home import Home
from stoker.model.limits import check_command
from stoker.model.words import numbered
from stoker.settings import load_settings
from stoker.standalone.command import command_environment, run_in_shell
from stoker.standalone.plan import DEFAULT_FILE, KEYS, Plan, check_setting, read_plan_file
from stoker.standalone.waiting import Booking, GpuWait
from stoker.textfiles import write_atomically


def execute(args: Namespace) -> int:
    path = Path(args.config_path or DEFAULT_FILE)
    plan = _plan(args, path)
    command = " ".join(args.words)
    if command.strip():
        check_command([command])
    elif not (args.save_config or args.print_config):
        raise Refused("Name a command, as in: stoker exec -n 2 -m 10 python train.py")
    if args.save_config:
        write_atomically(path, plan.to_json())
        note(f"Saved the settings to {path}.")
    if args.print_config:
        say(plan.to_json().rstrip())
    elif command.strip():
        return _run(command, plan, args.verbose)
    return 0


def _plan(args: Namespace, path: Path) -> Plan:
    if args.config_path and not args.save_config and not path.exists():
        raise Refused(f"{path} does not exist. Add -w to create it.")
    saved = read_plan_file(path) if path.exists() else {}
    if path.exists() and not saved and not args.print_config:
        note(f"{path} holds no settings, so the defaults apply.")
    flags = {
        key: check_setting(key, value, f"--{key.replace('_', '-')}")
        for key in KEYS
        if (value := getattr(args, key)) is not None
    }
    return Plan(**saved | flags)


def _run(command: str, plan: Plan, verbose: bool) -> int:
    if plan.core_count == 0:
        return run_in_shell(command, command_environment(plan, "", None), None)
    booking = _book(plan, verbose)
    try:
        note(f"Running on {numbered('GPU', booking.names.split(','))}.")
        environment = command_environment(plan, booking.names, booking.kind)
        return run_in_shell(command, environment, booking.hold)
    finally:
        booking.hold.release()


def _book(plan: Plan, verbose: bool) -> Booking:
    settings = load_settings(Home.find())
    probe = Probe(settings.device_plugin, settings.device_timeout)
    try:
        return GpuWait(plan, probe, Bookings(settings.bookings_dir), note, verbose).book()
    finally:
        probe.close()
