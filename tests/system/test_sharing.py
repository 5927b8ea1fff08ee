"""Sharing a card by VRAM."""

import shlex

import pytest

from tests.support.box import reason_code, until

GIB = 1 << 30


def vram_history(box, job):
    return [(run["vram_booked_bytes"], reason_code(run)) for run in box.job(job)["history"]]


def test_of_four_7_gb_jobs_on_a_24_gb_card_three_run_and_one_waits(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", name="NVIDIA GeForce RTX 4090", total_mib=24564)
    gate = box.gate()
    jobs = box.submit_array(
        4, "--vram", "7G", *box.rig.use_gpu(mib=7000, delay=0.5, until=gate.path)
    )
    until(lambda: len(box.rig.holders()) == 3)

    assert "2.2 GiB left to book" in box.waits_for(jobs[3], "vram")["reason"]["message"]
    assert box.json("gpus")[0]["jobs"] == jobs[:3]
    gate.open()
    box.stoker("wait", *jobs)
    assert box.rig.ledger("oom") == []


def test_shares_pack_onto_one_card_and_leave_the_other_whole(box):
    shares = box.submit_array(3, "--vram", "10G", "sleep", 600)
    assert [box.reach(job, "running")["gpus"] for job in shares] == [[0]] * 3
    assert box.stoker("run", "echo $CUDA_VISIBLE_DEVICES").stdout == "1\n"
    assert (
        "With --vram 9G it would fit now" in box.json("why", box.submit("-G2", "true"))["message"]
    )


def test_a_share_runs_beside_outside_use_counted_at_its_recent_peak(make_box):
    box = make_box(gpus=1, quiet_period="1h")
    outsider = box.outsider(0, mib=25000)
    box.stoker("run", "--vram", "12G", *box.rig.use_gpu(mib=12000))
    outsider.kill()
    assert box.waits_for(box.submit("--vram", "20G", "true"), "vram")


def test_a_job_that_outgrows_its_booking_is_stopped_and_its_neighbour_lives(make_box):
    box = make_box(gpus=1)
    gates = [box.gate(), box.gate()]
    neighbour = box.submit("--vram", "20G", *box.rig.use_gpu(mib=20000, until=gates[0].path))
    small, more = (shlex.join(box.rig.use_gpu(mib=mib, seconds=600)) for mib in (1500, 8740))
    grower = box.submit("--vram", "2G", f"trap '' TERM; {small} & {gates[1].shell}; {more}")
    until(lambda: box.job(grower)["usage"]["vram_peak_bytes"] == 1500 << 20)
    gates[1].open()

    stopped = box.finished(grower)
    assert (stopped["state"], reason_code(stopped)) == ("failed", "vram_limit")
    assert "used 10 GiB of VRAM on GPU 0, over its booking of 2 GiB" in stopped["reason"]["message"]
    gates[0].open()
    assert box.finished(neighbour)["state"] == "succeeded"


def test_out_of_memory_is_retried_with_more_up_to_a_whole_card_and_other_errors_are_not(box):
    crash = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB' >&2; exit 1"
    hungry = box.submit("--vram", "8G", "--retries", 4, crash)
    broken = box.submit("--vram", "8G", "--retries", 1, "exit 1")
    box.finished(hungry, broken)

    sizes = [8 * GIB, 16 * GIB, 32 * GIB, None, None]
    assert vram_history(box, hungry) == [(size, "cuda_oom") for size in sizes]
    assert vram_history(box, broken) == [(8 * GIB, "exit_code")] * 2
    assert "Tried to allocate 2 GiB" in box.stoker("why", hungry).stdout


def test_a_job_over_its_booking_is_retried_with_what_it_was_seen_to_need(box):
    use = shlex.join(box.rig.use_gpu(mib=10000, seconds=600))
    job = box.submit("--vram", "2G", "--retries", 1, f"[ $STOKER_ATTEMPT = 2 ] || {use}")
    box.finished(job)
    assert vram_history(box, job) == [(2 * GIB, "vram_limit"), (12 * GIB, None)]


def test_auto_starts_on_a_whole_card_then_packs_the_sweep_and_forgives_a_low_guess(make_box):
    box = make_box(gpus=1)
    first, rest = box.gate(), box.gate()
    options = ["--vram", "auto", "-J", "fit"]
    pilot = box.submit(*options, *box.rig.use_gpu(mib=6000, util=10, until=first.path))
    sweep = box.submit_array(4, *options, *box.rig.use_gpu(mib=6000, util=10, until=rest.path))
    until(lambda: box.job(pilot)["usage"]["vram_peak_bytes"])
    assert box.job(sweep[0])["state"] == "queued"
    first.open()
    assert [box.reach(job, "running")["vram_booked_bytes"] for job in sweep] == [8 * GIB] * 4
    rest.open()
    box.finished(*sweep)

    box.stoker("daemon", "stop")
    use = shlex.join(box.rig.use_gpu(mib=20000, seconds=600))
    larger = box.submit(*options, f"[ $STOKER_ATTEMPT = 2 ] || {use}")
    assert box.finished(larger)["state"] == "succeeded"
    assert vram_history(box, larger) == [(8 * GIB, "vram_limit"), (None, None)]


def test_jax_and_tensorflow_are_kept_from_taking_the_whole_card(shared_box):
    show = "echo ${XLA_PYTHON_CLIENT_PREALLOCATE-unset} ${TF_FORCE_GPU_ALLOW_GROWTH-unset}"
    for size in ("4G", "auto"):
        assert shared_box.stoker("run", "--vram", size, show).stdout == "false true\n"
    assert shared_box.stoker("run", show).stdout == "unset unset\n"


def test_a_share_as_large_as_the_card_gets_the_card(shared_box):
    shared_box.stoker("run", "--vram", "40G", "true")
    assert shared_box.json("show")["vram_booked_bytes"] is None


@pytest.mark.parametrize(
    ("file", "values", "why"),
    [
        ("gpu0", {"compute_mode": 3}, "compute mode"),
        ("gpu0", {"unsupported": "processes"}, "does not list its processes"),
        ("gpu0", {"unsupported": "memory"}, "no memory figure"),
        ("gpu0", {"unsupported": "process_size"}, "how much memory each process holds"),
        ("driver", {"pid_shift": 5_000_000}, "as in a container"),
    ],
)
def test_a_card_whose_use_cannot_be_split_is_not_shared_and_says_why(make_box, file, values, why):
    box = make_box(gpus=1, quiet_period="1h")
    box.rig.set(file, **values)
    gate = box.gate()
    first = box.submit("--vram", "4G", *box.rig.use_gpu(until=gate.path))
    until(lambda: box.rig.holders() and box.json("gpus")[0]["unshareable"])
    second = box.stoker("submit", "--vram", "4G", "true")

    assert why in second.stderr
    assert why in box.waits_for(2, "vram")["reason"]["message"]
    gate.open()
    box.stoker("wait", first, 2)


def test_two_daemons_share_a_card_without_overbooking_it(make_box):
    first = make_box(gpus=1)
    boxes = [first, make_box(rig=first.rig)]
    command = first.rig.use_gpu(mib=12000, delay=0.2, seconds=0.2)
    submitted = [box.submit_array(8, "--vram", "12G", *command) for box in boxes]

    for box, jobs in zip(boxes, submitted, strict=True):
        box.stoker("wait", *jobs)
    assert first.rig.overlaps(), "they did share it"
    assert first.rig.ledger("oom") == []


def test_run_says_why_it_retries_and_with_how_much(make_box):
    box = make_box(gpus=1)
    use = box.rig.use_gpu(mib=3000, seconds=2)
    said = box.stoker("run", "--vram", "2G", "--retries", 1, *use).stderr
    assert said.count("Attempt 1 was killed: it used 2.9 GiB of VRAM") == 1
    assert "as attempt 2, on GPU 0 with 4 GiB of VRAM" in said


def test_running_out_of_memory_names_an_outsider_that_took_it(make_box):
    box = make_box(gpus=1)
    gate = box.gate()
    job = box.submit(f"{gate.shell}; {shlex.join(box.rig.use_gpu(mib=20000))}")
    box.reach(job, "running")
    outsider = box.outsider(0)
    gate.open()
    assert f"in use outside Stoker: pid {outsider.pid}" in box.finished(job)["reason"]["message"]
