"""Projects' members, quotas, allowances, weights and guarantees."""

import os
import random
from collections import Counter

import pytest

from stoker.engine import projects
from stoker.engine.edits import Edit
from stoker.engine.updating import update
from stoker.errors import Forbidden, Refused
from stoker.model.projects import Project
from stoker.model.reasons import Code
from stoker.model.units import GIB
from tests.support.world import World, gpu, machine
from tests.support.yielding import YieldingWorld, pausing_machine

HOUR, JANUARY = 3600, 31 * 86400


def lab(*gpus, **settings):
    world = YieldingWorld(*(pausing_machine(n, host) for n, host in zip(gpus, "abc", strict=False)))
    for name, fields in settings.items():
        world.do(projects.create_project, Project(name=name, **fields))
    return world


def present(world):
    jobs = (world.job(one) for one in world.active())
    return Counter(job.project for job in jobs if not job.attempt.first.is_away)


def report_starts(world):
    for job_id in (one for one in world.active() if world.job(one).state == "starting"):
        world.say(job_id)


def test_a_members_job_counts_for_their_project_and_others_cannot_name_it():
    world = lab(4, p={"users": ("ada", "bo")}, q={"users": ("bo",)})
    assert [world.job(world.submit(user=user)).project for user in ("ada", "cy")] == ["p", ""]
    with pytest.raises(Refused, match="projects p and q"):
        world.submit(user="bo")
    with pytest.raises(Forbidden, match="cy is not in the project p"):
        world.submit(user="cy", project="p")
    with pytest.raises(Refused, match="cannot be taken out"):
        world.do(update, [world.submit(held=True)], Edit(overrides={"project": None}))
    with pytest.raises(Refused, match="2 unfinished jobs"):
        world.do(projects.delete_project, "p")

    world.set_queue(users=("cy",), projects=("q",))
    assert [world.job(world.submit(user=user)).project for user in ("bo", "cy")] == ["q", ""]
    with pytest.raises(Forbidden, match="only for cy and the project q"):
        world.submit(user="ada")


def test_an_allowance_stops_starts_until_the_next_month_and_stops_no_job():
    world = lab(4, p={"gpu_hours": 3})
    first = world.run(project="p", gpus=2)
    world.pass_time(1.5 * HOUR)
    late, free = world.submit(project="p"), world.submit(project="p", gpus=0)
    assert world.states(first, late, free) == ["running", "queued", "starting"]
    assert "used its 3 GPU-hours" in world.why(late).message
    world.pass_time(JANUARY - HOUR)
    assert (world.states(late), world.state.projects["p"].used_hours(world.state.now)) == (
        ["starting"],
        1,
    )


def test_time_is_shared_by_weight_however_many_members_a_project_has():
    world, hours = lab(4, p={"weight": 3}, q={}), Counter()
    for user, project in (("ada", "p"), ("bo", "q"), ("cy", "q")):
        world.submit(user=user, project=project, array=range(200))
    for _ in range(40):
        world.pass_time(HOUR)
        for job in map(world.job, world.active()):
            hours[job.user] += 1
            world.end(job.id)
    assert hours == pytest.approx({"ada": 120, "bo": 20, "cy": 20}, abs=4)


def test_only_jobs_that_can_give_way_borrow_and_the_owner_takes_back_no_more_than_its_own():
    world = lab(4, p={"guaranteed_gpus": 2}, q={"guaranteed_gpus": 2})
    own = [world.run(project="q") for _ in range(2)]
    firm = world.submit(project="q")
    assert (world.why(firm).code, "--preempt any" in world.why(firm).message) == (Code.QUOTA, True)
    with pytest.raises(Refused, match="guaranteed to other projects"):
        world.submit()
    loans = [world.run(project="q", preempt=way, priority=5) for way in ("pause", "requeue")]
    with pytest.raises(Refused, match="has borrowed"):
        world.do(update, loans[:1], Edit(overrides={"preempt": "never"}))

    owners = [world.submit(project="p", preempt="any") for _ in range(3)]
    world.obey()
    assert world.states(*own, *loans) == ["running", "running", "paused", "queued"]
    assert world.states(*owners) == ["starting", "starting", "queued"]
    for one in owners[:2]:
        world.say(one)
    world.pass_time(60)
    assert world.ordered() == {}  # Its guarantee beats their priority.


def test_what_is_guaranteed_to_none_is_for_anyone_and_a_share_counts_as_its_part():
    world = lab(4, p={"guaranteed_gpus": 3})
    world.submit(vram_bytes=8 * GIB, array=range(6))
    assert len(world.active()) == 5
    with pytest.raises(Refused, match="only 1 can still be guaranteed"):
        world.do(projects.create_project, Project(name="q", guaranteed_gpus=2))


@pytest.mark.parametrize("terms", [{"max_gpus": 2}, {"guaranteed_gpus": 2}])
def test_small_jobs_do_not_starve_a_large_one_of_their_projects_room(terms):
    world = lab(4, p=terms, q={"guaranteed_gpus": 2})
    world.submit(project="p", array=range(2))
    large = world.submit(project="p", gpus=2)
    world.submit(project="p", array=range(100))
    for _ in range(12):
        if world.job(large).attempt:
            return
        world.pass_time(60)
        world.end(world.active()[0])
    pytest.fail(world.why(large).message)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 3))))
@pytest.mark.parametrize("way", ["requeue", "any"])
def test_each_of_three_projects_has_its_guarantee_after_one_preemption_and_no_gpu_idles(seed, way):
    guarantees, chance, taken_back = {"p": 6, "q": 4, "r": 2}, random.Random(seed), 0
    world = lab(4, 4, 4, **{name: {"guaranteed_gpus": n} for name, n in guarantees.items()})
    for step in range(60):
        world.pass_time(600)
        for job in map(world.job, world.active()):
            if job.state == "running" and not world.ordered() and chance.random() < 0.15:
                world.end(job.id)
        if step % 5 == 0:
            name = "pqr"[step // 5 % 3]
            world.submit(project=name, user=name, preempt=way, array=range(chance.randint(9, 16)))
        report_starts(world)
        taken_back += len(ordered := world.ordered())
        world.pass_time(60)
        for job_id in ordered:
            world.answer(job_id)
        waiting = Counter(job.project for job in world.state.jobs.values() if job.state == "queued")
        held = present(world)
        assert all(held[name] >= guarantees[name] for name in waiting), (held, waiting)
        assert held.total() == 12 or not waiting
        world.obey()
        report_starts(world)
    assert taken_back


def test_borrowers_cannot_all_be_made_firm_in_one_update():
    world = lab(4, vision={"guaranteed_gpus": 2})
    borrowers, firm = [world.run(preempt="any") for _ in range(4)], {"preempt": "never"}
    with pytest.raises(Refused, match=f"Job {borrowers[2]} has borrowed"):
        world.do(update, borrowers, Edit(overrides=firm))
    assert len(world.do(update, borrowers[:2], Edit(overrides=firm))) == 2


def test_a_share_that_has_a_large_card_counts_as_its_part_of_that_within_the_pass():
    sizes = [16 * GIB, 80 * GIB]
    world = World(
        machine([gpu(n, "a", vram_total_bytes=size) for n, size in enumerate(sizes)], "a")
    )
    world.do(projects.create_project, Project(name="p", guaranteed_gpus=1))
    world.submit(vram_bytes=8 * GIB, min_vram_bytes=80 * GIB, array=range(4))
    assert len(world.active()) == 4
