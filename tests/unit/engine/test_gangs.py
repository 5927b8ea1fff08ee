"""Jobs on several nodes: where they go, how they start, and how they end."""

from dataclasses import replace

import pytest

from stoker.engine import control, estimates, pausing, queues, workers
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model import advice
from stoker.model.attempts import Outcome
from stoker.model.placements import Ability, StartStep
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.usage import Load, Usage
from stoker.store.reading import Reader
from tests.support.world import World, gpu, machine

LOST_AFTER_S = 60


def node(host, gpus=2, **fields):
    return machine(gpus, host, address=f"10.0.0.{ord(host)}", abilities=tuple(Ability), **fields)


def fleet(hosts="abc", **options):
    return World(*map(node, hosts), **options)


def places(world, job):
    return "".join(one.worker for one in world.job(job).attempt.placements)


def running(world, **fields):
    job = world.submit(**{"gpus": 2, "nodes": 2} | fields)
    world.take_steps(job)
    return job


def fail(world, job, rank, code=Code.EXIT_CODE, exit_code=1, ago_s=0, **fields):
    outcome = Outcome(reason=Reason(code, "Exited."), exit_code=exit_code, **fields)
    world.report(job, Phase.ENDED, rank, started_ago_s=0, ended_ago_s=ago_s, outcome=outcome)


def tick(world, seconds, heard=""):
    world.state.now += seconds
    for name in heard:
        world.do(workers.report, name, world.state.workers[name].machine, [])
    world.do(workers.check_timeouts, LOST_AFTER_S)


def restart(world):
    world.state = State(world.store.read(Reader.stored_state), world.state.now)
    for name, worker in world.state.workers.items():
        worker.connected = True
        world.do(workers.report, name, worker.machine, [])


def test_no_step_is_ordered_until_every_rank_has_done_the_last():
    world = fleet()
    job = world.submit(nodes=3)
    gang = world.job(job).attempt.gang
    for step in (StartStep.BOOK, StartStep.CHECK, StartStep.PREPARE):
        world.take_steps(job, [0, 2])
        assert gang.step is step
        world.take_steps(job, [1], last=step)
    assert gang.step is StartStep.RUN


@pytest.mark.parametrize("mishap", ["refusal", "silence", "reboot"])
def test_one_node_that_fails_to_book_withdraws_all_and_leaves_no_trace(mishap):
    world = fleet("ab")
    job = world.submit(nodes=2)
    world.take_steps(job, [0])
    world.do(queues.update_queue, replace(world.state.queues[1], paused=True))
    if mishap == "refusal":
        world.report(job, Phase.REFUSED, 1)
    elif mishap == "silence":
        tick(world, 30, heard="a")
    else:
        world.connect("b", node("b", boot_id="second"))
    assert (world.states(job), world.job(job).attempts, world.active()) == (["queued"], 0, [])


def test_a_refusal_once_others_have_begun_stops_them_and_costs_no_retry():
    world = fleet()
    job = world.submit(nodes=2)
    world.take_steps(job, last=StartStep.CHECK)
    world.take_steps(job, [0])
    world.report(job, Phase.REFUSED, 1)
    assert world.states(job) == ["stopping"]
    world.end(job, Code.REQUEUED)
    again = world.job(job)
    assert (again.attempts, again.retries_used, again.requeues_used) == (2, 0, 0)
    assert places(world, job) == "ac"


def test_it_keeps_to_one_model_and_one_rack():
    mixed = [gpu(0, "c", model="NVIDIA H100"), gpu(1, "c")]
    world = World(
        node("a", 1, labels={"rack": "1"}),
        node("b", [gpu(0, "b", model="NVIDIA H100")]),
        node("c", mixed),
        node("d", 1, labels={"rack": "2"}),
    )
    with pytest.raises(
        Refused, match=r"at most 2 such workers have the same .*rack.* --within any"
    ):
        world.submit(nodes=3)
    attempt = world.job(world.submit(nodes=2)).attempt
    assert sorted(one.gpu_uuids for one in attempt.placements) == [("GPU-b0",), ("GPU-c0",)]
    assert sorted(places(world, world.submit(nodes=3, within="any"))) == list("acd")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nodes": 4}, "needs 4 nodes with 1 GPU each, and its queue has only 3 such workers"),
        ({"nodes": 2, "gpus": 4}, "needs 4 GPUs on each node"),
        ({"nodes": 3, "gpus": 2}, "asks for 6 GPUs, and the queue 'default' has a quota of 5"),
        ({"nodes": 2, "pty": True}, "has no terminal"),
        ({"nodes": 2, "worker": "a"}, "names one worker"),
        ({"nodes": 2, "on_idle": "pause"}, "never paused"),
    ],
)
def test_what_could_never_run_is_refused(fields, said):
    world = fleet()
    if "quota" in said:
        world.do(queues.update_queue, replace(world.state.queues[1], max_gpus=5))
    with pytest.raises(Refused, match=said):
        world.submit(**fields)


