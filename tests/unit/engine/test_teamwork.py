"""Fair share, quotas, workers' queues, estimates and suspect workers, with no processes."""

from dataclasses import replace
from functools import partial

import pytest

from stoker.engine import control, ordering, queues, workers
from stoker.engine.estimates import estimate_start
from stoker.engine.state import State
from stoker.errors import Forbidden, Refused
from stoker.model.attempts import Outcome
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.store.reading import Reader
from tests.support.world import World, machine

HOUR = 3600


def users_running(world):
    return sorted(world.job(job).user for job in world.active())


def set_queue(world, **changes):
    world.do(queues.update_queue, replace(world.state.queues[1], **changes))


@pytest.mark.parametrize("all_different", [False, True])
def test_a_thousand_queued_jobs_do_not_keep_anothers_first_from_the_next_gpu(all_different):
    world = World(machine(2))
    set_queue(world, paused=True)
    for n in range(300 if all_different else 1):
        world.submit(memory_bytes=n + 1, array=None if all_different else range(1000))
    set_queue(world, paused=False)
    newcomer = world.submit(user="bo")
    assert next(world.state.waiting_in_order(None)).id == newcomer
    world.end(1)
    assert world.active() == [2, newcomer]


def test_gpus_that_are_free_at_once_are_split_and_priority_still_comes_first():
    world = World()
    for user in ("ada", "bo"):
        world.submit(user=user, array=range(9))
    world.submit(user="ada", priority=1, array=range(3))
    world.connect("a", machine(8))
    assert users_running(world) == ["ada"] * 4 + ["bo"] * 4
    assert {19, 20, 21} < set(world.active())


def test_use_counts_by_the_hour_and_halves_each_day():
    world = World(machine(4))
    job = world.submit(gpus=4)
    world.pass_time(60)
    world.end(job)
    for expected in (240, 120, 60):
        assert world.state.accounts.gpu_seconds("ada", world.state.now) == pytest.approx(
            expected, rel=0.001
        )
        world.pass_time(24 * HOUR)


def test_quotas_hold_for_each_user_and_for_the_queue_and_say_so():
    world = World(machine(8))
    set_queue(world, max_gpus=3, max_gpus_per_user=2)
    ada, bo = (world.submit(user=user, array=range(3)) for user in ("ada", "bo"))
    assert users_running(world) == ["ada", "ada", "bo"]
    assert "allows each user 2 GPUs, and ada is using 2" in world.why(ada + 2).message
    assert (world.why(bo + 1).code, "may use 3" in world.why(bo + 1).message) == (Code.QUOTA, True)
    assert world.states(world.submit(gpus=0)) == ["starting"]
    with pytest.raises(Refused, match="quota of 2"):
        world.submit(gpus=3)


def test_a_worker_empties_its_first_queue_whatever_the_priority_and_follows_a_rename():
    world = World()
    for name in ("urgent", "unheard"):
        world.do(queues.create_queue, name)
    later, first, never = (
        world.submit(queue=q, priority=p)
        for q, p in (("default", 9), ("urgent", 0), ("unheard", 9))
    )
    world.connect("a", machine(1, queues=("urgent", "default")))
    assert world.active() == [first]
    set_queue(world, name="renamed")
    world.end(first)
    assert world.active() == [later]
    assert world.why(never).code is Code.NO_WORKER


def test_a_users_move_changes_no_one_elses_place_and_gains_no_priority():
    world = World()
    boosted = world.submit(priority=5)
    jobs = [world.submit(user=user) for user in ("ada", "bo", "ada", "bo", "ada")]

    def line():
        return [job.id for job in world.state.lines[1]]

    world.do(ordering.move_among_own, jobs[4], "top")
    assert line() == [boosted, jobs[4], jobs[1], jobs[0], jobs[3], jobs[2]]
    world.do(ordering.move_among_own, jobs[4], "bottom")
    assert line() == [boosted, *jobs]
    with pytest.raises(Forbidden):
        world.do(ordering.move_among_own, jobs[0], boosted)


def test_an_administrators_move_to_the_top_beats_fair_share():
    world = World(machine(1))
    running, _, moved = (world.submit(user=user) for user in ("ada", "bo", "ada"))
    world.do(ordering.move_to_top, moved)
    world.end(running)
    assert world.active() == [moved]


def test_a_start_is_estimated_from_limits_and_earlier_runs_or_said_to_be_unknown():
    world = World(machine(2))
    earlier = world.submit(name="known")
    world.report(earlier, Phase.RUNNING, started_ago_s=0)
    world.pass_time(100)
    world.end(earlier)
    limited, open_ended = world.submit(time_limit_s=HOUR), world.submit(name="new")
    waiting = [world.submit(name="known"), world.submit(name="new"), world.submit(gpus=2)]
    world.report(limited, Phase.RUNNING, started_ago_s=0)
    world.pass_time(600)

    estimates = [estimate_start(world.state, world.job(job)) for job in waiting]
    assert [estimate.wait_s for estimate in estimates] == [3000, 3100, None]
    assert f"job {waiting[1]} has no time limit" in estimates[2].sentence
    assert open_ended in world.active()


