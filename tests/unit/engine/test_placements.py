"""What a placement holds, and what its worker is told to do with it."""

import pytest

from stoker.engine import control
from stoker.model.placements import Ability, Stop, StopCause
from stoker.model.reasons import Code
from stoker.model.reports import AttemptReport, Phase
from stoker.server.workers.orders import OrderTracker
from stoker.store.store import Store
from tests.support.world import World, machine


def orders_for(world):
    return OrderTracker("a", set(), 1).next_orders(world.state, lambda *_: None)


def test_a_worker_is_told_the_cause_and_the_deadline_only_if_it_can_act_on_them():
    new, old = World(machine(1, abilities=tuple(Ability))), World(machine(1))
    for world in (new, old):
        world.do(control.requeue, [world.submit()], 30)
        world.pass_time(10)
    [order] = orders_for(new).stops
    assert (order.id, order.cause, order.within_s) == ("1.1", "requeue", 20)
    assert (orders_for(new).stop, orders_for(old).stop, orders_for(old).stops) == ((), ("1.1",), ())


@pytest.mark.parametrize(
    ("commands", "reported", "state"),
    [
        ([control.requeue], Code.REQUEUED, "starting"),
        ([control.requeue], Code.CANCELLED, "starting"),  # as an older worker puts it
        ([control.requeue], None, "succeeded"),
        ([control.requeue, control.cancel], Code.REQUEUED, "cancelled"),
        ([control.cancel, control.requeue], Code.CANCELLED, "cancelled"),
    ],
)
def test_the_cause_of_a_stop_decides_what_becomes_of_the_job(commands, reported, state):
    world = World(machine(1))
    job = world.submit()
    for command in commands:
        world.do(command, [job])
    world.end(job, reported)
    assert (world.job(job).state, world.job(job).retries_used) == (state, 0)


def test_every_placement_is_stored_and_books_its_own_worker(database):
    world = World(*(machine(1, host, abilities=("nodes",)) for host in "ab"), store=Store(database))
    job = world.job(world.submit(cpus=2.0, nodes=2))
    attempt = job.attempt
    assert world.states(world.submit()) == ["queued"]

    world.do(control.requeue, [job.id])
    [stored] = world.store.read(lambda reader: reader.attempts(job.id))
    assert stored == attempt
    assert [(one.id, one.millicpus, one.stop) for one in stored.placements] == [
        (name, 2000, Stop(StopCause.REQUEUE)) for name in ("1.1", "1.1.1")
    ]
    report = AttemptReport(id="7.3.1", phase=Phase.RUNNING)
    assert (report.job_id, report.offer) == (7, 3)
