"""The problems that the overview lists."""

from stoker.server.views.overview import summary
from tests.support.cloud import CloudWorld
from tests.support.world import World, machine


def problems(world):
    return [(one["kind"], one["message"]) for one in summary(world.state)["problems"]]


def test_a_queue_with_jobs_and_no_worker_is_a_problem_until_one_joins():
    world = World()
    assert problems(world) == []
    world.submit(array=range(3))
    assert problems(world) == [("queue", "3 jobs queued, and no worker listens to it.")]
    world.connect("a", machine(1))
    assert problems(world) == []


def test_a_queue_that_a_pool_serves_needs_no_worker():
    world = CloudWorld()
    world.add_pool()
    world.run_job(60)
    assert problems(world) == []
