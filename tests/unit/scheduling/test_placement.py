"""Matching, topology and the starvation guard, on a pretend clock."""

import heapq
from dataclasses import replace

import pytest

from stoker.engine import queues, workers
from stoker.model.machines import OutsideProcess, OutsideUse, model_matches
from stoker.model.reasons import Code
from stoker.model.units import GIB, MIB
from stoker.scheduling import capacity, packing
from stoker.scheduling.matching import advertised_bytes
from stoker.scheduling.starvation import guarding
from stoker.scheduling.topology import closest
from tests.support.world import World, gpu, machine

OUTSIDER = OutsideUse(processes=(OutsideProcess(pid=8811, command="jupyter", vram_bytes=18 * GIB),))


@pytest.mark.parametrize(
    ("wanted", "model", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-40GB", True),
        ("A100-80GB", "NVIDIA A100-SXM4-80GB", True),
        ("RTX4090", "NVIDIA GeForce RTX 4090", True),
        ("H100|A10G", "NVIDIA A10G", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("L4", "NVIDIA L40S", False),
        ("-", "NVIDIA L40S", False),
    ],
)
def test_models_match_by_whole_words(wanted, model, matches):
    assert model_matches(wanted, model) is matches


@pytest.mark.parametrize(
    ("mib", "gib"), [(15360, 16), (22888, 24), (24564, 24), (40960, 40), (45776, 48), (81559, 80)]
)
def test_a_card_counts_as_the_size_that_it_is_sold_as(mib, gib):
    assert advertised_bytes(mib * MIB) == gib * GIB


def test_the_closest_gpus_are_of_one_model_then_best_connected_then_earliest():
    def wired(index, **fields):
        far = {other: 0 if other // 2 == index // 2 else 11 + other // 4 for other in range(8)}
        return gpu(index, distances=far, **fields)

    def indices(gpus, count):
        return [chosen.index for chosen in closest(gpus, count)]

    assert indices([wired(n) for n in (1, 2, 4, 5, 6, 7)], 2) == [4, 5]
    assert indices([wired(0), wired(1, model="T4"), wired(2)], 2) == [0, 2]
    assert indices([gpu(n) for n in (7, 6, 0)], 2) == [7, 6]


def test_a_job_that_fits_passes_one_that_does_not_while_draining_would_cost_more():
    world = World(machine(2))
    world.submit()
    world.pass_time(3600)
    large = world.submit(gpus=2)
    world.pass_time(36000)
    small = world.submit()
    assert world.states(large, small) == ["queued", "starting"]


def wait_behind_stream(large, small, spacing_s, world=None):
    """Seconds until a large job starts, among ten-minute jobs that never stop coming."""
    world, ends = world or World(machine(8)), []
    forever = set(world.active())
    room = (24 if "vram_bytes" in small else 8) * len(world.state.workers)
    for _ in range(room):
        heapq.heappush(ends, (world.state.now + 600, world.submit(**small)))
        world.pass_time(spacing_s * 8 / room)
    job, submitted_at = world.submit(**large), world.state.now
    world.submit(array=range(3000), **small)
    while job not in world.active():
        at, ending = heapq.heappop(ends)
        world.pass_time(at - world.state.now)
        world.end(ending)
        for started in set(world.active()) - forever - {known for _, known in ends}:
            heapq.heappush(ends, (world.state.now + 600, started))
    return world.state.now - submitted_at


@pytest.mark.parametrize("spacing_s", [1, 30, 74])
@pytest.mark.parametrize(
    ("large", "small"),
    [
        ({"gpus": 8}, {}),
        ({"gpus": 8}, {"vram_bytes": 13 * GIB}),
        ({"vram_bytes": 30 * GIB}, {"vram_bytes": 13 * GIB}),
        ({"gpus": 0, "cpus": 8}, {"gpus": 0}),
        ({"memory_bytes": 64 * GIB}, {"gpus": 0, "memory_bytes": 8 * GIB}),
    ],
)
def test_no_job_starves_for_any_resource(large, small, spacing_s):
    assert wait_behind_stream(large, small, spacing_s) <= 45 * 60


@pytest.mark.parametrize("spacing_s", [1, 30, 74])
def test_a_reservation_does_not_wander_between_machines(spacing_s):
    world = World(*(machine(8, host) for host in "abc"))
    assert wait_behind_stream({"gpus": 8}, {}, spacing_s, world) <= 45 * 60


def with_quota(world, **quota):
    world.do(queues.update_queue, replace(world.state.queues[1], **quota))
    return world


@pytest.mark.parametrize("spacing_s", [1, 30, 74])
@pytest.mark.parametrize("quota", ["max_gpus", "max_gpus_per_user"])
@pytest.mark.parametrize("cards", [8, 16])
def test_no_job_starves_for_a_quota(cards, quota, spacing_s):
    world = with_quota(World(machine(cards)), **{quota: 8})
    assert wait_behind_stream({"gpus": 8}, {}, spacing_s, world) <= 45 * 60


def test_a_job_that_waits_for_its_users_quota_keeps_nothing_from_other_users():
    world = with_quota(World(machine(4), reserve_after_s=0), max_gpus=4, max_gpus_per_user=2)
    world.submit()
    large, small, others = world.submit(gpus=2), world.submit(), world.submit(gpus=2, user="bo")
    assert world.states(large, small, others) == ["queued", "queued", "starting"]
    assert "reserved for it" in world.why(large).message
    assert world.why(small).message.startswith(
        f"Waits behind job {large} (job), which has 2 GPUs of ada's quota reserved."
    )


def test_no_quota_is_kept_for_a_job_that_it_has_become_too_small_for():
    world = World(machine(4), reserve_after_s=0)
    first, large = world.submit(gpus=4), world.submit(gpus=4)
    with_quota(world, max_gpus=2).end(first)
    assert world.states(large, world.submit()) == ["queued", "starting"]


def test_a_job_that_waits_for_a_machine_that_is_ending_says_so():
    world = World(machine(1, is_ending=True))
    assert "a is ending, as its time is nearly up" in world.why(world.submit()).message


def test_a_job_that_is_not_worth_draining_for_does_not_leave_those_behind_it_unguarded():
    world = World(machine(9))
    world.submit()
    world.pass_time(86400)
    world.submit(gpus=9)
    assert wait_behind_stream({"gpus": 8}, {}, 74, world) <= 27 * 600


def test_a_reservation_leaves_what_its_job_does_not_need():
    world = World(machine(2), reserve_after_s=0)
    world.submit()
    large, small, cpu_only = world.submit(gpus=2), world.submit(), world.submit(gpus=0)
    assert world.states(large, small, cpu_only) == ["queued", "queued", "starting"]
    assert world.why(small).code is Code.RESERVED
    assert "reserved for it" in world.why(large).message


def test_nothing_is_reserved_for_a_job_that_only_an_outsider_can_make_room_for():
    world = World(
        machine([gpu(0, outside=OUTSIDER, vram_taken_bytes=18 * GIB), gpu(1)]), reserve_after_s=0
    )
    large, small = world.submit(gpus=2), world.submit()
    assert world.states(large, small) == ["queued", "starting"]


def test_a_wait_is_explained_gpu_by_gpu():
    cards = [
        gpu(0),
        gpu(1),
        gpu(2, outside=OUTSIDER, vram_taken_bytes=18 * GIB),
        gpu(3, problem="it fell off the bus"),
    ]
    world = World(machine(cards))
    world.submit(time_limit_s=3600)
    world.pass_time(19 * 60)
    reason = world.why(world.submit(gpus=2))

    assert reason.code is Code.OUTSIDE_PROCESS
    assert reason.message.splitlines() == [
        "Waits for 2 GPUs; 1 is free on a.",
        "  GPU 0  job 1 (job), 41m left of its limit",
        "  GPU 2  outside Stoker: pid 8811 (jupyter), 18 GiB",
        "  GPU 3  faulty: it fell off the bus",
        "With --vram 21G it would fit now on GPUs 1 and 2.",
        "It is first in line.",
    ]


def test_a_worker_in_trouble_is_given_nothing():
    world = World(machine(1, problem="its disk is full"))
    job = world.submit()
    assert "its disk is full" in world.why(job).message
    world.do(workers.report, "a", replace(machine(1), problem=None), [])
    assert world.active() == [job]


def test_a_pass_does_not_walk_the_backlog(monkeypatch):
    world = World(machine(1))
    world.submit(array=range(5000))
    for size in range(1, 600):
        world.submit(memory_bytes=size)
    looks, choose = [], packing.Packer.choose
    monkeypatch.setattr(packing.Packer, "choose", lambda *a: looks.append(1) or choose(*a))
    world.pass_time(60)
    assert looks == []
    world.end(1)
    assert 0 < len(looks) <= guarding.MAX_GUARDED_KINDS


def test_in_a_large_fleet_a_pass_reads_only_what_changed_and_no_job_starves(monkeypatch):
    world, reads, read = World(), [], capacity.Capacity.of
    for number in range(40):
        world.connect(f"w{number}", machine(8, f"w{number}-"))
    assert wait_behind_stream({"gpus": 8}, {}, 74, world) <= 45 * 60
    world.pass_time(1)
    monkeypatch.setattr(capacity.Capacity, "of", lambda worker: reads.append(1) or read(worker))
    world.end(world.active()[0])
    assert len(reads) == 1
