"""The examples, and the code in the README."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.box import STOKER, reason_code, until
from tests.support.components import need

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    "commands.py": "succeeded hello from a job",
    "functions.py": "The best loss is 0.000.",
    "executor.py": "[1, 1, 2, 6, 24, 120]",
    "webhook.py": "(true): succeeded.",
    "sweep.sh": "lr=0.001 seed=2 note=slow, but $afe",
}


def run(box, *command):
    path = f"{Path(STOKER).parent}:{box.env['PATH']}"
    child = box.start(command, env={"PATH": path})
    out, err = child.communicate()
    assert child.returncode == 0, err
    return out


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_works(shared_box, name):
    runner = "sh" if name.endswith(".sh") else sys.executable
    assert EXAMPLES[name] in run(shared_box, runner, ROOT / "examples" / name)


def test_every_block_of_the_readme_runs(box):
    """Installing and `make` have tests of their own."""
    (box.work / "train.py").write_text("print('trained')")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for language, code in blocks:
        if language == "python":
            run(box, *box.script(code))
        else:
            run(box, "sh", "-ec", re.sub(r"(?m)^(pip|make) .*", "", code))
    assert {job["state"] for job in box.finished(*(j["id"] for j in box.json("ps", "-a")))} == {
        "succeeded"
    }


@pytest.mark.thorough
def test_a_pytorch_sweep_is_stopped_by_its_time_limit_and_resumes_on_a_retry(box):
    python = Path(sys.prefix, "torch/bin/python")
    need(python.exists(), "PyTorch in .venv/torch, from `make test`")
    shutil.copy(ROOT / "examples/train.py", box.work)
    # Only the first attempt is slow, so that only it can reach the limit.
    command = f"exec {python} train.py --lr {{lr}} --pause $((STOKER_ATTEMPT == 1))"
    options = ("--sweep=lr=0.1,0.2", "--time=30s", "--retries=1", f"--env=PYTHONPATH={ROOT}/src")
    jobs = list(map(int, box.stoker("submit", *options, command).stdout.split()))
    assert until(lambda: box.job(jobs[0])["progress"])["total"] == 200

    for job in box.finished(*jobs):
        log = box.logs(job["id"])
        saved, resumed = re.findall(r"(?:Saved|Resumed) after step (\d+)", log)
        assert (saved, "The slope is 3.00." in log) == (resumed, True)
        assert list(map(reason_code, box.job(job["id"])["history"])) == ["time_limit", None]
        assert (job["progress"]["iteration"], job["progress"]["metrics"]["loss"] < 1e-4) == (
            200,
            True,
        )


@pytest.mark.thorough
def test_a_function_is_refused_by_another_python_before_it_runs(box):
    other = Path(sys.prefix, "torch/bin")
    need(other.exists() and sys.version_info[:2] != (3, 12), "the Python 3.12 of .venv/torch")
    options = f"setup='true', env={{'PATH': '{other}:/bin'}}"
    child = box.start(
        box.script(f"import stoker\nstoker.task(open, {options}).submit('ran', 'w').result()")
    )
    assert re.search(r"StokerError: .* by Python 3.\d+, and the job has 3.12", child.stderr.read())
    assert not (box.work / "ran").exists()


@pytest.mark.thorough
def test_optuna_stops_a_poor_trial_from_its_live_loss(box):
    assert "The best lr is 0.1." in run(box, sys.executable, ROOT / "examples/pruning.py")
    jobs = box.finished(*range(1, 7))
    assert {job["state"] for job in jobs} == {"succeeded", "cancelled"}
