"""A retry, a move and an update are admitted as a submit is."""

from dataclasses import replace

import pytest

from stoker.engine import control, ordering, queues
from stoker.engine.edits import Edit
from stoker.engine.updating import update
from stoker.errors import Refused
from stoker.model.units import GIB
from tests.support.world import World, machine

DEFAULTS = {"max_time_s": 60.0, "idle_limit_s": 30.0, "image": "torch"}


@pytest.fixture
def world():
    world = World(machine(4, container_engine="docker"))
    world.do(queues.create_queue, "other")
    return world


def set_queue(world, name, **settings):
    world.do(queues.update_queue, replace(world.state.queue(name), **settings))


def retry_into(world, settings, **fields):
    world.do(control.cancel, [job := world.submit(held=True, **fields)])
    set_queue(world, "default", paused=True, **settings)
    return job, lambda: world.do(control.retry, [job])


def move_into(world, settings, **fields):
    set_queue(world, "other", **settings)
    job = world.submit(held=True, **fields)
    return job, lambda: world.do(ordering.move_to_queue, job, "other")


def move_before_one_in(world, settings, **fields):
    other = world.submit(held=True, queue="other")
    job, _ = move_into(world, settings, **fields)
    return job, lambda: world.do(ordering.move_before, job, other)


each_way = pytest.mark.parametrize("way", [retry_into, move_into, move_before_one_in])


@each_way
def test_a_job_takes_the_defaults_that_a_submit_would(world, way):
    job, act = way(world, DEFAULTS)
    act()
    entered = world.job(job)
    submitted = world.job(world.submit(held=True, queue=world.state.queues[entered.queue_id].name))
    assert (entered.spec, entered.request) == (submitted.spec, submitted.request)
    assert (entered.request.time_limit_s, entered.request.container) == (60, True)
    assert world.store.read(lambda reader: reader.jobs([job]))[0].spec == entered.spec


@each_way
@pytest.mark.parametrize(
    ("settings", "fields", "cause"),
    [
        ({"max_gpus": 2}, {"gpus": 4}, "has a quota of 2"),
        ({"max_time_s": 60.0}, {"time_limit_s": 90.0}, "allows at most 1m"),
    ],
)
def test_a_job_that_a_submit_would_refuse_is_left_as_it_was(world, way, settings, fields, cause):
    job, act = way(world, settings, **fields)
    before = world.states(job), world.job(job).queue_id
    with pytest.raises(Refused, match=f"Job {job} cannot be .*{cause}"):
        act()
    assert (world.states(job), world.job(job).queue_id) == before


def test_a_job_leaves_a_queues_defaults_behind_and_keeps_its_own_options(world):
    set_queue(world, "other", **DEFAULTS)
    job = world.submit(held=True, queue="other", idle_limit_s=45.0)
    spec = world.do(ordering.move_to_queue, job, "default").spec
    assert (spec.time_limit_s, spec.runtime.image, spec.idle_limit_s) == (None, None, 45)


def test_an_update_changes_only_the_members_that_it_names(world):
    world.submit(held=True, array=range(100))
    world.do(update, range(10, 20), Edit(overrides={"gpus": 2, "vram_bytes": GIB, "keep": ["out"]}))
    world.do(update, [19], Edit(overrides={"time_limit_s": 5}))
    stored = world.store.read(lambda reader: reader.records(range(101)))
    assert [(j.size, j.request.gpus, j.spec.keep, j.revision) for j in stored] == [
        (9, 1, (), 0),
        (9, 2, ("out",), 1),
        (1, 2, ("out",), 2),
        (81, 1, (), 0),
    ]
    for change, cause in (
        ({"gpus": 9}, "could never start"),
        ({"command": []}, "command cannot be"),
    ):
        with pytest.raises(Refused, match=cause):
            world.do(update, range(1, 101), Edit(overrides=change))
    assert {job.request.gpus for job in world.state.jobs.values()} == {1, 2}
