"""Hydra, submitit and joblib themselves, on the personal daemon and through a server."""

import json
import signal
import sysconfig

import pytest

from tests.support.box import PATIENCE_S, reason_code, until
from tests.support.components import torch_program


@pytest.fixture(params=["personal", "server"])
def ada(request):
    if request.param == "personal":
        box = request.getfixturevalue("box")
        box.stoker("daemon", "start")
        return box
    team = request.getfixturevalue("team")
    team.worker("a")
    return team.user("ada")


def run(box, source, *arguments, code=0):
    child = box.start([*box.script(source), *arguments])
    out, err = child.communicate(timeout=2 * PATIENCE_S)
    assert child.returncode == code, err
    return out + err


def jobs_of(box):
    return sorted(box.api.get("/jobs", finished=True), key=lambda job: job["id"])


def interrupt(box, source, *arguments, jobs):
    """Once they are all queued, and one runs."""
    child = box.start([*box.script(source), *arguments])
    until(lambda: len(jobs_of(box)) == jobs and "started" in box.logs(1))
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=PATIENCE_S)[1]
    return {job["state"] for job in box.finished(*range(1, jobs + 1))}


HYDRA = """
import dataclasses, os, time, hydra, stoker
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

@dataclasses.dataclass
class Model:
    width: int = 8
ConfigStore.instance().store(group="model", name="small", node=Model)

@hydra.main(config_path=".", config_name="train", version_base=None)
def train(config):
    print("started", flush=True)
    time.sleep(config.sleep)
    stoker.report(loss=1 / config.lr)
    own = HydraConfig.get()
    with open(f"{own.runtime.output_dir}/said", "w") as file:
        data = open(hydra.utils.to_absolute_path("data")).read()
        print(own.job.num, own.job.id, config.note, data, config.model.width, file=file)
        print(os.environ["CUDA_VISIBLE_DEVICES"], os.getenv("EXTRA"), file=file)

train()
"""
SWEEP = "-m", "hydra/launcher=stoker", "hydra.sweep.dir=runs"


def write_config(box, note="old"):
    text = f"defaults: [model: small, _self_]\nlr: 1\nsleep: 0\nnote: {note}"
    (box.work / "train.yaml").write_text(text)
    (box.work / "data").write_text("rows")


def test_a_hydra_sweep_is_one_submit_with_its_parameters_and_its_folders(ada):
    write_config(ada)
    options = "hydra.launcher.gpus=2", "hydra.launcher.hold=true", "+hydra.launcher.env.EXTRA=x"
    overrides = "lr=2,4", "model.width=16", "hydra.job.chdir=true"
    child = ada.start([*ada.script(HYDRA), *SWEEP, *options, *overrides])
    until(lambda: len(jobs_of(ada)) == 2)
    write_config(ada, note="edited")
    ada.stoker("release", "1-2")
    assert child.wait(PATIENCE_S) == 0, child.stderr.read()
    assert ada.lines("runs/1/said") == ["1 2 old rows 16", "0,1 x"]
    assert (ada.work / "runs/0/.hydra/config.yaml").exists()
    best = ada.json("results", "--sort=loss")[0]
    assert (best["parameters"], best["metrics"]) == (
        {"lr": "4", "model.width": "16"},
        {"loss": 0.25},
    )


@pytest.mark.thorough
def test_a_hydra_run_that_raises_fails_its_job_and_the_sweep_but_not_the_others(ada):
    write_config(ada)
    assert "ZeroDivisionError" in run(ada, HYDRA, *SWEEP, "lr=0,1", code=1)
    assert [job["state"] for job in jobs_of(ada)] == ["failed", "succeeded"]
    assert run(ada, HYDRA, *SWEEP, "hydra.launcher.time=5", code=1).startswith("stoker: time: ")
    leaving = HYDRA.replace("time.sleep(", "raise SystemExit(")
    assert ("HTTP" in run(ada, leaving, *SWEEP), ada.job(3)["state"]) == (False, "succeeded")


@pytest.mark.thorough
def test_ctrl_c_cancels_a_hydra_sweep(ada):
    write_config(ada)
    assert interrupt(ada, HYDRA, *SWEEP, "sleep=600", "lr=1,2,3", jobs=3) == {"cancelled"}


