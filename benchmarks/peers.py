"""Stoker beside task-spooler, HyperQueue, Ray tasks and Slurm, in one run. Exits with 1 on a miss.

`make peers` installs them, and runs this with only loopback. A slot is one GPU for Stoker, Slurm
and Ray, and one core for the others.
"""

import multiprocessing
import os
import secrets
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from benchmarks.daemon import MS, print_results, warm_daemon
from tests.support.box import STOKER
from tests.support.components import public_folder
from tests.support.engines.ray import QUIET
from tests.support.engines.slurm import Slurm
from tests.support.rig import compile_library

Command = list[str]
ROUNDS = 5


class Figures(NamedTuple):
    start_ms: float
    hand_over_ms: float
    jobs_per_s: float


class Tool(NamedTuple):
    submit: Callable[[Command], object]  # one job, by the command line if it has one
    submit_many: Callable[[Command, int], object]  # its own way in bulk
    wait: Callable[[], object]  # for all


def call(*command: object, **options: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@contextmanager
def stoker(slots: int, _: Path) -> Iterator[Tool]:
    with warm_daemon(slots) as box:
        yield Tool(
            lambda command: call(STOKER, "submit", *command, env=box.env),
            lambda command, n: call(STOKER, "submit", f"--array=1-{n}", *command, env=box.env),
            lambda: call(STOKER, "wait", "--sweep", env=box.env),
        )


@contextmanager
def task_spooler(slots: int, folder: Path) -> Iterator[Tool]:
    env = os.environ | {"TS_SOCKET": f"{folder}/ts", "TMPDIR": str(folder), "TS_SLOTS": str(slots)}

    def tsp(*arguments: str) -> None:
        subprocess.run(["tsp", *arguments], env=env, stdout=subprocess.DEVNULL, check=True)

    try:
        yield Tool(lambda c: tsp(*c), lambda c, n: [tsp(*c) for _ in range(n)], lambda: tsp("-w"))
    finally:
        tsp("-K")


@contextmanager
def hyperqueue(slots: int, folder: Path) -> Iterator[Tool]:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with LocalCluster(server_dir=str(folder), worker_config=WorkerConfig(cores=slots)) as cluster:
        client, submitted = cluster.client(), []

        def submit(command: Command, n: int = 1) -> None:
            job = Job(default_workdir=str(folder))
            for _ in range(n):
                job.program(args=command)
            submitted.append(client.submit(job))

        def stop_if_unfinished(jobs: dict) -> None:
            if any(job["finished"] < job["total"] for job in jobs.values()):
                raise TimeoutError

        def wait() -> None:
            """Its own wait looks once a second, which would be counted against it."""
            while True:
                with suppress(Exception):
                    return client.connection.wait_for_jobs([submitted[-1].id], stop_if_unfinished)
                time.sleep(0.03)

        yield Tool(submit, submit, wait)


@contextmanager
def local_ray(slots: int, folder: Path) -> Iterator[ModuleType]:
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # It keeps the first for good.
    os.environ.update(QUIET, HOME=str(folder), RAY_TMPDIR=str(folder))
    import ray

    ray.init(
        num_cpus=slots,
        num_gpus=slots,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        logging_level="error",
    )
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def ray_tasks(slots: int, folder: Path) -> Iterator[Tool]:
    with local_ray(slots, folder) as ray:
        task, pending = ray.remote(num_gpus=1, max_calls=0)(lambda c: subprocess.call(c)), []
        yield Tool(
            lambda command: pending.append(task.remote(command)),
            lambda command, n: pending.extend(task.remote(command) for _ in range(n)),
            lambda: ray.get(pending),
        )


@contextmanager
def slurm(slots: int, folder: Path) -> Iterator[Tool]:
    with Slurm(folder, compile_library(folder)) as cluster:

        def submit(command: Command, *more: str) -> None:
            gres, wrap = f"--gres=gpu:{4 // slots}", f"--wrap={shlex.join(command)}"
            cluster("sbatch", gres, "--mem=1G", f"--chdir={folder}", wrap, *more)

        def drain() -> None:
            while cluster("squeue", "-h"):
                time.sleep(0.1)

        yield Tool(submit, lambda command, n: submit(command, f"--array=1-{n}"), drain)


def stamps_in(path: Path, count: int) -> list[int]:
    while len(lines := path.read_text().split() if path.exists() else []) < count:
        time.sleep(0.2)  # Polling faster would compete with what is being measured.
    path.unlink()
    return list(map(int, lines))


def measure(start: Callable, jobs: int) -> Figures:
    with public_folder() as folder, start(1, folder) as tool:
        stamp, starts = f"date +%s%N >>{folder}/stamps", []
        for _ in range(23):
            began = time.time_ns()
            tool.submit(["sh", "-c", stamp])
            starts.append((stamps_in(folder / "stamps", 1)[0] - began) / MS)
            tool.wait()
        tool.submit_many(["sh", "-c", f"{stamp}; sleep 0.1; {stamp}"], 31)
        gaps = [(b - a) / MS for a, b in list(pairwise(stamps_in(folder / "stamps", 62)))[1::2]]
        tool.wait()
    with public_folder() as folder, start(4, folder) as tool:
        rates = []
        for count in (8, jobs):
            began = time.monotonic()
            tool.submit_many(["true"], count)
            tool.wait()
            rates.append(count / (time.monotonic() - began))
    return Figures(statistics.median(starts[3:]), statistics.median(gaps), rates[-1])


def measure_apart(start: Callable, jobs: int) -> Figures:
    """HyperQueue forks its jobs from the caller's process, which Ray would leave much larger."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, start, jobs).result()


def main() -> int:
    sizes = {stoker: 2000, hyperqueue: 2000, task_spooler: 900, slurm: 24, ray_tasks: 2000}
    chosen = [tool for tool in sizes if tool.__name__ in (sys.argv[1:] or [tool.__name__])]
    rounds: dict[Callable, list[Figures]] = {tool: [] for tool in chosen}
    # In turns, since the machine's speed drifts by more than the closest tools differ.
    for turn in range(ROUNDS):
        for tool in (one for one in chosen if not turn or one is not slurm):
            rounds[tool].append(measure_apart(tool, sizes[tool]))
    found = {
        tool: Figures(*map(statistics.median, zip(*rows, strict=True)))
        for tool, rows in rounds.items()
    }
    print(f"\n{'':<14}{'submit to start':>18}{'hand-over':>12}{'jobs a second':>15}  hand-overs")
    for tool, row in found.items():
        gaps = " ".join(f"{one.hand_over_ms:.1f}" for one in rounds[tool])
        print(f"{tool.__name__:<14}{row[0]:15.1f} ms{row[1]:9.1f} ms{row[2]:15.1f}  {gaps}")
    if sys.argv[1:]:
        return 0
    ours, theirs = found[stoker], found[hyperqueue]
    return print_results(
        [
            ("hand-over", ours.hand_over_ms / theirs.hand_over_ms, "times HQ's", 1),
            ("time for a job", theirs.jobs_per_s / ours.jobs_per_s, "times HQ's", 1),
            ("submit to start", ours.start_ms / found[slurm].start_ms, "of Slurm's", 0.166),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
