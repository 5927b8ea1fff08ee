"""Real PyTorch and JAX on a real card. What the tests print goes into the report.

They change no setting of the card, use no managed memory and cause no fault of the driver.
"""

import re
import time

import pytest

from stoker.cli.describe import seconds_since_epoch
from tests.gpu.card import GIB, MIB, ready, work
from tests.support.box import reason_code, until

pytestmark = pytest.mark.gpu

IDLE_LIMIT_S = 20  # Its clock runs while PyTorch is imported.


def ending(box, job):
    ended = box.finished(job)
    return reason_code(ended) or ended["state"]


def test_stoker_sees_the_card_that_nvidia_smi_does(box, card):
    (gpu,) = box.json("gpus")
    print({figure["name"]: figure["value"] for figure in gpu["figures"]})
    assert (gpu["uuid"], gpu["state"]) == (card.uuid, "free")
    assert gpu["vram_total_bytes"] == pytest.approx(card.total_bytes, abs=MIB)


def test_doctor_passes_every_check(box):
    began = time.monotonic()
    done = box.stoker("doctor", "--gpu", code=None)
    print(f"{done.stdout}took {time.monotonic() - began:.0f} s")
    assert {line.split()[0] for line in done.stdout.splitlines()} == {"ok"}


def test_each_jobs_figures_on_a_shared_card_agree_with_nvidia_smi(box, card):
    resting = box.submit("--vram", "4G", *work("hold", gib=2))
    working = box.submit("--vram", "7G", *work("hold", gib=5, work=0.05, rest=0.02))
    pids = {job: ready(box, job) for job in (resting, working)}
    print("nvidia-smi:", card.bytes_by_pid(), "jobs:", pids)

    def agree():
        theirs, loads = card.bytes_by_pid(), {job: box.job(job)["load"] for job in pids}
        return (
            all(
                loads[job]["vram_bytes"] == pytest.approx(theirs[pid], abs=16 * MIB)
                for job, pid in pids.items()
            )
            and loads[resting]["gpu_util"] == 0
            and (loads[working]["gpu_util"] or 0) >= 25
            and loads
        )

    loads = until(agree, "the figures to agree")
    print("Stoker:", loads)
    context = loads[working]["vram_bytes"] - 5 * GIB
    print(f"beside its tensor, the working job holds {context // MIB} MiB")
    assert context > 0
    assert box.json("gpus")[0]["vram_used_bytes"] == pytest.approx(card.used_bytes(), abs=256 * MIB)


def test_a_working_job_has_energy_and_from_hopper_on_its_chips_activity(box):
    job = box.submit(*work("hold", gib=1, work=0.05, rest=0.02))
    ready(box, job)
    until(lambda: (box.job(job)["usage"]["gpu_util_mean"] or 0) > 10, "it to have worked")
    shown = box.job(job)
    assert shown["usage"]["energy_j"] > 0
    if re.search(r"\b(G?[HB][12]00)\b", shown["gpus_now"][0]["model"]):
        # The counters need two samples, so this figure comes one later than the load.
        assert 0 < until(lambda: box.job(job)["usage"]["sm_activity_mean"]) <= 100


def test_batches_of_varying_length_fit_their_vram_only_because_pytorch_is_told(box):
    told = box.submit("--vram", "4G", *work("vary", gib=1, seconds=3))
    assert ending(box, told) == "succeeded"
    assert 2 * GIB < box.job(told)["usage"]["vram_peak_bytes"] <= 4 * GIB

    untold = box.submit("--vram", "4G", "--unset-env", "PYTORCH_ALLOC_CONF", *work("vary", gib=1))
    assert ending(box, untold) == "vram_limit"


def test_a_spike_fails_alone_and_its_neighbour_lives(box, card):
    gate, half = box.gate(), card.gib // 2
    neighbour = box.submit("--vram", f"{half + 2}G", *work("refill", gib=half, until=gate.path))
    ready(box, neighbour)
    greedy = box.submit("--vram", "2G", *work("spike", gib=half + 2, seconds=4))

    assert ending(box, greedy) == "cuda_oom"
    gate.open()
    assert ending(box, neighbour) == "succeeded"


