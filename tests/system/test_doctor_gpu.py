"""`stoker doctor --gpu`, against the stand-ins for the driver."""

import json
import os
import signal
from pathlib import Path

import pytest

from stoker.devices.nvml import has_nvidia_hardware
from tests.support.box import until
from tests.support.cuda import add_cuda, set_cuda_fault

ALONE = ["driver", "card", "placement", "kernel", "tracing"]
SHARED = ["memory", "load", "limit", "idle", "bursts"]
CHECKS = [*ALONE, *SHARED, "oom", "hand-over"]


@pytest.fixture
def box(make_box, tmp_path):
    """One card. Whatever happens, the command must leave nothing behind."""
    box, scratch = make_box(gpus=1, quiet_period="1h"), tmp_path / "tmp"
    scratch.mkdir()
    box.env["TMPDIR"] = str(scratch)
    add_cuda(box.rig)
    yield box
    assert os.listdir(scratch) == []
    assert box.rig.holders() == []


def examine(box, code):
    findings = json.loads(box.stoker("doctor", "--gpu", "--json", code=code).stdout)
    return {one["check"]: f"{one['status']} {one['message']}" for one in findings}


def those(findings, start):
    return [check for check, text in findings.items() if text.startswith(start)]


@pytest.mark.thorough
def test_every_check_passes_and_a_job_waits_for_the_card_and_then_has_it_at_once(box):
    box.stoker("daemon", "start")
    doctor = box.spawn("doctor", "--gpu")
    until(box.rig.holders)
    job = box.submit("--vram", "1G", '[ -z "$(ls $TMPDIR)" ]')  # fails if the check is not over
    until(lambda: "stoker doctor" in box.json("why", job)["message"])
    lines = doctor.communicate()[0].splitlines()

    assert [line.split()[:2] for line in lines] == [["ok", check] for check in CHECKS], lines
    assert doctor.returncode == 0
    assert box.finished(job)["state"] == "succeeded"  # An outsider would cost it the quiet period.


@pytest.mark.thorough
def test_what_the_library_has_no_call_for_is_not_tried_and_not_passed(box):
    add_cuda(box.rig, few_calls=True)
    findings = examine(box, code=0)
    assert those(findings, "ok") == ["driver", "card", "tracing", "limit", "idle"]
    assert len(those(findings, "warn Not tried")) == len(CHECKS) - 5


@pytest.mark.thorough
def test_a_card_that_cannot_be_shared_gets_the_other_checks(box):
    box.rig.set("driver", pid_shift=5_000_000)
    findings = examine(box, code=0)
    assert "as in a container" in findings["tracing"]
    assert those(findings, "warn Not tried") == SHARED
    assert those(findings, "ok")[-2:] == ["oom", "hand-over"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fault", "failed", "said"),
    [
        ("uuid", ["placement"], "ran on"),
        ("results", ["kernel"], "its results are wrong"),
        ("jit", ["kernel"], "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"),
        ("unseen_memory", ["memory"], "they show 500 MiB and 500 MiB"),
        ("unseen_work", ["load", "bursts"], "A job that works shows 0%"),
    ],
)
def test_a_fault_fails_its_own_check(box, fault, failed, said):
    set_cuda_fault(box.rig, fault)
    findings = examine(box, code=1)
    assert (list(findings), those(findings, "fail")) == (CHECKS, failed)
    assert said in findings[failed[0]]


def test_a_card_that_cuda_cannot_open_fails_with_the_drivers_words(box):
    set_cuda_fault(box.rig, "init")
    assert "cuInit gave CUDA_ERROR_NO_DEVICE (100)" in examine(box, code=1)["card"]
    assert not Path(box.home.root).exists()


def test_with_no_free_card_it_names_the_holders_and_runs_nothing(make_box):
    box = make_box(gpus=3)
    box.reach(box.submit("--vram", "1G", "sleep", 600), "running")
    small = box.outsider(1, mib=200, util=0)
    box.rig.set("gpu2", error=15)

    findings = examine(box, code=1)
    assert list(findings) == ["driver", "card"]
    for part in ("No GPU is free", "'s job 1", f"pid {small.pid}", "GPU 2: faulty"):
        assert part in findings["card"]


def test_with_no_working_driver_it_says_so(box):
    box.rig.set("driver", init_error=18)
    ((check, said),) = examine(box, code=1).items()
    assert (check, "version mismatch" in said) == ("driver", True)


@pytest.mark.skipif(has_nvidia_hardware(), reason="this machine has a GPU")
def test_with_no_gpu_it_says_so_and_passes_nothing(make_box):
    assert examine(make_box(gpus=None), code=1).keys() == {"driver"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_clears_up(box, number):
    doctor = box.spawn("doctor", "--gpu")
    until(box.rig.holders)
    doctor.send_signal(number)
    assert doctor.wait() == 128 + number
    until(lambda: not box.processes())
