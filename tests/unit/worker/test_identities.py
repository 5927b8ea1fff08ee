"""Telling a worker that was restarted from a copy of it."""

from dataclasses import replace

import pytest

from stoker.engine import workers
from stoker.errors import Refused
from stoker.model.reports import Phase
from tests.support.world import World, machine

ORIGINAL = machine(1, spool_id="s", home_inode=1, machine_id="m", host_name="a", init_started=1)


@pytest.fixture
def world():
    world = World(ORIGINAL)
    world.report(world.submit(), Phase.RUNNING, started_ago_s=0)
    world.do(workers.disconnect, "a")
    return world


@pytest.mark.parametrize(
    "changes",
    [{"home_inode": 2}, {"boot_id": "2", "home_inode": 2}, {"machine_id": "n", "host_name": "b"}],
)
def test_a_copy_is_refused_only_while_the_original_has_jobs(world, changes):
    copy = replace(ORIGINAL, **changes)
    with pytest.raises(Refused, match="may still be running job 1"):
        workers.check_is_no_copy(world.state, "a", copy)
    world.end(1)
    workers.check_is_no_copy(world.state, "a", copy)


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"boot_id": "2"}, "starting"),
        ({"boot_id": "2", "machine_id": "n"}, "starting"),
        ({"boot_id": "2", "host_name": "b"}, "starting"),
        ({"init_started": 2, "spool_id": "t", "home_inode": 2}, "starting"),  # a new container
        ({"spool_id": "t", "home_inode": 2}, "failed"),  # Its home was deleted under the job.
        ({}, "failed"),
    ],
)
def test_a_job_with_no_record_runs_again_only_if_a_restart_ended_it(world, changes, state):
    workers.check_is_no_copy(world.state, "a", back := replace(ORIGINAL, **changes))
    world.connect("a", back)
    assert world.states(1) == [state]
