"""Who gives way to whom, and when a paused job comes back."""

from dataclasses import replace

import pytest

from stoker.engine import control, pausing, workers
from stoker.engine.edits import Edit
from stoker.engine.state import State
from stoker.engine.updating import update
from stoker.errors import Refused
from stoker.model.accounting import UsageRecord
from stoker.model.machines import OutsideUse
from stoker.model.reasons import Code
from stoker.model.units import GIB
from stoker.scheduling.preemption import consent
from stoker.server.workers.orders import OrderTracker
from stoker.simulator.fake_worker import Act, FakeWorker, pretend_machine
from stoker.store.reading import Reader
from tests.support.world import gpu
from tests.support.yielding import YieldingWorld, pausing_machine

HOUR = 3600


def world_of(gpus, **fields):
    return YieldingWorld(pausing_machine(gpus, **fields))


@pytest.mark.parametrize(
    ("preempt", "is_safe", "order"),
    [
        (None, True, None),
        ("never", True, None),
        ("pause", True, "pausing"),
        ("pause", False, None),
        ("requeue", True, "requeue"),
        ("any", True, "pausing"),
        ("any", False, "requeue"),
        ("any", None, None),
    ],
)
def test_only_what_a_job_allows_is_done_to_it(preempt, is_safe, order):
    world = world_of(1)
    victim = world.run(preempt=preempt, is_safe=is_safe)
    world.submit()
    assert world.ordered() == {}
    urgent = world.submit(priority=1)
    assert world.ordered().get(victim) == order
    world.obey()
    assert world.states(urgent) == ["starting" if order else "queued"]
    if order:
        assert world.why(victim).code is Code.PREEMPTED
        assert f"way to job {urgent}" in world.why(victim).message
        world.end(urgent)
        assert (world.active(), world.job(victim).retries_used) == ([victim], 0)


def test_a_free_gpu_is_better_even_on_a_worker_that_prefers_another_queue():
    world = YieldingWorld(pausing_machine(1), pausing_machine(1, "b", queues=("other", "default")))
    world.run(preempt="pause", worker="a")
    urgent = world.submit(priority=1)
    assert (world.ordered(), world.job(urgent).attempt.first.worker) == ({}, "b")


def test_it_takes_pauses_before_requeues_then_the_fewest_and_then_the_youngest():
    world = world_of(6)
    old_pair = world.run(preempt="requeue", gpus=2)
    world.pass_time(HOUR)
    old, pause = world.run(preempt="requeue"), world.run(preempt="pause")
    world.pass_time(HOUR)
    young, _ = world.run(preempt="requeue"), world.run()
    for gpus, expected in [
        (1, {pause: "pausing"}),
        (2, {old_pair: "requeue"}),
        (1, {young: "requeue"}),
    ]:
        world.submit(priority=1, gpus=gpus)
        assert world.ordered() == expected
        world.obey()
    assert world.states(old) == ["running"]


@pytest.mark.parametrize(
    "hindrance", [{"gpus": 2}, {"cpus": 5.0}, {"memory_bytes": 40 * GIB}, {"gpu_model": "H100"}]
)
def test_nothing_is_displaced_for_a_job_that_would_still_wait(hindrance):
    world = YieldingWorld(pausing_machine([gpu(0), gpu(1, model="H100")]))
    world.run(gpu_model="H100", cpus=4.0)
    world.run(preempt="pause", vram_used=30 * GIB)
    world.submit(priority=1, **hindrance)
    assert world.ordered() == {}


def test_the_host_must_have_memory_for_all_of_the_victims_at_once():
    world = world_of(2, spare_bytes=15 * GIB)
    for _ in range(2):
        world.run(preempt="pause", vram_used=10 * GIB)
    world.submit(priority=1, gpus=2)
    assert world.ordered() == {}
    world.submit(priority=1)
    assert len(world.ordered()) == 1


def test_no_job_is_requeued_until_the_pauses_are_done_and_a_refusal_undoes_the_rest():
    world = world_of(3)
    first, second, third = (world.run(preempt=way) for way in ("pause", "pause", "requeue"))
    urgent = world.submit(priority=1, gpus=3)
    assert world.ordered() == {first: "pausing", second: "pausing"}
    assert f"Waits for job {first} (job) and job {second} (job) to" in world.why(urgent).message
    world.answer(first)
    world.answer(second, refusal="the driver said no")
    world.pass_time(11)
    assert world.ordered() == {first: "resuming"}
    world.obey()
    assert world.states(first, second, third, urgent) == ["running"] * 3 + ["queued"]


