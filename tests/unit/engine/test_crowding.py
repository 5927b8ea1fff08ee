"""`--vram auto` by compute, on a card whose speed with each number of runs the test chooses."""

from collections import Counter

import pytest

from stoker.engine import workers
from stoker.model.reports import AttemptReport, Phase
from stoker.model.units import GIB
from stoker.model.usage import Load
from tests.support.world import World, machine


def finish(world, job, util, is_shared=False):
    world.end(job, vram_peak_bytes=GIB, gpu_util_mean=util, shared_cards=is_shared)


def run_a_wave(world, util, speed):
    """Returns how many shared the card."""
    jobs = world.active()
    loaded = {"phase": Phase.RUNNING, "started_ago_s": 0, "load": Load()}
    reports = [AttemptReport(id=world.job(job).attempt.id, **loaded) for job in jobs]
    for seconds in (0, 100 * len(jobs) / speed(len(jobs))):
        world.state.now += seconds
        world.do(workers.report, "a", machine(1), reports)
    world.do(workers.set_drained, "a", None, True)
    for job in jobs:
        finish(world, job, util, len(jobs) > 1)
    world.do(workers.set_drained, "a", None, False)
    return len(jobs)


@pytest.mark.parametrize(
    ("util", "speed", "settles_at", "most"),
    [
        (100, lambda runs: 1, 1, 2),
        (100, lambda runs: min(runs, 3), 3, 5),
        (20, lambda runs: min(runs, 6) - runs / 100, 6, 9),
        (1, lambda runs: runs, 19, 19),  # which is all that its VRAM allows
    ],
)
def test_a_sweep_tries_more_on_a_card_until_their_progress_stops_rising(
    util, speed, settles_at, most
):
    world = World(machine(1))
    world.submit(array=range(300), vram_auto=True)
    waves = [run_a_wave(world, util, speed) for _ in range(12)]
    assert (waves[0], waves[-3:], max(waves)) == (1, [settles_at] * 3, most)


def test_light_jobs_share_a_card_and_a_heavy_one_keeps_its_own():
    world = World(machine(2))
    for name, util in (("light", 20), ("heavy", 95)):
        finish(world, world.submit(name=name, vram_auto=True), util)
    jobs = [world.submit(name=name, vram_auto=True) for name in ["heavy", *["light"] * 5]]
    cards = Counter(world.job(job).attempt.first.gpu_uuids for job in world.active())
    assert (sorted(cards.values()), world.states(jobs[-1])) == ([1, 4], ["queued"])
