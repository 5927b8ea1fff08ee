"""A real card is rare, so its tests must not be the ones at fault."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.card import WORK
from tests.support.components import torch_program
from tests.support.cuda import pretend_machine
from tests.support.rig import Rig

pytestmark = pytest.mark.thorough


@pytest.mark.timeout(600)
def test_the_tests_for_a_real_card_pass_on_the_stand_ins(tmp_path, nvml_library):
    rig = Rig(tmp_path / "rig").create(nvml_library, 1, "NVIDIA H100 80GB HBM3", mib=81559)
    rig.set("gpu0", reserved_mib=480, sm_percent=96, tensor_percent=93, util_lag_ms=400)  # as seen
    machine = pretend_machine(rig)
    flags = ["-q", "--confcutdir=tests/gpu", f"--basetemp={tmp_path / 'tests'}"]
    flags += ["-k", "not cuda"]  # Those need a PyTorch that is built for it.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/gpu", *flags],
        cwd=Path(__file__).parents[2],
        env=os.environ | machine | {"TEST_GPU_REHEARSAL_PYTHON": str(torch_program("python"))},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout


@pytest.mark.parametrize("kind", ["hold", "vary", "refill", "spike", "pin", "save"])
def test_their_jobs_run_on_real_pytorch(kind):
    flags = ["--device=cpu", "--gib=0.001", "--seconds=0.3", "--work=0.01"]
    printed = subprocess.check_output([torch_program("python"), WORK, kind, *flags], text=True)
    assert ("ready" in printed) == (kind != "spike")
