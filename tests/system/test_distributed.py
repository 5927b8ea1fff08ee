"""Real launchers, across workers that each have a network namespace of their own."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.box import reason_code, until
from tests.support.components import torch_program
from tests.support.network import Network

DDP = Path(__file__).parents[1] / "support/ddp.py"


class Cluster:
    def __init__(self, team, network, names):
        self.team, self.network, self.ada = team, network, team.user("ada")
        self.workers = {name: network.worker(name) for name in names}
        self.gate = self.ada.gate()
        shutil.copy(DDP, self.ada.work)

    def train(self, *flags):
        """Returns once all three ranks are halfway."""
        flags += ("-N3", "-G1", "--keep=checkpoint.pt", f"--env=GATE={self.gate.path}")
        job = self.ada.submit(*flags, torch_program("torchrun"), "ddp.py")
        until(lambda: self.ada.logs(job).count("at the gate") == 3, "every rank to be halfway")
        return job

    def losses(self, job):
        return re.findall(r"^\[\d] loss (\S+)$", self.ada.logs(job), re.MULTILINE)

    def check_nothing_is_left(self):
        for worker in self.workers.values():
            until(lambda w=worker: not [p for p in w.box.processes() if "ddp.py" in str(_words(p))])
        online = {w["name"] for w in self.ada.json("workers") if w["state"] == "online"}
        gpus = self.ada.json
        until(lambda: {g["state"] for g in gpus("gpus") if g["worker"] in online} == {"free"})


def _words(process):
    return process.as_dict(["cmdline"])["cmdline"] if process.is_running() else ""


@pytest.fixture
def cluster(make_team):
    team = make_team(lost_after="5s")
    with closing(Network(team)) as network:
        yield Cluster(team, network, "abcd")


@pytest.fixture(scope="module")
def loss(tmp_path_factory):
    """Of one process, without Stoker."""
    alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    script = f"ip link set lo up && exec {torch_program('python')} {DDP}"
    said = subprocess.check_output(
        ["unshare", "--net", "sh", "-c", script],
        env=os.environ | alone | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path_factory.mktemp("alone"),
        text=True,
    )
    return said.split()[-1]


@pytest.mark.thorough
def test_torchrun_matches_one_process_through_a_restart_of_the_server(cluster, loss):
    job = cluster.train()
    cluster.team.restart()
    cluster.workers["b"].kill()
    cluster.workers["b"].start()
    cluster.gate.open()
    done = cluster.ada.finished(job)
    assert done["reason"] is None, cluster.ada.logs(job)
    assert (done["attempts"], cluster.losses(job)) == (1, [loss] * 3)
    assert [node["address"] for node in cluster.ada.job(job)["nodes"]] == [
        cluster.workers[one["worker"]].address for one in done["placements"]
    ]
    cluster.check_nothing_is_left()


@pytest.mark.thorough
def test_a_killed_rank_is_named_and_the_retry_resumes_everywhere_without_its_node(cluster, loss):
    ada, job = cluster.ada, cluster.train("--retries=1")
    culprit = ada.job(job)["placements"][2]["worker"]
    os.kill(int(re.search(r"rank 2 of 3 .* pid (\d+)", ada.logs(job))[1]), signal.SIGKILL)
    done = ada.finished(job)
    first = ada.job(job)["history"][0]
    assert first["reason"]["message"].startswith(f"Failed at rank 2, on {culprit}: it exited")
    assert "Signal 9 (SIGKILL)" in first["reason"]["message"]
    assert (done["state"], cluster.losses(job)) == ("succeeded", [loss] * 3)
    assert ada.logs(job).count("starts at step 10") == 3
    assert culprit not in [one["worker"] for one in done["placements"]]
    cluster.check_nothing_is_left()


@pytest.mark.thorough
@pytest.mark.parametrize("timeout_s", [90, 3])
def test_a_lost_node_is_named_and_not_the_time_outs_that_follow(cluster, loss, timeout_s):
    ada, job = cluster.ada, cluster.train(f"--env=GATE_TIMEOUT={timeout_s}")
    lost = ada.job(job)["placements"][1]["worker"]
    cluster.network.unplug(lost)
    cluster.workers[lost].box.cut_power()
    done = ada.finished(job)
    first = ada.job(job)["history"][0]
    assert first["reason"]["message"].startswith(f"Failed at rank 1, on {lost}: it was lost")
    assert (done["state"], cluster.losses(job)) == ("succeeded", [loss] * 3)
    cluster.check_nothing_is_left()


@pytest.mark.thorough
def test_the_warning_reaches_every_rank_and_it_continues(cluster, loss):
    ada, job = cluster.ada, cluster.train("--time=2h", "--signal=USR1@1h", "--continue=1")
    ada.stoker("update", job, "--time=3601s")
    until(lambda: ada.job(job)["attempts"] == 2)
    ada.stoker("update", job, "--time=2h")
    assert ada.finished(job)["state"] == "succeeded", ada.logs(job)
    assert reason_code(ada.job(job)["history"][0]) == "time_limit"
    assert (ada.logs(job).count("sending SIGUSR1"), cluster.losses(job)) == (3, [loss] * 3)


def test_nodes_that_cannot_reach_each_other_are_named_and_others_are_tried(team):
    with closing(Network(team)) as network:
        ada, _, _ = team.user("ada"), network.worker("a"), network.worker("b")
        network.unplug("b")
        said = ada.stoker("run", "-N2", f"touch {ada.work}/ran", code=1).stderr
        assert re.search(r"b \(10.9.0.2\) cannot reach rank 0, a \(10.9.0.1\), on port \d+", said)
        assert ("--address" in said, (ada.work / "ran").exists()) == (True, False)
        network.worker("c")
        assert sorted(ada.stoker("run", "-N2", "echo $WORKER").stdout.split()[1::2]) == ["a", "c"]


def test_a_worker_refuses_an_interface_that_it_does_not_have(team):
    with closing(Network(team)) as network, pytest.raises(AssertionError, match="are: lo and eth0"):
        network.worker("a", address="ib0")


ACCELERATE = """
import os, accelerate
run = accelerate.Accelerator(cpu=True)
print(f"is {run.process_index} of {run.num_processes}", os.environ["MASTER_PORT"])
run.wait_for_everyone()
"""
LIGHTNING = """
import os, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.line(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
nodes = int(os.environ["STOKER_NODE_COUNT"])
run = lightning.Trainer(num_nodes=nodes, devices=2, strategy="ddp", max_steps=2, barebones=True)
run.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 1)))
print(f"is {run.global_rank} of {run.world_size}")
"""
JAX = """
import os, jax
env = os.environ
jax.distributed.initialize(
    f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}",
    int(env["STOKER_NODE_COUNT"]),
    int(env["STOKER_NODE_RANK"]),
)
print(f"is {jax.process_index()} of {jax.device_count()}")
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("source", "flags", "command", "processes"),
    [
        (ACCELERATE, "-N2 -G1", "accelerate launch", 2),
        (ACCELERATE, "-N2 -G2", "accelerate launch --multi_gpu", 4),
        (ACCELERATE, "-N2 -G0", "python -m accelerate.commands.launch --cpu", 2),
        (ACCELERATE, "-G2", "accelerate launch --multi_gpu --num_processes 2", 2),
        (LIGHTNING, "-N2 -G2", "python", 4),
        (JAX, "-N2 -G0", "python", 2),
    ],
    ids=["one each", "two each", "as a module", "one node", "lightning", "jax"],
)
def test_other_launchers_work_unchanged(team, source, flags, command, processes):
    with closing(Network(team)) as network:
        ada = team.user("ada")
        for name in "ab":  # as on a Slurm pool
            slurm = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "pool", "SLURM_PROCID": "0"}
            network.worker(name, env=slurm)
        (ada.work / "train.py").write_text(source)
        program, *words = command.split()
        flags = [*flags.split(), *["--env=GLOO_SOCKET_IFNAME=lo"] * ("-N" not in flags)]
        said = ada.stoker("run", *flags, torch_program(program), *words, "train.py").stdout
    assert sorted(re.findall(r"is (\d) of (\d)", said)) == [
        (str(rank), str(processes)) for rank in range(processes)
    ]
    assert "29500" not in said
