"""Pools, with no processes: when they launch, when they end machines, and what that costs."""

import calendar
from dataclasses import replace

import pytest

from stoker.engine import queues
from stoker.errors import Refused
from stoker.model.months import cycle_of
from stoker.model.pools import PoolSettings
from stoker.model.reasons import Code
from stoker.model.specs import Request
from stoker.model.units import GIB
from stoker.scaling import commands, money
from stoker.simulator.replay import Replay
from stoker.simulator.traces import TracedJob
from stoker.store.reading import ConsoleFilter
from stoker.store.store import Store
from tests.support.cloud import DECEMBER, CloudWorld, Instance, offer
from tests.support.world import machine

HOUR = 3600


@pytest.fixture
def world(tmp_path):
    return CloudWorld(store=Store(str(tmp_path / "stoker.db")))


def leases(world):
    return [lease for fleet in world.state.fleets.values() for lease in fleet.leases.values()]


def spent(world):
    return money.spent(world.state.fleet("p"), world.state.now)


def console(world):
    return "\n".join(
        line["text"]
        for line in world.store.read(
            lambda r: r.console_lines(ConsoleFilter(1), range(10**6), 9999)
        )
    )


def test_jobs_are_packed_and_booting_or_free_machines_cover_them_even_after_a_restart(world):
    world.add_pool(offers=[offer(gpus=4)])
    first = world.run_job(HOUR, array=range(3))
    world.run_job(HOUR, vram_bytes=9 * GIB, array=range(8))
    assert (len(leases(world)), world.why(first).code) == (2, Code.MACHINE_STARTING)
    world.script["list"] = ["error"] * 5
    for seconds in (30, 200):
        world.live(seconds)
        world.restart()
        world.run_job(HOUR)
    world.live(200)
    assert (len(world.instances), len(world.active())) == (2, 13)


def test_held_blocked_paused_and_over_quota_jobs_launch_nothing(world):
    world.add_pool()
    world.do(queues.update_queue, replace(world.state.queues[1], max_gpus_per_user=2))
    held = world.run_job(60, held=True)
    world.run_job(60, after=(held,))
    assert leases(world) == []
    world.run_job(60, array=range(9), array_limit=1)
    assert len(leases(world)) == 1
    world.run_job(60, array=range(9))
    assert len(leases(world)) == 2
    world.do(queues.update_queue, replace(world.state.queues[1], paused=True))
    world.run_job(60, user="bo")
    assert len(leases(world)) == 2
    with pytest.raises(Refused, match="could never start"):
        world.run_job(60, gpus=2)


def test_owned_machines_go_first_and_then_the_cheapest_pool_that_fits():
    world = CloudWorld(machine(1))
    for name, gpus, price in (("dear", 1, 3.0), ("large", 4, 9.0), ("cheap", 1, 1.0)):
        world.add_pool(name, [offer(gpus=gpus, price=price)], max_machines=1)
    jobs = [world.run_job(HOUR, gpus=gpus) for gpus in (1, 1, 1, 4, 1)]
    pools = [world.state.awaited[job].id.partition("-")[0] for job in jobs[1:4]]
    assert (world.active(), pools) == (jobs[:1], ["cheap", "dear", "large"])
    assert world.why(jobs[4]).code is Code.POOL_LIMIT


def test_a_job_that_arrives_at_the_idle_deadline_is_not_killed_and_the_least_number_stays(world):
    world.add_pool(idle_limit_s=300)
    world.run_job(10)
    world.live(200)
    [lease] = leases(world)
    world.state.now = lease.idle_since + 300
    job = world.run_job(1000)
    world.live(2000)
    assert (world.states(job), world.job(job).attempts, len(world.instances), world.alive()) == (
        ["succeeded"],
        1,
        1,
        [],
    )
    world.add_pool(min_machines=2, is_new=False)
    world.live(2000)
    assert (len(world.instances), len(world.alive())) == (3, 2)


