"""When brief jobs are pledged to a worker, and when they are taken back."""

import pytest

from stoker.engine import control, reserving, successors, workers
from stoker.model.attempts import Outcome
from stoker.model.placements import Ability
from stoker.model.reasons import Code
from stoker.model.reports import AttemptReport, Phase
from stoker.model.reservations import Reservation
from tests.support.world import World, machine

ABLE = machine(1, abilities=tuple(Ability))


@pytest.fixture
def world():
    """Job 2 runs, and 3 to 6 are pledged."""
    world = World(ABLE)
    world.submit(array=range(6))
    world.end(1)
    assert pledged(world) == [3, 4, 5, 6]
    return world


def pledged(world):
    worker = world.state.workers["a"]
    return sorted(worker.successors) if worker.followed else []


def ended(name, gpus=("GPU-a0",)):
    times = {"started_ago_s": 0, "gpu_uuids": gpus}
    return AttemptReport(id=name, phase=Phase.ENDED, outcome=Outcome(exit_code=0), **times)


def decline_all(world, *reports):
    offers = list(map(successors.offer_of, world.state.workers["a"].successors.values()))
    world.do(workers.report, "a", ABLE, reports, offers)


def test_they_stay_queued_until_a_report_has_them(world):
    assert (world.states(3, 4), world.why(3).code) == (["queued"] * 2, Code.GPUS_BUSY)
    running = AttemptReport(id="4.1", phase=Phase.RUNNING, started_ago_s=0, gpu_uuids=("GPU-a0",))
    world.do(workers.report, "a", ABLE, [ended("2.1"), ended("3.1"), running])
    assert world.states(2, 3, 4, 5) == ["succeeded", "succeeded", "running", "queued"]
    assert (world.job(3).attempts, pledged(world)) == (1, [5, 6])


def reserve(world):
    draft = Reservation(name="r", maker="bo", user="bo", starts_at=60, ends_at=99)
    world.do(reserving.reserve, draft, reserving.Wanted(1))


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.submit(priority=1),
        lambda world: world.submit(user="bo"),
        lambda world: world.submit(after=[2]),
        lambda world: world.pass_time(successors.BRIEF_S),
        lambda world: world.do(workers.set_drained, "a", "0", True),
        lambda world: world.do(successors.bar),
        reserve,
    ],
)
def test_whatever_could_change_the_order_takes_them_back(world, change):
    change(world)
    assert "2.1" not in world.state.workers["a"].followed


def test_one_that_finds_room_elsewhere_waits_for_its_workers_word_and_is_not_passed(world):
    later = world.submit()
    world.connect("b", machine(2, "b"))
    assert (pledged(world), world.active()) == ([], [2])
    decline_all(world)
    assert (world.active(), world.states(later)) == ([2, 3, 4], ["queued"])
    assert world.job(3).attempt.id == "3.2"


def test_those_of_a_silent_worker_are_in_doubt_until_it_is_back_or_forgotten(world):
    world.do(workers.disconnect, "a")
    later = world.submit()
    world.connect("b", machine(2, "b"))
    assert (world.active(), "may have started" in world.why(3).message) == ([2, later], True)
    world.do(control.cancel, [6])
    world.do(workers.connect, "a", ABLE, [ended("2.1"), ended("3.1")])
    assert world.states(3, 4, 5, 6) == ["succeeded", "starting", "starting", "cancelled"]


def test_a_job_that_has_succeeded_hands_on_its_gpu_unless_another_waits_for_its_files():
    world = World(machine(1))
    first, second, third = world.submit(), world.submit(), world.submit()
    dependant = world.submit(after=[second], priority=1)
    for job in (first, second):
        world.report(job, Phase.RUNNING, started_ago_s=0, has_succeeded=True)
    assert world.states(first, second, third) == ["running", "running", "queued"]
    world.end(second)
    assert world.states(dependant, third) == ["starting", "queued"]
