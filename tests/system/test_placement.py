"""Which job gets which GPU, and when."""

import sys
import time

import pytest

from tests.support.box import until


def test_the_main_job_waits_for_an_outside_process_then_runs(box):
    outsider = box.outsider(0)
    run = box.spawn("run", "-G", 2, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exit 7")

    assert run.stderr.readline().startswith("Job 1 waits for 2 GPUs; 1 is free on ")
    assert f"GPU 0  outside Stoker: pid {outsider.pid} " in run.stderr.readline()
    outsider.kill()

    assert run.stdout.read() == "0,1\n"
    assert run.wait() == 7
    assert box.job(1)["attempts"] == 1


@pytest.mark.thorough
def test_an_outside_process_that_restarts_within_the_quiet_period_keeps_its_gpu(make_box):
    box = make_box(gpus=1, quiet_period="8s")
    first = box.outsider(0)
    job = box.submit(*box.rig.use_gpu())
    message = box.waits_for(job, "outside_process")["reason"]["message"]
    assert f"pid {first.pid} " in message
    assert "29.3 GiB" in message

    first.kill()
    until(lambda: "if it stays quiet" in box.job(job)["reason"]["message"])
    second = box.outsider(0)
    until(lambda: f"pid {second.pid} " in box.job(job)["reason"]["message"])
    box.stoker("gpus")  # so that it has been seen since this moment
    last_seen = time.time()
    box.stoker("gpus")
    second.kill()

    assert box.finished(job)["state"] == "succeeded"
    assert box.rig.ledger("start")[-1]["at"] >= last_seen + 8


def test_fifty_simultaneous_first_submits_start_one_daemon_and_never_overlap(make_box):
    box = make_box(gpus=4)
    command = box.rig.use_gpu(mib=30000, delay=0.1, seconds=0.02)
    submits = [box.spawn("submit", *command) for _ in range(50)]
    ids = sorted(int(submit.communicate()[0]) for submit in submits)

    assert ids == list(range(1, 51))
    assert {job["state"] for job in box.finished(*ids)} == {"succeeded"}
    assert len(box.rig.ledger("end")) == 50
    assert box.rig.overlaps() == []
    daemons = [process.pid for process in box.processes() if _is_daemon(process)]
    assert sorted(daemons) == sorted(box.json("daemon", "status")["pids"])


def _is_daemon(process):
    return process.is_running() and "stoker.daemon" in process.cmdline()


def test_jobs_of_one_one_and_two_gpus_run_as_a_pair_and_then_the_third(box):
    gates = [box.gate(), box.gate()]
    pair = [box.submit(*box.rig.use_gpu(until=gate.path)) for gate in gates]
    third = box.submit("-G", 2, *box.rig.use_gpu())
    assert [box.reach(job, "running")["gpus"] for job in pair] == [[0], [1]]

    gates[0].open()
    box.finished(pair[0])
    assert "1 is free" in box.waits_for(third, "gpus_busy")["reason"]["message"]
    gates[1].open()

    assert box.finished(third)["gpus"] == [0, 1]
    assert box.rig.overlaps() == []


def test_on_mixed_cards_a_job_parses_integers_and_lands_on_the_booked_card(make_box):
    box = make_box(gpus=3)
    box.rig.set("gpu0", name="NVIDIA T4", total_mib=15360)
    box.rig.set("gpu1", name="NVIDIA A10G", total_mib=22888)
    parse = (
        "import os; e = os.environ;"
        "print([int(n) for n in e['CUDA_VISIBLE_DEVICES'].split(',')], e['CUDA_DEVICE_ORDER'])"
    )
    for options, card in ((["-G", "a100:1"], 2), (["--min-vram", "24G"], 1), (["-G", "T4:1"], 0)):
        run = box.stoker("run", *options, sys.executable, "-c", parse)
        assert run.stdout == f"[{card}] PCI_BUS_ID\n"
        assert box.json("show")["gpus"] == [card]


def test_devices_are_handed_out_in_the_order_given_and_remembered(make_box):
    box = make_box(gpus=8)
    box.stoker("daemon", "start", "--devices", "0,1,7,6")
    box.stoker("daemon", "stop")
    jobs = [box.submit("sleep", 600) for _ in range(3)]

    assert [box.reach(job, "running")["gpus"] for job in jobs] == [[0], [1], [7]]
    assert "restricted by --devices 0,1,7,6" in box.stoker("gpus").stdout


def test_a_multi_gpu_job_gets_gpus_that_share_nvlink(make_box):
    box = make_box(gpus=4)
    box.reach(box.submit("sleep", 600), "running")
    assert box.stoker("run", "-G", 2, "echo $CUDA_VISIBLE_DEVICES").stdout == "2,3\n"


def test_a_daemon_keeps_to_the_cuda_visible_devices_that_it_inherits(make_box):
    box = make_box(gpus=4)
    box.stoker("daemon", "start", env={"CUDA_VISIBLE_DEVICES": f"3,{box.rig.uuid(1)}"})

    assert [gpu["index"] for gpu in box.json("gpus")] == [3, 1]
    assert "CUDA_VISIBLE_DEVICES=3," in box.stoker("gpus").stdout
    assert box.stoker("run", "-G", 2, "echo $CUDA_VISIBLE_DEVICES").stdout == "3,1\n"
    assert "restricted by CUDA" in box.stoker("submit", "-G", 3, "true", code=2).stderr


def test_a_job_keeps_to_its_submitters_cuda_visible_devices(box):
    box.stoker("daemon", "start")
    only_one, show = {"CUDA_VISIBLE_DEVICES": "1"}, "echo $CUDA_VISIBLE_DEVICES"

    assert box.stoker("run", show, env=only_one).stdout == "1\n"
    assert "Unset CUDA" in box.stoker("run", "-G", 2, show, env=only_one, code=2).stderr
    lifted = box.stoker("run", "-G2", "--unset-env", "CUDA_VISIBLE_DEVICES", show, env=only_one)
    assert lifted.stdout == "0,1\n"


@pytest.mark.thorough
def test_a_large_job_behind_an_endless_stream_starts_in_bounded_time(make_box):
    box = make_box(gpus=8)
    uneven = "sleep 0.$((STOKER_ARRAY_INDEX % 5 + 2))"
    box.stoker("queue", "pause", "default")
    box.submit_array(4, uneven)
    large = box.submit("-G", 8, "true")
    stream = box.submit_array(20_000, uneven)  # a quarter of an hour's worth
    box.stoker("queue", "resume", "default")

    started = box.finished(large)["started_at"]
    assert box.finished(stream[0])["started_at"] < started, "small jobs may pass it at first"
    assert box.job(stream[-1])["state"] == "queued"


def test_reserve_after_holds_gpus_whatever_draining_costs(make_box):
    box = make_box(reserve_after="0s")
    gate = box.gate()
    box.submit(gate.shell)
    large, small = box.submit("-G", 2, "true"), box.submit("true")

    assert f"behind job {large}" in box.waits_for(small, "reserved")["reason"]["message"]
    gate.open()
    large, small = box.finished(large, small)
    assert large["ended_at"] <= small["started_at"]


def test_more_gpus_than_any_worker_has_is_refused_naming_the_largest_shape(make_box):
    box = make_box(gpus=8)
    refusal = box.stoker("submit", "-G", 9, "true", code=2)

    assert "needs 9 GPUs" in refusal.stderr
    assert "has 8 GPUs (8 x NVIDIA A100-SXM4-40GB with 40 GiB)" in refusal.stderr
    assert refusal.stdout == ""
    assert box.json("ps", "-a") == []


def test_the_worker_refuses_a_gpu_that_was_taken_since_its_last_reading(make_box):
    box = make_box(gpus=1, sample_interval="1h")
    box.stoker("daemon", "start")
    box.outsider(0)
    time.sleep(0.1)  # A younger reading is trusted.
    job = box.submit(*box.rig.use_gpu(mib=30000))

    assert box.waits_for(job, "outside_process")["attempts"] == 0
    assert [row["tag"] for row in box.rig.ledger()] == ["outside"]


def test_our_own_jobs_start_no_quiet_period(make_box):
    box = make_box(gpus=1, quiet_period="1h")
    box.rig.set("driver", pid_shift=5_000_000)  # as in a container, where no pid can be traced
    jobs = box.submit_array(3, *box.rig.use_gpu(mib=30000, seconds=0.3))
    assert {job["state"] for job in box.finished(*jobs)} == {"succeeded"}


def test_an_outside_process_that_joins_our_job_keeps_the_gpu_afterwards(make_box):
    box = make_box(gpus=1)
    gate = box.gate()
    box.reach(box.submit(gate.shell), "running")
    second = box.submit("true")
    outsider = box.outsider(0)
    gate.open()
    box.finished(1)

    assert f"pid {outsider.pid} " in box.waits_for(second, "outside_process")["reason"]["message"]


def test_drained_gpus_and_workers_finish_their_jobs_and_start_nothing(box):
    gate = box.gate()
    running = box.reach(box.submit(gate.shell), "running")
    name = running["worker"]
    box.stoker("drain", f"{name}:1")
    assert [gpu["state"] for gpu in box.json("gpus")] == ["busy", "drained"]
    box.stoker("drain", name)
    waiting = box.submit("-G", 2, "true")
    gate.open()
    assert box.finished(running["id"])["state"] == "succeeded"

    box.stoker("daemon", "stop")
    assert box.json("workers")[0]["state"] == "draining"
    assert f"stoker undrain {name}" in box.waits_for(waiting, "no_worker")["reason"]["message"]
    box.stoker("undrain", name)
    assert box.finished(waiting)["state"] == "succeeded"