SUBMITIT = """
import os, pickle, sys, time, submitit
executor = submitit.AutoExecutor("logs/%j", cluster="stoker")
"""


def test_submitit_gives_results_errors_and_logs_as_it_does_on_slurm(ada):
    source = """
def divide(a, b):
    print("out"), print("err", file=sys.stderr)
    return a / b, submitit.JobEnvironment().job_id, os.environ["CUDA_VISIBLE_DEVICES"]

executor.update_parameters(gpus_per_node=2, timeout_min=9, slurm_partition="x", stoker_priority=-3)
good, bad = executor.map_array(divide, [6, 1], [3, 0])
assert pickle.loads(pickle.dumps(good)).result() == (2, "1", "0,1")
assert (good.stdout(), good.stderr(), good.state) == ("out\\n", "err\\n", "COMPLETED")
assert (type(bad.exception()).__name__, bad.state) == ("FailedJobError", "FAILED")
assert "ZeroDivisionError" in str(bad.exception()) and bad.submission().args == (1, 0)

executor.update_parameters(stoker_hold=True)
with executor.batch():
    held = [executor.submit(divide, 1, 1) for _ in range(2)]
assert (held[0].state, held[0].done()) == ("PENDING", False)
held[0].cancel()
assert "CANCELLED" in str(held[0].exception())
assert submitit.AutoExecutor.which() != "stoker"
"""
    run(ada, SUBMITIT + source)
    first, *_ = jobs = jobs_of(ada)
    assert [job["array_id"] for job in jobs] == [1, 1, 3, 3]
    assert (first["priority"], first["request"]["time_limit_s"]) == (-3, 540)
    assert ada.lines("logs/1/1_0_log.out") == ["out"]


@pytest.mark.parametrize(
    "waiting", ["jobs[0].result()", "list(submitit.helpers.as_completed(jobs))"]
)
def test_ctrl_c_cancels_submitits_jobs(box, waiting):
    box.stoker("daemon", "start")
    source = "slow = lambda: print('started', flush=True) or time.sleep(600)\n"
    source += f"jobs = executor.submit_array([slow] * 3)\n{waiting}"
    assert interrupt(box, SUBMITIT + source, jobs=3) == {"cancelled"}


@pytest.mark.thorough
def test_a_checkpointable_goes_on_after_its_time_limit_and_after_a_requeue(ada):
    source = """
class Count(submitit.helpers.Checkpointable):
    starts = 0
    def __call__(self):
        self.starts += 1
        print("start", self.starts, flush=True)
        time.sleep(600 * (self.starts < 3))
        return self.starts

executor = submitit.AutoExecutor("logs", cluster="stoker", stoker_signal_delay_s=3600)
executor.update_parameters(timeout_min=600)
print(executor.submit(Count()).result())
"""
    child = ada.start(ada.script(SUBMITIT + source))
    until(lambda: jobs_of(ada) and "start 1" in ada.logs(1))
    ada.stoker("requeue", 1)
    until(lambda: "start 2" in ada.logs(1))
    ada.stoker("update", 1, "--time=3601s")
    assert child.communicate(timeout=PATIENCE_S)[0] == "3\n"
    assert reason_code(ada.job(1)["history"][1]) == "time_limit"
    assert not list(ada.work.glob(".submitit/*/*"))


@pytest.fixture
def two_nodes(team):
    for number, name in enumerate("ab", 1):
        team.worker(name, f"--address=127.0.0.{number}", gpus=3)
    return team.user("ada")


@pytest.mark.thorough
def test_submitits_tasks_run_on_every_node_each_on_its_own_gpu(two_nodes):
    source = """
def where(failing):
    own = submitit.helpers.TorchDistributedEnvironment().export()
    assert own.rank != failing, "boom"
    time.sleep(600 * (failing >= 0))
    return own.rank, own.world_size, os.environ["WORKER"], os.environ["CUDA_VISIBLE_DEVICES"]

executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=2)
print(executor.submit(where, -1).results())
print(executor.submit(where, 3).exception())
"""
    two_nodes.reach(two_nodes.submit("--worker=a", "sleep 600"), "running")
    tasks, error = run(two_nodes, SUBMITIT + source).split("\n", 1)
    ranks, sizes, *places = zip(*eval(tasks), strict=True)
    assert (ranks, sizes) == ((0, 1, 2, 3), (4,) * 4)
    assert len({*zip(*places, strict=True)} - {("a", "0")}) == 4
    assert "boom" in error


