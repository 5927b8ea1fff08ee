"""The `srun` and `scontrol` of a job from `stoker sbatch`."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Client, Connection
from queue import Queue
from typing import Any

import tasks

_SWITCHES = "-u --unbuffered --exclusive --exact --overlap -v --verbose -Q --quiet --whole"
# The job's own booking stands for these.
_UNUSED = """
    --cpu-bind --cpu_bind --gpu-bind --mem-bind --hint --mem --mem-per-cpu --mem-per-gpu --gres
    --gpus -G --gpus-per-node -J --job-name -m --distribution -W --wait --jobid -p --partition -A
    --account -t --time --threads-per-core --cpus-per-gpu
"""


def read_srun_flags(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("srun", usage="Stoker's srun takes only some of Slurm's flags")
    for names in ("-n --ntasks", "-N --nodes", "--ntasks-per-node --tasks-per-node"):
        parser.add_argument(*names.split(), type=int)
    parser.add_argument("-r", "--relative", type=int, default=0)
    parser.add_argument("-c", "--cpus-per-task")
    parser.add_argument("--gpus-per-task", type=lambda text: int(text.rpartition(":")[2]))
    parser.add_argument("-w", "--nodelist")
    parser.add_argument("-D", "--chdir", default=".")
    parser.add_argument("-l", "--label", action="store_true")
    parser.add_argument("-K", "--kill-on-bad-exit", type=int, default=0)
    parser.add_argument("--export", choices=["ALL", "all"])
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


def place_tasks(flags: argparse.Namespace, layout: Any) -> dict[int, list[int]]:
    """The tasks on each node, by its rank."""
    hosts, each = layout["hosts"], flags.ntasks_per_node
    named = flags.nodelist.split(",") if flags.nodelist else []
    if unknown := set(named) - set(hosts):
        sys.exit(f"srun: {min(unknown)} is not one of this job's nodes, {','.join(hosts)}.")
    ranks = [hosts.index(name) for name in named] or list(range(flags.relative, len(hosts)))
    if not 0 < (flags.nodes or 1) <= len(ranks):
        sys.exit(f"srun: this job has only {len(ranks)} such nodes.")
    ranks = ranks[: flags.nodes]
    per_node = each or -(-(layout["tasks"] or 1) // len(hosts))
    is_as_asked = len(ranks) == len(hosts) and not each and layout["tasks"]
    total = flags.ntasks or (layout["tasks"] if is_as_asked else per_node * len(ranks))
    numbers = iter(range(total))
    counts = enumerate(tasks.spread(total, len(ranks)))
    return {ranks[n]: [next(numbers) for _ in range(count)] for n, count in counts if count}


def orders_for(flags: argparse.Namespace, layout: Any) -> dict[int, dict[str, Any]]:
    """Other nodes get only what the script has changed, and keep their own GPUs and secrets."""
    placed, base = place_tasks(flags, layout), layout["base"]
    counts, hosts = [len(one) for one in placed.values()], layout["hosts"]
    variables: dict[str, str | None] = {
        **dict.fromkeys(base.keys() - os.environ.keys()),
        **{name: value for name, value in os.environ.items() if base.get(name) != value},
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), str(sum(counts))),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), str(len(counts))),
        **dict.fromkeys(
            ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), tasks.as_slurm_counts(counts)
        ),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), "0"),
        "SLURM_STEP_NODELIST": ",".join(hosts[rank] for rank in placed),
        "SLURM_LAUNCH_NODE_IPADDR": hosts[0],
        "SLURM_CPUS_PER_TASK": flags.cpus_per_task or os.environ.get("SLURM_CPUS_PER_TASK"),
    }
    of_the_job = base.get("SLURM_GPUS_PER_TASK", "0").rpartition(":")[2]
    common = {"command": flags.command, "gpus_per_task": flags.gpus_per_task or int(of_the_job)}
    return {
        rank: {
            **common,
            "tasks": placed[rank],
            "folder": _folder_on(rank, os.path.abspath(flags.chdir), layout["folder"]),
            "variables": {**variables, "SLURM_NODEID": str(number)},
        }
        for number, rank in enumerate(placed)
    }


def _folder_on(rank: int, folder: str, top: str) -> str:
    """Each node may have the job's folder in a place of its own."""
    is_within = os.path.commonpath([folder, top]) == top
    return os.path.relpath(folder, top) if rank and is_within else folder


