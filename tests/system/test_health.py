"""GPUs that fail, and the jobs that were on them."""

import pytest

from tests.support.box import reason_code, until


def states(box):
    return [gpu["state"] for gpu in box.json("gpus")]


def test_one_failing_gpu_of_eight_leaves_seven_and_does_not_burn_through_the_queue(make_box):
    box = make_box(gpus=8, sample_interval="1h")  # so that only the job's failure can reveal it
    gate = box.gate()
    jobs = box.submit_array(30, f'{gate.shell}; [ "$CUDA_VISIBLE_DEVICES" != 3 ]')
    victim = box.reach(jobs[3], "running")
    box.rig.set("gpu3", error=15)
    gate.open()

    box.stoker("wait", *jobs)
    assert [job["id"] for job in box.finished(*jobs) if job["attempts"] > 1] == [victim["id"]]
    assert reason_code(box.job(victim["id"])["history"][0]) == "gpu_fault"
    assert states(box) == ["free"] * 3 + ["faulty"] + ["free"] * 4


FAULTS = {
    "fell off the bus": (
        lambda rig: rig.set("gpu0", error=15),
        lambda rig: rig.set("gpu0", error=0),
    ),
    "Xid 48": (lambda rig: rig.raise_xid(0, 48), lambda rig: None),
    "row remap": (
        lambda rig: rig.set("gpu0", remap_failed=1),
        lambda rig: rig.set("gpu0", remap_failed=0),
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_keeps_a_gpu_out_of_service_across_restarts_until_undrain(box, cause):
    inflict, repair = FAULTS[cause]
    name = box.json("workers")[0]["name"]
    inflict(box.rig)
    until(lambda: states(box) == ["faulty", "free"])
    repair(box.rig)
    box.kill("server", "worker")

    assert cause in box.json("gpus")[0]["problem"]
    job = box.waits_for(box.submit("-G2", "true"), "unhealthy")
    assert f"stoker undrain {name}:0" in job["reason"]["message"]
    box.stoker("undrain", f"{name}:0")
    assert box.finished(job["id"])["state"] == "succeeded"


def test_undrain_does_not_hand_out_a_gpu_that_is_still_broken(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", remap_failed=1)
    job = box.waits_for(box.submit("true"), "unhealthy")
    assert "still faulty" in box.stoker("undrain", box.json("workers")[0]["name"]).stderr
    until(lambda: states(box) == ["faulty"])
    assert box.waits_for(job["id"], "unhealthy")["attempts"] == 0


def test_a_job_that_hangs_on_a_dead_gpu_is_moved_without_spending_a_retry(box):
    job = box.submit("[ $CUDA_VISIBLE_DEVICES = 1 ] || sleep 600")
    box.reach(job, "running")
    box.rig.raise_xid(0, 79)

    assert box.finished(job)["state"] == "succeeded"
    assert "Xid 79" in box.job(job)["history"][0]["reason"]["message"]


def test_an_applications_xid_is_the_jobs_own_failure(box):
    gate = box.gate()
    job = box.reach(box.submit(f"{gate.shell}; exit 1"), "running")["id"]
    for xid in (13, 31, 43, 45):
        box.rig.raise_xid(0, xid)
    gate.open()

    ended = box.finished(job)
    assert (reason_code(ended), ended["attempts"]) == ("exit_code", 1)
    assert states(box) == ["free", "free"]


def test_a_job_on_a_gpu_whose_calls_hang_is_left_alone(make_box):
    box = make_box(device_timeout="2s")
    gate = box.gate()
    job = box.reach(box.submit("--idle-limit", "1h", gate.shell), "running")["id"]
    box.rig.set("gpu0", hang=1)
    until(lambda: states(box) == ["faulty", "free"])
    box.rig.set("gpu0", hang=0)
    until(lambda: states(box) == ["busy", "free"])

    gate.open()
    ended = box.finished(job)
    assert (ended["state"], ended["attempts"]) == ("succeeded", 1)


def test_sensors_and_throttling_are_shown_and_take_no_gpu_out_of_service(box):
    box.rig.set("gpu0", throttle=0x40, ecc_uncorrected=3)
    box.rig.set("gpu1", throttle=0x05, compute_mode=2)
    hot, capped = box.json("gpus")

    assert (hot["state"], hot["throttled"], hot["temperature_c"], hot["power_w"]) == (
        "free",
        True,
        32,
        60,
    )
    assert {figure["name"]: figure["value"] for figure in hot["figures"]}["ecc_uncorrected"] == 3
    assert (capped["throttled"], capped["state"]) == (False, "faulty")
    assert "Prohibited" in capped["problem"]
    assert "throttled" in box.stoker("gpus").stdout
    assert "2 x NVIDIA A100-SXM4-40GB" in (printed := box.stoker("workers").stdout)
    assert "580.95.05" in printed


def test_a_job_is_moved_off_a_gpu_that_was_lost_while_the_daemon_was_stopped(box):
    job = box.reach(box.submit("[ $CUDA_VISIBLE_DEVICES = 1 ] || sleep 600"), "running")["id"]
    box.stoker("daemon", "stop")
    box.rig.set("gpu0", error=15)
    box.stoker("wait", job)
    assert reason_code(box.job(job)["history"][0]) == "gpu_fault"


def test_a_hardware_xid_on_a_gpu_that_hangs_is_not_missed(make_box):
    box = make_box(device_timeout="2s")
    job = box.reach(box.submit("[ $CUDA_VISIBLE_DEVICES = 1 ] || sleep 600"), "running")["id"]
    box.rig.set("gpu0", hang=1)
    until(lambda: states(box)[0] == "faulty")
    box.rig.raise_xid(0, 119)
    assert box.finished(job)["state"] == "succeeded"


def test_sensors_that_give_an_unknown_error_are_unknown_and_no_fault(box):
    box.rig.set("gpu0", unsupported="temperature,power", refusal=999)
    first = box.json("gpus")[0]
    assert (first["state"], first["temperature_c"], first["power_w"]) == ("free", None, None)


@pytest.mark.parametrize("code", [999, 2])
def test_a_card_whose_other_calls_answer_is_usable_whichever_call_fails(make_box, code):
    calls = ["rates", "memory", "processes", "name", "mode", "mig", "ecc", "memory,rates"]
    box = make_box(gpus=len(calls))
    for index, call in enumerate(calls):
        box.rig.set(f"gpu{index}", unsupported=call, refusal=code)
    rates, memory, *_ = box.json("gpus")

    assert (rates["util"], rates["vram_total_bytes"]) == (None, 40 << 30)
    assert (memory["util"], memory["vram_total_bytes"]) == (0, None)
    assert states(box) == ["free"] * len(calls)


def test_a_call_that_starts_to_fail_costs_no_job_but_a_card_with_no_answer_is_lost(box):
    gate = box.gate()
    job = box.reach(box.submit(gate.shell), "running")["id"]
    box.rig.set("gpu0", unsupported="rates,processes", refusal=999)
    box.rig.set("gpu1", unsupported="rates,processes,memory", refusal=999)
    until(lambda: states(box) == ["busy", "faulty"] and box.json("gpus")[0]["util"] is None)
    gate.open()
    assert box.finished(job)["attempts"] == 1


def test_garbage_from_the_driver_is_unknown(box):
    box.rig.set("gpu0", garbled=1)
    first = box.json("gpus")[0]
    assert (first["state"], first["model"], first["util"]) == ("free", "NVIDIA GPU", None)


def test_in_exclusive_mode_even_a_small_idle_outsider_blocks_the_card(box):
    box.rig.set("gpu0", compute_mode=3)
    for gpu in (0, 1):
        box.outsider(gpu, mib=300, util=0)
    assert states(box) == ["outside", "free"]
