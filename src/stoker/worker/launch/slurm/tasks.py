"""One node's part of an `srun`, whether that is on this node or on the first."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from multiprocessing.connection import Connection
from typing import IO, Any

PASSED_ON = (signal.SIGTERM, signal.SIGINT)
_BIT_OF_SIGSYS = 1 << (signal.SIGSYS - 1)
_CANNOT_RUN = 2  # as Slurm has it
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def spread(tasks: int, nodes: int) -> list[int]:
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def as_slurm_counts(counts: list[int]) -> str:
    """As in `2(x3),1`."""
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def send(link: Connection, message: object) -> None:
    link.send_bytes(json.dumps(message).encode())


def receive(link: Connection) -> Any:
    return json.loads(link.recv_bytes())


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)


def _handles(pid: int, number: int) -> bool:
    """By its own choice. A shell with a trap on EXIT catches every signal."""
    with suppress(OSError), open(f"/proc/{pid}/status") as status:
        masks = [int(line.split()[1], 16) for line in status if line[:6] in ("SigCgt", "SigBlk")]
        return any(mask & 1 << (number - 1) and not mask & _BIT_OF_SIGSYS for mask in masks)
    return False


class Part:
    """`tell` hears each task's end and, unless they share this process's own, its output."""

    def __init__(self, order: dict[str, Any], tell: Callable[[list[Any]], None]) -> None:
        self._order, self._tell = order, tell
        self._processes: list[subprocess.Popen[bytes]] = []
        self._has_started = threading.Event()

    def start(self, shares_streams: bool) -> None:
        order, pipe = self._order, None if shares_streams else subprocess.PIPE
        for local, task in enumerate(order["tasks"]):
            try:
                process = subprocess.Popen(
                    order["command"],
                    cwd=order["folder"],
                    env=self._environment(local, task),
                    stdin=None if shares_streams and not task else subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=pipe,
                    preexec_fn=_unblock_signals,
                )
            except OSError as error:
                self._tell([task, 2, f"srun: {error.filename}: {error.strerror}\n"])
                self._tell([task, None, _CANNOT_RUN])
                continue
            self._processes.append(process)
            threading.Thread(target=self._follow, args=[task, process], daemon=True).start()
        self._has_started.set()

    def signal(self, number: int, is_from_stoker: bool = False) -> None:
        """Stoker itself tells those that handle it."""
        self._has_started.wait()
        for process in self._processes:
            if not (is_from_stoker and _handles(process.pid, number)):
                process.send_signal(number)

    def _environment(self, local: int, task: int) -> dict[str, str]:
        changes = {**self._order["variables"], "SLURM_PROCID": str(task)}
        given = {**os.environ, **changes, "SLURM_LOCALID": str(local)}
        variables = {name: value for name, value in given.items() if value is not None}
        if places := self._order["gpus"]:
            each = self._order["gpus_per_task"]
            places = places[local * each :][:each] if each else places
            gpus = enumerate(variables.get("CUDA_VISIBLE_DEVICES", "").split(","))
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu for n, gpu in gpus if n in places)
        cpus, on_node = map(variables.get, ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"))
        for name in _THREADS:  # Stoker set them for the whole node.
            if cpus and variables.get(name) == on_node:
                variables[name] = cpus
        return variables

    def _follow(self, task: int, process: subprocess.Popen[bytes]) -> None:
        streams = [(1, process.stdout), (2, process.stderr)] if process.stdout else []
        copiers = [threading.Thread(target=self._copy, args=[task, *one]) for one in streams]
        for copier in copiers:
            copier.start()
        code = process.wait()
        for copier in copiers:
            copier.join(1)  # A child that it left behind may hold the pipe.
        self._tell([task, None, 128 - code if code < 0 else code])

    def _copy(self, task: int, stream: int, pipe: IO[bytes]) -> None:
        while data := os.read(pipe.fileno(), 1 << 16):
            self._tell([task, stream, data.decode("latin-1")])


def run_for(link: Connection) -> None:
    """Serves one `srun` of the first node's, which may then send signals."""
    sending = threading.Lock()

    def tell(message: list[Any]) -> None:
        with sending, suppress(OSError):
            send(link, message)

    with link, suppress(EOFError, OSError):
        part = Part(receive(link), tell)
        part.start(shares_streams=False)
        try:
            while True:
                part.signal(receive(link))
        finally:
            part.signal(9)