def srun(layout: Any, words: list[str]) -> int:
    flags = read_srun_flags(words)
    orders = orders_for(flags, layout)
    news: Queue[list[Any]] = Queue(100)  # A slow reader slows the tasks.
    signallers: list[Callable[[int], None]] = []
    for rank, order in orders.items():
        if rank:
            address = layout["hosts"][rank], layout["ports"][str(rank)]
            link = Client(address, authkey=layout["key"].encode())
            tasks.send(link, order)
            threading.Thread(target=_listen, args=[link, order["tasks"], news], daemon=True).start()
            signallers.append(partial(tasks.send, link))
        else:
            part = tasks.Part(order, news.put)
            threading.Thread(target=part.start, args=[not flags.label], daemon=True).start()
            signallers.append(part.signal)

    def pass_on(number: int, _: object = None) -> None:
        for signaller in signallers:
            with suppress(OSError):
                signaller(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, pass_on)
    total = sum(len(order["tasks"]) for order in orders.values())
    on_failure = partial(pass_on, signal.SIGTERM) if flags.kill_on_bad_exit else lambda: None
    return _relay(news, total, flags.label, on_failure)


def _listen(link: Connection, waiting: list[int], news: Queue[list[Any]]) -> None:
    left = set(waiting)
    with suppress(EOFError, OSError):
        while left:
            news.put(message := tasks.receive(link))
            left -= {message[0]} if message[1] is None else set()
    for task in left:  # Its node has gone.
        news.put([task, None, 1])


def _relay(news: Queue[list[Any]], total: int, label: bool, on_failure: Callable[[], None]) -> int:
    """In whole lines, so that tasks do not cut into each other's. Returns the highest code."""
    held: dict[tuple[int, int], str] = {}
    codes: list[int] = []

    def write(task: int, stream: int, text: str) -> None:
        lines = text.split("\n")
        text = "\n".join(f"{task}: {line}" if line and label else line for line in lines)
        with open(stream, "wb", closefd=False) as file:
            file.write(text.encode("latin-1", "replace"))

    while len(codes) < total:
        task, stream, content = news.get()
        if stream is not None:
            text = held.pop((task, stream), "") + content
            end = max(text.rfind("\n"), text.rfind("\r")) + 1 if len(text) < 1 << 16 else len(text)
            write(task, stream, text[:end])
            held[task, stream] = text[end:]
            continue
        for stream in (1, 2):
            write(task, stream, held.pop((task, stream), ""))
        codes.append(content)
        if content:
            print(f"srun: task {task} exited with code {content}.", file=sys.stderr, flush=True)
            on_failure()
    return max(codes)


def scontrol(layout: Any, words: list[str]) -> int:
    if words[:2] in (["show", "hostnames"], ["show", "hostname"]):
        print(*(words[2] if words[2:] else os.environ["SLURM_JOB_NODELIST"]).split(","), sep="\n")
        return 0
    if words[:1] == ["requeue"] and os.environ.get("STOKER_MAY_CONTINUE"):
        return 0  # Stoker does that at the time limit.
    if words[:1] == ["requeue"]:
        sys.exit("scontrol: to run on past its time limit, a job needs: stoker sbatch --continue N")
    sys.exit("scontrol: Stoker has only `show hostnames` and `requeue`.")


if __name__ == "__main__":
    with open(sys.argv[1]) as layout_file:
        sys.exit(
            {"srun": srun, "scontrol": scontrol}[sys.argv[2]](json.load(layout_file), sys.argv[3:])
        )