@pytest.mark.parametrize("mishap", ["its worker dies", "it vanishes"])
def test_a_dead_machine_is_ended_and_its_job_requeued_without_a_retry(world, mishap):
    world.add_pool()
    job = world.run_job(1000)
    world.live(200)
    [first] = world.alive()
    first.has_worker = False
    if mishap == "it vanishes":
        del world.instances[first.id]
        world.instances[first.id] = replace(first, dies_at=world.state.now, listed_from=1e99)
    world.live(2500)
    assert (world.states(job), world.job(job).attempts, world.alive(), leases(world)) == (
        ["succeeded"],
        2,
        [],
        [],
    )


@pytest.mark.parametrize("mishap", ["crash before", "crash after", "lost request", "lost answer"])
def test_a_launch_in_doubt_gives_exactly_one_machine(world, mishap):
    world.add_pool()
    world.script["launch"] = [mishap]
    job = world.run_job(60)
    world.live(1000)
    assert (world.states(job), len(world.instances), world.alive()) == (["succeeded"], 1, [])


def test_a_machine_with_our_tags_and_no_record_is_ended(world):
    world.add_pool()
    world.instances["p-old"] = Instance("p-old", 1, offer(), DECEMBER, 1e99, 0, 1e99)
    world.live(200)
    assert (world.alive(), "not on record" in console(world)) == ([], True)


def test_a_machine_keeps_costing_until_the_cloud_confirms_its_end(world):
    world.add_pool()
    world.script["terminate"] = ["error"] * 5
    world.run_job(10)
    while len(world.script["terminate"]) > 1:
        world.live(10)
    before = spent(world)
    world.live(10)
    assert ([lease.stage for lease in leases(world)], spent(world) > before) == (
        ["terminating"],
        True,
    )
    world.live(200)
    assert (leases(world), spent(world)) == ([], pytest.approx(world.bill(), abs=0.03))


def test_when_one_zone_is_sold_out_the_next_is_tried_and_the_job_is_told_why(world):
    world.add_pool(offers=[offer(zone="a"), offer(zone="b")])
    world.script["launch"] = ["sold out"] * 3
    job = world.run_job(HOUR)
    world.live(100)
    assert (world.why(job).code, "the cloud says sold out" in world.why(job).message) == (
        Code.POOL_ERROR,
        True,
    )
    world.live(300)
    assert (world.active(), [one.offer.zone for one in world.alive()]) == ([job], ["b"])


def test_machines_that_never_join_are_ended_with_their_output_kept_and_the_pool_pauses(world):
    pool = world.add_pool(start_limit_s=200).pool
    world.script["boot"] = ["never"] * 99
    job = world.run_job(60)
    world.live(HOUR)
    assert (pool.paused, len(world.instances), world.alive(), world.why(job).code) == (
        True,
        5,
        [],
        Code.POOL_ERROR,
    )
    assert "its boot output" in console(world)
    world.script["boot"] = []
    world.do(commands.set_paused, world.state.fleet("p"), False)
    world.live(400)
    assert world.states(job) == ["succeeded"]


@pytest.mark.parametrize("server", ["stays up", "restarts", "is down"])
def test_with_95_of_100_dollars_spent_an_8_dollar_machine_stays_within_the_budget(world, server):
    world.add_pool(offers=[offer(price=95 * 6)], idle_limit_s=0, max_machines=1)
    world.run_job(460)
    world.live(700)
    assert 90 < (before := spent(world)) <= 97
    world.add_pool(budget=100, is_new=False)
    job = world.run_job(9 * HOUR)
    world.live(300)
    world.is_up = server != "is down"
    for _ in range(8):
        world.live(600)
        if server == "restarts":
            world.restart()
    world.is_up = True
    world.restart()
    world.live(HOUR)

    assert world.alive() == []
    assert 98 < world.bill() <= spent(world) <= 100
    assert world.job(job).cost < 100 - before
    assert (world.states(job), world.why(job).code, world.job(job).requeues_used) == (
        ["queued"],
        Code.BUDGET,
        0,
    )
    assert console(world).count("of the budget of $100.00 is spent") == 1
    world.state.now = DECEMBER + 31 * 86400
    world.live(200)
    assert world.active() == [job]


def test_a_budget_that_is_set_on_running_machines_holds(world):
    world.add_pool()
    world.run_job(9 * HOUR, array=range(4))
    world.live(600)
    world.add_pool(budget=12, is_new=False)
    world.live(HOUR)
    assert (world.alive(), 10 < world.bill() <= 12) == ([], True)


