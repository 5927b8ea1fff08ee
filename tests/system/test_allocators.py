"""Telling the frameworks of a `--vram` booking."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.box import STOKER, until
from tests.support.components import Podman, public_folder, torch_program

TORCH, JAX = "PYTORCH_ALLOC_CONF", "XLA_PYTHON_CLIENT_MEM_FRACTION"
JAX_NEWER, TENSORFLOW = "XLA_CLIENT_MEM_FRACTION", "TF_PER_DEVICE_MEMORY_LIMIT_MB"
JAX_IMAGE = "localhost/stoker-test-jax:1"
SHOW = f"echo ${{{JAX}-unset}}"
IN_FORCE = (
    "VRAM by allocator (at most 8 GiB for PyTorch 2.10+, JAX, each TensorFlow block) and by polling"
)


def told(box, *arguments, **options):
    printed = box.stoker("run", *arguments, "env", "-0", **options).stdout
    pairs = (pair.split("=", 1) for pair in printed.split("\0")[:-1])
    return {name: value for name, value in pairs if name in (TORCH, JAX, JAX_NEWER, TENSORFLOW)}


def test_each_framework_is_told_the_booking_less_room_for_the_context(shared_box):
    assert told(shared_box, "--vram", "9G") == {
        TORCH: "per_process_memory_fraction:0.200000",
        JAX: "0.200000",
        TENSORFLOW: "8192",
    }


def test_a_job_with_whole_cards_is_told_nothing(shared_box):
    for flags in ([], ["--vram", "40G"], ["--vram", "auto", "-J", "never seen"]):
        assert told(shared_box, *flags) == {}
        assert shared_box.json("show")["enforcement"] is None


def test_the_users_settings_are_merged_whether_inherited_or_given(shared_box):
    own = {TORCH: "expandable_segments:True", JAX_NEWER: "0.1"}
    merged = {
        TORCH: "expandable_segments:True,per_process_memory_fraction:0.200000",
        JAX: "0.100000",
        TENSORFLOW: "8192",
    }
    assert told(shared_box, "--vram", "9G", env=own) == merged
    assert told(shared_box, "--vram", "9G", *(f"--env={k}={v}" for k, v in own.items())) == merged
    assert TORCH not in told(shared_box, "--vram", "9G", "--unset-env", TORCH, env=own)


def test_a_job_that_a_job_submits_gets_the_users_settings_and_not_its_limit(shared_box):
    outer = ["--vram", "9G", f"--env={TORCH}=expandable_segments:True", STOKER, "run"]
    own = {JAX_NEWER: "0.9"}
    assert told(shared_box, *outer, env=own) == own | {TORCH: "expandable_segments:True"}
    assert told(shared_box, *outer, "--vram", "21G", env=own)[JAX] == "0.500000"


OWN = {"PYTORCH_CUDA_ALLOC_CONF": "roundup_power2_divisions:[32:256,>:1]"}
IMPORT_TORCH = "import os, torch; print(os.environ['PYTORCH_CUDA_ALLOC_CONF'])"


@pytest.mark.parametrize(
    ("release", "is_told"),
    [("2.5.1+cu124", False), ("2.10.0a0+git1", False), ("2.10.0+cu128", True), ("3.0.0", True)],
)
def test_the_users_older_variable_gets_the_limit_only_for_a_pytorch_that_takes_it(
    shared_box, tmp_path, release, is_told
):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '{release}'\n")
    (tmp_path / "sitecustomize.py").write_text("print('own hook')")
    line = shlex.join([sys.executable, "-c", IMPORT_TORCH])
    run = shared_box.stoker("run", "--vram", "9G", f"--env=PYTHONPATH={tmp_path}", line, env=OWN)

    added = ",per_process_memory_fraction:0.200000" * is_told
    assert run.stdout.splitlines() == ["own hook", OWN["PYTORCH_CUDA_ALLOC_CONF"] + added]


def test_real_pytorch_gets_the_merged_variable_and_a_job_that_it_submits_does_not(shared_box):
    inner = [STOKER, "run", "echo $PYTORCH_CUDA_ALLOC_CONF [$PYTHONPATH]"]
    source = f"{IMPORT_TORCH}; import subprocess; subprocess.run({inner})"
    run = shared_box.stoker("run", "--vram", "9G", torch_program("python"), "-c", source, env=OWN)

    own = OWN["PYTORCH_CUDA_ALLOC_CONF"]
    assert run.stdout.splitlines() == [f"{own},per_process_memory_fraction:0.200000", f"{own} []"]


def test_a_retry_is_told_its_own_booking_and_the_reason_says_what_was_in_force(shared_box):
    crash = "echo 'RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8.5GiB' >&2; exit 1"
    done = shared_box.stoker("run", "--vram", "9G", "--retries", 3, f"{SHOW}; {crash}", code=1)

    assert done.stdout.split() == ["0.200000", "0.425000", "0.875000", "unset"]
    first, *_, last = (run["reason"]["message"] for run in shared_box.json("show")["history"])
    assert first.endswith(f"which must also hold the CUDA context. In force: {IN_FORCE}.")
    assert "In force" not in last


def test_auto_is_told_once_it_has_a_peak_and_polling_still_stops_what_ignores_that(box):
    gate, options = box.gate(), ["--vram", "auto", "-J", "fit"]
    pilot = box.submit(*options, *box.rig.use_gpu(mib=7500, util=10, until=gate.path))
    until(lambda: box.job(pilot)["usage"]["vram_peak_bytes"])
    gate.open()
    box.finished(pilot)
    use = shlex.join(box.rig.use_gpu(mib=20000, seconds=600))
    done = box.stoker("run", *options, f"{SHOW} >>told; [ $STOKER_ATTEMPT = 2 ] || {use}")

    assert box.lines("told") == ["0.200000", "unset"]
    assert "over its booking of 9 GiB" in done.stderr
    assert IN_FORCE in box.json("show")["history"][0]["reason"]["message"]


def test_show_says_what_is_in_force_and_when_polling_sees_nothing(box):
    def limits(job):
        return " ".join(box.stoker("show", job).stdout.split())

    seen = box.submit("--vram", "9G", *box.rig.use_gpu(seconds=600))
    until(lambda: box.job(seen)["usage"]["vram_peak_bytes"])
    assert f"Limits {IN_FORCE} Submitted" in limits(seen)

    box.rig.set("gpu1", unsupported="process_size")
    unseen = box.submit("--vram", "35G", *box.rig.use_gpu(seconds=600))
    until(lambda: box.json("gpus")[1]["unshareable"])
    assert "and by polling, which has not seen its use" in limits(unseen)


def test_cards_of_two_sizes_get_the_fraction_that_is_safe_on_the_larger(box):
    box.rig.set("gpu1", total_mib=81920)
    assert told(box, "-G2", "--vram", "9G")[JAX] == "0.100000"
    assert "at most 8 GiB, and 4 GiB on its smallest card," in box.json("show")["enforcement"]


def test_a_fraction_is_of_the_mig_slice_and_not_of_its_card(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", mig_slices=2)
    assert told(box, "--vram", "3G")[JAX] == "0.400000"


def test_an_amd_card_is_limited_too(make_box):
    box = make_box(gpus=None, device_plugin="amd")
    box.env["PYTHONPATH"] = str(Path(__file__).parents[1] / "support/rocm")
    own = {"PYTORCH_HIP_ALLOC_CONF": "max_split_size_mb:512"}
    assert told(box, "--vram", "9G", env=own)[JAX] == f"{8192 / 196592:.6f}"
    assert "for PyTorch 2.10+" in box.json("show")["enforcement"]


@pytest.mark.thorough
def test_a_set_up_and_a_function_are_told(shared_box):
    setup = ["--setup", SHOW]
    assert shared_box.stoker("run", "--vram", "9G", *setup, SHOW).stdout.split() == ["0.200000"] * 2
    call = f"stoker.Executor(vram='9G').submit(os.getenv, {JAX!r}).result()"
    python = shared_box.start([sys.executable, "-c", f"import os, stoker; print({call})"])
    assert python.communicate()[0] == "0.200000\n"


@pytest.fixture
def podman():
    with public_folder() as folder:
        engine = Podman(folder)
        engine("import", "-q", "--change", f"ENV={JAX_NEWER}=0.95", folder / "image.tar", JAX_IMAGE)
        yield engine
        engine.close()


@pytest.mark.thorough
def test_a_container_is_told_and_its_image_cannot_add_jaxs_other_variable(podman, make_box):
    """Simulated GPUs need no runtime of NVIDIA's."""
    arguments = f"--cgroup-parent={podman.cgroup} --pull=never"
    box = make_box(container_engine="podman", container_args=arguments)
    box.env |= podman.env
    box.stoker("daemon", "start", "--simulate-gpus", 1)
    show = ["--image", JAX_IMAGE, f"{SHOW} [${JAX_NEWER}]"]

    assert box.stoker("run", *show).stdout == "unset [0.95]\n"
    assert box.stoker("run", "--vram", "7G", *show).stdout == "0.250000 []\n"
    assert "at most 6 GiB for PyTorch 2.10+, JAX" in box.json("show")["enforcement"]
