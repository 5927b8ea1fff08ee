"""Jobs that give way, and sessions that lend their cards."""

import json
import os
import sys
import uuid
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from tests.support.box import PATIENCE_S, reason_code, until
from tests.support.browser import accessibility_faults, button
from tests.support.components import jupyter_program
from tests.support.pausing import Trainer, pausable
from tests.support.terminal import Terminal

TAKE_GPU = (
    "import ctypes; cuda, out = ctypes.CDLL('libcuda.so.1'), ctypes.byref(ctypes.c_void_p()); "
    "x = 41 + cuda.cuInit(0) + cuda.cuDevicePrimaryCtxRetain(out, 0); print(x * 2)"
)
LENT = {"step": "paused", "wants_back": False}
LENDS = ("--on-idle=pause", "--idle-limit=1s")


@pytest.fixture
def box(make_box):
    return pausable(make_box(gpus=1))


def test_a_short_job_pauses_a_long_one_and_everyone_is_told(box):
    box.stoker("queue", "set", "default", "preempt=pause", "short_time=15m")
    long = Trainer(box, "-Jlong").hold()
    follower = box.spawn("logs", "-f", long.id)
    patient, short = (
        Trainer(box, "--time=16m"),
        Trainer(box, "-Jtest", "--time=10m", mib=3500).hold(),
    )
    assert (long.job["state"], reason_code(long.job), patient.job["state"]) == (
        "paused",
        "preempted",
        "queued",
    )
    assert (long.job["gave_way_to"], short.job["made_way"]) == (short.id, [long.id])
    for command in (["why", long.id], ["ps"], ["top", "--once"]):
        assert "paused: it gave way to job 3 (test)" in box.stoker(*command).stdout
    assert "Job 1 gave way to it" in box.stoker("why", short.id).stdout
    assert "as a short job" in box.stoker("update", short.id, "--time=+1h", code=2).stderr
    assert (short.finish(), long.finish(), patient.finish()) == ([None], [None], [None])
    assert box.rig.overlaps() == []
    rows = box.json("usage", "--by=job")
    assert {(row["priority"], row["preempt"]) for row in rows} == {(0, None)}
    assert "it gave way to job 3" in follower.communicate()[1]


def test_a_job_that_cannot_be_paused_saves_and_is_queued_again(make_box):
    box = make_box(gpus=1)  # with no checkpoint calls
    saver = box.submit("--preempt=any", "trap 'echo saved; exit' TERM; echo up; sleep 600 & wait")
    until(lambda: box.logs(saver))
    urgent = Trainer(box, "--priority=1").hold()
    assert reason_code(box.job(saver)) == "preempted"
    assert box.job(saver)["history"][0]["reason"]["code"] == "preempted"
    urgent.finish()
    until(lambda: box.logs(saver).count("up") == 2)
    assert "saved" in box.logs(saver)


def test_a_running_job_is_made_willing_by_an_update(box):
    victim = Trainer(box).hold()
    urgent = Trainer(box, "--priority=1")
    box.waits_for(urgent.id, "gpus_busy")
    box.stoker("update", victim.id, "--preempt=pause")
    assert (urgent.hold().finish(), victim.finish()) == ([None], [None])


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["pause", "requeue"])
def test_an_idle_shell_lends_its_card_and_typing_gets_it_back(box, way):
    terminal = Terminal(box, "shell", *LENDS, env={"SHELL": "/bin/bash"}, columns=200)
    terminal.run(f"{sys.executable} -q", ">>>")
    terminal.run(TAKE_GPU, "82")
    firm, borrower = Trainer(box), Trainer(box, f"--preempt={way}", "-J\x1b[2J", mib=3500).hold()
    terminal.wait_for("has lent its idle GPU to job 3")
    assert b"\x1b[2J" not in terminal.raw
    box.stoker("update", 1, "--idle-limit=1h")
    terminal.run("x + cuda.cuMemAlloc_v2(out, 8) + 1000", "1041")
    terminal.wait_for("waits for job 3")
    assert (reason_code(borrower.job), firm.job["attempts"]) == ("preempted", 0)
    terminal.type("\x04")
    terminal.run("echo $((6 * 70))", "420")
    terminal.type("exit\r")
    assert terminal.exit_code() == 0
    firm.gate.open()
    assert borrower.finish() == ([None] if way == "pause" else ["preempted", None])


