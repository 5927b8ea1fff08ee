"""How jobs end: by themselves, by a signal, by a limit, or by being cancelled."""

import os
import signal

import psutil
import pytest

from stoker.cli.describe import seconds_since_epoch
from tests.support.box import reason_code, until

ESCAPE_ARTIST = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open("pid.tmp", "w") as file:
            file.write(str(os.getpid()))
        os.rename("pid.tmp", "pid")
        time.sleep(600)
    os._exit(0)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
"""


@pytest.mark.parametrize("ending", ["cancel", "parent exits", "supervisor is killed"])
def test_a_grandchild_that_leaves_the_session_is_gone_before_the_gpu_is_reused(make_box, ending):
    box = make_box(gpus=1)
    gate = box.gate()
    first = box.submit("--grace", "0.5s", *box.script(ESCAPE_ARTIST), gate.path)
    [grandchild] = until(lambda: box.lines("pid"))
    look = f"grep -s State: /proc/{grandchild}/status | grep -v zombie; echo looked"
    second = box.submit("--priority", 1, look)

    if ending == "cancel":
        box.stoker("cancel", first)
    elif ending == "parent exits":
        gate.open()
    else:
        psutil.Process(box.reach(first, "running")["pid"]).parent().kill()

    box.finished(second)
    assert box.logs(second) == "looked\n"
    outcome = box.job(first)["history"][0]
    expected = {"cancel": "cancelled", "parent exits": None}.get(ending, "worker_lost")
    assert reason_code(outcome) == expected


def test_after_kill_9_of_a_job_the_next_starts_at_once(make_box):
    box = make_box(gpus=1, quiet_period="1h", sample_interval="1h")
    first = box.submit("--grace", "1h", *box.rig.use_gpu(mib=30000, seconds=600))
    second = box.submit(*box.rig.use_gpu(mib=30000))
    until(box.rig.holders)
    box.stoker("gpus")  # so that its latest reading shows the card full
    os.kill(box.job(first)["pid"], signal.SIGKILL)

    killed, successor = box.finished(first, second)
    assert (reason_code(killed), killed["signal"], killed["exit_code"]) == ("signal", 9, 137)
    assert successor["state"] == "succeeded"


def test_a_sigterm_handler_may_use_its_grace_to_write_a_checkpoint(box):
    saver = box.script("""
import os, signal, sys, time
def save(*_):
    with open("checkpoint", "w") as file:
        file.write("first half\\n")
        file.flush()
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.02)
        file.write("second half\\n")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(600)
""")
    gate = box.gate()
    job = box.submit("--grace", "5m", f"{saver[0]} {saver[1]} {gate.path}; echo not reached")
    until(lambda: box.logs(job))
    box.stoker("cancel", job)
    until(lambda: box.lines("checkpoint"))
    box.stoker("cancel", job)  # A second cancel sends no second signal.

    assert box.job(job)["state"] == "stopping"
    gate.open()
    assert box.finished(job)["state"] == "cancelled"
    assert box.lines("checkpoint") == ["first half", "second half"]
    assert "not reached" not in box.logs(job)


def test_sigkill_comes_only_after_the_whole_grace(box):
    job = box.submit("--grace", "1.5s", "trap '' TERM; echo ready; while :; do sleep 0.1; done")
    until(lambda: box.logs(job))
    box.stoker("cancel", job)

    ended = box.finished(job)
    asked = box.job(job)["events"][0]["at"]
    assert ended["signal"] == signal.SIGKILL
    assert seconds_since_epoch(ended["ended_at"]) - seconds_since_epoch(asked) >= 1.5


@pytest.mark.parametrize(("how", "state"), [("cancelled", "cancelled"), ("time_limit", "failed")])
def test_a_stopped_job_that_exits_zero_has_not_succeeded(box, how, state):
    limit = ["--time", "2s"] if how == "time_limit" else []
    job = box.submit(*limit, "trap 'exit 0' TERM; echo ready; sleep 600 & wait")
    dependant = box.submit("--after", job, "touch ran")
    if how == "cancelled":
        until(lambda: box.logs(job))
        box.stoker("cancel", job)

    job, dependant = box.finished(job, dependant)
    assert (job["state"], reason_code(job), job["exit_code"]) == (state, how, 0)
    assert (dependant["state"], reason_code(dependant)) == ("failed", "dependency_failed")
    assert not (box.work / "ran").exists()


def test_run_fails_for_a_job_that_exits_zero_at_its_time_limit(shared_box):
    run = shared_box.stoker("run", "--time", "1s", "trap 'exit 0' TERM; sleep 600 & wait", code=1)
    assert "was stopped at its time limit of 1s" in run.stderr


def test_a_suspended_job_still_gets_to_handle_sigterm(shared_box):
    job = shared_box.submit("--grace", "1h", "trap 'echo saved; exit' TERM; kill -STOP $$")
    process = psutil.Process(shared_box.reach(job, "running")["pid"])
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    shared_box.stoker("cancel", job)

    shared_box.finished(job)
    assert shared_box.logs(job) == "saved\n"


def test_retries_follow_any_failure_and_run_shows_every_attempt(shared_box):
    script = "echo try $STOKER_ATTEMPT; case $STOKER_ATTEMPT in 1) exit 3;; 2) sleep 600;; esac"
    run = shared_box.stoker("run", "--retries", 5, "--time", "2s", script)

    assert run.stdout == "try 1\ntry 2\ntry 3\n"
    job = shared_box.json("show")
    assert [reason_code(run) for run in job["history"]] == ["exit_code", "time_limit", None]
    assert shared_box.stoker("logs", "--attempt", 2).stdout == "try 2\n"
    assert shared_box.json("logs")[2] == {"attempt": 3, "output": "try 3\n"}
    assert "has had 3 attempts" in shared_box.stoker("logs", "--attempt", 4, code=2).stderr


def test_run_exits_with_128_plus_the_signal(shared_box):
    run = shared_box.stoker("run", "kill -SEGV $$", code=128 + signal.SIGSEGV)
    assert "SIGSEGV" in run.stderr


def test_a_requeued_job_saves_and_runs_again_with_no_retry_spent(box):
    job = box.submit("test -e saved && exit; trap 'touch saved' TERM; echo up; sleep 600 & wait")
    until(lambda: box.logs(job) == "up\n")
    assert box.json("requeue", job)["ids"] == [job]
    box.stoker("wait", job)
    first, second = box.json("show", job)["history"]
    assert (reason_code(first), second["exit_code"]) == ("requeued", 0)
    assert "Not running" in box.stoker("requeue", job).stderr


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_stop_with_a_deadline_cuts_the_grace_short(box, has_begun):
    script = "mkdir once || exit 0; trap 'touch asked' TERM; echo up; while :; do sleep 0.1; done"
    job = box.submit("--grace=1h", script)
    until(lambda: box.logs(job) == "up\n")
    if has_begun:
        box.stoker("requeue", job)
        until((box.work / "asked").exists)
    box.stoker("requeue", "--within=0s", job)
    box.stoker("wait", job)
    assert box.json("show", job)["history"][0]["exit_code"] == 128 + signal.SIGKILL