@pytest.mark.parametrize("restarts", [False, True])
def test_the_room_goes_to_the_job_that_it_was_made_for(restarts):
    world = world_of(2)
    world.set_queue(short_time_s=900)
    first, second = world.run(preempt="requeue"), world.run(preempt="requeue")
    older, short = world.submit(), world.submit(gpus=2, time_limit_s=600)
    if restarts:
        world.state = State(world.store.read(Reader.stored_state), world.state.now)
        world.state.workers["a"].connected = True
    world.answer(first)
    assert world.why(older).code is Code.RESERVED
    world.answer(second)
    assert world.active() == [short]
    world.say(short)
    with pytest.raises(Refused, match="went ahead of others as a short job"):
        world.do(update, [short], Edit(more_time_s=301))
    world.do(update, [short], Edit(more_time_s=300))


def test_a_short_job_passes_only_jobs_that_it_could_displace():
    world = world_of(1)
    world.set_queue(short_time_s=900)
    blocker = world.run()
    firm, willing = world.submit(), world.submit(preempt="pause")
    longer, short = world.submit(time_limit_s=901), world.submit(time_limit_s=900, preempt="any")
    for ended, expected in [(blocker, firm), (firm, short), (short, willing), (willing, longer)]:
        world.end(ended)
        assert world.active() == [expected]


def test_each_member_of_an_urgent_array_gets_room_and_later_ones_reuse_it():
    world = world_of(2)
    victims = [world.run(preempt="pause") for _ in range(2)]
    first = world.submit(priority=1, array=range(3))
    world.obey()
    assert world.states(first, first + 1, first + 2) == ["starting", "starting", "queued"]
    world.end(first)
    assert (world.ordered(), world.states(first + 2)) == ({}, ["starting"])
    assert [world.job(one).yielded.pauses for one in victims] == [1, 1]


def test_how_often_and_how_long_a_job_gives_way_is_bounded():
    for way, most in (("pause", consent.FREE_PAUSES), ("requeue", consent.MAX_REQUEUES)):
        world, times = world_of(1), 0
        victim = world.run(preempt=way)
        while (urgent := world.submit(priority=1)) and world.ordered():
            times += 1
            world.obey()
            world.end(urgent)
            world.obey()
            world.say(victim)
        assert times == most
        assert "has given way as much as it must" in world.why(urgent).message

    world = world_of(1)
    victim, first = world.run(preempt="pause"), world.submit(priority=1, array=range(9))
    world.obey()
    world.pass_time(consent.FREE_PAUSED_S + 1)
    world.end(first)
    world.obey()
    assert (world.states(victim), world.active()) == (["running"], [victim])
    world.pass_time(HOUR)
    assert world.ordered() == {victim: "pausing"}


def test_a_quota_is_freed_by_a_pause_and_waited_for_by_a_resume():
    world = world_of(2)
    world.set_queue(max_gpus=1)
    victim, later = world.run(preempt="pause"), world.submit()
    urgent = world.submit(priority=1, worker="a")
    world.obey()
    assert world.states(victim, later, urgent) == ["paused", "queued", "starting"]
    world.end(urgent)
    world.obey()
    world.do(pausing.pause, [victim])
    world.obey()
    assert world.states(victim, later) == ["paused", "starting"]
    world.do(pausing.resume, [victim])
    assert world.ordered() == {}
    world.end(later)
    assert world.ordered() == {victim: "resuming"}


def test_a_share_displaces_only_as_many_shares_as_it_needs():
    world = world_of(1)
    shares = [world.run(preempt="pause", vram_bytes=12 * GIB) for _ in range(3)]
    world.submit(priority=1, vram_bytes=20 * GIB)
    assert len(world.ordered()) == 2
    world.obey()
    assert sorted(world.states(*shares)) == ["paused", "paused", "running"]


def test_a_paused_job_comes_back_to_a_drained_worker_but_not_beside_an_outsider():
    world = world_of(1)
    job = world.run()
    world.do(pausing.pause, [job])
    world.obey()
    world.do(workers.set_drained, "a", None, True)
    free = world.state.workers["a"].machine
    taken = replace(free, gpus=(gpu(0, outside=OutsideUse(processes=())),))
    world.do(workers.report, "a", taken, [])
    world.do(pausing.resume, [job])
    assert (world.ordered(), "outside Stoker" in world.why(job).message) == ({}, True)
    world.do(workers.report, "a", free, [])
    assert world.ordered() == {job: "resuming"}


