"""`pause` and `resume`, and what they refuse."""

import shlex
import sys

import psutil
import pytest

import stoker
from tests.gpu.card import WORK
from tests.support.box import reason_code, until
from tests.support.cuda import add_cuda, add_frameworks, set_cuda_fault
from tests.support.pausing import MIB, Trainer, pausable
from tests.support.terminal import Terminal


@pytest.fixture
def box(make_box):
    return pausable(make_box(gpus=1))


def test_a_paused_job_lends_its_card_and_goes_on_as_it_was(box):
    long = Trainer(box).hold()
    pid = long.job["pid"]
    assert box.stoker("pause", long.id).stderr == "Paused job 1.\n"
    assert (long.job["state"], reason_code(long.job)) == ("paused", "paused")
    assert (long.is_frozen, long.is_on_its_gpu) == (True, False)
    assert [(gpu["state"], gpu["paused_jobs"]) for gpu in box.json("gpus")] == [("free", [1])]
    assert box.stoker("pause", long.id).stderr == "Already paused: job 1.\n"
    assert "is paused" in box.stoker("enter", long.id, "true", code=2).stderr

    whole, later = Trainer(box, mib=3500).hold(), Trainer(box)
    assert "waits for GPU 0" in box.stoker("resume", long.id).stderr
    assert box.json("resume", long.id) == {"ids": [1], "waiting": [1]}
    assert "in use by job 2" in box.stoker("why", long.id).stdout
    whole.finish()
    box.reach(long.id, "running")
    assert (long.job["pid"], long.is_on_its_gpu, later.job["state"]) == (pid, True, "queued")
    assert (long.finish(), later.finish(), box.rig.overlaps()) == ([None], [None], [])
    assert box.logs(long.id) == f"1: holding {MIB} MiB on [0]\n"
    assert "Not paused: job 1." in box.stoker("resume", long.id).stderr
    assert "it has ended" in box.stoker("pause", long.id, code=2).stderr


def test_its_clocks_stand_still(box):
    trainer = Trainer(box, "--time=1h", "--idle-limit=1h", util=0).hold()
    box.stoker("pause")
    ran_s, held = trainer.job["ran_s"], box.json("usage")[0]["gpu_hours_held"]
    limit_s = ran_s + 4
    box.stoker("update", f"--time={limit_s}s", f"--idle-limit={limit_s}s")
    until(lambda: trainer.job["paused_s"] > 5)
    assert (trainer.job["ran_s"], box.json("usage")[0]["gpu_hours_held"]) == (ran_s, held)
    box.stoker("resume")
    ended = box.finished(trainer.id)
    assert (reason_code(ended), ended["ran_s"] > limit_s - 0.5) == ("time_limit", True)
    assert box.json("usage", "--by=job")[0]["duration_s"] == pytest.approx(ended["ran_s"], abs=0.01)


def test_a_job_with_no_gpu_frees_its_cpus_and_keeps_its_port(make_box):
    box = make_box(gpus=None)
    box.stoker("daemon", "start", "--cpus=1")
    server = box.submit(sys.executable, "-um", "http.server", "0", "--bind=127.0.0.1")
    until(lambda: box.logs(server))
    job = stoker.Job(server, box.api)
    ports = job.processes()[0]["ports"]
    assert (job.pause(), job.pause()) == (True, False)
    assert box.stoker("run", "echo", "ran").stdout == "ran\n"
    assert [(one["state"], one["ports"]) for one in job.processes()] == [("T", ports)]
    assert job.resume()
    assert job.processes()[0]["state"] != "T"


def test_a_shell_does_not_notice_and_what_its_user_suspended_stays_so(box):
    terminal = Terminal(box, "shell", "--env=PS1=ready> ", env={"SHELL": "/bin/bash"})
    terminal.type("sleep 600 & until grep -q sleep /proc/$!/comm; do :; done; kill -STOP $!\r")
    terminal.run("echo $((6 * 7))x", "42x")
    terminal.run(f"{sys.executable} -c 'print(7 * 8, end=\"x\"); print(input().upper())'", "56x")
    box.stoker("pause", 1)
    terminal.wait_for("this job is paused. Resume it with: stoker resume 1")
    terminal.type("still here\r")
    box.stoker("resume", 1)
    terminal.wait_for("STILL HERE")
    states = {one["command"][0]: one["state"] for one in box.json("show", 1)["processes"]}
    assert states["sleep"] == "T"


@pytest.mark.thorough
@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
def test_its_vram_does_not_trip_its_memory_limit_which_holds_again_after(make_box, enforcement):
    box = pausable(make_box(gpus=1, enforcement=enforcement))
    trainer = Trainer(box, "--memory=100M", copies=1).hold()
    box.stoker("pause")
    assert psutil.Process(trainer.job["pid"]).memory_info().rss > MIB << 20
    box.stoker("resume")
    assert trainer.job["usage"]["memory_peak_bytes"] < 100 << 20
    box.spawn(
        "enter", trainer.id, sys.executable, "-c", "x = b'x' * (150 << 20); input()", stdin=-1
    )
    assert reason_code(box.finished(trainer.id)) == "memory_limit"


def refusal(box, *arguments):
    said = box.stoker("pause", *arguments, code=2).stderr
    assert box.job(1)["state"] == "running"
    return said


