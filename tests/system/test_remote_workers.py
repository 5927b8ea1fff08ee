"""Workers that dial in, and what happens when they or their links fail."""

import json
import signal
import sys

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from stoker.cli.describe import seconds_since_epoch
from stoker.protocol.worker import PATH
from tests.support.box import reason_code, until


def test_jobs_go_by_queue_and_label_and_their_output_comes_back_live(team):
    team.admin.stoker("queue", "create", "big")
    team.worker("a", "--label", "rack=1")
    team.worker("b", "--queue", "big", "--queue", "default", "--label", "rack=2", gpus=4)
    ada = team.user("ada")
    for flags, worker in (
        ("-qbig", "b"),
        ("--label=rack=1", "a"),
        ("--label=rack=2", "b"),
        ("-G4", "b"),
    ):
        assert ada.stoker("run", flags, "echo $WORKER").stdout == f"{worker}\n"
    assert "labelled rack=3" in ada.stoker("submit", "--label=rack=3", "true", code=2).stderr
    assert [w["queues"] for w in ada.json("workers")] == [["default"], ["big", "default"]]

    gate = team.admin.gate()
    run = ada.spawn("run", f"echo one; {gate.shell}; echo two >&2; exit 7")
    assert run.stdout.readline() == "one\n"
    gate.open()
    out, err = run.communicate()
    assert (out, "two\n" in err, run.returncode) == ("", True, 7)


def test_a_large_log_is_whole_on_the_server_once_the_job_has_ended(lab):
    job = lab.ada.finished(lab.ada.submit("seq", 2_000_000))
    expected = "".join(f"{n}\n" for n in range(1, 2_000_001))
    is_whole = lab.ada.logs(job["id"]) == expected
    assert is_whole


@pytest.mark.thorough
def test_draining_lets_running_work_end_and_starts_nothing(team):
    team.worker("a")
    ada, gate = team.user("ada"), team.admin.gate()
    team.admin.stoker("drain", "a:0")
    running = ada.reach(ada.submit(gate.shell), "running")
    team.admin.stoker("drain", "a")
    waiting = ada.submit("-G0", "true")
    gate.open()

    assert (running["gpus"], ada.finished(running["id"])["state"]) == ([1], "succeeded")
    assert ada.waits_for(waiting, "no_worker")["attempts"] == 0
    team.admin.stoker("undrain", "a")
    ada.stoker("wait", waiting)


def test_through_a_cut_link_a_job_runs_once_and_its_log_is_whole(make_team):
    team = make_team(lost_after="2s")
    relay, gate, ran = team.relay(), team.admin.gate(), team.admin.work / "ran"
    team.worker("a", url=relay.url)
    team.worker("b")
    ada = team.user("ada")
    job = ada.submit("--worker=a", f"seq 1 500; {gate.shell}; seq 501 99999; echo >>{ran}")
    until(lambda: "500\n" in ada.logs(job))
    relay.cut()
    gate.open()
    until(ran.exists)
    assert "silent for" in until(lambda: ada.job(job)["reason"])["message"]
    assert (team.state_of("a"), ada.job(job)["state"]) == ("unreachable", "running")
    relay.mend()

    ended = ada.finished(job)
    assert (ended["state"], ended["attempts"], ran.read_text()) == ("succeeded", 1, "\n")
    is_whole = ada.logs(job).split() == list(map(str, range(1, 100_000)))
    assert is_whole


@pytest.mark.thorough
@pytest.mark.parametrize("stale_one_ends_by_itself", [False, True])
def test_after_a_requeue_the_stale_attempt_is_stopped_and_its_result_refused(
    make_team, stale_one_ends_by_itself
):
    team = make_team(lost_after="2s")
    relay, ada = team.relay(), team.user("ada")
    first = team.worker("a", url=relay.url, gpus=1)
    old, new = team.admin.gate(), team.admin.gate()
    script = f"if [ $STOKER_ATTEMPT = 1 ]; then {old.shell}; else {new.shell}; exit 3; fi"
    job = ada.reach(ada.submit("--on-lost=requeue", script), "running")["id"]
    team.worker("b")
    relay.cut()
    until(lambda: ada.job(job)["worker"] == "b")
    if stale_one_ends_by_itself:
        old.open()
    relay.mend()

    ada.stoker("run", "--worker=a", "true")
    until(lambda: not list(first.box.work.parent.glob("home/worker-a/spool/*")))
    assert ada.reach(job, "running")["worker"] == "b"
    new.open()
    assert ada.finished(job)["exit_code"] == 3
    assert [reason_code(run) for run in ada.job(job)["history"]] == ["worker_lost", "exit_code"]


def test_a_followed_job_outlives_a_restart_of_its_server_and_of_its_worker(team):
    worker, ada, gate = team.worker("a"), team.user("ada"), team.admin.gate()
    run = ada.spawn("run", f"echo before; {gate.shell}; echo after; exit 5")
    assert run.stdout.readline() == "before\n"
    worker.kill()
    team.restart()
    gate.open()
    worker.start()
    assert (run.stdout.read(), run.wait(), ada.job(1)["attempts"]) == ("after\n", 5, 1)


