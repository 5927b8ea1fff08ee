"""Stoker's own processes owe nothing to a user's shell, and a job owes nothing to the daemon's."""

import json
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import psutil
import pytest

import stoker
from tests.support.box import STOKER, until
from tests.support.components import need

LOOK = [
    sys.executable,
    "-Sc",
    "import os, resource as r; print([os.nice(0), sorted(os.sched_getaffinity(0)), "
    "*r.getrlimit(r.RLIMIT_NOFILE), os.sched_getscheduler(0)])",
]
CORES = sorted(os.sched_getaffinity(0))
NICENESS = os.nice(0)
MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def under(box, prefix, *arguments):
    child = box.start([*prefix.split(), STOKER, *arguments])
    printed, complaint = child.communicate()
    assert child.returncode == 0, complaint
    return printed


def look(box, prefix, *options):
    names = ("niceness", "cores", "soft", "hard", "policy")
    return dict(zip(names, json.loads(under(box, prefix, "run", *options, *LOOK)), strict=True))


@pytest.fixture
def last_core():
    return need(CORES[1:], "two cores")[-1]


@pytest.mark.parametrize("may_raise_priority", [True, False])
def test_each_job_has_its_own_submits_cores_and_niceness(box, last_core, may_raise_priority):
    plain = "" if may_raise_priority or os.geteuid() else "setpriv --bounding-set=-sys_nice"
    first = look(
        box, f"{plain} env STOKER_LOST_AFTER=77s taskset -c {last_core} nice -n 5 chrt -b 0"
    )
    assert (first["niceness"], first["cores"]) == (NICENESS + 5, [last_core])
    assert first["policy"] == os.SCHED_BATCH

    second = look(box, plain)
    assert (second["niceness"], second["policy"]) == (NICENESS, os.SCHED_OTHER)
    assert second["cores"] == CORES
    assert look(box, f"{plain} taskset -c {last_core}", "--cpus", 1)["cores"] == [last_core]
    server = psutil.Process(box.json("daemon", "status")["server_pid"])
    assert server.environ()["STOKER_LOST_AFTER"] == "77s"


@pytest.mark.parametrize(
    ("prefix", "command"), [("", ["daemon", "start"]), ("env SLURM_JOB_ID=7", ["ps"])]
)
def test_an_explicit_start_or_a_batch_job_binds_every_job(box, last_core, prefix, command):
    under(box, f"{prefix} taskset -c {last_core} nice -n 5", *command)
    for submit in ("", f"taskset -c {CORES[0]}"):
        seen = look(box, submit)
        assert (seen["niceness"], seen["cores"]) == (NICENESS + 5, [last_core])


def test_a_job_has_its_submits_limits_within_the_daemons_hard_ones(box):
    under(box, "prlimit --nofile=256:2048 --cpu=600:", "ps")
    assert look(box, "prlimit --nofile=1500:1800").items() >= {"soft": 1500, "hard": 1800}.items()
    assert look(box, "prlimit --nofile=4000:4000").items() >= {"soft": 2048, "hard": 2048}.items()
    for pid in box.json("daemon", "status")["pids"]:
        assert psutil.Process(pid).rlimit(resource.RLIMIT_CPU)[0] == resource.RLIM_INFINITY


def test_a_low_soft_limit_on_files_does_not_bound_the_number_of_jobs(box):
    under(box, "prlimit --nofile=64:", "daemon", "start", "--cpus", 80)
    jobs = box.submit_array(80, "-G0", "sleep", 600)
    until(lambda: [job["state"] for job in box.api.get("/jobs")] == ["running"] * len(jobs))


def test_the_shells_python_settings_reach_the_job_and_not_stoker(box):
    shadows = box.work / "shadows"
    shadows.mkdir()
    for name in ("typing_extensions", "pydantic", "rich", "pynvml", "tarfile", "ctypes"):
        (shadows / f"{name}.py").write_text("raise SystemExit('shadowed')")
    run = partial(box.stoker, env={"PYTHONPATH": str(shadows)})

    assert run("run", "-G2", "echo $PYTHONPATH").stdout == f"{shadows}\n"
    assert run("run", "--workspace=snapshot", "echo fine").stdout == "fine\n"
    assert "succeeded" in run("ps", "-a").stdout
    assert "2 GPUs" in run("doctor").stdout


def test_a_job_that_a_job_submits_takes_neither_its_rank_nor_its_limits(shared_box):
    ranks = "RANK=0 WORLD_SIZE=8 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=a MASTER_ADDR=b PET_NNODES=2"
    inner = f"{ranks} {STOKER} run --env NODE_RANK=3 env"
    run = shared_box.stoker("run", "--cpus", 1, "--vram", "4G", inner, env={"MKL_NUM_THREADS": "5"})

    seen = dict(line.partition("=")[::2] for line in run.stdout.splitlines())
    dropped = {pair.partition("=")[0] for pair in ranks.split()} | {"OMP_NUM_THREADS"}
    assert not [name for name in seen if name in dropped or name.startswith(("XLA_", "PYTORCH_"))]
    assert (seen["NODE_RANK"], seen["MKL_NUM_THREADS"]) == ("3", "5")


def test_a_rank_that_the_user_sets_by_hand_is_kept(shared_box):
    assert shared_box.stoker("run", "echo $RANK", env={"RANK": "0"}).stdout == "0\n"


@pytest.mark.parametrize("options", [[], ["--workspace=snapshot"]])
@pytest.mark.parametrize("folder", ["{}/gone/tmp", "/proc/gone"])
def test_a_tmpdir_that_is_gone_by_the_start_leaves_a_usable_one(
    shared_box, tmp_path, folder, options
):
    job = shared_box.submit(*options, "rm $(mktemp)", env={"TMPDIR": folder.format(tmp_path)})
    assert shared_box.finished(job)["state"] == "succeeded"


@pytest.mark.thorough
def test_an_installation_that_is_removed_under_the_daemon_is_named(box, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    shutil.copytree(Path(stoker.__file__).parent, packages / "stoker")
    (packages / "rest.pth").write_text(sysconfig.get_path("purelib"))
    assert box.start([venv / "bin/python", "-m", "stoker", "daemon", "start"]).wait() == 0
    shutil.rmtree(venv)

    cause = f"Stoker was removed or moved while it ran: {venv}"
    assert cause in box.stoker("doctor", code=1).stdout
    box.kill("worker")
    until(lambda: cause in Path(box.home.daemon_log).read_text())
    box.stoker("daemon", "stop")
    assert box.stoker("run", "echo fine").stdout == "fine\n"
