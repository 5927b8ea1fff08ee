"""Pools on a real two-node Ray cluster."""

import re
import shutil
from pathlib import Path

import psutil

from tests.providers.contract import EngineContract, pilots
from tests.support.box import reason_code, until
from tests.support.components import torch_program
from tests.support.engines.ray import Ray

ENGINE = Ray


class TestRay(EngineContract):
    too_many_gpus = 3, "infeasible: no node has enough of GPU"


def test_a_wrong_token_is_refused(pool):
    said = pool.create(code=2, credentials={"token": "wrong"}).stderr
    assert ("token" in said.lower(), pool.admin.json("pool", "list")) == (True, [])


def test_with_a_node_removed_every_job_has_one_result_and_memory_is_enforced(pool):
    admin, ray = pool.admin, pool.engine
    pool.create(gpus=2, max_machines=2, memory="1G", gpu="A100")
    gate = admin.gate()
    jobs = admin.submit_array(4, *ray.rig.use_gpu(until=gate.path))
    until(lambda: len(ray.rig.holders()) == 4, "four jobs on GPUs")
    ray.order("remove 2,3")
    until(lambda: len(ray.rig.holders()) == 2 and len(pilots()) == 1, "that node's jobs to die")
    greedy = admin.submit(
        "--memory=50M", *admin.script("import time; x = b'x' * 2**28; time.sleep(600)")
    )
    gate.open()

    ends = [list(map(reason_code, admin.reach(job, "succeeded")["history"])) for job in jobs]
    assert sorted(ends, key=len) == [[None]] * 2 + [["worker_lost", None]] * 2
    assert reason_code(admin.finished(greedy)) == "memory_limit"
    pool.wait_until_empty()
    ray.order("add 2,3")


def test_torchrun_spans_both_nodes(pool):
    pool.create(gpus=2, max_machines=2, memory="4G", idle_limit="1s")
    shutil.copy(Path(__file__).parents[1] / "support/ddp.py", pool.admin.work)
    said = pool.admin.stoker("run", "-N2", "-G2", torch_program("torchrun"), "ddp.py").stdout
    assert (said.count("of 4 starts"), len(set(re.findall(r"loss ([\d.]+)", said)))) == (4, 1)
    pool.wait_until_empty()


def test_a_frozen_client_does_not_stall_scheduling(pool):
    pool.create()
    children = psutil.Process(pool.team.server.child.pid).children
    client = until(lambda: [p for p in children() if "ray_client" in str(p.cmdline())])[0]
    client.suspend()
    pool.team.worker("own")
    pool.admin.stoker("run", "true")
    client.resume()
