"""The rules of a job's life, with no processes."""

from dataclasses import replace

import pytest

from stoker.engine import control, ordering, queues, workers
from stoker.errors import Refused
from stoker.model.attempts import Outcome
from stoker.model.reasons import Code
from stoker.model.reports import AttemptReport, Phase
from tests.support.world import World, gpu, machine


@pytest.fixture
def world():
    return World(machine(gpus=1))


def test_a_refusal_is_no_attempt_and_keeps_the_jobs_place(world):
    first, second = world.submit(), world.submit()
    refused = world.job(first).attempt.id
    world.report(first, Phase.REFUSED)

    assert world.states(first, second) == ["starting", "queued"]
    assert (world.job(first).attempts, world.job(first).attempt.number) == (1, 1)
    assert world.job(first).attempt.id != refused


def test_a_repeated_result_does_not_end_the_next_attempt(world):
    job = world.submit(retries=5)
    stale = AttemptReport(id=world.job(job).attempt.id, phase=Phase.ENDED, outcome=Outcome())
    world.fail(job)
    world.do(workers.report, "a", machine(1), [stale])
    assert (world.states(job), world.job(job).attempts) == (["starting"], 2)


def test_a_cancelled_job_holds_its_gpu_until_it_is_gone_and_is_never_retried(world):
    job, successor = world.submit(retries=3), world.submit()
    world.do(control.cancel, [job])
    assert world.states(job, successor) == ["stopping", "queued"]
    world.end(job, Code.WORKER_LOST)
    assert world.states(job, successor) == ["cancelled", "starting"]


def test_a_job_may_succeed_after_its_leftovers_were_stopped(world):
    job = world.submit()
    world.report(job, Phase.STOPPING, started_ago_s=0)
    world.end(job)
    assert world.states(job) == ["succeeded"]


@pytest.mark.parametrize(("boot_id", "attempts"), [("first", 1), ("second", 2)])
def test_an_attempt_unknown_to_its_worker_is_sent_again_unless_it_rebooted(
    world, boot_id, attempts
):
    job = world.submit()
    world.do(workers.disconnect, "a")
    world.do(workers.connect, "a", machine(1, boot_id=boot_id), [])
    assert (world.job(job).attempts, world.job(job).retries_used) == (attempts, 0)


def test_a_result_from_before_a_reboot_still_counts(world):
    job = world.submit()
    ended = AttemptReport(id=world.job(job).attempt.id, phase=Phase.ENDED, outcome=Outcome())
    world.do(workers.connect, "a", machine(1, boot_id="second"), [ended])
    assert world.states(job) == ["succeeded"]


def test_a_wrong_clock_gives_no_negative_duration(world):
    job = world.submit()
    world.report(job, Phase.ENDED, started_ago_s=600, ended_ago_s=900, outcome=Outcome())
    attempt = world.job(job).attempt
    assert attempt.assigned_at <= attempt.started_at <= attempt.ended_at


def test_a_long_chain_fails_and_revives_without_recursion(world):
    chain = [world.submit()]
    for _ in range(1500):
        chain.append(world.submit(after=(chain[-1],)))
    world.fail(chain[0])
    assert world.why(chain[-1]).code is Code.DEPENDENCY_FAILED
    assert len(world.do(control.retry, [chain[0]])) == len(chain)


def test_a_dependant_of_two_failures_comes_back_only_with_both(world):
    first, second = world.submit(), world.submit()
    child = world.submit(after=(first, second))
    world.fail(first)
    world.fail(second)
    world.do(control.retry, [first])
    assert world.states(child) == ["failed"]
    world.do(control.retry, [second])
    assert world.why(child).code is Code.DEPENDENCY


def test_a_job_submitted_after_a_failure_fails_at_once_and_can_be_revived(world):
    parent = world.submit()
    world.fail(parent)
    child = world.submit(after=(parent,))
    assert world.states(child) == ["failed"]
    world.do(control.retry, [parent])
    world.end(parent)
    assert world.states(child) == ["starting"]


def test_jobs_cancelled_together_are_all_cancelled_and_stay_so(world):
    parent = world.submit(held=True)
    child = world.submit(after=(parent,))
    world.do(control.cancel, [parent, child])
    world.do(control.retry, [parent])
    assert world.states(parent, child) == ["starting", "cancelled"]


def test_moving_into_one_gap_again_and_again_keeps_the_order(world):
    first = world.submit(held=True, array=range(60))
    last, moved = first + 59, list(range(first + 58, first, -1))
    for job in moved:
        world.do(ordering.move_before, job, last)
    assert [job.id for job in world.state.lines[1]] == [first, *moved, last]


def test_a_move_usually_writes_one_row(world):
    first, *_ = (world.submit(held=True) for _ in range(50))
    ordering.move_before(world.state, first + 40, first + 10)
    assert list(world.state.changes.jobs) == [first + 40]


def test_a_job_of_a_deleted_queue_can_be_retried_once_the_queue_is_back(world):
    world.do(queues.create_queue, "night")
    job = world.submit(queue="night")
    with pytest.raises(Refused, match="1 unfinished job"):
        world.do(queues.delete_queue, "night")
    world.fail(job)
    world.do(queues.delete_queue, "night")
    with pytest.raises(Refused, match="queue create night"):
        world.do(control.retry, [job])
    world.do(queues.update_queue, replace(world.state.queues[1], name="night"))
    assert world.do(control.retry, [job])[0].queue_id == 1


def test_gpus_hidden_by_a_failing_driver_are_faulty_and_not_forgotten(world):
    world.do(workers.report, "a", machine(0, driver_version=None, driver_problem="Oh."), [])
    assert world.why(world.submit()).code is Code.UNHEALTHY
    with pytest.raises(Refused, match="has 1 GPU"):
        world.submit(gpus=2)


def test_a_queued_job_that_no_longer_fits_says_so():
    world = World(machine(2))
    job = world.submit(gpus=2, held=True)
    world.do(workers.report, "a", replace(machine([gpu(0)]), restriction="--devices 0"), [])
    world.do(control.release, [job])
    assert world.why(job).code is Code.NO_WORKER
    assert "--devices 0" in world.why(job).message
