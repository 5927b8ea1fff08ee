"""A Slurm script that trains with Lightning on a real card, and a job that reads what it kept."""

import json
import os
from pathlib import Path

import pytest

from tests.gpu.card import WORK, work

pytestmark = pytest.mark.gpu

SOURCE = Path(__file__).parents[2] / "src"
REPORT = """
import sys, stoker, torch
bias = torch.load("given.pt", map_location=sys.argv[1])  # Lightning left it on the CPU.
stoker.report(step=1, bias=bias)
print("reported", bias.item(), "from", bias.device.type)
"""


def test_a_slurm_script_trains_and_a_later_job_reports_a_tensor_from_its_weights(box):
    rehearsal = os.environ.get("TEST_GPU_REHEARSAL_PYTHON")
    python, device = (rehearsal, "cpu") if rehearsal else (work("hold")[1], "cuda")
    script = f"#!/bin/bash\n#SBATCH --gres=gpu:1\nsrun {python} {WORK.with_name('fit.py')} {device}"
    (box.work / "job.sh").write_text(script)
    first = int(box.stoker("sbatch", "--parsable", "--keep=bias.pt", "job.sh").stdout)
    flags = f"--input={first}:bias.pt:given.pt", f"--env=PYTHONPATH={SOURCE}"
    second = box.submit(*flags, "--", python, "-c", REPORT, device)

    assert box.finished(first)["state"] == box.finished(second)["state"] == "succeeded"
    assert "slurm True" in box.logs(first)
    (curve,) = box.json("history", "--job", first, "--metric", "train_loss")
    losses = json.loads((box.work / "losses.json").read_text())
    assert curve["points"] == [[step, pytest.approx(loss, rel=0.01)] for step, loss in losses]
    (row,) = box.json("results", second)
    assert f"reported {row['metrics']['bias']} from {device}" in box.logs(second)
    assert "Warning" not in box.logs(second)
