"""What one `srun` asks for, and where its tasks go."""

from __future__ import annotations

import argparse
import fcntl
import os
import random
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

import tasks

_SWITCHES = "-u --unbuffered --exclusive --exact -v --verbose -Q --quiet --whole"
# The job's own booking stands for these.
_UNUSED = """
    --cpu-bind --cpu_bind --gpu-bind --mem-bind --hint --mem --mem-per-cpu --mem-per-gpu
    -J --job-name -m --distribution -W --wait --jobid -p --partition -A
    --account -t --time --threads-per-core --cpus-per-gpu --open-mode
"""


def read_flags(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("srun", usage="Stoker's srun takes only some of Slurm's flags")
    for names in ("-n --ntasks", "-N --nodes", "--ntasks-per-node --tasks-per-node"):
        parser.add_argument(*names.split(), type=int)
    for names in ("--gpus-per-task", "--gpus-per-node --gres", "-G --gpus"):
        parser.add_argument(*names.split(), type=_count_of_gpus)
    for names in ("-c --cpus-per-task", "-w --nodelist", "-o --output", "-e --error"):
        parser.add_argument(*names.split())
    parser.add_argument("-r", "--relative", type=int, default=0)
    parser.add_argument("-D", "--chdir", default=".")
    parser.add_argument("-l", "--label", action="store_true")
    parser.add_argument("--overlap", action="store_true")
    parser.add_argument("-K", "--kill-on-bad-exit", type=int, default=0)
    parser.add_argument("--export", default="ALL")
    parser.add_argument("--mpi", default="none")
    parser.add_argument(*_SWITCHES.split(), action="store_true")
    parser.add_argument(*_UNUSED.split())
    parser.add_argument("command", nargs=argparse.REMAINDER)
    bare = {"-K": "-K1", "--kill-on-bad-exit": "-K1"}
    flags = parser.parse_args([bare.get(word, word) for word in words])
    flags.command = words[len(words) - len(flags.command) :]
    flags.command = flags.command[flags.command[:1] == ["--"] :]
    if not flags.command:
        parser.error("name a command")
    if flags.mpi != "none":  # Many scripts have it, and never call MPI.
        print("srun: Stoker has no MPI, so --mpi is left out.", file=sys.stderr, flush=True)
    return flags


def _count_of_gpus(text: str) -> int:
    """As in `2`, `a100:2` or `gpu:a100`."""
    number = text.rpartition(":")[2]
    return int(number) if number.isdigit() else int(text.lower() != "none")


def plan(flags: argparse.Namespace, layout: Any, held: ExitStack) -> dict[int, dict[str, Any]]:
    """An order for each node, by its rank. It waits while other steps have the GPUs it asks for."""
    ranks, counts = _nodes_and_counts(flags, layout)
    of_the_job = _count_of_gpus(layout["base"].get("SLURM_GPUS_PER_TASK", "0"))
    per_task, on_node = flags.gpus_per_task or of_the_job, _gpus_on_node(layout)
    per_node = flags.gpus_per_node or -(-(flags.gpus or 0) // len(counts))
    wanted = [per_node or per_task * count for count in counts]
    if max(wanted) > on_node:
        sys.exit(f"srun: that is {max(wanted)} GPUs on a node, and this job has {on_node} on each.")
    if flags.overlap or not any(wanted):
        places = {rank: list(range(n or on_node)) for rank, n in zip(ranks, wanted)}  # noqa: B905
    else:
        while not (places := _claim(layout, ranks, wanted, held)):
            time.sleep(random.uniform(0.05, 0.25))
    variables = _variables(flags, layout, list(places), counts)
    return {
        rank: {
            "command": flags.command,
            "tasks": list(range(sum(counts[:number]), sum(counts[: number + 1]))),
            "gpus": places[rank] if any(wanted) else None,
            "gpus_per_task": flags.gpus_per_task or (0 if per_node else of_the_job),
            "folder": _folder_on(rank, os.path.abspath(flags.chdir), layout["folder"]),
            "variables": {**variables, "SLURM_NODEID": str(number)},
        }
        for number, rank in enumerate(places)
    }


def _nodes_and_counts(flags: argparse.Namespace, layout: Any) -> tuple[list[int], list[int]]:
    """The ranks of the nodes that it may use, and the tasks on each one that it does."""
    hosts, each = layout["hosts"], flags.ntasks_per_node
    named = flags.nodelist.split(",") if flags.nodelist else []
    if unknown := set(named) - set(hosts):
        sys.exit(f"srun: {min(unknown)} is not one of this job's nodes, {','.join(hosts)}.")
    ranks = [hosts.index(name) for name in named] or list(range(flags.relative, len(hosts)))
    if not 0 < (nodes := flags.nodes or len(ranks)) <= len(ranks):
        sys.exit(f"srun: this job has only {len(ranks)} such nodes.")
    per_node = each or -(-(layout["tasks"] or 1) // len(hosts))
    is_as_asked = nodes == len(hosts) and not each and layout["tasks"]
    total = flags.ntasks or (layout["tasks"] if is_as_asked else per_node * nodes)
    return ranks, [count for count in tasks.spread(total, nodes) if count]


def _gpus_on_node(layout: Any) -> int:
    return int(layout["base"].get("SLURM_GPUS_ON_NODE", 0))


def _claim(
    layout: Any, ranks: list[int], wanted: list[int], held: ExitStack
) -> dict[int, list[int]]:
    """All or none. A step has a GPU for as long as it has the lock on that one's file."""
    places: dict[int, list[int]] = {}
    with ExitStack() as so_far:
        for rank in ranks:
            if gpus := _claim_on(layout, rank, wanted[len(places)], so_far):
                places[rank] = gpus
            if len(places) == len(wanted):
                held.push(so_far.pop_all())
                return places
    return {}


def _claim_on(layout: Any, rank: int, wanted: int, held: ExitStack) -> list[int]:
    gpus = []
    with ExitStack() as locks:
        for gpu in range(_gpus_on_node(layout)):
            file = locks.enter_context(open(f"{layout['own_folder']}/gpu.{rank}.{gpu}", "w"))
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                gpus.append(gpu)
            if len(gpus) == wanted:
                held.push(locks.pop_all())
                return gpus
    return []


def _variables(
    flags: argparse.Namespace, layout: Any, ranks: list[int], counts: list[int]
) -> dict[str, str | None]:
    """Other nodes get only what the script has changed, and keep their own GPUs and secrets."""
    base, hosts = layout["base"], layout["hosts"]
    exported = (entry.partition("=") for entry in flags.export.split(","))
    return {
        **dict.fromkeys(base.keys() - os.environ.keys()),
        **{name: value for name, value in os.environ.items() if base.get(name) != value},
        **{name: value for name, equals, value in exported if equals},
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), str(sum(counts))),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), str(len(counts))),
        **dict.fromkeys(
            ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), tasks.as_slurm_counts(counts)
        ),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), "0"),
        "SLURM_STEP_NODELIST": ",".join(hosts[rank] for rank in ranks),
        "SLURM_LAUNCH_NODE_IPADDR": hosts[0],
        "SLURM_CPUS_PER_TASK": flags.cpus_per_task or os.environ.get("SLURM_CPUS_PER_TASK"),
    }


def _folder_on(rank: int, folder: str, top: str) -> str:
    """Each node may have the job's folder in a place of its own."""
    is_within = os.path.commonpath([folder, top]) == top
    return os.path.relpath(folder, top) if rank and is_within else folder