@pytest.mark.thorough
def test_submitits_tasks_form_a_pytorch_group_where_stoker_is_not_installed(two_nodes, tmp_path):
    """The submitter borrows this Python's packages, and the jobs get only submitit."""
    packages = sysconfig.get_path("purelib")
    (tmp_path / "only").mkdir()
    (tmp_path / "only/submitit").symlink_to(f"{packages}/submitit")
    source = f"""
def total():
    import torch
    own = submitit.helpers.TorchDistributedEnvironment().export()
    torch.distributed.init_process_group("gloo")
    torch.distributed.all_reduce(ranks := torch.tensor(own.rank))
    torch.distributed.destroy_process_group()
    return int(ranks)

variables = dict(PYTHONPATH="{tmp_path}/only")
executor.update_parameters(nodes=2, tasks_per_node=2, stoker_env=variables)
print(executor.submit(total).results())
"""
    borrow = f"import site; site.addsitedir({packages!r})"
    _, script = two_nodes.script(borrow + SUBMITIT + source)
    out, err = two_nodes.start([torch_program("python"), script]).communicate()
    assert out == "[6, 6, 6, 6]\n", err


JOBLIB = """
import os, time, stoker
from joblib import Parallel, delayed, parallel_config
stoker.register_joblib()
def square(n):
    print("started", flush=True)
    time.sleep(600 * (n < 0))
    return n * n
"""


@pytest.mark.thorough
def test_joblib_returns_in_order_from_few_submits(ada):
    source = """
with parallel_config(backend="stoker", gpus=0):
    print(Parallel()(delayed(square)(n) for n in range(12)))
    print(sorted(Parallel(2, return_as="generator_unordered")(map(delayed(square), range(6)))))
"""
    first, second = run(ada, JOBLIB + source).splitlines()[:2]
    assert (json.loads(first), second) == ([n * n for n in range(12)], "[0, 1, 4, 9, 16, 25]")
    jobs = jobs_of(ada)
    assert len({job["array_id"] or job["id"] for job in jobs[:12]}) < 6
    assert (jobs[-1]["name"].startswith("square"), jobs[-1]["request"]["gpus"]) == (True, 0)


def test_joblib_raises_a_calls_own_error_and_cancels_the_rest(ada):
    source = "Parallel(backend='stoker')([delayed(square)(-1), delayed(square)('x')])"
    assert "TypeError: '<' not supported" in run(ada, JOBLIB + source, code=1)
    assert [job["state"] for job in ada.finished(1, 2)] == ["cancelled", "failed"]
    source = "Parallel(backend='stoker')([delayed(square)(__import__('threading').Lock())])"
    assert "cannot be pickled" in run(ada, JOBLIB + source, code=1)


def test_joblib_splits_calls_that_are_too_large_together(make_box):
    box = make_box(snapshot_limit="3M")
    source = "print(Parallel(backend='stoker')(delayed(len)(bytes(1 << 20)) for _ in range(5)))"
    assert str([1 << 20] * 5) in run(box, JOBLIB + source)


def test_ctrl_c_cancels_joblibs_jobs(ada):
    source = "Parallel(backend='stoker')(delayed(square)(-1) for _ in range(3))"
    assert interrupt(ada, JOBLIB + source, jobs=3) == {"cancelled"}


def test_hydra_and_submitit_do_not_load_the_client_for_those_who_do_not_use_it(box):
    source = """
import sys, submitit, hydra.core.plugins
submitit.AutoExecutor("logs", cluster="local"), hydra.core.plugins.Plugins.instance()
print(sorted({"stoker", "stoker.api.client", "pydantic", "httpx"} & sys.modules.keys()))
"""
    assert run(box, source) == "['stoker']\n"