def test_a_reboot_or_forgetting_a_worker_requeues_its_job_without_spending_a_retry(team):
    worker, ada = team.worker("a"), team.user("ada")
    job = ada.submit("echo up; [ $STOKER_ATTEMPT = 3 ] || sleep 600")

    def cut_power_during(attempt):
        until(lambda: ada.logs(job).count("up\n") == attempt)
        worker.box.cut_power()

    cut_power_during(1)
    worker.start()
    cut_power_during(2)
    team.worker("b")
    until(lambda: team.state_of("a") == "unreachable")
    team.admin.stoker("forget", "a")
    assert ada.finished(job)["state"] == "succeeded"
    team.restart()
    assert [worker["name"] for worker in ada.json("workers")] == ["b"]


@pytest.mark.parametrize("offset_s", [-600, 600])
def test_a_worker_whose_clock_is_off_stays_healthy_and_no_duration_is_negative(
    team, tmp_path, offset_s
):
    clock = f"import time; real = time.time; time.time = lambda: real() + {offset_s}"
    (tmp_path / "sitecustomize.py").write_text(clock)
    team.worker("a", env={"PYTHONPATH": str(tmp_path)})
    ada = team.user("ada")
    job = ada.finished(
        ada.submit(sys.executable, "-c", "import time; print(time.time()); time.sleep(1)")
    )

    submitted, started, ended = (
        seconds_since_epoch(job[f"{e}_at"]) for e in ("submitted", "started", "ended")
    )
    assert float(ada.logs(job["id"])) == pytest.approx(started + offset_s, abs=100)
    assert submitted <= started < ended < submitted + 100
    assert team.state_of("a") == "online"


@pytest.mark.thorough
def test_a_worker_that_fails_every_start_is_set_aside_but_a_typo_counts_against_none(team):
    team.worker("bad", gpus=1, env={"PATH": "/nonexistent"})
    team.worker("good", gpus=2)
    ada = team.user("ada")
    typos = ada.finished(*ada.submit_array(8, "pyhton", "train.py"))
    assert {reason_code(job) for job in typos} == {"start_failed"}
    assert [team.state_of(name) for name in ("bad", "good")] == ["online"] * 2

    ada.stoker("wait", *ada.submit_array(12, "sleep", 0))
    bad, good = ada.json("workers")
    assert (bad["state"], good["state"]) == ("draining", "online")
    assert "'sleep' was not found" in bad["problem"]
    team.admin.stoker("undrain", "bad")
    assert team.state_of("bad") == "online"


@pytest.mark.thorough
def test_a_newcomer_takes_the_next_gpu_and_is_told_when_that_will_be(team):
    team.worker("a", gpus=1)
    ada, bo, gate = team.user("ada"), team.user("bo"), team.admin.gate()
    flood = ada.submit_array(
        1000, "--time=2h", f"[ $STOKER_ARRAY_INDEX = 1 ] || sleep 600; {gate.shell}"
    )
    ada.reach(flood[0], "running")
    job = bo.submit("true")
    assert "Estimated start: in about" in bo.stoker("why").stdout
    assert "No estimate" in ada.stoker("why", flood[-1]).stdout
    assert bo.json("ps", "--limit", 2)[1]["id"] == job
    gate.open()
    bo.stoker("wait", job)


def test_another_protocol_is_named_and_garbage_harms_nothing(lab):
    headers = {"Authorization": f"Bearer {lab.token('other', 'worker')}"}

    def closing_words(message):
        with connect(
            f"ws://127.0.0.1:{lab.port}{PATH}", additional_headers=headers, proxy=None
        ) as link:
            link.send(message)
            with pytest.raises(ConnectionClosed) as closed:
                link.recv()
        return str(closed.value)

    assert "protocol 99, and the server 2" in closing_words(json.dumps({"version": 99}))
    for garbage in ("", "[]", '{"version": 2}', b"\xff"):
        closing_words(garbage)
    lab.ada.stoker("run", "true")


def test_a_name_in_use_or_anothers_name_is_refused_with_the_cause(lab, make_box):
    box = make_box()

    def refusal(token):
        flags = ("--server", lab.url, "--name", "a", "--token", token)
        return box.stoker("worker", *flags, code=2).stderr

    assert "Another worker named a is connected" in refusal(lab.a.box.env["STOKER_TOKEN"])
    assert "belongs to another token" in refusal(lab.token("thief", "worker"))
    assert "needs a worker's token" in refusal(lab.ada.token)
    assert "does not accept this worker's token" in refusal("stoker_wrong")
    assert lab.state_of("a") == "online"


def test_a_server_that_is_down_is_an_error_and_no_daemon_takes_its_place(team):
    ada = team.user("ada")
    team.server.child.send_signal(signal.SIGINT)
    team.server.child.wait()
    assert "cannot be reached" in ada.stoker("ps", code=1).stderr
    assert "Start it with `stoker server`" in team.admin.stoker("submit", "true", code=1).stderr
    assert not team.admin.processes()