def test_a_worker_that_is_too_old_is_no_node():
    with pytest.raises(Refused, match="only 1 such worker"):
        World(node("a"), machine(2, "b")).submit(nodes=2)


def check(world, job, unreached):
    world.take_steps(job, last=StartStep.BOOK)
    for one in world.job(job).attempt.placements:
        cause = "no answer" if one.rank and one.worker in unreached else None
        world.report(job, Phase.STARTING, one.rank, step=StartStep.CHECK, unreached=cause)


def test_workers_that_cannot_reach_each_other_are_kept_apart():
    world = fleet()
    job = world.submit(nodes=2)
    check(world, job, unreached="b")
    assert (places(world, job), world.job(job).attempts) == ("ac", 1)
    check(world, job, unreached="c")
    assert places(world, job) == "bc"
    check(world, job, unreached="c")
    reason = world.job(job).reason
    assert (reason.code, world.active()) == (Code.START_FAILED, [])
    assert "c (10.0.0.99) cannot reach rank 0, b (10.0.0.98), on port" in reason.message
    assert "--address" in reason.message
    world.do(control.retry, [job])
    assert places(world, job) == "ab"


def test_it_succeeds_only_when_every_rank_has_and_holds_its_room_until_then():
    world = fleet("ab")
    job, other = running(world), world.submit()
    world.end(job, rank=1)
    restart(world)
    assert world.states(job, other) == ["running", "queued"]
    world.end(job, rank=0)
    assert world.states(job, other) == ["succeeded", "starting"]


def test_the_first_failure_stops_the_rest_and_its_node_is_avoided():
    world = fleet()
    job = running(world, retries=1)
    fail(world, job, 1, exit_code=7, last_error="ValueError: bad")
    assert (world.states(job), world.why(job).quote) == (["stopping"], "ValueError: bad")
    fail(world, job, 0, Code.REQUEUED, 143)
    [first, _] = world.store.read(lambda reader: reader.attempts(job))
    assert first.outcome.exit_code == 7
    assert first.outcome.reason.message == "Failed at rank 1, on b: it exited."
    assert (places(world, job), world.job(job).retries_used) == ("ac", 1)


def test_with_no_other_node_it_goes_back_to_the_one_that_failed():
    world = fleet("ab")
    job = running(world, retries=1)
    fail(world, job, 0)
    fail(world, job, 1, Code.REQUEUED)
    assert places(world, job) == "ba"


def test_an_echo_that_ends_first_is_not_blamed_and_gives_the_cause_time_to_end():
    world = fleet()
    job = running(world, nodes=3)
    fail(world, job, 0, is_echo=True)
    tick(world, 1, heard="abc")
    assert world.states(job) == ["running"]
    fail(world, job, 2, exit_code=3)
    fail(world, job, 1, Code.REQUEUED)
    assert "rank 2, on c" in world.job(job).reason.message
    assert world.job(job).attempt.outcome.exit_code == 3


def test_an_echo_alone_stops_the_rest_soon_and_says_what_it_is():
    world = fleet()
    job = running(world)
    fail(world, job, 0, is_echo=True)
    tick(world, 6, heard="abc")
    fail(world, job, 1, Code.REQUEUED)
    assert "One may have hung" in world.job(job).reason.message


def test_a_gpu_fault_is_the_cause_though_another_rank_ended_before_it():
    world = fleet()
    job = running(world)
    fail(world, job, 0, ago_s=2)
    fail(world, job, 1, Code.GPU_FAULT)
    assert (world.job(job).requeues_used, places(world, job)) == (1, "ac")


@pytest.mark.parametrize("others_time_out", [False, True])
def test_a_lost_node_stops_the_rest_and_is_named(others_time_out):
    world = fleet()
    job = running(world)
    world.do(workers.disconnect, "b")
    tick(world, 30, heard="ac")
    if others_time_out:
        fail(world, job, 0, is_echo=True)
    tick(world, 31, heard="ac")
    if not others_time_out:
        assert world.states(job) == ["stopping"]
        world.do(workers.forget, "b")
        restart(world)
        fail(world, job, 0, Code.REQUEUED)
    [first, _] = world.store.read(lambda reader: reader.attempts(job))
    assert first.outcome.reason.message.startswith("Failed at rank 1, on b: it was lost")
    assert (places(world, job), world.job(job).retries_used) == ("ac", 0)