def test_no_start_is_estimated_behind_a_job_that_has_outlasted_its_earlier_runs():
    world = World(machine(1))
    earlier, late, waiting = (world.submit(name="known") for _ in range(3))
    world.report(earlier, Phase.RUNNING, started_ago_s=0)
    world.pass_time(100)
    world.end(earlier)
    world.report(late, Phase.RUNNING, started_ago_s=0)
    world.pass_time(101)
    assert estimate_start(world.state, world.job(waiting)).sentence.endswith(
        f"job {late} has no time limit, and has outlasted its earlier runs."
    )


def fail_to_start(world, job):
    outcome = Outcome(reason=Reason(Code.START_FAILED, "Could not start: no python."))
    world.report(job, Phase.ENDED, outcome=outcome)


def test_a_worker_that_is_set_aside_is_tried_again_later():
    world = World(machine(1, "a"), machine(2, "b"))
    for _ in range(3):
        job = world.submit()
        fail_to_start(world, job)
        world.end(job)
    assert not world.state.workers["a"].accepts_jobs
    world.pass_time(601)
    world.do(workers.check_timeouts, 120)
    assert world.state.workers["a"].accepts_jobs


def test_a_typo_does_not_wait_for_a_busy_worker_to_fail_there_too():
    world = World(machine(1, "a"), machine(1, "b"))
    world.submit(worker="b")
    fail_to_start(world, typo := world.submit())
    assert world.states(typo) == ["failed"]


def test_silence_counts_from_the_servers_start_and_a_cancel_does_not_wait_for_ever():
    world = World(machine(3))
    jobs = [world.submit(on_lost=choice) for choice in ("requeue", "wait", "wait")]
    world.do(control.cancel, jobs[2:])
    world.do(workers.disconnect, "a")
    world.pass_time(HOUR)
    world.state.loaded_at = world.state.now
    for expected in (["starting", "starting", "stopping"], ["queued", "starting", "cancelled"]):
        world.pass_time(100)
        world.do(workers.check_timeouts, 120)
        assert world.states(*jobs) == expected


def test_a_worker_that_is_connected_but_silent_gets_no_job_until_it_is_heard():
    world = World(its_machine := machine(1, sample_interval_s=1))
    world.pass_time(14)
    world.do(workers.check_timeouts, 120)
    job = world.submit()
    assert "the worker a, which has fallen silent" in world.why(job).message
    world.do(workers.report, "a", its_machine, [])
    assert world.states(job) == ["starting"]


def test_a_job_with_nowhere_else_left_to_try_goes_back_to_fail():
    world = World(machine(1, "a"), machine(1, "b"))
    world.submit(worker="b")
    for _ in range(2):
        fail_to_start(world, typo := world.submit())
    assert "could not start on a" in world.why(typo).message
    world.do(workers.set_drained, "b", None, True)
    world.do(workers.check_timeouts, 120)
    fail_to_start(world, typo)
    assert world.states(typo) == ["failed"]


def test_after_a_restore_a_run_of_a_job_that_waits_is_stopped_and_its_id_is_not_reused():
    world = World()
    job = world.submit()
    running = [AttemptReport(id=name, phase=Phase.RUNNING) for name in ("1.1", "7.1")]
    assert world.do(workers.connect, "a", machine(1), running) == ["1.1"]
    assert (world.job(job).attempt.id, world.submit()) == ("1.2", 8)


@pytest.mark.parametrize("quota", ["max_gpus", "max_gpus_per_user"])
def test_a_job_that_a_lowered_quota_shuts_out_is_told_so(quota):
    world = World(machine(4))
    job = world.submit(gpus=3, held=True)
    world.do(queues.update_queue, replace(world.state.queues[1], **{quota: 2}))
    world.do(control.release, [job])
    assert (
        "it asks for 3 GPUs, and the queue default now has a quota of 2" in world.why(job).message
    )
    assert estimate_start(world.state, world.job(job)).wait_s is None


def test_the_listed_order_is_the_order_of_starts_when_run_times_are_known():
    world = World(machine(1))
    seconds = {"ada": 10, "bo": 35}

    def run_next():
        [job] = map(world.job, world.active())
        world.report(job.id, Phase.RUNNING, started_ago_s=0)
        world.state.now += seconds[job.user]
        world.end(job.id)
        return job.id

    for user in ("ada", "bo", "bo"):
        world.submit(user=user)
        run_next()
    set_queue(world, paused=True)
    world.submit(user="ada", held=True)
    for user in ("bo", "ada"):
        world.submit(user=user, array=range(9))
    listed = [job.id for job in world.state.waiting_in_order(None) if job.state == "queued"]
    set_queue(world, paused=False)
    assert [run_next() for _ in listed] == listed


def test_a_worker_keeps_a_renamed_queue_whose_name_is_used_again():
    world = World(machine(1, queues=("default",)))
    set_queue(world, name="old")
    world.do(queues.create_queue, "default")
    world.connect("b", machine(1, "b", queues=("default",)))
    world.state = State(world.store.read(Reader.stored_state), 0)
    assert [list(worker.listens) for worker in world.state.workers.values()] == [[1, 2], [2]]


@pytest.mark.parametrize(
    "mover", [ordering.move_after, partial(ordering.move_among_own, after=True)]
)
@pytest.mark.parametrize(
    ("job", "other", "order"), [(1, 3, "2314"), (4, 1, "1423"), (1, 4, "2341"), (3, 2, "1234")]
)
def test_a_job_is_moved_behind_another(mover, job, other, order):
    world = World()
    world.submit(array=range(4))
    world.do(lambda state: mover(state, job, other))
    assert "".join(str(one.id) for one in world.state.waiting_in_order(None)) == order
