"""Crashes of the server, the worker and the whole machine."""

import os
import random
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest

from stoker.errors import StokerError
from stoker.pidlock import holder
from tests.support.box import kill_all, reason_code, remove_in_use, until
from tests.support.rig import is_alive


def test_kill_9_of_the_daemon_keeps_the_queue_and_adopts_running_jobs(make_box):
    box = make_box(gpus=3)
    gates = [box.gate() for _ in range(3)]
    running = [box.submit(f"{gate.shell}; echo done; exit {n}") for n, gate in enumerate(gates)]
    queued = box.submit_array(20, "true")
    box.stoker("move", queued[10], "--top")
    pids = [box.reach(job, "running")["pid"] for job in running]
    box.stoker("queue", "pause", "default")
    before = [(job["id"], job["state"]) for job in box.json("ps")]

    box.kill("server", "worker")
    assert box.json("daemon", "status")["running"] is False
    assert all(map(is_alive, pids))
    assert [(job["id"], job["state"]) for job in box.json("ps")] == before

    box.kill("server", "worker")
    gates[1].open()  # This one ends with no daemon to see it.
    until(lambda: not is_alive(pids[1]))
    box.stoker("queue", "resume", "default")
    gates[0].open()
    gates[2].open()

    ended = box.finished(*running)
    assert [(job["exit_code"], job["attempts"]) for job in ended] == [(0, 1), (1, 1), (2, 1)]
    assert [box.logs(job) for job in running] == ["done\n"] * 3
    box.stoker("wait", *queued)


@pytest.mark.thorough
def test_a_hundred_equal_jobs_start_in_order_also_after_a_restart(make_box):
    box = make_box(gpus=1)
    gate = box.gate()
    note = f"echo $STOKER_JOB_ID >> order; if [ $STOKER_JOB_ID = 30 ]; then {gate.shell}; fi"
    jobs = [job for _ in range(10) for job in box.submit_array(10, note)]
    until(lambda: len(box.lines("order")) == 30)
    box.kill("server", "worker")
    gate.open()

    box.stoker("wait", *jobs)
    assert box.lines("order") == [str(job) for job in range(1, 101)]


def test_a_reboot_requeues_the_job_without_spending_a_retry(box):
    script = (
        "echo $STOKER_ATTEMPT >> runs; case $STOKER_ATTEMPT in 1) exec sleep 600;; 2) exit 1;; esac"
    )
    job = box.submit("--retries", 1, script)
    until(lambda: box.lines("runs"))
    box.cut_power()

    box.stoker("wait", job)
    history = box.job(job)["history"]
    assert [reason_code(run) for run in history] == ["worker_lost", "exit_code", None]
    assert box.lines("runs") == ["1", "2", "3"]


def test_a_job_that_is_lost_four_times_fails_as_lost(box):
    job = box.submit("kill -9 $PPID")
    ended = box.finished(job)
    assert (ended["state"], reason_code(ended), ended["attempts"]) == ("failed", "worker_lost", 4)


def test_an_orderly_shutdown_is_no_fault_of_the_jobs(box):
    job = box.submit("[ $STOKER_ATTEMPT = 2 ] || exec sleep 600")
    process = psutil.Process(box.reach(job, "running")["pid"])
    supervisor = process.parent()
    supervisor.suspend()  # so that the job is sure to die first, as it may under systemd
    process.terminate()
    supervisor.terminate()
    supervisor.resume()

    assert box.finished(job)["state"] == "succeeded"
    assert "as at a shutdown" in box.job(job)["history"][0]["reason"]["message"]


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_kill_9_at_any_moment_loses_no_job_and_runs_none_twice(make_box, seed):
    box, chance = make_box(gpus=3), random.Random(seed)
    box.stoker("daemon", "start")
    script = "n=$STOKER_JOB_ID; echo $n >> runs; sleep 0.0$((RANDOM % 9)); exit $((n % 7))"
    acknowledged, done = [], threading.Event()

    def keep_submitting():
        while not done.is_set():
            acknowledged.extend(box.submit_array(3, script))
            until(lambda: done.is_set() or len(acknowledged) < len(box.lines("runs")) + 30)

    submitter = threading.Thread(target=keep_submitting)
    submitter.start()
    try:
        for _ in range(8):
            goal = len(box.lines("runs")) + chance.randint(1, 8)
            until(lambda goal=goal: len(box.lines("runs")) >= goal)
            roles = chance.choice([["server"], ["worker"], ["server", "worker"]])
            box.kill(*roles)
            if len(roles) == 2:
                box.stoker("ps")  # Only a command revives both, and the submitter may be resting.
    finally:
        done.set()
        submitter.join()

    box.stoker("wait", *acknowledged, code=1)
    jobs = box.json("ps", "-a")
    assert [job["id"] for job in jobs] == acknowledged
    assert Counter(box.lines("runs")) == Counter(map(str, acknowledged))
    assert all((job["exit_code"], job["attempts"]) == (job["id"] % 7, 1) for job in jobs)


