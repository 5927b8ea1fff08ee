"""Who may use reserved GPUs, before and during the time."""

import pytest

from stoker.engine import reserving
from stoker.engine.edits import Edit
from stoker.engine.estimates import estimate_start
from stoker.engine.updating import update
from stoker.errors import Forbidden, Refused
from stoker.model.reasons import Code
from stoker.model.reservations import Reservation
from tests.unit.engine.test_projects import HOUR, lab


def reserve(world, gpus, start=HOUR, length=HOUR, name="paper", worker=None, **fields):
    times = {"starts_at": world.state.now + start, "ends_at": world.state.now + start + length}
    draft = Reservation(name=name, maker="lead", **times, **{"user": "bo"} | fields)
    return world.do(reserving.reserve, draft, reserving.Wanted(gpus, worker=worker))


def test_until_then_work_that_ends_in_time_or_gives_way_uses_them():
    world = lab(3)
    reserve(world, 3)
    endless, long = world.submit(), world.submit(time_limit_s=HOUR + 1)
    short = world.run(time_limit_s=HOUR / 2)
    paused, requeued = world.run(preempt="pause"), world.run(preempt="requeue")
    assert {world.why(one).code for one in (endless, long)} == {Code.RESERVATION}
    assert "--time under 1h" in world.why(long).message
    assert world.do(update, [short], Edit(more_time_s=HOUR / 4))
    for job, edit in (
        (short, Edit(more_time_s=HOUR)),
        (paused, Edit(overrides={"preempt": "never"})),
    ):
        with pytest.raises(Refused, match="would run into the reservation paper"):
            world.do(update, [job], edit)
    world.end(short)

    world.pass_time(HOUR)
    assert world.ordered() == {paused: "pausing", requeued: "requeue"}
    world.obey()
    assert "end of the reservation paper" in world.why(paused).message
    assert world.why(requeued).code is Code.RESERVATION
    own = world.run(user="bo", gpus=3)
    world.end(own)
    assert world.states(paused, requeued) == ["paused", "queued"]

    world.pass_time(HOUR)
    world.obey()
    assert (world.states(paused, endless), world.state.reservations) == (
        ["running", "starting"],
        {},
    )


def test_a_job_that_names_it_waits_for_it_and_stays_within_it():
    world = lab(2, 2)
    made = reserve(world, 2, worker="b")
    jobs = [world.submit(user="bo", reservation="paper") for _ in range(3)]
    assert world.why(jobs[0]).code is Code.RESERVATION
    assert estimate_start(world.state, world.job(jobs[0])).wait_s == HOUR
    with pytest.raises(Forbidden, match="is for bo"):
        world.submit(reservation="paper")
    with pytest.raises(Refused, match="which has 2 GPUs on b"):
        world.submit(user="bo", reservation="paper", nodes=2)
    world.pass_time(HOUR)
    assert (set(world.state.workers["b"].jobs), world.states(jobs[2])) == ({1, 2}, ["queued"])
    world.do(reserving.delete_reservation, made.name)
    assert world.states(jobs[2]) == ["starting"]


def test_its_holder_uses_it_first_and_a_guarantee_does_not_stand_in_the_way():
    world = lab(2, 2, p={"guaranteed_gpus": 2})
    reserve(world, 1, start=0, worker="b")
    world.submit(array=range(2), worker="a")
    assert world.job(world.submit(user="bo")).attempt.first.worker == "b"


def test_it_avoids_running_work_and_says_what_it_cannot():
    world = lab(3)
    world.run(), world.run(time_limit_s=1.5 * HOUR)
    first, second, third = (reserve(world, 1, name=name) for name in "xyz")
    assert [list(reserving.overruns(world.state, one)) for one in (first, second, third)] == [
        [],
        ["It may be overrun 30m by job 2 (job)."],
        ["It may be overrun by job 1 (job), which has no time limit."],
    ]
    world.pass_time(HOUR)
    assert world.ordered() == {}


def test_overlaps_and_impossible_ones_are_refused():
    world = lab(2, 2)
    assert len(reserve(world, 3).gpus) == 2
    assert reserve(world, 4, start=2 * HOUR, name="next")
    for words, fields in (
        ("overlaps paper, which leaves 1", {"gpus": 2}),
        ("4 can be reserved", {"gpus": 5}),
        ("2 can be reserved on a", {"gpus": 3, "worker": "a"}),
        ("is over already", {"gpus": 1, "start": -2 * HOUR}),
        ("no project named", {"gpus": 1, "project": "p"}),
        ("is taken", {"gpus": 1, "name": "paper"}),
    ):
        with pytest.raises(Refused, match=words):
            reserve(world, **{"name": "other"} | fields)


def test_one_that_is_left_unused_lapses():
    world = lab(1)
    reserve(world, 1, start=0, length=9 * HOUR, lapse_s=HOUR)
    other, own = world.submit(), world.run(user="bo")
    world.pass_time(2 * HOUR)
    world.end(own)
    world.pass_time(HOUR - 1)
    assert world.states(other) == ["queued"]
    world.pass_time(1)
    assert world.states(other) == ["starting"]
    with pytest.raises(Refused, match="has lapsed"):
        world.submit(user="bo", reservation="paper")


def test_one_does_not_lapse_under_a_job_that_a_later_one_keeps_off_it():
    world = lab(2, 2)
    reserve(world, 2, name="fans", worker="b", user=None)
    reserve(world, 4, start=99 * HOUR, name="later", user="cy")
    own = reserve(world, 2, start=0, length=9 * HOUR, worker="a", lapse_s=60)
    job = world.submit(user="bo", reservation="paper")
    world.pass_time(120)
    why = world.why(job).message
    assert (own.lapsed_at, "later has" in why, "fans" in why) == (None, True, False)


def test_a_job_that_names_one_is_told_of_its_overrun_beside_a_worker_with_the_same_cards():
    world = lab(2, 2)
    overrunning = world.run(worker="a")
    reserve(world, 2, start=0, worker="a")
    job = world.submit(user="bo", gpus=2, reservation="paper")
    world.run(worker="b", gpus=2)
    assert f"job {overrunning} (" in world.why(job).message


def test_its_maker_is_told_what_it_overrides():
    world = lab(4, vision={"guaranteed_gpus": 2}, nlp={"max_gpus": 1})
    made = reserve(world, 4, user=None, project="nlp")
    said = " ".join(reserving.side_effects(world.state, made))
    assert all(words in said for words in ("quota of 1", "guarantees of vision", "Every GPU"))
    assert world.job(world.submit(reservation="paper", preempt="any")).project == "nlp"
