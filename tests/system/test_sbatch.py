"""Slurm scripts, run as they are written."""

import re
import sys

import pytest

from tests.support.box import reason_code, until
from tests.support.components import torch_program
from tests.system.test_distributed import LIGHTNING


def sbatch(box, body, *flags, header=(), arguments=()):
    lines = ["#!/bin/bash", *(f"#SBATCH {line}" for line in header), body]
    (box.work / "job.sh").write_text("\n".join(lines))
    return int(box.stoker("sbatch", "--parsable", *flags, "job.sh", *arguments).stdout)


def test_a_script_gets_its_request_variables_and_files_and_later_edits_do_not_reach_it(box):
    header = "--gres=gpu:2", "-J train", "-c 1", "-o %x-%j.out", "-e %x-%j.err", "-t 5"
    body = 'echo "$1" $SLURM_JOB_ID $SLURM_JOB_NAME $SLURM_GPUS_ON_NODE $SLURM_CPUS_PER_TASK\n'
    body += "scontrol show hostnames $SLURM_JOB_NODELIST; echo oops >&2; yes | head -1; exit 3"
    job = sbatch(box, body, "--hold", header=header, arguments=["a  b"])
    (box.work / "job.sh").write_text("exit 9")
    box.stoker("release", job)
    done = box.finished(job)
    assert (done["exit_code"], done["command"], done["gpus"]) == (3, ["job.sh", "a  b"], [0, 1])
    assert box.lines("train-1.out") == ["a  b 1 train 2 1", "127.0.0.1", "y"]
    assert (box.lines("train-1.err"), "oops" in box.logs(job)) == (["oops"], True)
    box.stoker("retry", job)
    box.finished(job)
    assert box.lines("train-1.err") == ["oops"] * 2


def test_a_dependency_on_an_array_waits_for_all_of_it(box):
    gate = box.gate()
    body = f"[ $SLURM_ARRAY_TASK_ID = 3 ] || {gate.shell}; echo $SLURM_ARRAY_JOB_ID"
    first = sbatch(box, body, header=["--array=3,5"])
    box.finished(first)
    said = box.stoker("sbatch", f"--dependency=afterok:{first}", "--wrap", "cat slurm-1_?.out")
    assert said.stdout == "Submitted batch job 3\n"
    box.waits_for(3, "dependency")
    gate.open()
    box.finished(3)
    assert box.lines("slurm-3.out") == ["1", "1"]


def test_a_script_saved_on_windows_or_piped_in_runs(box):
    (box.work / "job.sh").write_text("#!/bin/sh\r\n#SBATCH -o out\r\necho hi\r\n", "utf-8-sig")
    box.stoker("sbatch", "--wait", "job.sh")
    box.stoker("sbatch", "-W", input="#!/bin/sh\nexit 4", code=4)
    box.stoker("sbatch", "--wait", "--open-mode=append", "job.sh")
    assert box.lines("out") == ["hi", "hi"]
    assert "Begin it with" in box.stoker("sbatch", input="echo", code=2).stderr
    assert "--gres" in box.stoker("sbatch", "--help").stdout


