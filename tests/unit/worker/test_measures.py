"""Meters, advice, sizing and GPU-hours, with no processes."""

from dataclasses import replace

import pytest

from stoker.cli.spreadsheets import as_text
from stoker.model.accounting import Totals as UsageTotals
from stoker.model.accounting import UsageRecord
from stoker.model.advice import advise
from stoker.model.codec import decode, encode
from stoker.model.machines import Machine
from stoker.model.reasons import Code
from stoker.model.units import GIB
from stoker.server.views.usage import usage_row
from stoker.worker.monitoring.cards import Share
from stoker.worker.monitoring.meter import Meter, Totals
from tests.support.world import World, gpu, machine

IDLE, BUSY, UNKNOWN = Share(GIB, 0, idle=True), Share(2 * GIB, 80), Share()


def metered(*samples):
    meter = Meter(Totals(), 0)
    for at, shares in samples:
        meter.add(shares, None, at)
    return meter


def usage_of(runs, since):
    totals = UsageTotals()
    for job, attempt in runs:
        totals.add(UsageRecord.of(job, attempt, 10_000).totals(since))
    return usage_row(totals)


def test_the_mean_is_over_time_and_gpus_and_leaves_out_what_is_unknown():
    usage = metered((1, [IDLE, IDLE]), (4, [BUSY, IDLE]), (100, [UNKNOWN, BUSY])).usage()
    assert (usage.gpu_util_mean, usage.vram_peak_bytes) == (30, 2 * GIB)


def test_zeros_from_before_a_job_loaded_are_no_measurement_of_it():
    empty, unknown_load = [Share(0, 0, idle=True)], [Share(GIB, None)]
    usage = metered((1, empty), (2, empty), (9, unknown_load)).usage()
    assert (usage.gpu_util_mean, usage.vram_peak_bytes, usage.unmeasured_s) == (None, GIB, 7)

    brief, interrupted, unused = (metered(*((at, empty) for at in range(n))) for n in (2, 9, 9))
    interrupted.note_gap(600)
    figures = [(m.usage().vram_peak_bytes, m.usage().gpu_util_mean) for m in (brief, interrupted)]
    assert figures == [(None, None)] * 2
    assert (unused.usage().vram_peak_bytes, unused.usage().gpu_util_mean) == (0, 0)


def test_a_run_that_ended_unwatched_sizes_no_later_one_and_is_only_partly_measured():
    world = World(machine(1))
    job = world.job(world.submit())
    world.end(1, vram_peak_bytes=GIB, gpu_util_mean=50, unmeasured_s=1800, ended_unwatched=True)
    assert world.job(world.submit(vram_auto=True)).request.vram_bytes is None

    runs = [(job, replace(job.attempt, started_at=1, ended_at=3601))]
    row = usage_of(runs, since=0)
    assert (row["gpu_hours_held"], row["gpu_hours_measured"]) == (1, 0.5)


def test_a_card_with_a_stray_job_on_it_takes_no_share():
    world = World(machine([gpu(0, strays=(7,))]))
    assert world.states(world.submit(vram_bytes=GIB)) == ["queued"]


def test_work_on_any_gpu_or_a_blind_spell_starts_the_idle_clock_afresh():
    for interruption in (BUSY, UNKNOWN):
        meter = metered(
            (0, [IDLE, IDLE]), (50, [IDLE, interruption]), (60, [IDLE] * 2), (70, [IDLE] * 2)
        )
        assert meter.load.idle_s == 10


def advice_for(request, seconds=3600, code=None, **usage):
    world = World(machine(4))
    job = world.submit(**request)
    world.end(job, code, **usage)
    attempt = world.job(job).attempt
    return advise(world.job(job).spec, replace(attempt, ended_at=seconds), seconds)


def test_advice_is_given_only_where_it_is_earned():
    light = {"vram_peak_bytes": 6 * GIB, "gpu_util_mean": 11}
    assert advice_for({}, **light) == ["`--vram 8G` would fit four on a card"]
    assert advice_for({"vram_bytes": 20 * GIB}, **light) == ["`--vram 8G` would fit four on a card"]
    assert advice_for({"gpus": 4}, gpus_used=1) == ["it used 1 of its 4 GPUs: `-G 1` would do"]
    assert advice_for({}, gpus_used=0) == ["it used none of its 1 GPU: `-G 0` would do"]

    assert advice_for({}, seconds=2, gpus_used=0) == []
    assert advice_for({}, code=Code.EXIT_CODE, **light) == []
    assert advice_for({"vram_bytes": 9 * GIB}, **light) == []
    assert advice_for({}, vram_peak_bytes=6 * GIB, gpu_util_mean=95) == []
    assert advice_for({}, vram_peak_bytes=25 * GIB, gpu_util_mean=11) == []
    assert advice_for({}) == []


def test_auto_learns_only_from_successes_of_the_same_name_and_never_asks_for_the_impossible():
    world = World(machine(1))

    def guess_after(name, code, peak_gib):
        world.end(world.submit(name=name), code, vram_peak_bytes=peak_gib * GIB)
        return world.job(world.submit(name="fit", vram_auto=True, held=True)).request.vram_bytes

    assert guess_after("other", None, 5) is None
    assert guess_after("fit", Code.EXIT_CODE, 1) is None
    assert guess_after("fit", None, 5) == 6 * GIB
    assert guess_after("fit", None, 2) == 6 * GIB
    assert guess_after("fit", None, 38) is None


def test_an_auto_job_that_fails_on_a_whole_card_too_is_not_retried_for_ever():
    world = World(machine(1))
    world.end(world.submit(), vram_peak_bytes=GIB)
    job = world.submit(vram_auto=True)
    for _ in range(2):
        world.end(job, Code.CUDA_OOM)
    assert (world.states(job), world.job(job).attempts) == (["failed"], 2)


def test_gpu_hours_count_shares_and_only_the_window_asked_for():
    world = World(machine(3))
    jobs = [world.submit(gpus=2), world.submit(vram_bytes=10 * GIB)]
    world.end(jobs[0], gpu_util_mean=50)
    world.end(jobs[1])
    runs = [
        (world.job(j), replace(world.job(j).attempt, started_at=1, ended_at=9000)) for j in jobs
    ]

    row = usage_of(runs, since=5400)
    assert (row["gpu_hours_held"], row["gpu_hours_busy"], row["gpu_hours_measured"]) == (2.25, 1, 2)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1"])
def test_text_that_starts_like_a_formula_is_marked_as_text(text):
    assert as_text(text) == f"'{text}"


def test_a_report_from_an_older_or_a_newer_worker_is_understood():
    text = (
        encode(machine(1)).replace('"figures":{},', "").replace('"cpus"', '"colour":"red","cpus"')
    )
    assert decode(Machine, text) == machine(1)
