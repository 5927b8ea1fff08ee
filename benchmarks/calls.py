"""Calls of a function that imports PyTorch, on one slot and a process each. Exits with 1 on a miss.

`make peers` runs it, with a Python that has PyTorch, Ray and submitit.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import submitit

import stoker
from benchmarks.daemon import print_results, warm_daemon
from benchmarks.peers import local_ray
from tests.support.components import public_folder

Mapper = Callable[[range], list[tuple[int, float]]]


def draw(_: int) -> tuple[int, float]:
    import torch

    return os.getpid(), torch.rand(1, dtype=torch.float64).item()


@contextmanager
def stoker_calls(_: Path, fresh: bool) -> Iterator[Mapper]:
    with warm_daemon(gpus=1) as box:
        task = stoker.task(draw, gpus=1, fresh=fresh)
        os.environ.update(box.env)
        yield lambda items: [handle.result() for handle in task.map(items)]


@contextmanager
def ray_calls(folder: Path) -> Iterator[Mapper]:
    with local_ray(1, folder) as ray:
        task = ray.remote(num_gpus=1, max_calls=1)(draw)
        yield lambda items: ray.get([task.remote(item) for item in items])


@contextmanager
def submitit_calls(folder: Path) -> Iterator[Mapper]:
    """It has no slots, so they go in turn. Its own wait looks only once a second."""
    executor = submitit.LocalExecutor(folder)

    def call(item: int) -> tuple[int, float]:
        job = executor.submit(draw, item)
        while not job.done():
            time.sleep(0.02)
        return job.result()

    yield lambda items: list(map(call, items))


def calls_a_second(start: Callable, count: int) -> float:
    with public_folder() as folder, start(folder) as mapper:
        began = time.monotonic()
        pids, draws = zip(*mapper(range(count)), strict=True)
        rate = count / (time.monotonic() - began)
    assert len(set(pids)) == len(set(draws)) == count
    return rate


def main() -> int:
    tools = {
        "Stoker": (partial(stoker_calls, fresh=False), 500),
        "Stoker, fresh=True": (partial(stoker_calls, fresh=True), 10),
        "Ray, max_calls=1": (ray_calls, 10),
        "submitit, local": (submitit_calls, 10),
    }
    rates = {name: calls_a_second(*tool) for name, tool in tools.items()}
    for name, rate in rates.items():
        print(f"{name:<42}{rate:7.2f} calls a second")
    ours, fresh, *others = rates.values()
    return print_results(
        [
            ("time for a call", fresh / ours, "of a fresh one", 0.05),
            ("time for a call", max(others) / ours, "of the others'", 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