def test_run_and_submit_point_a_slurm_user_to_sbatch(box):
    (box.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -G 2\n")
    assert "only with `stoker sbatch`" in box.stoker("run", "sh", "job.sh").stderr
    assert "Use -G N" in box.stoker("submit", "--gres=gpu:1", "true", code=2).stderr
    assert "Did you mean ps?" in box.stoker("squeue", code=2).stderr


def test_srun_starts_a_task_for_each_gpu(box):
    body = "srun -l sh -c 'echo $SLURM_LOCALID/$SLURM_NTASKS $CUDA_VISIBLE_DEVICES' | sort\n"
    body += "srun -n1 nothing-here; echo $?\n"
    body += "srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 7; exec sleep 600'"
    job = sbatch(box, body, header=["--ntasks-per-node=2", "--gpus-per-task=1"])
    assert box.finished(job)["exit_code"] == 143
    assert [line for line in box.lines("slurm-1.out") if not line.startswith("srun")] == [
        "0: 0/2 0",
        "1: 1/2 1",
        "2",
    ]


def test_srun_writes_its_own_files_and_takes_variables(box):
    body = "srun -o task-%2t.%j --export=ALL,X=1 sh -c 'echo $X; echo $SLURM_PROCID >&2'\n"
    box.finished(sbatch(box, body + "scancel $SLURM_JOB_ID", header=["-n2"]))
    assert sorted(box.lines("task-00.1")) == ["0", "1"]
    assert box.lines("task-01.1") == ["1", "1"]
    assert "runs under Stoker" in box.logs(1)


def test_a_script_that_requeues_itself_runs_again_though_it_exits_with_0(box):
    body = '[ "$SLURM_RESTART_COUNT" = 2 ] || scontrol requeue $SLURM_JOB_ID'
    jobs = [sbatch(box, body, "-t9", *flags) for flags in (["--continue=5"], ["--continue=1"], [])]
    assert [(job["state"], job["attempts"]) for job in box.finished(*jobs)] == [
        ("succeeded", 3),
        ("failed", 2),
        ("failed", 1),
    ]


@pytest.fixture
def ada(team):
    for number, name in enumerate("ab", 1):
        team.worker(name, f"--address=127.0.0.{number}")
    return team.user("ada")


def test_the_script_runs_once_and_its_srun_on_every_node(ada):
    body = """echo once; export TOKEN=$RANDOM; touch here
    nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
    srun bash -c 'echo $SLURM_NODEID $SLURM_PROCID $WORKER $((TOKEN - '$TOKEN')) $(ls job.sh)' |
        sort
    echo got $(srun --nodes=1 --ntasks=1 -w ${nodes[1]} printenv WORKER)
    srun -N1 -n1 -r1 sh -c 'exit 5'"""
    job = sbatch(ada, body, "-o/dev/null", header=["-N2", "--ntasks-per-node=2"])
    assert ada.finished(job)["exit_code"] == 5
    assert ada.stoker("logs", job, "--rank=0").stdout.splitlines()[:6] == [
        "once",
        *(f"{task // 2} {task} {'ab'[task // 2]} 0 job.sh" for task in range(4)),
        "got b",
    ]


@pytest.mark.thorough
def test_a_warning_and_a_cancel_reach_the_tasks_of_every_node(ada):
    (ada.work / "task.sh").write_text(
        f"trap 'touch {ada.work}/warned$WORKER' USR1\n"
        f"trap 'touch {ada.work}/saved$WORKER; exit' TERM\n"
        "echo up; while :; do sleep 0.1; done"
    )
    job = sbatch(ada, "srun bash task.sh", header=["-N2", "-t 120", "--signal=USR1@3600"])
    until(lambda: ada.logs(job).count("up") == 2)
    ada.stoker("update", job, "--time=3601s")
    until(lambda: len(list(ada.work.glob("warned?"))) == 2)
    ada.stoker("cancel", job)
    assert reason_code(ada.finished(job)) == "cancelled"
    assert len(list(ada.work.glob("saved?"))) == 2


@pytest.mark.thorough
def test_each_task_gets_one_sigterm(ada):
    (ada.work / "task.py").write_text(
        "import signal, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [15]), print('up', flush=True)\n"
        "signal.sigwait([15])\n"
        "print('again' if signal.sigtimedwait([15], 1) else 'once')"
    )
    job = sbatch(ada, f"srun {sys.executable} task.py", header=["-N2"])
    until(lambda: ada.logs(job).count("up") == 2)
    ada.stoker("cancel", job)
    ada.finished(job)
    assert ada.logs(job).count("once") == 2, ada.logs(job)


@pytest.mark.thorough
def test_steps_side_by_side_get_gpus_of_their_own_or_wait(ada):
    gate = ada.gate()
    step = (
        f'srun -N1 -n1 --gres=gpu:1 sh -c "echo on \\$WORKER\\$CUDA_VISIBLE_DEVICES; {gate.shell}"'
    )
    body = f"for n in 1 2 3 4 5; do {step} & done; wait; srun --gres=gpu:3 true"
    job = sbatch(ada, body, header=["-N2", "--gres=gpu:2"])
    places = until(lambda: len(found := re.findall(r"on (..)", ada.logs(job))) >= 4 and found)
    assert sorted(places) == ["a0", "a1", "b0", "b1"]
    gate.open()
    assert ada.finished(job)["exit_code"] == 1
    assert (len(re.findall(r"on [ab]\d", ada.logs(job))), "has 2 on" in ada.logs(job)) == (5, True)


BY_WHAT = """
print(f"is {run.global_rank} of {run.world_size} by {type(run.strategy.cluster_environment)}")
"""


@pytest.mark.thorough
def test_lightning_takes_it_for_slurm(ada):
    (ada.work / "train.py").write_text(LIGHTNING + BY_WHAT)
    body = f"srun {torch_program('python')} train.py"
    job = sbatch(ada, body, header=["--nodes=2", "--ntasks-per-node=2"])
    assert ada.finished(job)["state"] == "succeeded", ada.logs(job)
    assert sorted(re.findall(r"is (\d) of 4 by .*?SLURM", ada.logs(job))) == list("0123")
