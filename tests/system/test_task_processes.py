"""Functions of a script or a notebook that start processes of their own."""

import os
import sys
from pathlib import Path

import cloudpickle
import pytest

from tests.support.components import need

ROOT = Path(__file__).parents[2]

POOLS = """
import dataclasses, functools, multiprocessing
from concurrent.futures import ProcessPoolExecutor
import stoker

SCALE, offset = 10, None

@dataclasses.dataclass
class Point:
    x: int

class Odd(Exception):
    pass

def logged(function):
    return functools.wraps(function)(lambda *given: function(*given))

def prepare(value):
    global offset
    offset = value

@logged
def main(n):
    return Point(n * SCALE + offset)

def passed(point):
    return point.x + offset

def refuse(n):
    raise Odd(n)

@stoker.task(gpus=0)
def work(method, helper, same):
    context = multiprocessing.get_context(method)
    with context.Pool(1, prepare, (1,)) as pool:
        points = pool.map(main, [1, 2])
        sums = pool.map(helper, points) + pool.map(same, [3])
    with ProcessPoolExecutor(1, context) as executor:
        return points, sums, type(executor.submit(refuse, 0).exception())

def compare():
    methods = ("fork", "spawn", "forkserver")
    for method, handle in zip(methods, work.map(methods, helper=passed, same=main)):
        assert handle.result() == work("fork", passed, main), handle.result()
        print(method, *handle.result()[1][:2])
"""
EACH_METHOD = "fork 12 22\nspawn 12 22\nforkserver 12 22\n"

TORCH = """
import torch, stoker

class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, n):
        return n * n

def total(batch):
    return sum(batch)

def load(data, method):
    options = dict(batch_size=2, collate_fn=total, multiprocessing_context=method)
    return list(torch.utils.data.DataLoader(data, num_workers=1, **options))

def rank(n, data, out):
    out[n] = sum(load(data, "fork"))

@stoker.task(gpus=0)
def train(data):
    out = torch.zeros(2).share_memory_()
    torch.multiprocessing.spawn(rank, (data, out), nprocs=2)
    return out.tolist(), load(data, "spawn")

print(train.submit(stoker.task(lambda: Squares(), gpus=0).submit()).result())
"""


def output_of(box, command, **options):
    child = box.start(command, **options)
    said, complained = child.communicate()
    assert child.returncode == 0, complained
    return said


def test_a_scripts_helpers_reach_its_pools_and_the_script_is_not_run_again(shared_box):
    script = shared_box.script(f"{POOLS}\nprint(__file__, file=open('runs', 'a'))\ncompare()")
    assert output_of(shared_box, script) == EACH_METHOD
    assert len(shared_box.lines("runs")) == 1


def test_a_function_that_came_back_from_a_job_does_not_bring_back_old_globals(shared_box):
    script = """
import stoker
RATE = 1
old = stoker.task(lambda: lambda: RATE, gpus=0).submit().result()
RATE = 2
print(stoker.task(lambda other: (RATE, other()), gpus=0).submit(old).result())
"""
    assert output_of(shared_box, [sys.executable, "-c", script]) == "(2, 1)\n"


@pytest.mark.thorough
def test_pytorch_spawns_ranks_and_loaders_with_a_dataset_of_the_script(shared_box, tmp_path):
    python = Path(sys.prefix, "torch/bin/python")
    need(python.exists(), "PyTorch in .venv/torch, from `make test`")
    (tmp_path / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    variables = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(tmp_path)])}
    said = output_of(shared_box, [python, shared_box.script(TORCH)[1]], env=variables)
    assert said == "([14.0, 14.0], [1, 13])\n"


CACHED = """
import functools, multiprocessing, stoker

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@functools.lru_cache(maxsize=3, typed=True)
def double(n):
    return 2 * n

class Model:
    @functools.cached_property
    def size(self):
        return self.depth() + 1

    @functools.lru_cache
    def depth(self):
        return 4

@stoker.task(gpus=0)
def work(helper):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.map(fib, [10]) + pool.map(helper, [4])
    return fib(80), fib.cache_info().misses, helper.cache_parameters(), Model().size, spawned

print(*work.submit(double).result())
"""


def test_a_scripts_cached_helpers_travel(shared_box):
    said = output_of(shared_box, shared_box.script(CACHED))
    assert said == "23416728348467685 81 {'maxsize': 3, 'typed': True} 5 [55, 8]\n"