def test_when_all_nodes_are_silent_it_waits_and_the_first_to_return_ends_nothing():
    world = fleet("ab")
    job = running(world)
    for name in "ab":
        world.do(workers.disconnect, name)
    tick(world, 10 * LOST_AFTER_S)
    report = AttemptReport(id="1.1", phase=Phase.RUNNING, started_ago_s=600)
    world.do(workers.connect, "a", node("a"), [report])
    tick(world, 5, heard="a")
    assert world.states(job) == ["running"]


def test_a_rank_that_has_saved_at_its_warning_leaves_the_others_time_to():
    world = fleet("ab")
    job = running(world, time_limit_s=100.0, continues=1)
    fail(world, job, 1, Code.TIME_LIMIT)
    tick(world, 20, heard="ab")
    assert world.states(job) == ["running"]
    fail(world, job, 0, Code.TIME_LIMIT)
    assert (world.job(job).continues_used, places(world, job)) == (1, "ab")


def test_it_is_never_paused():
    world = fleet("ab")
    job = running(world, gpus=1, preempt="pause")
    with pytest.raises(Refused, match="several nodes"):
        world.do(pausing.pause, [job], True)
    urgent = world.submit(gpus=2, priority=1)
    assert "cannot be paused: it has 2 nodes" in world.why(urgent).message


@pytest.mark.parametrize("with_a_restart", [False, True])
def test_it_displaces_no_more_than_it_needs_and_keeps_the_room(with_a_restart):
    world = fleet("abcde")
    victims = [running(world, preempt="requeue") for _ in range(2)]
    urgent = world.submit(gpus=2, nodes=3, priority=1)
    small = world.submit(gpus=2)
    assert world.states(*victims, small) == ["stopping", "running", "queued"]
    if with_a_restart:
        restart(world)
    for rank in range(2):
        world.end(victims[0], Code.REQUEUED, rank=rank)
    assert (sorted(places(world, urgent)), world.states(small)) == (list("abe"), ["queued"])


def test_a_single_job_displaces_a_whole_gang():
    world = fleet("ab")
    victim = running(world, preempt="any")
    urgent = world.submit(priority=1)
    assert all(one.stop for one in world.job(victim).attempt.placements)
    for rank in range(2):
        world.end(victim, Code.REQUEUED, rank=rank)
    assert world.states(urgent, victim) == ["starting", "queued"]


@pytest.mark.parametrize("workers_in_all", [4, 40])
def test_a_stream_of_small_jobs_cannot_starve_it(workers_in_all):
    world, began = World(), {}
    for number in range(workers_in_all):
        world.connect(f"w{number}", machine(1, str(number), abilities=("nodes",)))
    world.submit(array=range(workers_in_all))
    job = world.submit(nodes=workers_in_all - 1)
    world.submit(array=range(2000))
    while world.states(job) == ["queued"]:
        assert world.state.now < 600
        world.pass_time(5)
        for small in set(world.active()) - {job}:
            if world.state.now - began.setdefault(small, world.state.now) >= 20 + small % 4 * 5:
                world.end(small)


def test_why_names_the_free_nodes_and_the_estimate_waits_for_the_last():
    world = fleet()
    for limit_s in (100.0, 500.0):
        world.submit(gpus=2, time_limit_s=limit_s)
    two, three = (world.submit(gpus=2, nodes=n, time_limit_s=50.0) for n in (2, 3))
    assert world.why(three).message.splitlines()[:2] == [
        "Waits for 3 nodes with 2 GPUs each; 1 has room.",
        "  There is room on c.",
    ]
    waits = [estimates.estimate_start(world.state, world.job(j)).wait_s for j in (two, three)]
    assert waits == [100, 500]


def test_usage_adds_up_and_an_idle_or_lagging_node_is_named():
    world = fleet("abcde")
    job = running(world, nodes=5)
    world.state.now += 100
    for rank, util in reversed(list(enumerate([90, 90, 40, 0, 90]))):
        usage = Usage(gpu_util_mean=util, measured_s=100, busy_s=util, energy_j=10, gpus_used=2)
        world.report(job, Phase.RUNNING, rank, started_ago_s=100, usage=usage, load=Load())
    attempt = world.job(job).attempt
    assert (attempt.usage.gpu_util_mean, attempt.usage.energy_j, attempt.gpus) == (62, 50, 10)
    idle, lagging = advice.advise(world.job(job).spec, attempt, world.state.now)
    assert idle.startswith("rank 3 (d) left its GPUs idle")
    assert lagging.startswith("rank 2 (c) is lagging, at 40% GPU use against 90%")
