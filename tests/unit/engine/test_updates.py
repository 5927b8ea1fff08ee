"""Changing jobs, and jobs that wait for a time or go on after their limit."""

from dataclasses import replace

import pytest

from stoker.engine import control, queues, workers
from stoker.engine.edits import Edit
from stoker.engine.updating import update
from stoker.errors import Refused
from stoker.model.placements import Ability
from stoker.model.reasons import Code
from stoker.model.reports import Phase
from tests.support.world import World, machine


@pytest.fixture
def world():
    return World(machine(1, abilities=tuple(set(Ability) - {Ability.SUCCESSORS})))


def change(world, ids, **overrides):
    return world.do(update, ids, Edit(overrides=overrides))


def test_one_member_of_an_array_gets_parents_of_its_own_even_later_ones(world):
    first = world.submit()
    world.submit(array=range(4), after=[first])
    last = world.submit(held=True)
    change(world, [3], after=[last, 5])
    world.end(first, Code.EXIT_CODE)
    assert world.states(2, 3, 4, 5) == ["failed"] * 4
    assert "job 5" in world.job(3).reason.message

    world.do(control.retry, [first])
    for job in (first, 2, 4, 5):
        world.end(job)
    assert world.states(3) == ["queued"]
    world.do(control.cancel, [3, last])
    assert world.states(3, last) == ["cancelled"] * 2


def test_no_update_or_retry_makes_jobs_wait_for_each_other(world):
    one, two = world.submit(held=True), world.submit(held=True)
    three = world.submit(after_any=[two])
    change(world, [two], after=[one])
    for ids, parent in (([one], three), ([one], one), ([one, two], two)):
        with pytest.raises(Refused, match="for ever"):
            change(world, ids, after=[parent])
    world.do(control.cancel, [three])
    change(world, [one], after_any=[three])
    with pytest.raises(Refused, match="Jobs 1, 2 and 3 would wait for each other"):
        world.do(control.retry, [three])
    world.do(control.retry, [three], Edit(overrides={"after_any": []}))
    assert world.states(three) == ["starting"]


def test_a_rename_takes_no_default_that_the_queue_has_gained_since(world):
    job = world.submit()
    queue = replace(world.state.queue("default"), max_time_s=60.0, idle_limit_s=5.0)
    world.do(queues.update_queue, queue)
    change(world, [job], name="other")
    assert (world.job(job).spec.time_limit_s, world.job(job).spec.idle_limit_s) == (None, None)
    with pytest.raises(Refused, match="allows at most 1m"):
        change(world, [job], time_limit_s=90)


def test_a_running_job_gets_no_more_time_than_its_machine_has():
    world = World(machine(1, abilities=tuple(Ability), time_left_s=1000.0))
    job = world.submit(time_limit_s=600.0)
    world.report(job, Phase.RUNNING, started_ago_s=0)
    world.do(update, [job], Edit(more_time_s=300))
    with pytest.raises(Refused, match="machine ends in 16m40s"):
        world.do(update, [job], Edit(more_time_s=300))
    world.do(workers.disconnect, "a")
    with pytest.raises(Refused, match="is silent"):
        world.do(update, [job], Edit(more_time_s=10))
    assert world.job(job).spec.time_limit_s == 900


def test_an_older_worker_gets_no_job_or_order_that_it_would_ignore():
    world = World(machine(1))
    for fields in ({"pty": True}, {"output": "x"}, {"warning_signal": "USR1", "time_limit_s": 99}):
        with pytest.raises(Refused, match="with a newer Stoker"):
            world.submit(**fields)
    with pytest.raises(Refused, match="under an older Stoker"):
        change(world, [world.submit()], time_limit_s=50)


def test_a_job_waits_for_both_its_time_and_its_parents_and_keeps_no_other_waiting(world):
    parent = world.submit()
    deferred, other = world.submit(begin_at=100.0, after=[parent]), world.submit()
    world.end(parent)
    world.end(other)
    world.pass_time(99)
    assert world.states(deferred) == ["queued"]
    world.pass_time(1)
    assert world.states(deferred) == ["starting"]


def test_continuations_come_before_retries_and_only_after_a_time_limit(world):
    job = world.submit(time_limit_s=9.0, continues=2, retries=1)
    for code in (Code.TIME_LIMIT, Code.EXIT_CODE, Code.TIME_LIMIT):
        world.end(job, code)
        assert world.states(job) == ["starting"]
    assert world.store.read(lambda reader: reader.jobs([job]))[0].continues_used == 2
    world.end(job, Code.TIME_LIMIT)
    assert world.states(job) == ["failed"]
