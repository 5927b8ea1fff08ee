"""A period's hours are those of that period, whatever happens to the worker or the server."""

import random

import pytest

from stoker.engine import workers
from stoker.engine.state import State
from stoker.model import advice, timeline
from stoker.model.accounting import Totals, UsageRecord
from stoker.model.attempts import Outcome
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.store.reading import Reader
from stoker.worker.monitoring.cards import Share, WholeCard
from stoker.worker.monitoring.meter import Meter
from stoker.worker.monitoring.meter import Totals as Metered
from tests.support.world import World, machine


class Measured(World):
    """One job on one GPU, sampled each second by a real meter."""

    def __init__(self, **fields):
        super().__init__(machine(1))
        self.id, self.meter = self.submit(**fields), Meter(Metered(), 0)
        self.attempt = self.job(self.id).attempt.id

    def work(self, seconds, util, card=None):
        for _ in range(seconds):
            self.state.now += 1
            self.meter.add([Share(2**30, util)], None, self.state.now, [card] if card else [])
            self.tell(Phase.RUNNING, load=self.meter.load)

    def tell(self, phase, **more):
        self.do(workers.report, "a", machine(1), [self.said(phase, **more)])

    def said(self, phase, **more):
        more = {"started_ago_s": self.state.now, "usage": self.meter.usage()} | more
        return AttemptReport(id=self.attempt, phase=phase, **more)

    def finish(self):
        self.tell(Phase.ENDED, outcome=Outcome(), ended_ago_s=0)

    def last(self, seconds):
        """Held, measured and busy seconds."""
        now, job = self.state.now, self.state.jobs.get(self.id)
        if job and job.attempt:
            is_heard = self.state.workers["a"].is_heard(now)
            found = UsageRecord.of(job, job.attempt, now, is_heard).totals(now - seconds)
        else:
            stored = self.store.read(lambda r: r.usage_since(now - seconds).totals("user"))
            found = stored.get("ada", Totals())
        return pytest.approx([found.held_s, found.measured_s, found.busy_s], abs=0.2)


def test_a_job_that_has_gone_idle_is_idle_in_the_last_period_and_after_its_end():
    world = Measured()
    world.work(100, 100)
    world.work(75, 0)
    for _ in ("while it runs", "from the store"):
        assert world.last(45) == [45, 45, 0]
        assert world.last(100) == [100, 100, 25]
        assert world.last(999) == [175, 175, 100]
        world.finish()


def test_time_that_could_not_be_measured_stays_where_it_was():
    world = Measured()
    for seconds, util in ((20, None), (30, 50), (40, None), (10, 100)):
        world.work(seconds, util)
    world.finish()
    assert [world.last(30), world.last(85)] == [[30, 10, 10], [85, 40, 25]]


def test_a_restart_while_the_worker_is_away_keeps_its_last_sign_and_its_hours():
    world = Measured()
    world.work(100, 80)
    world.state.now += 10
    world.do(workers.check_timeouts, 120)
    world.state = State(world.store.read(Reader.stored_state), world.state.now + 90)
    assert world.state.workers["a"].last_seen_at == 100
    assert [world.last(999), world.last(50)] == [[200, 100, 80], [50, 0, 0]]


@pytest.mark.parametrize("news", ["rebooted", "reports it lost", "stays silent"])
def test_a_machine_that_dies_is_charged_until_its_last_sign_of_life(news):
    world = Measured(on_lost="requeue" if news == "stays silent" else "wait")
    world.work(150, 100)
    world.do(workers.disconnect, "a")
    world.state.now = 360
    lost = Outcome(reason=Reason(Code.WORKER_LOST, "Was lost."))
    if news == "stays silent":
        world.do(workers.check_timeouts, 120)
    else:
        world.meter = Meter(Metered(), 0)  # Its own totals never reached the disk.
        reports = [world.said(Phase.ENDED, outcome=lost)] if news == "reports it lost" else []
        world.do(workers.connect, "a", machine(1, boot_id="second"), reports)
    [first] = world.store.read(lambda reader: reader.usage_since(0).totals("user")).values()
    assert [first.held_s, first.busy_s] == pytest.approx([150, 150])
    assert world.state.accounts.gpu_seconds("ada", 360) == pytest.approx(150, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_timeline_stays_small_and_within_a_twentieth_of_any_period(seed):
    chance, points, busy, level = random.Random(seed), [], [0.0], 0.0
    for second in range(1, 20_001):
        level = chance.choice([0, 0.3, 0.95]) if chance.random() < 0.002 else level
        busy.append(busy[-1] + level * chance.uniform(0.9, 1.05))
        timeline.extend(points, timeline.Point(second, second, busy[-1]))
        assert len(points) <= timeline.MOST_POINTS
        if second % 1000 == 0:
            for period in (chance.randrange(1, second), 45, 600):
                part = timeline.parts_after(points, 1 - period / second)[1]
                assert abs(part * busy[-1] - (busy[-1] - busy[-1 - period])) <= period / 20


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (WholeCard(300, 12, 5), "only 12% of the chip was at work"),
        (WholeCard(300, 80, 0), "tensor cores were idle"),
        (WholeCard(300, 80, 40), None),
        (WholeCard(300, 12, 0, is_shared=True), None),
        (WholeCard(300), None),
    ],
)
def test_advice_goes_by_how_much_of_its_own_chip_was_at_work(card, words):
    world = Measured()
    world.work(72, 95, card)
    job = world.job(world.id)
    given = advice.advise(job.spec, job.attempt, world.state.now)
    assert [words in text for text in given] == ([True] if words else [])
    assert job.attempt.usage.energy_j == 300 * 72
