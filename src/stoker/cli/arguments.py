"""Arguments that several commands take."""

import argparse
import copy
from typing import Any

from stoker.cli.parsing import Parser, checked
from stoker.client import job_options
from stoker.client.job_changes import CHANGEABLE, read_change
from stoker.client.job_options import read_cpus, read_ids, read_name, read_size
from stoker.errors import Refused
from stoker.model.limits import MAX_NODES

# As `JobState`, whose import would slow every command.
STATES = (
    "queued",
    "held",
    "starting",
    "running",
    "paused",
    "stopping",
    "succeeded",
    "failed",
    "cancelled",
)


def add_resource_flags(parser: Parser) -> None:
    for flag, dest, value, read, text in (
        ("--devices", "devices", "0,1,2", _devices, "only these GPUs, in this order; or `all`"),
        ("--cpus", "cpus", "N", read_cpus, "the CPUs that jobs may book"),
        ("--memory", "memory_bytes", "SIZE", read_size, "the memory that jobs may book"),
        ("--simulate-gpus", "simulate_gpus", "N", _simulated, "pretend GPUs; 0 for the real ones"),
    ):
        parser.add_argument(
            flag, dest=dest, metavar=value, type=checked(read), default=argparse.SUPPRESS, help=text
        )


def add_id(parser: Parser) -> None:
    parser.add_argument(
        "id", metavar="ID", nargs="?", type=checked(read_job_id), help="default: your latest job"
    )


def add_ids(parser: Parser) -> None:
    text = "ids, or ranges such as 4-9 (default: your latest job)"
    parser.add_argument("ids", metavar="ID", nargs="*", type=checked(read_ids), help=text)
    parser.add_argument(
        "--sweep", dest="whole", action="store_true", help="the whole sweep or array of each"
    )


def add_selectors(parser: Parser, *left_out: str) -> None:
    group = parser.add_argument_group("choosing jobs")
    for flags, value, read, text in (
        (["--name"], "GLOB", read_name, "those with this name, as in 'lr-*'"),
        (["--state"], "S", _states, "those in this state; several with commas"),
        (["-q", "--queue"], "Q", read_name, "those in this queue"),
        (["--user"], "U", read_name, "this user's"),
    ):
        if flags[-1] not in left_out:
            action = "extend" if read is _states else "store"
            group.add_argument(*flags, metavar=value, type=checked(read), action=action, help=text)
    if "--all" not in left_out:
        group.add_argument("--all", action="store_true", help="all of yours")


def add_changes(parser: Parser) -> None:
    group = parser.add_argument_group("changes", "As for `stoker submit`. `none` clears an option.")
    parser.set_defaults(changes={})
    for option in CHANGEABLE:
        group.add_argument(
            *option.flags,
            action=_Change,
            const=option,
            dest="changes",
            nargs=None if option.value else 0,
            metavar=option.value,
            help=option.description.partition(" (default")[0].replace("%", "%%"),
        )


class _Change(argparse.Action):
    def __call__(self, _: object, args: argparse.Namespace, text: Any, *__: object) -> None:
        args.changes = copy.deepcopy(args.changes)
        try:
            job_options.merge(args.changes, read_change(self.const, text or ""))
        except Refused as error:
            raise argparse.ArgumentError(self, str(error)) from None


def read_ports(text: str) -> tuple[int | None, int]:
    local, colon, remote = text.rpartition(":")
    return read_port(local) if colon else None, job_options.read_integer(remote, 1, 65535)


def read_count(text: str) -> int:
    return job_options.read_integer(text, 0, 10**9)


def read_rank(text: str) -> int:
    return job_options.read_integer(text, 0, MAX_NODES - 1)


def _states(text: str) -> list[str]:
    states = [state.strip().lower() for state in text.split(",")]
    if unknown := [state for state in states if state not in STATES]:
        raise Refused(f"{unknown[0]!r} is not a state. There are: {', '.join(STATES)}.")
    return states


def read_job_id(text: str) -> int:
    return job_options.read_integer(text, 0, 10**15)


def read_positive(text: str) -> int:
    return job_options.read_integer(text, 1, 10**9)


def _simulated(text: str) -> int:
    return job_options.read_integer(text, 0, 64)


def _devices(text: str) -> tuple[str, ...] | None:
    entries = tuple(entry.strip() for entry in text.split(","))
    if not all(entries) or len(set(entries)) < len(entries):
        raise Refused(f"{text!r} is not a list of different GPUs, such as 0,1,2.")
    return None if entries == ("all",) else entries


def read_port(text: str) -> int:
    return job_options.read_integer(text, 0, 65535)