@pytest.mark.thorough
@pytest.mark.parametrize("role", ["server", "worker"])
def test_each_half_of_the_daemon_revives_the_other_with_no_command(make_box, role):
    box = make_box(gpus=1)
    gate = box.gate()
    box.submit(gate.shell)
    box.submit("echo ran > second")
    box.kill(role)
    gate.open()
    assert until(lambda: box.lines("second")) == ["ran"]


def test_helpers_of_the_worker_are_replaced_when_they_die(box):
    box.stoker("run", "true")
    helpers = psutil.Process(holder(box.home.worker_lock)).children()
    assert len(helpers) == 2, "the fork server and the probe"
    kill_all([p.pid for helper in helpers for p in (helper, *helper.children())])
    assert box.stoker("run", "echo $STOKER_ATTEMPT").stdout == "1\n"


@pytest.mark.thorough
def test_run_shows_each_line_once_across_a_crash_and_a_stop(box):
    gates = [box.gate(), box.gate()]
    run = box.spawn("run", f"echo a; {gates[0].shell}; echo b; {gates[1].shell}; echo c; exit 4")
    assert run.stdout.readline() == "a\n"
    box.kill("server", "worker")
    gates[0].open()
    assert run.stdout.readline() == "b\n"

    box.stoker("daemon", "stop")
    until(lambda: "was stopped" in run.stderr.readline())
    assert box.json("daemon", "status")["running"] is False, "`run` must not undo a stop"
    gates[1].open()
    box.stoker("daemon", "start")

    assert run.stdout.read() == "c\n"
    assert run.wait() == 4


def test_time_limits_and_cancels_hold_while_the_daemon_is_away(box):
    limited, cancelled = box.submit("--time", "2s", "sleep", 600), box.submit("sleep", 600)
    box.reach(cancelled, "running")
    pid = until(lambda: box.job(limited)["pid"])
    os.kill(holder(box.home.worker_lock), signal.SIGSTOP)
    box.stoker("cancel", cancelled)
    box.kill("server", "worker")
    until(lambda: not is_alive(pid))

    box.stoker("wait", limited, cancelled, code=1)
    assert [reason_code(box.job(job)) for job in (limited, cancelled)] == [
        "time_limit",
        "cancelled",
    ]


def test_a_repeated_submit_adds_nothing_even_after_a_restart(box):
    box.stoker("daemon", "start")
    body = {"command": ["true"], "workspace": {"path": "/"}, "key": "once", "array": [5, 6]}
    assert box.api.request("POST", "/jobs", body)["ids"] == [1, 2]
    box.kill("server")
    box.stoker("wait", "1-2")
    assert box.api.request("POST", "/jobs", body)["ids"] == [1, 2]
    assert len(box.json("ps", "-a")) == 2


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], stderr=subprocess.DEVNULL
    )
    if mount.returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_drops_log_bytes_but_no_job_or_exit_code(small_disk, make_box):
    box = make_box(home=small_disk / "home")
    gate = box.gate()
    job = box.submit(f"echo head; {gate.shell}; head -c 1000000 /dev/zero; exit 5")
    pid = box.reach(job, "running")["pid"]
    until(lambda: box.logs(job))
    filler = small_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))

    with pytest.raises(StokerError, match="nothing was changed"):
        box.api.request(
            "POST",
            "/jobs",
            {"command": ["true"], "workspace": {"path": "/"}, "array": [*range(9000)]},
        )
    gate.open()
    until(lambda: not is_alive(pid))
    until(lambda: any(Path(box.home.spool).glob("*/exit")) or box.job(job)["ended_at"])
    filler.unlink()

    assert box.finished(job)["exit_code"] == 5
    assert box.logs(job).startswith("head\n")
    assert box.stoker("run", "echo $STOKER_JOB_ID").stdout == "2\n"


def test_a_daemon_whose_home_is_deleted_ends_itself(box):
    pids = box.json("daemon", "start")["pids"]
    remove_in_use(box.home.root)
    until(lambda: not any(map(is_alive, pids)))
    assert not os.path.exists(box.home.root)
