"""Homes that are cloned, and databases that are lost or put back."""

import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from stoker.model.reports import AttemptReport, Phase
from tests.support.box import reason_code, until
from tests.support.rig import is_alive


def copy_home(source, target):
    """Tries again when a draft goes away under `cp`, as those of a live home do."""
    until(lambda: subprocess.run(["cp", "-aT", source, target]).returncode == 0)


def clone(box, make_box, **options):
    other = make_box(**options)
    copy_home(box.home.root, other.home.root)
    return other


@pytest.mark.thorough
def test_a_clone_of_a_worker_is_refused_whether_the_original_is_there_or_away(team, make_box):
    worker, ada, gate = team.worker("a"), team.user("ada"), team.admin.gate()
    job = ada.reach(ada.submit(gate.shell), "running")
    twin = clone(worker.box, make_box)
    flags = ("--server", team.url, "--name=a", "--token", worker.box.env["STOKER_TOKEN"])

    refusal = twin.stoker("worker", *flags, code=2).stderr
    assert "is a copy of the other's. Give this one another --name" in refusal
    worker.child.send_signal(signal.SIGSTOP)
    assert "may still be running job 1" in twin.stoker("worker", *flags, code=2).stderr
    worker.kill()
    assert "stoker forget a" in twin.stoker("worker", *flags, code=2).stderr

    assert is_alive(job["pid"])
    worker.start()
    gate.open()
    ended = ada.finished(job["id"])
    assert (ended["state"], ended["attempts"]) == ("succeeded", 1)


def test_a_worker_that_restarts_is_let_in_past_its_own_dead_connection(team):
    relay = team.relay()
    worker = team.worker("a", url=relay.url)
    relay.cut()
    worker.kill()
    team.run(worker.box, "worker", "--server", team.url, "--name=a").wait_to_say("Connected")
    team.user("ada").stoker("run", "true")


def test_a_clone_of_a_daemon_neither_ends_nor_repeats_the_originals_jobs(make_box):
    box = make_box(gpus=1)
    gate = box.gate()
    running, waiting = box.submit_array(2, f"echo $STOKER_JOB_ID >>runs; {gate.shell}")
    box.reach(running, "running")
    twin = clone(box, make_box, gpus=2)
    twin.stoker("daemon", "start")

    assert "that this is a copy of" in twin.finished(running)["reason"]["message"]
    assert twin.job(waiting)["state"] == "held"
    gate.open()
    assert [job["state"] for job in box.finished(running, waiting)] == ["succeeded"] * 2
    assert box.lines("runs") == ["1", "2"]


def test_a_home_that_is_put_back_from_a_copy_still_follows_and_cancels_its_jobs(box):
    gate, home = box.gate(), Path(box.home.root)
    jobs = [box.submit(f"{gate.shell}; exit 4"), box.submit("sleep 600")]
    assert all(box.reach(job, "running") for job in jobs)
    box.stoker("daemon", "stop")
    copy_home(home, f"{home}.copy")
    shutil.rmtree(home)
    Path(f"{home}.copy").rename(home)

    box.stoker("cancel", jobs[1])
    gate.open()
    ends = [(reason_code(job), job["attempts"]) for job in box.finished(*jobs)]
    assert ends == [("exit_code", 1), ("cancelled", 1)]


def test_an_idle_server_saves_the_jobs_that_only_a_deleted_write_ahead_log_holds(box):
    job, log = box.submit("--hold", "true"), Path(f"{box.home.database}-wal")
    log.unlink()
    until(log.exists)
    box.kill("server", "worker")
    assert [one["id"] for one in box.json("ps")] == [job]


@pytest.mark.thorough
def test_a_deleted_database_refuses_submits_and_its_successor_reuses_no_id(make_box):
    box = make_box(gpus=1)
    gate = box.gate()
    old = box.reach(box.submit(f"echo old; {gate.shell}; touch finished"), "running")
    held = box.submit("--hold", "true")
    Path(box.home.database).unlink()
    refusal = box.stoker("submit", "true", code=1).stderr
    assert ("was deleted" in refusal, "stoker.db.rescued" in refusal) == (True, True)
    box.stoker("daemon", "stop")

    new = box.submit("echo new")
    assert (new, is_alive(old["pid"])) == (held + 1, True)
    box.waits_for(new, "gpus_busy")
    gate.open()
    box.finished(new)
    assert (box.logs(new), (box.work / "finished").exists()) == ("new\n", True)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_teams_new_database_shows_no_old_files_and_takes_its_busy_worker_back(
    make_team, tmp_path, request, kind
):
    def database():
        return request.getfixturevalue("postgres").new_database() if kind == "postgres" else ""

    team = make_team(database_url=database(), data_dir=str(tmp_path / "data"))
    worker, ada, gate = team.worker("a", gpus=1), team.user("ada"), team.admin.gate()
    ada.stoker("run", "--keep=out", "echo private | tee out")
    old = ada.reach(ada.submit(gate.shell), "running")
    worker.kill()
    team.server.kill()
    Path(team.admin.home.database).unlink(missing_ok=True)
    (tmp_path / "data/last-job-id").unlink()  # The released version kept none.
    team.admin.env["STOKER_DATABASE_URL"] = database()
    team.server.start()
    team.server.wait_to_say("Listening")

    bo = team.user("bo")
    first = bo.submit("--hold", "true")
    assert (first > 1, bo.logs(first)) == (True, "")
    bo.stoker("fetch", first, code=2)
    worker.box.env["STOKER_TOKEN"] = team.token("a", "worker")
    worker.start()
    bo.stoker("release", first)
    bo.waits_for(first, "gpus_busy")
    assert is_alive(old["pid"])
    gate.open()
    assert bo.finished(first)["state"] == "succeeded"


