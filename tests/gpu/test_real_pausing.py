"""Pausing real PyTorch on a real card. None of these may force a pause."""

import os
import time

import pytest

from tests.gpu.card import GIB, WORK, ready, work
from tests.gpu.work import SIDE
from tests.support.box import until
from tests.support.terminal import Terminal

pytestmark = pytest.mark.gpu


def training(gate):
    python = os.environ.get("TEST_GPU_REHEARSAL_PYTHON") or work("hold")[1]
    return ["--", python, WORK.with_name("train.py"), 4, gate.path]


def test_doctor_says_that_this_machine_can_pause(box):
    (finding,) = (one for one in box.json("doctor") if one["check"] == "pausing")
    assert finding["status"] == "ok", finding["message"]


def test_a_run_that_gives_its_whole_card_to_another_job_ends_with_the_same_loss(box, card):
    gate, other_gate = box.gate(), box.gate()
    job = box.submit("--preempt=pause", "--memory=4G", *training(gate))
    pid = ready(box, job)
    held = until(lambda: box.job(job)["load"]["vram_bytes"])
    for command, is_on_card in (("pause", False), ("resume", True)):
        began = time.monotonic()
        box.stoker(command, job)
        print(f"{command} of {held / GIB:.1f} GiB took {time.monotonic() - began:.1f} s")
        assert (pid in card.bytes_by_pid()) == is_on_card

    urgent = box.submit("--priority=1", *work("hold", gib=card.gib - 3, until=other_gate.path))
    ready(box, urgent)
    assert (box.job(job)["state"], pid in card.bytes_by_pid()) == ("paused", False)
    other_gate.open()
    gate.open()
    unbroken = box.submit(*training(gate))
    ends = box.finished(job, urgent, unbroken)
    assert [(one["state"], one["attempts"]) for one in ends] == [("succeeded", 1)] * 3
    assert box.logs(job).splitlines()[-1] == box.logs(unbroken).splitlines()[-1]


def test_a_paused_job_outlives_the_daemon_and_waits_for_an_outsider(box, card):
    box.env["STOKER_QUIET_PERIOD"] = "1s"
    gate = box.gate()
    job = box.submit(*work("hold", work=0.05, until=gate.path))
    pid = ready(box, job)
    box.stoker("pause", job)
    box.kill("server", "worker")
    outsider = box.start(work("hold", gib=4)[1:], env={"CUDA_VISIBLE_DEVICES": card.uuid})
    assert outsider.stdout.readline().startswith("ready"), outsider.stderr.read()

    box.stoker("resume", job)
    until(lambda: f"pid {outsider.pid}" in box.stoker("why", job).stdout)
    assert pid not in card.bytes_by_pid()
    outsider.kill()
    gate.open()
    ended = box.finished(job)
    assert (ended["state"], ended["attempts"]) == ("succeeded", 1)


def test_a_paused_job_that_is_cancelled_gets_its_card_back_to_save(box):
    job = box.submit(*work("save"))
    ready(box, job)
    box.stoker("pause", job)
    box.stoker("cancel", job)
    assert box.finished(job)["state"] == "cancelled"
    assert f"saved {SIDE**2}" in box.logs(job)


def test_jax_is_refused_and_runs_on(box):
    gate = box.gate()
    job = box.submit("--vram=4G", *work("jax", until=gate.path))
    ready(box, job)
    assert "it runs JAX" in box.stoker("pause", job, code=2).stderr
    gate.open()
    assert box.finished(job)["state"] == "succeeded"


def test_a_shell_is_entered_lends_its_card_and_has_its_tensor_when_typed_at(box, card):
    flags = "--on-idle=pause", "--idle-limit=1h"
    terminal = Terminal(box, "shell", *flags, env={"SHELL": "/bin/bash"}, columns=200)
    terminal.run(f"{work('hold')[1]} -q", ">>>")
    terminal.run("import torch; x = torch.ones((64, 64), device='cuda'); x.sum().item()", "4096")
    (pid,) = card.bytes_by_pid()
    query = f"--id={card.uuid}", "--query-compute-apps=pid", "--format=csv,noheader"
    assert box.stoker("enter", 1, "--", "nvidia-smi", *query).stdout.split() == [str(pid)]

    box.stoker("update", 1, "--idle-limit=1s")
    borrower = box.submit("--preempt=pause", *work("hold", work=0.05))
    assert [ready(box, borrower)] == list(card.bytes_by_pid())
    box.stoker("update", 1, "--idle-limit=1h")
    began = time.monotonic()
    terminal.run("x.sum().item() + 1000", "5096")
    print(f"the answer came {time.monotonic() - began:.1f} s after the typing")
    assert box.job(borrower)["state"] == "paused"
