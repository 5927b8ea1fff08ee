"""A pool's machines for a job on several nodes."""

import pytest

from stoker.engine import control
from stoker.errors import Refused
from stoker.model.reasons import Code
from tests.support.cloud import CloudWorld, offer

HOUR = 3600


def zones(world):
    return [one.offer.zone for one in world.alive()]


def test_they_are_launched_together_and_those_that_come_first_wait_for_the_rest():
    world = CloudWorld()
    world.add_pool(idle_limit_s=10)
    job = world.run_job(100, nodes=3)
    world.live(10)
    assert (len(world.instances), world.why(job).code) == (3, Code.MACHINE_STARTING)
    world.alive()[2].boots_at += 300
    world.live(200)
    small = world.run_job(HOUR)
    world.restart()
    world.live(1000)
    assert (world.states(job, small), len(world.instances)) == (["succeeded", "starting"], 4)
    assert (len(world.alive()), world.job(job).attempts) == (1, 1)


def test_machines_that_are_there_count_and_more_than_the_pool_allows_is_refused():
    world = CloudWorld()
    world.add_pool(min_machines=2, max_machines=3)
    world.live(200)
    job = world.run_job(100, nodes=3)
    world.live(400)
    assert (world.states(job), len(world.instances)) == (["succeeded"], 3)
    with pytest.raises(Refused, match="raise max_machines"):
        world.submit(nodes=4)


def test_when_a_zone_runs_out_its_machines_go_back_and_all_come_from_the_next():
    world = CloudWorld()
    world.add_pool(offers=[offer(zone="a"), offer(zone="b")], max_machines=3)
    world.script["launch"] = [None, None, "sold out"]
    job = world.run_job(HOUR, nodes=3)
    world.live(500)
    assert (world.states(job), zones(world)) == (["running"], ["b"] * 3)


@pytest.mark.parametrize(
    "script", [{"launch": [None, None] + ["sold out"] * 4}, {"boot": [None, None, "never"]}]
)
def test_if_only_some_come_they_are_given_back_and_it_says_why_and_tries_again_later(script):
    world = CloudWorld()
    world.add_pool(start_limit_s=600)
    world.script |= {what: list(outcomes) for what, outcomes in script.items()}
    job = world.run_job(100, nodes=3)
    world.live(500)
    assert world.states(job) == ["queued"]
    assert len(world.alive()) >= 2
    world.live(200)
    world.restart()
    world.live(10)
    assert world.alive() == []
    assert "only 2 of its 3 machines could be had in time" in world.why(job).message
    world.live(1200)
    assert world.states(job) == ["succeeded"]


def test_the_budget_must_pay_for_all_and_is_shared_among_them():
    world = CloudWorld()
    world.add_pool(budget=1.5)
    job = world.run_job(HOUR, nodes=3)
    world.live(100)
    assert (world.instances, world.why(job).code) == ({}, Code.BUDGET)
    assert "does not pay for 3 more machines" in world.why(job).message
    world.edit_pool(budget=3.0)
    given = [lease.paid_until - world.state.now for lease in world.state.fleet("p").leases.values()]
    assert given == pytest.approx([450] * 3)
    world.live(2000)
    assert (world.job(job).attempts, world.job(job).retries_used, world.alive()) == (1, 0, [])
    assert world.bill() <= 3


def test_small_jobs_that_keep_a_pool_busy_cannot_starve_it():
    world = CloudWorld()
    world.add_pool(max_machines=3)
    world.run_job(100, array=range(2))
    world.live(150)
    job = world.run_job(100, nodes=3)
    for _ in range(40):
        world.run_job(100)
        world.live(50)
    assert world.states(job) == ["succeeded"]


def test_a_cancel_frees_the_machines_to_idle_out():
    world = CloudWorld()
    world.add_pool(idle_limit_s=10)
    world.script["boot"] = [None, "never"]
    job = world.run_job(100, nodes=2)
    world.live(300)
    assert len(world.alive()) == 2
    world.do(control.cancel, [job])
    world.live(100)
    assert [one.boots_at for one in world.alive()] == [float("inf")]