@pytest.mark.thorough
def test_after_a_restore_a_job_whose_id_is_given_again_is_left_to_finish(team, make_box, tmp_path):
    worker, ada, bo = team.worker("a"), team.user("ada"), team.user("bo")
    team.admin.stoker("backup", backup := tmp_path / "backup.tar.gz")
    gate, finished = team.admin.gate(), tmp_path / "finished"
    script = f"echo private; {gate.shell}; echo private | tee out {finished}"
    old = ada.reach(ada.submit("--keep=out", script), "running")
    worker.kill()
    team.server.kill()
    restored = make_box(gpus=None)
    restored.stoker("restore", backup)
    team.run(restored, "server", "--port", team.port).wait_to_say("Listening")

    new = bo.submit("echo new")
    worker.start()
    ended = bo.finished(new)
    assert (new, ended["state"], ended["gpus"] != old["gpus"]) == (old["id"], "succeeded", True)
    assert "earlier job 1 (echo) that the server has lost, under pid" in " ".join(
        restored.stoker("gpus").stdout.split()
    )
    worker.kill()  # It reports the old one again, now that the new one is over.
    worker.start()
    worker.wait_to_say("Connected")
    gate.open()
    until(lambda: not list(Path(worker.box.home.root).glob("*/spool/*")))
    assert (finished.exists(), bo.logs(new)) == (True, "new\n")
    assert not list(Path(restored.home.root).glob("kept/*"))


@pytest.mark.thorough
def test_a_job_that_an_older_database_runs_again_has_a_log_of_its_own(team, tmp_path):
    team.worker("a")
    ada, home = team.user("ada"), team.admin.home
    job = ada.submit("--hold", f"cat {tmp_path}/words")
    team.server.kill()
    saved = {path: path.read_bytes() for path in Path(home.root).glob("stoker.db*")}
    for words in ("the first run's output\n", "second\n"):
        (tmp_path / "words").write_text(words)
        for path, content in saved.items():
            path.write_bytes(content)
        team.server.start()
        team.server.wait_to_say("Listening")
        ada.stoker("release", job)
        ada.finished(job)
        assert ada.logs(job) == words
        until(lambda: not list(tmp_path.glob("*/home/worker-a/spool/*")))
        team.server.kill()


@pytest.mark.parametrize("how", ["mv", "cp -a"])
def test_a_job_whose_home_is_moved_under_it_does_not_run_again(box, make_box, how):
    gate = box.gate()
    job = box.reach(box.submit(f"echo ran >> runs; {gate.shell}; exit 7"), "running")
    box.stoker("daemon", "stop")
    moved = make_box(rig=box.rig)
    subprocess.run([*how.split(), box.home.root, moved.home.root], check=True)
    shutil.rmtree(box.home.root, ignore_errors=True)
    moved.stoker("ps")
    gate.open()

    ended = moved.finished(job["id"])
    expected = (7, "exit_code") if how == "mv" else (None, "worker_lost")
    assert (ended["exit_code"], reason_code(ended), box.lines("runs")) == (*expected, ["ran"])


def test_a_backup_that_is_restored_beside_its_daemon_holds_the_waiting_jobs(
    box, make_box, tmp_path
):
    box.reach(box.submit("-G2", "sleep", 600), "running")
    waiting = box.submit("true")
    box.stoker("backup", backup := tmp_path / "backup.tar.gz")
    restored = make_box(rig=box.rig)
    restored.stoker("restore", backup)
    assert restored.json("show", waiting)["state"] == "held"


@pytest.mark.thorough
def test_a_job_that_has_started_since_the_backup_carries_on(team, make_box, tmp_path):
    team.worker("a")
    ada, gate = team.user("ada"), team.admin.gate()
    job = ada.submit("--hold", f"echo ran | tee -a {tmp_path}/runs; {gate.shell}; echo done")
    team.admin.stoker("backup", backup := tmp_path / "backup.tar.gz")
    ada.stoker("release", job)
    before = ada.reach(job, "running")
    team.server.kill()
    restored = make_box(gpus=None)
    restored.stoker("restore", backup)
    team.run(restored, "server", "--port", team.port).wait_to_say("Listening")

    after = ada.reach(job, "running")
    gate.open()
    assert (after["pid"], after["gpus"]) == (before["pid"], before["gpus"])
    assert (ada.finished(job)["state"], ada.logs(job)) == ("succeeded", "ran\ndone\n")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_an_attempt_with_no_key_is_not_of_a_job_that_was_submitted_after_it_began():
    job = SimpleNamespace(attempt=None, key="new", submission=SimpleNamespace(submitted_at=100))
    report = AttemptReport(id="2.1", phase=Phase.RUNNING, started_ago_s=50)
    assert (report.may_be_of(job, now=120), report.may_be_of(job, now=160)) == (False, True)