def test_a_slow_start_is_paid_for_and_a_name_keeps_its_ledger(world):
    world.add_pool(budget=10, max_machines=100, start_limit_s=1200)
    world.run_job(600)
    assert [lease.join_by - lease.launched_at for lease in leases(world)] == [pytest.approx(1200)]
    world.live(1000)
    world.do(commands.delete, world.state.fleet("p"))
    world.live(300)
    world.restart()
    world.add_pool(budget=10)
    assert 0 < world.bill() <= spent(world) < world.bill() + 0.03  # It is recorded a step early.


def test_a_job_costs_its_part_of_its_machine(world):
    world.add_pool(offers=[offer(gpus=4)])
    job = world.run_job(1800, gpus=2)
    world.live(2400)
    assert world.job(job).cost == pytest.approx(2)


@pytest.mark.parametrize(
    ("day", "now", "start", "end"),
    [
        (1, (2026, 12, 25), (2026, 12, 1), (2027, 1, 1)),
        (31, (2027, 3, 1), (2027, 2, 28), (2027, 3, 31)),
        (15, (2027, 1, 1), (2026, 12, 15), (2027, 1, 15)),
    ],
)
def test_billing_cycles(day, now, start, end):
    now, start, end = (calendar.timegm((*date, 0, 0, 0)) for date in (now, start, end))
    assert cycle_of(now, day) == (start, end)


@pytest.mark.parametrize("seed", range(12))
def test_no_history_passes_the_limit_or_the_budget_or_leaves_a_machine(seed, tmp_path):
    assert play_a_pools_history(tmp_path, seed).instances


def play_a_pools_history(folder, seed):
    world = CloudWorld(store=Store(str(folder / f"{seed}.db")), seed=seed, trouble=0.2)
    chance, budget = world.chance, world.chance.choice([4, 10, 25])
    world.add_pool(
        offers=[offer(zone="a"), offer("big", 2, 15.0)],
        budget=budget,
        max_machines=3,
        idle_limit_s=60,
        start_limit_s=400,
    )
    for _ in range(300):
        roll = chance.random()
        if roll < 0.1:
            nodes = chance.choice([None, None, 2, 3]) if seed % 2 else None
            world.run_job(
                chance.choice([20, 300, 5000]), gpus=chance.choice([1, 1, 2]), nodes=nodes
            )
        elif roll < 0.14 or (roll < 0.2 and not world.is_up):
            world.is_up = not world.is_up
            world.restart()
        elif roll > 0.98 and world.alive():
            chance.choice(world.alive()).has_worker = False
        elif roll > 0.95:
            world.do(commands.set_paused, world.state.fleet("p"), False)
        world.live(10)
        assert len(world.alive()) <= 3, "limit"
        assert max(world.bill(), spent(world)) <= budget + 1e-6, "budget"
    world.is_up = True
    world.do(commands.delete, world.state.fleet("p"))
    world.live(1500)
    assert (world.alive(), world.state.fleets, world.state.workers) == ([], {}, {}), "left"
    assert world.bill() <= budget, "budget"
    assert {world.job(job).state for job in world.durations} <= {"queued", "succeeded", "failed"}
    return world


@pytest.mark.parametrize("budget", [None, 1000.0])
def test_leases_from_before_the_last_cycle_leave_memory(world, budget):
    fleet = world.add_pool(budget=budget, idle_limit_s=10)
    world.run_job(60)
    world.live(600)
    assert len(fleet.past) == 1
    assert spent(world) == pytest.approx(world.bill(), abs=0.1)
    world.pass_time(40 * 24 * HOUR)
    assert (len(fleet.past), spent(world)) == (1, 0)
    world.pass_time(30 * 24 * HOUR)
    assert fleet.past == []


def test_a_replay_counts_the_machines_of_every_month():
    jobs = [
        TracedJob(submit_s=month * 31 * 24 * HOUR, duration_s=HOUR, request=Request(gpus=1))
        for month in range(5)
    ]
    settings = PoolSettings(name="p", provider="fake", max_machines=1)
    assert len(Replay(jobs).on_pool(settings, offer(), lambda _: None).lives) == 5