def test_pytorch_runs_out_of_memory_at_its_booking_and_a_retry_has_more(box):
    job = box.submit("--vram", "4G", "--retries", 1, *work("hold", gib=4, seconds=0))
    assert ending(box, job) == "succeeded"
    first, second = box.job(job)["history"]
    assert (reason_code(first), second["vram_booked_bytes"]) == ("cuda_oom", 8 * GIB)
    assert "Tried to allocate 4.00 GiB" in first["reason"]["message"]


def test_pytorch_runs_out_of_memory_on_a_whole_card(box, card):
    assert ending(box, box.submit(*work("hold", gib=2 * card.gib))) == "cuda_oom"


def test_jax_takes_only_what_it_needs_and_runs_out_of_memory_at_its_booking(box):
    flags = ("--vram", "4G", "--env", "XLA_CLIENT_MEM_FRACTION=0.9")
    fits = box.submit(*flags, *work("jax", gib=1, seconds=3))
    too_large = box.submit(*flags, *work("jax", gib=6))

    assert (ending(box, fits), ending(box, too_large)) == ("succeeded", "cuda_oom")
    assert GIB < box.job(fits)["usage"]["vram_peak_bytes"] <= 4 * GIB


def test_an_idle_limit_stops_an_idle_job_and_spares_those_that_work_in_bursts(box):
    def submit(**options):
        flags = ("--vram", "3G", "--idle-limit", f"{IDLE_LIMIT_S}s")
        return box.submit(*flags, *work("hold", seconds=IDLE_LIMIT_S + 6, **options))

    idle, often, seldom = submit(), submit(work=0.03, rest=0.5), submit(work=0.03, rest=3)
    briefest = submit(work=0.0001, rest=3)  # The driver may well round this down to no load.

    print("a single product every 3 s:", ending(box, briefest))
    endings = [ending(box, job) for job in (idle, often, seldom)]
    assert endings == ["idle_gpu", "succeeded", "succeeded"]


def test_after_a_large_job_the_next_has_the_whole_card_at_once(box, card):
    nearly_all = card.gib - 3
    first = box.submit(*work("hold", gib=nearly_all, work=0.05))
    looks = box.submit(f"nvidia-smi --id={card.uuid} --query-gpu=memory.used --format=csv,noheader")
    second = box.submit(*work("hold", gib=nearly_all, seconds=0))
    ready(box, first)
    cancelled_at = time.time()
    box.stoker("cancel", first)

    assert ending(box, second) == "succeeded"
    gap = seconds_since_epoch(box.job(looks)["started_at"]) - cancelled_at
    print(f"the next started {gap:.2f} s after the cancel of {nearly_all} GiB")
    assert int(box.logs(looks).split()[0]) * MIB < GIB


def test_an_outside_process_keeps_a_job_waiting_until_it_ends(box, card):
    box.env["STOKER_QUIET_PERIOD"] = "1s"
    box.stoker("daemon", "start", "--devices", card.uuid)
    outsider = box.start(work("hold", gib=4)[1:], env={"CUDA_VISIBLE_DEVICES": card.uuid})
    assert outsider.stdout.readline().startswith("ready"), outsider.stderr.read()
    until(lambda: box.json("gpus")[0]["state"] == "outside")
    job = box.submit("true")

    assert f"pid {outsider.pid}" in box.waits_for(job, "outside_process")["reason"]["message"]
    outsider.kill()
    assert ending(box, job) == "succeeded"


def test_a_job_within_its_memory_outlives_the_daemon_and_pinned_memory_counts(box):
    gate = box.gate()
    within = box.submit("--vram", "4G", "--memory", "6G", *work("hold", work=0.05, until=gate.path))
    ready(box, within)
    box.kill("server", "worker")
    over = box.submit("--vram", "4G", "--memory", "3G", *work("pin", gib=4, seconds=10))

    assert ending(box, over) == "memory_limit"
    assert "pinning" in box.logs(over)
    gate.open()
    assert ending(box, within) == "succeeded"