@pytest.mark.parametrize("way", ["pause", "requeue"])
def test_an_idle_session_lends_only_to_a_job_that_can_give_the_card_back(way):
    world = world_of(1)
    session = world.run(on_idle="pause")
    firm, borrower = world.submit(priority=2), world.submit(preempt=way, priority=1)
    assert world.ordered() == {}
    world.say(session, is_idle=True)
    world.obey()
    assert world.states(session, firm, borrower) == ["paused", "queued", "starting"]
    assert "lends its GPU only to a job that can give it back" in world.why(firm).message
    world.say(borrower)
    with pytest.raises(Refused, match="must be able to give it back"):
        world.do(update, [borrower], Edit(overrides={"preempt": "never"}))

    world.say(session, wants_back=True, is_idle=False)
    assert f"waits for job {borrower} (job) to give way" in world.why(session).message
    world.obey()
    assert world.states(session, firm) == ["running", "queued"]
    world.say(session, is_idle=True)
    world.obey()
    world.end(borrower)
    assert world.ordered() == {session: "resuming"}


def test_a_session_names_whoever_has_its_card_now():
    world = world_of(1)
    session, borrower = world.run(on_idle="pause"), world.submit(preempt="pause")
    world.say(session, is_idle=True)
    world.obey()
    world.say(borrower)
    urgent = world.submit(preempt="any", priority=1)
    world.obey()
    assert world.job(session).yielded.to_job == urgent
    world.end(urgent)
    assert (world.ordered(), world.job(session).yielded.to_job) == (
        {borrower: "resuming"},
        borrower,
    )


def test_a_job_stops_borrowing_once_it_has_lost_its_work_often_enough():
    world = world_of(1)
    session, borrower = world.run(on_idle="pause"), world.submit(preempt="requeue")
    for _ in range(consent.MAX_REQUEUES + 1):
        world.say(session, is_idle=True)
        world.obey()
        if world.job(borrower).attempt:
            world.say(borrower)
            world.say(session, wants_back=True, is_idle=False)
            world.obey()
    assert world.job(borrower).attempts == consent.MAX_REQUEUES


def test_after_a_refusal_the_urgent_job_is_told_the_cause_at_once():
    world = world_of(1)
    victim, urgent = world.run(preempt="pause"), world.submit(priority=1)
    world.answer(victim, refusal="the driver said no")
    assert "but cannot be paused: the driver said no" in world.why(urgent).message


def test_gpu_hours_and_fair_share_stand_still_and_each_period_gets_its_own():
    world = world_of(1)
    job = world.run()
    world.pass_time(HOUR)
    world.say(job)
    world.do(pausing.pause, [job])
    world.obey()
    share = world.state.accounts.gpu_seconds("ada", world.state.now)
    world.pass_time(2 * HOUR)
    assert world.state.accounts.gpu_seconds("ada", world.state.now) < share
    world.do(pausing.resume, [job])
    world.obey()
    world.pass_time(HOUR)
    live = UsageRecord.of(world.job(job), world.job(job).attempt, world.state.now)
    world.do(control.cancel, [job])
    world.obey()
    for since_h, held_h in [(0, 2), (0.5, 1.5), (2, 1), (3.5, 0.5)]:
        stored = world.store.read(lambda r, h=since_h: r.usage_since(h * HOUR).totals("user"))
        assert stored["ada"].held_s == pytest.approx(held_h * HOUR)
        assert live.totals(since_h * HOUR).held_s == pytest.approx(held_h * HOUR)


def test_in_a_large_fleet_a_job_comes_back_in_the_turn_in_which_its_gpu_is_left():
    world = YieldingWorld()
    for name in map(str, range(40)):
        world.connect(name, pausing_machine(1, name))
        last = world.run(preempt="pause", priority=-int(name))
    urgent = world.submit(priority=1)
    assert world.ordered() == {last: "pausing"}
    world.obey()
    world.end(urgent)
    assert world.ordered() == {last: "resuming"}


def test_the_demos_workers_pause_too():
    fake = FakeWorker("a", pretend_machine("a", "A100", 1, 40, ("default",)))
    world, tracker = YieldingWorld(fake.machine), OrderTracker("a", set(), 1)
    job = world.job(world.submit())
    act = fake.acts[job.attempt.id] = Act(job.attempt.id, job.spec, job.attempt.first.gpu_uuids, 1)
    for command, state in (
        (pausing.resume, "running"),
        (pausing.pause, "paused"),
        (pausing.resume, "running"),
    ):
        world.do(command, [job.id])
        orders = tracker.next_orders(world.state, lambda *_: None)
        world.pass_time(2)
        for order in orders.pauses:
            act.obey(order, world.state.now)
        report = fake.report(world.state.now)
        world.do(workers.report, "a", report.machine, report.attempts)
        assert (job.state, report.machine.gpus[0].util > 0) == (state, state == "running")
    assert act.ends == 1 + 30 + 2
