"""Pausing real PyTorch on a real card. Until these have passed on one, the manual must say so."""

import os
import time

import pytest

from tests.gpu.card import GIB, WORK, ready, work
from tests.support.box import until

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
