"""A remote job holds its GPU only while it runs: not for its set-up, nor for its uploads."""

import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.box import until


@pytest.fixture
def ada(team):
    team.a = team.worker("a", gpus=1)
    ada = team.user("ada")
    ada.blocker = ada.gate()
    ada.reach(ada.submit(ada.blocker.shell), "running")
    return ada


def noting(ada, then="true"):
    """A set-up that says with which GPUs it ran."""
    (ada.work / "setup.sh").write_text(f"echo [$CUDA_VISIBLE_DEVICES] >>{ada.work}/built; {then}")
    return "--setup=sh setup.sh"


def ending_with(worker, word):
    found = []
    for process in worker.box.processes():
        with suppress(psutil.Error):
            found += [process] * (process.cmdline()[-1:] == [word])
    return found


def wait_until_prepared(team):
    home = team.a.box.work.parent / "home"
    until(lambda: list(home.glob("*/workspaces/*-ahead/manifest")))
    until(lambda: not list(home.glob("*/spool-ahead/*")))


def test_its_folder_inputs_and_environment_are_made_while_it_waits(team):
    team.a, ada = team.worker("a", gpus=1), team.user("ada")
    ada.stoker("run", "--keep=data", "echo kept >data")
    ada.reach(ada.submit((gate := ada.gate()).shell), "running")
    setup = noting(ada, "echo building; cp data made")
    job = ada.submit(setup, "--input=1:data", "cat data made; echo new >result")
    wait_until_prepared(team)
    assert (ada.lines("built"), ada.job(job)["state"]) == (["[]"], "queued")
    gate.open()
    assert ada.finished(job)["state"] == "succeeded"
    assert (ada.lines("built"), ada.logs(job).split()[-3:]) == (
        ["[]"],
        ["building", "kept", "kept"],
    )
    assert ada.json("fetch", job)["files"] == 1


@pytest.mark.parametrize(
    "then",
    [
        '[ "$CUDA_VISIBLE_DEVICES" ]',
        f"{sys.executable} -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")' 2>/dev/null; true",
    ],
    ids=["fails", "looks for the driver"],
)
def test_a_set_up_that_needs_a_gpu_is_run_again_with_one(team, ada, then):
    job = ada.submit(noting(ada, then), "true")
    until(lambda: ada.lines("built"))
    ada.blocker.open()
    assert ada.finished(job)["state"] == "succeeded"
    assert [line == "[]" for line in ada.lines("built")] == [True, False]


def test_a_job_that_is_changed_gets_what_it_now_asks_for(team, ada):
    job = ada.submit("--setup=echo old >made", "cat made")
    wait_until_prepared(team)
    ada.stoker("update", job, "--setup=echo new >made")
    ada.blocker.open()
    ada.finished(job)
    assert ada.logs(job).split()[-1] == "new"


@pytest.mark.parametrize("ending", ["cancel", "restart"])
def test_a_set_up_that_is_no_longer_wanted_is_ended(team, ada, ending):
    def sleepers():
        return ending_with(team.a, "999")

    job = ada.submit("--setup=sleep 999", "true")
    until(sleepers)
    if ending == "restart":
        team.a.kill()
    ada.stoker("cancel", job)
    if ending == "restart":
        team.a.start()
    until(lambda: not sleepers())


def test_a_job_that_starts_during_its_set_up_says_so_and_takes_that_with_it(team, ada):
    job = ada.submit("--setup=sleep 999", "true")
    until(lambda: ending_with(team.a, "999"))
    ada.blocker.open()
    until(lambda: "waiting for its set-up" in ada.logs(job))
    ada.stoker("cancel", job)
    until(lambda: not ending_with(team.a, "999"))


def test_the_next_job_starts_while_the_last_ones_files_are_on_their_way(make_team):
    team = make_team()
    worker, ada = team.worker("a", gpus=1), team.user("ada")
    gate = ada.gate()
    first = ada.submit("--keep=big", f"head -c 150M /dev/urandom >big; {gate.shell}")
    second = ada.submit("true")
    ada.reach(first, "running")
    gate.open()
    packer = until(lambda: ending_with(worker, "pack"))[0]
    packer.suspend()
    assert (ada.finished(second)["state"], ada.job(first)["state"]) == ("succeeded", "running")
    packer.resume()
    assert ada.finished(first)["state"] == "succeeded"
