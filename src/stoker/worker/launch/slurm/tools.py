"""The `srun` and `scontrol` of a job from `stoker sbatch`."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Client, Connection
from queue import Queue
from typing import Any

import steps
import tasks


class _Signaller:
    def __init__(self) -> None:
        self.parts: list[tasks.Part] = []
        self.links: list[Connection] = []

    def send(self, number: int, is_from_stoker: bool = False) -> None:
        for part in self.parts:
            part.signal(number, is_from_stoker)
        for link in () if is_from_stoker else self.links:
            with suppress(OSError):
                tasks.send(link, number)

    def keep_passing_on(self, supervisor: int) -> None:
        """What comes from Stoker comes on every node, and a second signal may cut a save short."""
        while True:
            heard = signal.sigwaitinfo(tasks.PASSED_ON)
            self.send(heard.si_signo, heard.si_pid in (0, supervisor))


def srun(layout: Any, words: list[str]) -> int:
    flags, signaller = steps.read_flags(words), _Signaller()
    news: Queue[list[Any]] = Queue(100)  # A slow reader slows the tasks.
    with ExitStack() as gpus:
        orders = steps.plan(flags, layout, gpus)
        write = partial(_write, flags, _open_files(flags, orders))
        signal.pthread_sigmask(signal.SIG_BLOCK, tasks.PASSED_ON)
        for rank, order in orders.items():
            if rank:
                address = layout["hosts"][rank], layout["ports"][str(rank)]
                signaller.links.append(link := Client(address, authkey=layout["key"].encode()))
                tasks.send(link, order)
                _beside(_listen, link, order["tasks"], news)
            else:
                signaller.parts.append(part := tasks.Part(order, news.put))
                _beside(part.start, not (flags.label or flags.output or flags.error))
        _beside(signaller.keep_passing_on, layout["supervisor"])
        total = sum(len(order["tasks"]) for order in orders.values())
        stop = partial(signaller.send, signal.SIGTERM) if flags.kill_on_bad_exit else lambda: None
        return _relay(news, total, write, stop)


def _beside(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _open_files(flags: argparse.Namespace, orders: Any) -> dict[tuple[int, int], int]:
    """By task and stream. Tasks that name one file share it."""
    by_path: dict[str, int] = {}
    files = {}
    for task, order in [(n, one) for one in orders.values() for n in one["tasks"]]:
        for stream, pattern in ((1, flags.output), (2, flags.error or flags.output)):
            if pattern and (path := _fill(pattern, task, order)) not in by_path:
                try:
                    by_path[path] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
                except OSError as error:
                    sys.exit(f"srun: {path} cannot be written: {error.strerror}.")
            files[task, stream] = by_path[path] if pattern else stream
    return files


def _fill(pattern: str, task: int, order: Any) -> str:
    names = {"j": "JOB_ID", "J": "JOB_ID", "x": "JOB_NAME", "u": "JOB_USER", "A": "ARRAY_JOB_ID"}
    marks = {mark: os.environ.get(f"SLURM_{name}", "") for mark, name in names.items()}
    node = order["variables"]["SLURM_NODEID"]
    marks.update(a=os.environ.get("SLURM_ARRAY_TASK_ID", ""), t=str(task), s="0")
    marks.update({"n": node, "N": f"node{node}", "%": "%"})
    return re.sub(r"%(\d*)(.)", lambda m: marks.get(m[2], m[0]).zfill(int(m[1] or 0)), pattern)


def _write(flags: argparse.Namespace, files: Any, task: int, stream: int, text: str) -> None:
    lines = (f"{task}: {line}" if line and flags.label else line for line in text.split("\n"))
    with open(files[task, stream], "wb", closefd=False) as file:
        file.write("\n".join(lines).encode("latin-1", "replace"))


def _listen(link: Connection, waiting: list[int], news: Queue[list[Any]]) -> None:
    left = set(waiting)
    with suppress(EOFError, OSError):
        while left:
            news.put(message := tasks.receive(link))
            left -= {message[0]} if message[1] is None else set()
    for task in left:  # Its node has gone.
        news.put([task, None, 1])


def _relay(
    news: Queue[list[Any]],
    total: int,
    write: Callable[[int, int, str], None],
    on_failure: Callable[[], None],
) -> int:
    """In whole lines, so that tasks do not cut into each other's. Returns the highest code."""
    held: dict[tuple[int, int], str] = {}
    codes: list[int] = []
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
        if content:
            print(f"srun: task {task} exited with code {content}.", file=sys.stderr, flush=True)
        if content and not any(codes):
            on_failure()
        codes.append(content)
    return max(codes)


def scontrol(layout: Any, words: list[str]) -> int:
    if words[:2] in (["show", "hostnames"], ["show", "hostname"]):
        print(*(words[2] if words[2:] else os.environ["SLURM_JOB_NODELIST"]).split(","), sep="\n")
    elif words[:1] != ["requeue"]:
        sys.exit("scontrol: Stoker has only `show hostnames` and `requeue`.")
    elif os.environ.get("STOKER_MAY_CONTINUE"):
        open(f"{layout['own_folder']}/requeue", "w").close()  # The worker looks for it at the end.
    else:
        sys.exit("scontrol: to be queued again, a job needs: stoker sbatch --continue N")
    return 0


def main(path: str, name: str, *words: str) -> int:
    if name not in (
        "srun",
        "scontrol",
    ):  # A real Slurm on this host would take our ids for its own.
        sys.exit(
            f"{name}: this job runs under Stoker. To run on, use `stoker sbatch --continue N`."
        )
    with open(path) as file:
        return (srun if name == "srun" else scontrol)(json.load(file), list(words))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
