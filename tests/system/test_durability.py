"""A standby server, an outage of the database, backups and expiry."""

import signal
from pathlib import Path

import pytest

from tests.support.box import until
from tests.support.components import Postgres, free_port, public_folder
from tests.support.preloads import preloading


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.thorough
def test_a_standby_takes_over_with_every_job_and_the_old_leader_stands_by(
    make_team, make_box, postgres, tmp_path, mishap
):
    settings = {"database_url": postgres.new_database(), "data_dir": str(tmp_path / "data")}
    team, port = make_team(**settings), free_port()
    standby = team.run(make_box(gpus=None, **settings), "server", "--port", port)
    standby.wait_to_say("standing by")
    both = f"{team.url},http://127.0.0.1:{port}"
    team.worker("a", url=both, gpus=1)
    ada, gate = team.user("ada", url=both), team.admin.gate()
    ada.stoker("secret", "set", "KEY", input="hush-hush")
    running = ada.submit(f"echo one; {gate.shell}; echo two")
    waiting = ada.submit("--secret=KEY", "echo ${#KEY}")
    ada.reach(running, "running")

    team.server.child.send_signal(mishap)
    standby.wait_to_say("Listening")
    gate.open()
    assert [job["attempts"] for job in ada.finished(running, waiting)] == [1, 1]
    assert [ada.logs(job) for job in (running, waiting)] == ["one\ntwo\n", "9\n"]

    team.server.child.send_signal(signal.SIGCONT)
    if mishap == signal.SIGKILL:
        team.server.child.wait()
        team.server.start()
    team.server.wait_to_say("standing by")
    assert ada.submit("--hold", "true") == waiting + 1
    assert "hunter2" not in team.server.said() + standby.said()


@pytest.mark.thorough
def test_while_postgres_is_down_requests_fail_clearly_and_afterwards_nothing_is_lost(make_team):
    with public_folder() as folder:
        postgres = Postgres(folder)
        postgres.start()
        try:
            team = make_team(database_url=postgres.new_database())
            team.worker("a")
            ada, gate = team.user("ada"), team.admin.gate()
            run = ada.spawn("run", f"echo one; {gate.shell}; echo two")
            assert run.stdout.readline() == "one\n"
            postgres.stop()
            gate.open()
            failure = ada.stoker("submit", "true", code=1).stderr
            assert ("database" in failure, "hunter2" in failure) == (True, False)
            postgres.start()
            assert (run.stdout.read(), run.wait()) == ("two\n", 0)
            assert ada.stoker("run", "echo $STOKER_JOB_ID").stdout == "2\n"
        finally:
            postgres.stop()


@pytest.mark.thorough
@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_backup_of_a_busy_server_restores_jobs_logs_tokens_secrets_and_code(
    make_team, make_box, database, tmp_path
):
    team = make_team(**{"database_url": database} if "://" in database else {})
    team.worker("a")
    ada, backup = team.user("ada"), tmp_path / "backup.tar.gz"
    ada.stoker("secret", "set", "KEY", input="hush-hush")
    (ada.work / "code").write_text("sent ")
    ada.stoker("run", "--keep=out", "echo logged | tee out")
    held = ada.submit("--hold", "--secret=KEY", "cat code; echo ${#KEY}")
    ada.submit_array(60, "-G0", "--workspace=path", "seq 1000")
    team.admin.stoker("backup", backup)
    assert backup.stat().st_mode & 0o077 == 0
    assert "already" in team.admin.stoker("restore", backup, code=2).stderr
    team.server.kill()

    restored = make_box(gpus=None)
    (tmp_path / "cut.tar.gz").write_bytes(backup.read_bytes()[:-100])
    assert "incomplete" in restored.stoker("restore", tmp_path / "cut.tar.gz", code=1).stderr
    restored.stoker("restore", backup)
    team.run(restored, "server", "--port", team.port).wait_to_say("Listening")
    ada.stoker("release", held)
    ada.stoker("wait", f"1-{held + 60}", code=None)
    for job in (ada.api.get(f"/jobs/{number}") for number in range(1, held + 61)):
        if job["state"] != "succeeded":  # It ran during the backup, and ended before the restore.
            assert (job["reason"]["code"], bool(job["started_at"])) == ("worker_lost", True)
    assert [ada.logs(job) for job in (1, held)] == ["logged\n", "sent 9\n"]
    assert (Path(restored.home.root) / "kept/1").exists()


def test_a_jobs_end_waits_for_its_log_to_reach_the_disk_and_nothing_else_does(make_team, tmp_path):
    stall = tmp_path / "stall"
    team = make_team(env=preloading("slow_disk.c", tmp_path) | {"TEST_STALL": str(stall)})
    team.worker("a")
    ada = team.user("ada")
    job = ada.submit("echo last words")
    until(stall.exists)
    ada.submit("--hold", "true")
    assert ada.job(job)["ended_at"] is None
    stall.unlink()
    assert (ada.finished(job)["state"], ada.logs(job)) == ("succeeded", "last words\n")


@pytest.mark.thorough
def test_old_logs_snapshots_and_jobs_expire_but_not_what_a_waiting_job_needs(make_team):
    team = make_team(keep_logs="1s", keep_snapshots="4s")
    team.worker("a")
    ada, home = team.user("ada"), Path(team.admin.home.root)
    (ada.work / "code").write_text("needed")
    held = ada.submit("--hold", "cat code")
    (ada.work / "code").write_text("used up")
    done = ada.finished(ada.submit("--keep=code", "cat code"))["id"]
    until(
        lambda: len([*home.glob("logs/*"), *home.glob("kept/*"), *home.glob("snapshots/*/*")]) == 1
    )
    assert "logs are kept for 1s" in ada.stoker("logs", done, code=2).stderr
    ada.stoker("retry", done)
    ada.finished(done)

    team.admin.env["STOKER_KEEP_JOBS"] = "2s"
    team.restart()
    until(lambda: [job["id"] for job in ada.json("ps", "-a")] == [held])
    team.admin.env["STOKER_KEEP_JOBS"] = "forever"
    team.restart()
    ada.stoker("release", held)
    ada.stoker("wait", held)
    assert ada.submit("true") == done + 1