def test_what_is_not_known_to_be_safe_needs_force(make_box):
    box = pausable(make_box(gpus=2))
    both = Trainer(box, "-G2").hold()
    assert "it has 2 GPUs, and only a job with one" in refusal(box)
    box.stoker("pause", "--force")
    assert box.rig.holders() == []
    box.stoker("resume")
    assert both.finish() == [None]

    pair = Trainer(
        box, wrap=lambda command: [f"{shlex.join(command)} & {shlex.join(command)}; wait"]
    )
    pair.hold(attempts=2)
    said = box.stoker("pause", code=2).stderr
    assert ("it has 2 CUDA processes" in said, "add --force" in said) == (True, True)
    box.stoker("pause", "--force")
    box.stoker("resume")
    assert pair.finish() == [None]


def test_jax_is_not_paused_unless_forced_and_then_starts_again(box):
    gate, frameworks = box.gate(), add_frameworks(box.rig)
    variables = f"--env=PYTHONPATH={frameworks}", "--env=XLA_PYTHON_CLIENT_PREALLOCATE=false"
    command = sys.executable, WORK, "jax", "--gib=0.01", f"--until={gate.path}"
    job = box.submit("--preempt=pause", *variables, "--", *command)
    until(lambda: "ready" in box.logs(job))
    assert "it runs JAX" in refusal(box)
    urgent = box.submit("--priority=1", "true")
    until(lambda: "cannot be paused: it runs JAX" in box.stoker("why", urgent).stdout)
    box.stoker("cancel", urgent)

    box.stoker("pause", job, "--force", code=None)
    box.stoker("resume", job, code=None)
    gate.open()
    box.finished(job)
    broken, again = box.job(job)["history"]
    assert (reason_code(broken), again["reason"]) == ("resume_failed", None)


def test_too_little_memory_is_refused_whether_booked_or_real(make_box):
    box = pausable(make_box(gpus=1), card_mib=1 << 30)
    box.stoker("daemon", "start", "--memory=100M")
    Trainer(box, mib=1 << 29).hold()
    assert "of which only 100" in refusal(box)
    box.stoker("daemon", "start", "--memory=8000T")
    assert "would go into the machine's memory, which has" in refusal(box)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda rig: (rig.root / "libcuda.so.1").write_text(""), "cannot be loaded"),
        (lambda rig: add_cuda(rig, few_calls=True), "came with version 570"),
        (lambda rig: rig.set("driver", lock_error=801), "cuCheckpointProcessLock gave"),
        (lambda rig: rig.set("driver", stays=1), "was still on the GPU"),
        (lambda rig: set_cuda_fault(rig, "results"), "its data came back changed"),
    ],
)
def test_a_machine_that_fails_its_trial_pauses_no_gpu_job(box, fault, cause):
    fault(box.rig)
    assert cause in next(one for one in box.json("doctor") if one["check"] == "pausing")["message"]
    trainer = Trainer(box).hold()
    assert cause in refusal(box)
    assert (box.rig.ledger("checkpoint"), trainer.finish()) == ([], [None])


@pytest.mark.thorough
def test_a_full_card_has_no_room_for_the_trial_which_the_next_willing_job_gets_first(box):
    box.rig.set("gpu0", total_mib=2600)
    first = Trainer(box).hold()
    assert "waits for a card with 2 GiB free" in refusal(box)
    assert "no whole GPU is free" in box.stoker("doctor").stdout
    first.finish()
    box.stoker("pause", Trainer(box, "--preempt=pause").hold().id)


@pytest.mark.thorough
def test_a_trial_that_doctor_has_made_counts(box):
    box.rig.set("gpu0", total_mib=2600)
    assert "a trial on GPU 0 passed" in box.stoker("doctor").stdout
    box.stoker("pause", Trainer(box).hold().id)


def test_not_even_force_pauses_a_job_whose_processes_cannot_be_told(box):
    box.rig.set("driver", pid_shift=1 << 22)
    trainer = Trainer(box)
    until(lambda: box.logs(trainer.id))
    assert "does not show which of its processes" in refusal(box, "--force")


@pytest.mark.thorough
def test_it_does_not_come_back_beside_an_outsider_or_lose_its_card_to_another_stoker(box, make_box):
    trainer = Trainer(box).hold()
    box.stoker("pause")
    neighbour = make_box(rig=box.rig)
    theirs = neighbour.submit("true")
    neighbour.waits_for(theirs, "gpus_busy")
    outsider = box.outsider(0, mib=1500)
    box.stoker("resume")
    until(lambda: "outside Stoker" in box.stoker("why").stdout)
    assert not trainer.is_on_its_gpu
    outsider.kill()
    assert (trainer.finish(), neighbour.finished(theirs)["state"]) == ([None], "succeeded")


def test_only_its_owner_forces_a_pause(lab):
    job = lab.ada.submit("-G0", "sleep", "600")
    lab.ada.reach(job, "running")
    assert "is ada's" in lab.bo.stoker("pause", job, code=2).stderr
    assert "Only its owner may force" in lab.admin.stoker("pause", job, "--force", code=2).stderr
    assert lab.bo.json("pause", "--all") == {"ids": []}
    assert lab.admin.json("pause", "--user=ada") == {"ids": [job]}
    assert lab.ada.json("resume", "--all") == {"ids": [job], "waiting": []}
    assert [one["action"] for one in lab.admin.json("audit") if "job" in one["detail"]].count(
        "pause"
    ) == 1
