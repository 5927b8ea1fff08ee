"""Usage from the hourly totals is what the attempts add up to, one by one."""

import random
from collections import defaultdict
from contextlib import suppress

import pytest

from stoker.engine import control, ordering, queues
from stoker.errors import Refused
from stoker.model.reports import Phase
from stoker.model.units import GIB
from stoker.store.store import Store
from tests.support.world import World, machine


class Ledger(World):
    """Keeps a plain list of what ran."""

    def __init__(self, seed, database):
        super().__init__(machine(4), store=Store(database))
        self.chance, self.runs = random.Random(seed), []
        self.do(queues.create_queue, "other")

    def step(self):
        pick = self.chance.choice
        self.submit(user=pick(["ada", "bo"]), vram_bytes=pick([None, 10 * GIB]), gpus=pick([1, 2]))
        for job in map(self.job, self.active()):
            job.attempt.first.hourly_cost = job.id % 3 or None
            self.report(job.id, Phase.RUNNING, started_ago_s=0)
        self.pass_time(pick([10, 900, 5000]))
        job = self.job(pick(self.active()))
        attempt, queue_id, util = job.attempt, job.queue_id, pick([None, 10, 80])
        self.end(job.id, gpu_util_mean=util)
        self.runs.append((job.id, job.user, queue_id, attempt, util))
        with suppress(Refused):
            self.do(control.retry, [again := pick([job.id, 0, 0])])
            self.do(ordering.move_to_queue, again, "other")

    def expected(self, since, column):
        sums, jobs = defaultdict(lambda: [0, 0, 0, 0]), defaultdict(set)
        for *keys, attempt, util in self.runs:
            if attempt.ended_at > since:
                seconds = attempt.ended_at - max(attempt.started_at, since)
                whole, busy = len(attempt.first.gpu_uuids) * seconds, (util or 0) / 100
                held = whole * max(0.25 if attempt.first.vram_bytes else 1, busy)
                parts = held, held if util else 0, whole * busy, attempt.cost(since, 0) or 0
                key = keys[column]
                sums[key] = [a + b for a, b in zip(sums[key], parts, strict=True)]
                jobs[key].add(keys[0])
        return {key: [len(jobs[key]), *sums[key]] for key in sums}

    def check(self, since):
        for column, by in ((1, "user"), (2, "queue_id")):
            found = self.store.read(lambda reader, by=by: reader.usage_since(since).totals(by))
            expected = self.expected(since, column)
            assert found.keys() == expected.keys()
            for key, t in found.items():
                sums = [t.jobs, t.held_s, t.measured_s, t.busy_s, t.cost]
                assert sums == pytest.approx(expected[key], abs=1e-6)
        waste = {job: row[2] - row[3] for job, row in self.expected(since, 0).items()}
        some = self.store.read(lambda reader: reader.usage_since(since).most_wasteful(2))
        worst = [hours for hours in sorted(waste.values())[-2:] if hours > 0]
        assert sorted(waste[job] for job in set(some) if waste[job] > 0)[-2:] == worst


@pytest.mark.parametrize("seed", range(3))
def test_any_period_adds_up_before_and_after_old_jobs_expire(seed, database):
    world = Ledger(seed, database)
    for _ in range(60):
        world.step()
    now = world.state.now
    periods = [0, 7200, now, *(world.chance.uniform(0, now) for _ in range(8))]
    for since in periods:
        world.check(since)

    assert world.store.expire_jobs(now / 2)
    kept = world.store.read(lambda reader: reader.states(range(100)))
    world.runs = [run for run in world.runs if run[0] in kept]
    for since in periods:
        world.check(since)
