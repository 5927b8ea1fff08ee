"""Brief jobs that follow one another without the server, and all that must still hold."""

import signal
import time

import psutil
import pytest

from stoker.pidlock import holder
from tests.support.box import until

# Each says that it began. One waits if the test has made a gate for it.
JOB = "echo $STOKER_JOB_ID >>began; echo said; while [ -e gate$STOKER_JOB_ID ]; do sleep .01; done"


@pytest.fixture
def box(make_box):
    return make_box(gpus=1)


def start_chain(box, size=8, command=JOB):
    """Job 3 runs until `let_go`, with the rest behind it as its successors."""
    (box.work / "gate3").touch()
    jobs = box.submit_array(size, command)
    box.reach(3, "running")
    return jobs


def let_go(box):
    (box.work / "gate3").unlink()


def began(box):
    return list(map(int, box.lines("began")))


def test_they_start_in_order_with_no_server_and_each_has_its_own_record(box):
    def follows_without_the_server():
        (box.work / "began").unlink(missing_ok=True)
        jobs = box.submit_array(6, f"{JOB}; [ $STOKER_ARRAY_INDEX != 3 ] || {freeze}")
        until(lambda: server.status() == psutil.STATUS_STOPPED)
        frozen_at = time.monotonic()
        until(lambda: len(began(box)) == 6 or time.monotonic() > frozen_at + 3)
        has_followed = began(box) == jobs
        server.send_signal(signal.SIGCONT)
        done = box.finished(*jobs)
        assert {(job["state"], job["attempts"], *job["gpus"]) for job in done} == {
            ("succeeded", 1, 0)
        }
        assert ({box.logs(job) for job in jobs}, began(box)) == ({"said\n"}, jobs)
        return has_followed

    box.stoker("daemon", "start")
    server = psutil.Process(holder(box.home.server_lock))
    freeze = f"kill -STOP {server.pid}"
    until(follows_without_the_server)  # On a busy machine, a job may not count as brief.


def test_a_cancel_a_hold_a_move_and_a_higher_priority_are_honoured(box):
    jobs = start_chain(box)
    box.api.request("POST", "/jobs/cancel", {"ids": [4]})
    box.api.request("POST", "/jobs/hold", {"ids": [5]})
    box.stoker("move", 8, "--top")
    urgent = box.submit("--priority=1", JOB)
    let_go(box)
    box.finished(*jobs[5:], urgent)
    assert began(box) == [1, 2, 3, urgent, 8, 6, 7]


def test_none_starts_on_a_gpu_that_someone_has_taken_meanwhile(box):
    jobs = start_chain(box)
    outsider = box.outsider(0)
    until(lambda: box.api.get("/gpus")[0]["outside"])
    let_go(box)
    box.finished(3)
    box.waits_for(4, "outside_process")
    outsider.kill()
    box.finished(*jobs)
    assert began(box) == jobs


def test_a_failed_job_is_retried_in_its_turn(box):
    failing = f"{JOB}; [ $STOKER_JOB_ID$STOKER_ATTEMPT != 41 ]"
    box.finished(*box.submit_array(8, "--retries=1", failing))
    assert sorted(began(box)) == [1, 2, 3, 4, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("roles", [["server"], ["worker"], ["server", "worker"]], ids="+".join)
def test_each_runs_once_though_the_daemon_is_killed_again_and_again(make_box, roles):
    box = make_box(gpus=3)
    jobs = box.submit_array(400, "echo $STOKER_JOB_ID >>began")
    for mark in (50, 150, 250):
        until(lambda mark=mark: len(began(box)) >= mark)
        box.kill(*roles)
        box.stoker("daemon", "start")
    assert {job["state"] for job in box.finished(*jobs)} == {"succeeded"}
    assert sorted(began(box)) == jobs


def test_a_remote_workers_successors_send_their_logs_and_metrics(team):
    team.worker("a")
    script = """echo job $STOKER_JOB_ID; echo '{"loss": '$STOKER_JOB_ID'}' >$STOKER_METRICS"""
    jobs = team.admin.submit_array(40, "--workspace=path", script)
    done = team.admin.finished(*jobs)
    assert [team.admin.logs(job) for job in jobs[::9]] == [f"job {job}\n" for job in jobs[::9]]
    assert {job["state"] for job in done} == {"succeeded"}
    assert [row["metrics"]["loss"] for row in team.admin.json("results", "--sort=loss")] == jobs
