"""Stray, damaged and deleted files in a home, and a disk that is full."""

import shutil
from pathlib import Path

import pytest

from stoker.errors import StokerError
from tests.support.box import reason_code, remove_in_use, until
from tests.support.rig import is_alive
from tests.system.test_recovery import small_disk  # noqa: F401 - a fixture


def test_a_worker_starts_among_stray_and_damaged_files_and_runs_nothing_twice(make_box):
    box = make_box(gpus=None)
    box.stoker("daemon", "start", "--cpus", 16)
    home, early, late = Path(box.home.root), box.gate(), box.gate()
    damage = [
        (late, "job.json", ""),
        (late, "started", '{"at": "noon"}'),
        (late, "totals", "[1]"),
        (early, "job.json", "[]"),
        (early, "started", ""),
        (early, "exit", '{"at": null, "cause": 7}'),
    ]
    jobs = [box.submit(f"echo $STOKER_JOB_ID >>runs; {gate.shell}; exit 3") for gate, *_ in damage]
    assert all(box.reach(job, "running") for job in jobs)
    box.stoker("daemon", "stop")
    early.open()
    until(lambda: len(list(home.glob("spool/*/exit"))) == 3)
    for job, (_, name, text) in zip(jobs, damage, strict=True):
        (home / f"spool/{job}.1/{name}").write_text(text)
    for name in ("spool/.nfs0001", "spool/9.1", "spool-id", "deployment", "worker-name", "clock"):
        (home / name).write_bytes(b"\xff")
    (home / "spool/lost+found").mkdir()

    box.stoker("daemon", "start")
    late.open()
    ended = box.finished(*jobs)
    assert [job["exit_code"] for job in ended] == [3, 3, 3, 3, 3, None]
    assert "It may have finished" in ended[-1]["reason"]["message"]
    assert sorted(box.lines("runs")) == list(map(str, jobs))


def test_jobs_end_and_are_cancelled_as_ever_when_spool_and_logs_are_deleted(box):
    gate = box.gate()
    jobs = [box.submit(f"{gate.shell}; exit 4"), box.submit("sleep 600")]
    assert all(box.reach(job, "running") for job in jobs)
    remove_in_use(box.home.spool)
    remove_in_use(box.home.logs)

    box.stoker("cancel", jobs[1])
    gate.open()
    ends = [(reason_code(job), job["attempts"]) for job in box.finished(*jobs)]
    assert ends == [("exit_code", 1), ("cancelled", 1)]
    assert box.stoker("run", "echo next").stdout == "next\n"


def test_a_job_whose_spool_went_while_its_worker_was_away_runs_again_only_if_asked(box):
    gate = box.gate()
    script = f"echo $STOKER_JOB_ID >>runs; {gate.shell}"
    jobs = [box.submit(script), box.submit("--on-lost=requeue", script)]
    assert all(box.reach(job, "running") for job in jobs)
    box.stoker("daemon", "stop")
    gate.open()
    until(lambda: len(list(Path(box.home.spool).glob("*/exit"))) == 2)
    shutil.rmtree(box.home.spool)

    box.stoker("daemon", "start")
    assert [reason_code(job) for job in box.finished(*jobs)] == ["worker_lost", None]
    assert sorted(box.lines("runs")) == ["1", "2", "2"]


def test_a_daemon_whose_run_folder_is_deleted_hands_over_to_one_successor(box):
    gate, pids = box.gate(), box.json("daemon", "start")["pids"]
    job = box.reach(box.submit(gate.shell), "running")["id"]
    remove_in_use(box.home.run)
    box.stoker("run", "true")
    assert not any(map(is_alive, pids))
    gate.open()
    assert (box.finished(job)["state"], box.job(job)["attempts"]) == ("succeeded", 1)


def test_a_snapshot_is_sent_again_whose_copies_are_damaged(team):
    worker, ada = team.worker("a"), team.user("ada")
    (ada.work / "code").write_text("whole")
    ada.stoker("run", "true")
    [copy] = Path(worker.box.home.root).glob("*/snapshots/*")
    copy.write_bytes(b"")
    [stored] = Path(team.admin.home.root).glob("snapshots/*/*")
    stored.write_bytes(b"")
    assert ada.stoker("run", "cat code").stdout == "whole"


@pytest.mark.parametrize("is_personal", [True, False])
def test_a_job_that_fills_the_disk_can_be_cancelled_and_the_next_is_told_why_it_waits(
    small_disk,  # noqa: F811
    make_box,
    make_team,
    is_personal,
):
    if is_personal:
        box = make_box(home=small_disk / "home")
    else:
        team = make_team()
        team.worker("a", home=small_disk / "home")
        box = team.user("ada")
    filler = small_disk / "filler"
    job = box.submit(f"while :; do cat /dev/zero >>{filler}; sleep 0.01; done 2>/dev/null")
    until(lambda: shutil.disk_usage(small_disk).free == 0)

    waiting = box.submit("echo ran")
    assert "is full" in box.waits_for(waiting, "unhealthy")["reason"]["message"]
    box.stoker("cancel", job)
    assert box.finished(job)["state"] == "cancelled"
    filler.unlink()
    assert (box.finished(waiting)["attempts"], box.logs(waiting)) == (1, "ran\n")


def test_once_the_reserve_is_used_up_too_waiting_jobs_name_the_database(small_disk, make_box):  # noqa: F811
    box = make_box(gpus=1, home=small_disk / "home")
    gate, filler = box.gate(), small_disk / "filler"
    running, waiting, other = box.submit_array(3, gate.shell)
    box.reach(running, "running")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))

    def is_refused():
        try:
            for verb in ("hold", "release") * 10:
                box.api.request("POST", f"/jobs/{verb}", {"ids": [other]})
        except StokerError as error:
            return "nothing was changed" in str(error)

    until(is_refused)
    gate.open()
    for _ in range(10):  # The worker comes and goes meanwhile, as its reports cannot be committed.
        assert reason_code(box.job(waiting)) == "unhealthy"
    filler.unlink()
    assert [job["attempts"] for job in box.finished(running, waiting)] == [1, 1]


def test_doctor_names_a_database_that_is_deleted_or_damaged(box):
    box.stoker("run", "true")
    Path(box.home.database).unlink()
    assert "stoker.db" in box.stoker("doctor", code=1).stdout
    box.stoker("daemon", "stop")
    Path(box.home.database).write_text("not a database" * 100)
    assert "stoker.db is damaged" in box.stoker("doctor", code=1).stdout
