"""What a clock that is set leaves as it was."""

import time

import pytest

from stoker.engine import clocks, workers
from stoker.logs.expiry import ExpiryClock
from stoker.model.reports import Phase
from stoker.protocol.worker import Orders
from stoker.scaling import money
from stoker.worker.deadline import Deadline
from tests.support.cloud import CloudWorld
from tests.support.world import World, machine

DAY = 86400
either_way = pytest.mark.parametrize("step_s", [100 * DAY, -7200])


def set_clock(world, step_s):
    world.state.now += step_s
    world.do(clocks.follow_step, step_s)


@either_way
def test_fair_share_and_a_workers_silence(step_s):
    world = World()
    world.pass_time(DAY)
    world.connect("a", machine(1))
    job = world.submit(on_lost="requeue")
    world.report(job, Phase.RUNNING, started_ago_s=0)
    world.do(workers.disconnect, "a")
    world.pass_time(100)
    set_clock(world, step_s)

    assert world.state.accounts.gpu_seconds("ada", world.state.now) == pytest.approx(100, abs=0.1)
    for state in ("running", "queued"):
        world.pass_time(15)
        world.do(workers.check_timeouts, 120)
        assert world.states(job) == [state]


@either_way
def test_what_a_pools_machine_and_its_job_have_cost(step_s):
    world = CloudWorld()
    world.live(4 * 3600)
    world.add_pool(budget=100)
    job = world.run_job(DAY)
    world.live(900)

    def figures():
        fleet, now = world.state.fleet("p"), world.state.now
        [lease] = fleet.leases.values()
        return money.spent(fleet, now), world.job(job).attempt.cost(0, now), lease.paid_until - now

    before = figures()
    set_clock(world, step_s)
    assert (before[0], figures()) == (pytest.approx(2, abs=0.03), pytest.approx(before))


@pytest.fixture
def clock(monkeypatch):
    now = {"date": 1e9, "steady": 0.0}
    monkeypatch.setattr(time, "time", lambda: now["date"] + now["steady"])
    monkeypatch.setattr(time, "monotonic", lambda: now["steady"])
    monkeypatch.setattr(time, "clock_gettime", lambda _: now["steady"])
    return now


@either_way
def test_a_pools_machine_keeps_its_time_left(clock, tmp_path, step_s):
    deadline = Deadline(
        deadline_file=tmp_path / "deadline",
        idle_limit_s=60,
        wind_down_s=10,
        lifetime_ends=time.time() + 1000,
    )
    deadline.hear(orders := Orders(ends_by=600, now=100))
    clock["date"] += step_s
    deadline.hear(orders)
    assert (deadline.time_left_s, float(deadline.deadline_file.read_text()) - time.time()) == (
        990,
        500,
    )


def test_expiry_believes_a_leap_only_after_a_day_of_running_however_many_runs_that_takes(
    clock, tmp_path
):
    ExpiryClock(tmp_path / "clock").now()
    clock["date"] += 100 * DAY
    lags = []
    for _ in range(3):
        expiry = ExpiryClock(tmp_path / "clock")
        clock["steady"] += 0.4 * DAY
        lags.append(time.time() - expiry.now())
    assert lags == [100 * DAY, 100 * DAY, 0]

    clock["date"] -= 100 * DAY
    assert expiry.now() == time.time()
