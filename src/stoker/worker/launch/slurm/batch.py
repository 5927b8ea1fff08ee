"""Starts a Slurm script on a job's first node, and on the others waits for its `srun`.

These files run in the job, on any Python from 3.8, and import nothing of Stoker's.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from time import sleep
from typing import Any

import tasks

# Under Slurm no one sets these, and a script's own launcher would take them for its defaults.
_NOT_SLURMS = ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_NPROC_PER_NODE", "NODE_RANK")


def main(folder: str, arguments: list[str]) -> None:
    batch = json.loads(os.environ.pop("STOKER_SBATCH"))
    key, hosts = batch["key"].encode(), os.environ["STOKER_HOSTS"].split(",")
    rank = int(os.environ["STOKER_NODE_RANK"])
    meeting = hosts[0], int(os.environ["PET_MASTER_PORT"])
    for name in _NOT_SLURMS:
        os.environ.pop(name, None)
    os.environ.update({**_variables(hosts, rank, batch["tasks"]), **batch["variables"]})
    if rank:
        _serve(meeting, hosts[rank], rank, key)
    else:
        ports, lifelines = _gather(meeting, len(hosts) - 1, key)
        nodes = {"hosts": hosts, "ports": ports, "supervisor": os.getppid()}
        start = {"base": dict(os.environ), "folder": os.getcwd(), "own_folder": folder}
        _write_tools(folder, {**batch, **nodes, **start})
        _become_the_script(folder, batch["script"], arguments, lifelines)


def _variables(hosts: list[str], rank: int, total: int | None) -> dict[str, str]:
    each = tasks.spread(total or len(hosts), len(hosts))
    gpus = [one for one in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if one]
    variables = {
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(len(hosts))),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), "0"),
        "SLURMD_NODENAME": hosts[rank],
        "SLURM_TASKS_PER_NODE": tasks.as_slurm_counts(each),
        "SLURM_SUBMIT_DIR": os.getcwd(),
    }
    if gpus:
        variables.update(SLURM_GPUS_ON_NODE=str(len(gpus)), SLURM_JOB_GPUS=",".join(gpus))
    return variables


def _gather(
    meeting: tuple[str, int], others: int, key: bytes
) -> tuple[dict[int, int], list[Connection]]:
    """Each other node's port. This one's own is then free again, for the script."""
    ports: dict[int, int] = {}
    lifelines: list[Connection] = []
    if others:
        with Listener(("", meeting[1]), backlog=others, authkey=key) as listener:
            while len(ports) < others:
                with suppress(AuthenticationError, EOFError, OSError):
                    lifelines.append(listener.accept())
                    rank, port = tasks.receive(lifelines[-1])
                    ports[rank] = port
    return ports, lifelines


def _write_tools(folder: str, layout: dict[str, Any]) -> None:
    with open(f"{folder}/layout", "w", opener=lambda p, f: os.open(p, f, 0o600)) as file:
        json.dump(layout, file)
    os.makedirs(f"{folder}/bin", exist_ok=True)
    program = [sys.executable, "-ES", os.path.join(os.path.dirname(__file__), "tools.py")]
    for name in ("srun", "scontrol", "sbatch", "scancel"):
        command = shlex.join([*program, f"{folder}/layout", name])
        _write_program(f"{folder}/bin/{name}", f'#!/bin/sh\nexec {command} "$@"\n')
    os.environ["PATH"] = f"{folder}/bin:{os.environ.get('PATH', os.defpath)}"


def _write_program(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o700)) as file:
        file.write(text)


def _become_the_script(
    folder: str, script: str, arguments: list[str], lifelines: list[Connection]
) -> None:
    """The other nodes end once no process here has their connections open."""
    _write_program(path := f"{folder}/slurm_script", script)
    for lifeline in lifelines:
        os.set_inheritable(lifeline.fileno(), True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(path, [path, *arguments])
    except OSError as error:
        sys.exit(f"stoker: the script's {script.splitlines()[0]} cannot run: {error.strerror}.")


def _serve(meeting: tuple[str, int], address: str, rank: int, key: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    listener = Listener((address, 0), backlog=socket.SOMAXCONN, authkey=key)
    while not (lifeline := _dial(meeting, key)):
        sleep(0.05)  # If the first node never listens, it has failed, and the job is stopped.
    tasks.send(lifeline, [rank, listener.address[1]])
    threading.Thread(target=_take_steps, args=[listener], daemon=True).start()
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()


def _dial(meeting: tuple[str, int], key: bytes) -> Connection | None:
    with suppress(AuthenticationError, EOFError, OSError):
        return Client(meeting, authkey=key)
    return None


def _take_steps(listener: Listener) -> None:
    while True:
        with suppress(AuthenticationError, EOFError, OSError):
            threading.Thread(target=tasks.run_for, args=[listener.accept()], daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
