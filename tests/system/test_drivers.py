"""What the driver says, including when it is missing, broken or hung."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stoker.devices.nvml import has_nvidia_hardware
from tests.support.box import until
from tests.support.rig import LIBRARY

needs_no_gpu = pytest.mark.skipif(has_nvidia_hardware(), reason="this machine has a real GPU")


def states(box):
    return [gpu["state"] for gpu in box.json("gpus")]


def test_outside_use_counts_even_when_no_process_is_listed(make_box):
    box = make_box(gpus=6)
    box.rig.set("gpu0", unlisted_mib=20000)
    box.rig.set("gpu1", unlisted_util=80)
    box.rig.set("gpu2", unsupported="processes")
    box.rig.set("gpu3", display_mib=600, unlisted_util=10)
    box.outsider(2)
    small_and_idle = box.outsider(4, mib=400, util=0)
    box.outsider(5, mib=400, util=60)

    gpus = box.json("gpus")
    assert [gpu["state"] for gpu in gpus] == ["outside"] * 3 + ["free", "free", "outside"]
    assert [(o["pid"], o["vram_bytes"]) for o in gpus[0]["outside"]] == [(None, 20000 << 20)]
    assert [process["pid"] for process in gpus[4]["outside"]] == [small_and_idle.pid]
    assert box.stoker("run", "-G", 2, "echo $CUDA_VISIBLE_DEVICES").stdout == "3,4\n"


@pytest.mark.parametrize(("code", "cause"), [(9, "not loaded"), (18, "version mismatch")])
def test_a_broken_driver_is_reported_and_jobs_wait_for_it(box, code, cause):
    box.rig.set("driver", init_error=code)
    submit = box.stoker("submit", "echo $CUDA_VISIBLE_DEVICES")

    assert cause in submit.stderr
    assert cause in box.waits_for(1, "unhealthy")["reason"]["message"]
    assert cause in box.json("workers")[0]["problem"]
    assert cause in box.stoker("gpus").stdout
    assert cause in box.stoker("doctor", code=1).stdout
    assert box.stoker("run", "-G", 0, "echo cpu").stdout == "cpu\n"

    box.rig.set("driver", init_error=0)
    assert box.finished(1)["state"] == "succeeded"
    assert box.logs(1) == "0\n"


@needs_no_gpu
def test_a_library_that_vanishes_does_not_turn_gpu_jobs_into_cpu_jobs(box):
    box.stoker("daemon", "start")
    box.stoker("daemon", "stop")
    (box.rig.root / LIBRARY).unlink()

    job = box.waits_for(box.submit("true"), "unhealthy")
    assert "had GPUs before" in job["reason"]["message"]
    assert states(box) == ["faulty", "faulty"]


@needs_no_gpu
def test_with_no_gpu_at_all_jobs_run_without_one_and_say_so(make_box):
    box = make_box(gpus=None)
    run = box.stoker("run", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"')

    assert run.stdout == "[]\n"
    assert "No GPU or GPU driver was found" in run.stderr
    assert "Use -G 0" in box.stoker("submit", "-G", 1, "true", code=2).stderr
    assert box.json("gpus") == []


def test_a_lost_gpu_leaves_the_others_usable(box):
    uuid = box.json("gpus")[0]["uuid"]
    box.rig.set("gpu0", error=15)
    box.stoker("daemon", "stop")

    lost, healthy = box.json("gpus")
    assert (lost["state"], lost["uuid"], healthy["state"]) == ("faulty", uuid, "free")
    assert "fell off the bus" in lost["problem"]
    assert box.stoker("run", "echo $CUDA_VISIBLE_DEVICES").stdout == "1\n"
    box.waits_for(box.submit("-G", 2, "true"), "unhealthy")


def test_a_hung_gpu_is_faulty_until_it_answers(make_box):
    box = make_box(device_timeout="2s")
    box.stoker("daemon", "start")
    box.rig.set("gpu0", hang=1)

    until(lambda: states(box) == ["faulty", "free"])
    assert "has not answered for over 2s" in box.json("gpus")[0]["problem"]
    assert box.stoker("run", "echo $CUDA_VISIBLE_DEVICES").stdout == "1\n"
    box.rig.set("gpu0", hang=0)
    until(lambda: states(box) == ["free", "free"])


def test_a_card_that_gives_no_figures_is_usable_and_shows_nulls(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", unsupported="memory,rates,process_util,mig,topology")
    [gpu] = box.json("gpus")

    assert (gpu["vram_total_bytes"], gpu["vram_used_bytes"], gpu["util"]) == (None, None, None)
    box.stoker("run", *box.rig.use_gpu())
    box.outsider(0)
    assert states(box) == ["outside"]


def test_mig_slices_are_devices_and_their_parent_is_not(box):
    box.rig.set("gpu0", mig_slices=2)
    gate = box.gate()
    jobs = box.submit_array(3, *box.rig.use_gpu(until=gate.path))
    until(lambda: len(box.rig.holders()) == 3)

    assert sorted(row[1:3] for row in box.rig.holders()) == [(0, 0), (0, 1), (1, -1)]
    assert "could never start" in box.stoker("submit", "-G", 2, "true", code=2).stderr
    gate.open()
    box.finished(*jobs)


def test_mig_slices_have_dcgm_exporters_labels(box):
    box.rig.set("gpu0", mig_slices=2)
    families = text_string_to_metric_families(box.stoker("metrics").stdout)
    [used] = (family for family in families if family.name == "DCGM_FI_DEV_FB_USED")

    names, model = ("UUID", "modelName", "GPU_I_ID", "GPU_I_PROFILE"), "NVIDIA A100-SXM4-40GB"
    assert [tuple(map(sample.labels.get, names)) for sample in used.samples] == [
        (box.rig.uuid(0), model, "7", "1g.5gb"),
        (box.rig.uuid(0), model, "8", "1g.5gb"),
        (box.rig.uuid(1), model, None, None),
    ]


def test_behind_a_forbidden_card_gpus_are_named_by_uuid(box):
    box.rig.set("gpu0", error=4)
    assert box.stoker("run", "echo $CUDA_VISIBLE_DEVICES").stdout == f"{box.rig.uuid(1)}\n"
