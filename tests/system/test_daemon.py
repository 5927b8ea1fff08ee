"""Starting, finding and stopping the personal daemon."""

import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support.box import STOKER, until
from tests.support.rig import is_alive


def test_status_and_stop_start_nothing(box):
    assert box.json("daemon", "status").items() >= {"running": False, "pids": []}.items()
    assert "was not running" in box.stoker("daemon", "stop").stderr
    assert not Path(box.home.root).exists()


@pytest.mark.thorough
def test_new_options_restart_the_daemon_under_running_jobs(box):
    gate = box.gate()
    job = box.reach(box.submit(f"{gate.shell}; exit 6"), "running")
    old = box.json("daemon", "status")["pids"]
    new = box.json("daemon", "start", "--devices", 1, "--cpus", 3)["pids"]

    assert len(new) == 2
    assert not any(map(is_alive, old))
    assert box.json("daemon", "start", "--cpus", 3)["pids"] == new
    assert [gpu["index"] for gpu in box.json("gpus")] == [1]
    gate.open()
    assert box.finished(job["id"])["exit_code"] == 6
    box.stoker("daemon", "start", "--reset")
    assert len(box.json("gpus")) == 2


def test_a_restriction_that_the_first_command_passes_on_is_told_and_can_be_lifted(box):
    first = box.stoker("run", "true", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "keeps to CUDA_VISIBLE_DEVICES=1" in first.stderr
    assert "stoker daemon stop" in box.stoker("submit", "-G2", "true", code=2).stderr
    box.stoker("daemon", "start", "--devices", "all")
    box.stoker("run", "-G2", "true")


def test_a_job_that_submits_while_the_daemon_is_stopped_waits_for_it(box):
    gate = box.gate()
    job = box.submit(f"{gate.shell}; {STOKER} submit -G2 true 2>note")
    box.reach(job, "running")
    box.stoker("daemon", "stop")
    gate.open()
    assert "Waiting for it" in until(lambda: box.lines("note"))[0]
    assert box.json("daemon", "status")["running"] is False

    box.stoker("wait", job)
    box.stoker("wait", job + 1)


def test_stokers_processes_are_not_named_python(box):
    supervisor = psutil.Process(box.reach(box.submit("sleep", 600), "running")["pid"]).parent()
    daemon = map(psutil.Process, box.json("daemon", "status")["pids"])
    assert [p.name() for p in (*daemon, supervisor)] == [
        "stoker-server",
        "stoker-worker",
        "stoker-job",
    ]


def test_simulated_gpus_are_labelled_so(box):
    box.stoker("daemon", "start", "--simulate-gpus", 3)
    assert "simulated" in box.stoker("run", "-G", 3, "true").stderr
    assert "are simulated" in box.stoker("gpus").stdout
    shares = box.submit_array(2, "--vram", "8G", "sleep", 600)
    assert [box.reach(job, "running")["gpus"] for job in shares] == [[0], [0]]


def test_a_home_of_any_length_works_and_is_private(make_box, tmp_path):
    home = tmp_path / ("deep 100%?" * 12) / ("déeper" * 20)
    home.mkdir(parents=True, mode=0o755)
    box = make_box(home=home)
    assert box.stoker("run", "echo hello", umask=0).stdout == "hello\n"

    assert stat.S_ISSOCK(os.stat(box.home.socket).st_mode)
    assert [path.name for path in home.iterdir() if path.stat().st_mode & 0o077] == []


def test_modules_in_the_current_folder_do_not_reach_the_daemon(box):
    for name in ("random", "json", "stoker"):
        (box.work / f"{name}.py").write_text("raise SystemExit('shadowed')")
    assert box.stoker("run", "echo fine").stdout == "fine\n"
    assert box.stoker("exec", "echo fine").stdout == "fine\n"


def test_a_bad_settings_file_is_named_and_starts_nothing(box):
    box.home.create()
    Path(box.home.config).write_text('quiet_perod = "5s"\n')

    assert "Did you mean quiet_period?" in box.stoker("submit", "true", code=2).stderr
    assert "quiet_perod" in box.stoker("doctor", code=1).stdout
    assert box.json("daemon", "status")["running"] is False


def test_a_damaged_or_newer_database_is_left_untouched(box):
    box.stoker("run", "true")
    box.stoker("daemon", "stop")
    with closing(sqlite3.connect(box.home.database)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "written by a newer Stoker" in box.stoker("ps", code=1).stderr

    for path in Path(box.home.root).glob("stoker.db-*"):
        path.unlink()
    Path(box.home.database).write_text("not a database" * 100)
    assert "Cannot open the database" in box.stoker("ps", code=1).stderr
    assert Path(box.home.database).read_text() == "not a database" * 100


def test_a_home_that_cannot_be_made_is_named(box):
    (box.work / "file").touch()
    refusal = box.stoker("ps", env={"STOKER_HOME": str(box.work / "file/home")}, code=2)
    assert "Set STOKER_HOME" in refusal.stderr


def test_a_configured_server_is_never_replaced_by_a_new_daemon(box):
    failure = box.stoker("submit", "true", env={"STOKER_SERVER": "http://127.0.0.1:9"}, code=1)
    assert "STOKER_SERVER" in failure.stderr
    assert not Path(box.home.root).exists()
