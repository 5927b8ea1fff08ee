"""Arrays are kept as ranges, and no one can tell."""

import random
import sqlite3
from contextlib import closing, suppress

import pytest

from stoker.engine import control, ordering
from stoker.engine.lines import members_of
from stoker.errors import NotFound, Refused
from stoker.model.ids import Ids
from stoker.store.search import Search
from stoker.store.store import Store
from tests.support.world import World, machine

MANY = 100_000


def records(world):
    return [(job.id, job.size) for job in world.state.jobs.records()]


def test_a_command_on_a_large_array_and_its_dependants_changes_two_rows():
    world = World()
    parents = range(world.submit(array=range(MANY)), MANY + 1)
    world.submit(array=range(MANY), after=parents)
    for command, states in (
        (control.hold, ["held", "queued"]),
        (control.cancel, ["cancelled", "failed"]),
        (control.retry, ["queued", "queued"]),
    ):
        world.do(command, parents)
        stored = world.store.read(lambda reader: reader.records(range(3 * MANY)))
        assert [(job.state, job.size) for job in stored] == [(one, MANY) for one in states]
    assert world.why(2 * MANY).message.startswith("Waits for jobs 1, 2, 3")


def test_a_member_leaves_its_range_when_it_is_offered_or_edited():
    world = World(machine(2))
    world.submit(array=range(0, 500, 5))
    world.do(control.hold, [50])
    assert records(world) == [(1, 1), (2, 1), (3, 47), (50, 1), (51, 50)]
    assert [world.job(job).array_index for job in (1, 3, 50, 100)] == [0, 10, 245, 495]
    with pytest.raises(NotFound, match="no job 101"):
        world.do(control.cancel, range(90, 200))


def test_a_snapshot_of_a_line_keeps_every_job_once_whatever_changes():
    world = World()
    world.submit(array=range(10))
    world.submit()
    snapshot = world.state.lines[1].jobs_now()
    world.do(control.cancel, [2, 3, 4, 7])
    world.do(ordering.move_to_top, 11)
    assert [job.id for job in members_of(snapshot)] == list(range(1, 12))


@pytest.mark.parametrize("seed", range(5))
def test_the_table_finds_the_ids_that_it_lacks(seed):
    chance, world = random.Random(seed), World()
    for _ in range(20):
        world.submit(array=chance.choice([None, range(30)]))
        world.do(chance.choice([control.cancel, control.hold]), [world.state.last_job_id])
        world.do(control.cancel, [chance.randint(1, world.state.last_job_id)])
    asked = Ids(range(at, at + chance.randrange(90)) for at in chance.sample(range(400), 6))
    assert set(world.state.jobs.absent(asked)) == set(asked) - set(world.state.jobs)


def play(seed, database):
    """What users can see after each step of a seeded history."""
    chance, world, seen = random.Random(seed), World(machine(2), store=Store(database)), []

    def some():
        first = chance.randint(1, world.state.last_job_id + 1)
        return range(first, first + chance.choice([1, 1, 2, 7]))

    for _ in range(60):
        with suppress(Refused):
            step(world, chance, some)
        line = world.state.lines[1]
        seen.append([job.id for job in world.state.waiting_in_order(None)])
        assert [line.ahead_of(job.place) for job in line] == list(range(len(line)))
    return seen, world.store.read(lambda reader: read_back(reader, world.state.last_job_id))


def step(world, chance, some):
    roll, pick = chance.random(), chance.choice
    if roll < 0.2:
        world.submit(
            array=pick([None, range(9), [4, 6, 8, 1, 1]]),
            user=pick(["ada", "bo"]),
            name=pick(["red", "red 1"]),
            priority=pick([0, 0, -1]),
            **pick([{}, {}, {"after": some()}, {"after_any": some()}]),
        )
    elif roll < 0.5:
        world.do(pick([control.cancel, control.hold, control.release, control.retry]), some())
    elif roll < 0.7:
        world.do(ordering.move_among_own, some()[0], pick(["top", "bottom", some()[0]]))
    elif roll < 0.8:
        world.do(ordering.move_before, some()[0], some()[0])
    elif world.active():
        pick([world.end, world.fail])(pick(world.active()))


def read_back(reader, last):
    ids = range(1, last + 1)
    return (
        [(job.id, job.state, job.array_index, job.priority) for job in reader.jobs(ids[::2])],
        [[event.text for event in reader.events(job_id)] for job_id in ids],
        Ids(row.ids for row in reader.newest_finished(None, None, last + 1, last)),
        (reader.states(ids[3::3]), reader.needed_after(ids, 1), reader.count_states(1)),
        [
            reader.search(Search(text=text), slice(start, start + 6))
            for text in ("", "red", "1", "red 12", "1 12", "12 13")
            for start in (0, 4, 17)
        ],
        reader.stored_state().last_job_id,
    )


@pytest.mark.parametrize("seed", range(4))
def test_ranges_behave_as_single_jobs_do(seed, database, tmp_path, monkeypatch):
    as_ranges = play(seed, database)
    monkeypatch.setattr(
        "tests.support.world.as_ranges", lambda numbers: [range(n, n + 1) for n in numbers]
    )
    assert as_ranges == play(seed, str(tmp_path / "singles.db"))


@pytest.mark.parametrize(
    "change",
    ["state = 'asleep'", "state = 'running'", "ended_at = 1", "reason_json = '{}'", "offers = 1"],
)
def test_the_database_refuses_an_impossible_state(tmp_path, change):
    World(store=Store(path := str(tmp_path / "stoker.db"))).submit(array=range(3))
    with closing(sqlite3.connect(path)) as database, pytest.raises(sqlite3.IntegrityError):
        database.execute(f"UPDATE jobs SET {change}")
