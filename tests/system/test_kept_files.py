"""Kept files follow a job to its next attempt."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.box import until
from tests.system.test_shared_box import people, root, service  # noqa: F401 - fixtures

STEP = "mkdir -p ckpt; echo $WORKER >>ckpt/steps; cat ckpt/steps; exit 1"


def retry_on(team, user, job, worker):
    """Returns the log of that attempt."""
    for other in team.admin.api.get("/workers"):
        body = {"drained": other["name"] != worker}
        team.admin.api.request("POST", f"/workers/{other['name']}/drain", body)
    user.api.request("POST", "/jobs/retry", {"ids": [job]})
    attempt = user.finished(job)["attempts"]
    return user.page(f"/api/v1/jobs/{job}/log.txt?attempt={attempt}")


def test_a_retry_whose_worker_is_taken_goes_on_from_its_checkpoint_elsewhere(team):
    team.worker("a", gpus=1)
    ada, bo, gate = team.user("ada"), team.user("bo"), team.admin.gate()
    script = f"echo $WORKER >>ckpt; cat ckpt; {gate.shell}; [ $STOKER_ATTEMPT = 2 ]"
    job = ada.reach(ada.submit("--retries=1", "--keep=ckpt", script), "running")["id"]
    other = bo.submit("--worker=a", "sleep 600")
    gate.open()
    bo.reach(other, "running")
    team.worker("b")

    assert ada.finished(job)["state"] == "succeeded"
    assert ada.logs(job).endswith("stoker: restored 1 file that an earlier attempt kept.\na\nb\n")


@pytest.mark.thorough
def test_a_stale_folder_is_brought_up_to_date_and_a_current_one_is_left_alone(team):
    a, ada = team.worker("a"), team.user("ada")
    job = ada.finished(ada.submit("--keep=ckpt", STEP))["id"]
    team.worker("b", "--ephemeral")
    restored = "stoker: restored 1 file that an earlier attempt kept.\n"
    assert retry_on(team, ada, job, "b") == f"{restored}a\nb\n"
    assert retry_on(team, ada, job, "a") == f"{restored}a\nb\na\n"

    [steps] = Path(a.box.home.root).glob("*/workspaces/*/work/ckpt/steps")
    steps.write_text("newer\n")  # as an attempt leaves it that is lost before it can send it
    assert retry_on(team, ada, job, "a") == "newer\na\n"


@pytest.mark.thorough
def test_keeping_nothing_erases_nothing_and_files_that_cannot_be_had_are_named(team):
    team.worker("a")
    ada = team.user("ada")
    script = f"[ $STOKER_ATTEMPT = 2 ] && rm -r ckpt && exit 1; {STEP}"
    job = ada.finished(ada.submit("--keep=ckpt", script))["id"]
    for name in "bcd":
        team.worker(name, gpus=1)
    assert "this attempt kept nothing" in retry_on(team, ada, job, "a")
    assert retry_on(team, ada, job, "b").endswith("kept.\na\nb\n")

    os.truncate(kept := Path(team.admin.home.root, f"kept/{job}"), 30)
    assert "could not all be restored. The archive is damaged" in retry_on(team, ada, job, "c")
    kept.unlink()
    assert "no kept files were restored. The server has no" in retry_on(team, ada, job, "d")
    until(kept.exists)


def test_they_are_restored_as_the_submitter_and_never_through_a_link(service, people, root):  # noqa: F811
    ada = service.user(people[0].name)
    script = "mkdir -p ckpt; stat -c %U ckpt/*; echo $STOKER_ATTEMPT >ckpt/step; exit 1"
    job = ada.finished(ada.submit("--keep=ckpt", script))["id"]
    [workspace] = root.glob("worker/*/workspaces/*")
    [worker] = ada.api.get("/workers")
    shutil.rmtree(workspace)
    assert retry_on(service, ada, job, worker["name"]).endswith(f"kept.\n{people[0].name}\n")

    (private := root / "private").mkdir(0o700)
    shutil.rmtree(workspace / "work/ckpt")
    (workspace / "work/ckpt").symlink_to(private)
    next(root.glob("worker/*/kept/*.sha256")).unlink()  # as if another worker had run it since
    assert "could not all be restored" in retry_on(service, ada, job, worker["name"])
    assert list(private.iterdir()) == []