@pytest.mark.thorough
def test_a_resume_waits_for_the_borrower_to_leave(box):
    session = Trainer(box, *LENDS, util=0).hold()
    borrower = Trainer(box, "--preempt=pause").hold()
    assert "borrowed the GPU of job 1" in box.stoker("ps").stdout
    box.stoker("update", session.id, "--idle-limit=1h")
    assert box.stoker("resume", session.id).stderr.endswith("Resumed job 1.\n")
    assert (session.finish(), borrower.finish()) == ([None], [None])


def test_a_session_that_cannot_lend_is_told_so_and_is_not_stopped(make_box):
    box = make_box(gpus=1)
    session = Trainer(box, *LENDS, util=0)
    until(lambda: "idle, but cannot be lent: this machine failed its trial" in box.logs(session.id))
    box.stoker("update", session.id, "--preempt=pause")
    urgent = box.submit("--priority=1", "--preempt=any", "true")
    until(lambda: "but cannot be paused: this machine failed" in box.stoker("why", urgent).stdout)
    assert session.finish() == [None]


@contextmanager
def kernel_at(url):
    """Gives a function that runs a cell, and returns what it prints."""
    address, _, token = url.partition("/lab?token=")
    kernel = httpx.post(f"{address}/api/kernels?token={token}", trust_env=False, timeout=PATIENCE_S)
    channels = f"ws{address[4:]}/api/kernels/{kernel.json()['id']}/channels?token={token}"

    def run_cell(code):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        link.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
        replies = (json.loads(link.recv(PATIENCE_S)) for _ in iter(int, 1))
        return next(one["content"]["text"] for one in replies if one["msg_type"] == "stream")

    with connect(channels, proxy=None, open_timeout=PATIENCE_S) as link:
        yield run_cell


@pytest.mark.thorough
def test_an_idle_notebook_lends_its_card_and_a_cell_gets_it_back(box):
    path = f"--env=PATH={jupyter_program('jupyter').parent}:{os.environ['PATH']}"
    terminal = Terminal(box, "notebook", *LENDS, path, f"--env=HOME={box.work}", columns=200)
    terminal.wait_for("?token=")
    url = next(line for line in terminal.lines() if line.startswith("http"))
    with kernel_at(url) as run_cell:
        assert run_cell(TAKE_GPU).strip() == "82"
        borrower = Trainer(box, "--preempt=pause", mib=3500).hold()
        terminal.wait_for("has lent its idle GPU to job 2")
        for number in range(2):
            until(lambda: (box.job(1)["pause"] or {}).items() >= LENT.items())
            assert httpx.get(url, trust_env=False, timeout=PATIENCE_S).status_code == 200
            assert not box.job(1)["pause"]["wants_back"]
            assert (
                run_cell(f"print(x + cuda.cuMemAlloc_v2(out, 8) + {number})").strip()
                == f"{41 + number}"
            )
            assert len(box.rig.ledger("checkpoint")) == number + 1
    assert borrower.finish() == [None]


@pytest.mark.thorough
def test_the_dashboard_pauses_resumes_and_says_who_gave_way(team, visit):
    rig = pausable(team.worker("a", gpus=1).box).rig
    ada = team.user("ada")
    long = Trainer(ada, "-Jlong", rig=rig).hold()
    page = visit(ada, f"/jobs/{long.id}")
    summary = page.get_by_role("region", name="Summary")
    rig.set("driver", lock_error=801)
    button(page, "Pause").click()
    expect(summary).to_contain_text("It was not paused: this machine failed its trial")
    rig.set("driver", lock_error=0)
    button(page, "Pause").click()
    expect(summary).to_contain_text("Is paused.")
    button(page, "Resume").click()
    expect(summary).to_contain_text("Has been running")

    button(page, "Edit").click()
    page.get_by_label("Pre-emption").select_option("pause")
    button(page, "Save").click()
    urgent = Trainer(team.admin, "-Jurgent", "--priority=1", rig=rig).hold()
    expect(summary).to_contain_text("it gave way to job 2 (urgent)")
    assert accessibility_faults(page) == []
    summary.get_by_role("link", name="job 2").click()
    expect(summary).to_contain_text("Went ahead ofjob 1")
    page.goto("/")
    expect(page.get_by_text("paused: long")).to_be_visible()
    expect(page.get_by_text("1 running, 1 paused")).to_be_visible()
    assert (urgent.finish(), long.finish()) == ([None], [None])
