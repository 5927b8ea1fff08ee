import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from stoker.engine import control
from stoker.engine.changes import Changes
from stoker.engine.submitting import submit
from stoker.errors import Refused
from stoker.model.specs import Environment
from stoker.store import schema
from stoker.store.copying import copy_database
from stoker.store.database import connect, migrate, open_database
from stoker.store.reading import Reader
from stoker.store.store import Store, StoreFailed
from tests.support.world import World, draft, finished_jobs, machine


@pytest.fixture
def world(database):
    return World(machine(1), store=Store(database))


def test_the_migrations_arrive_at_the_schema(database):
    with connect(database).begin() as connection:
        migrate(connection, database)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_partial_index_is_so_in_postgres_too(postgres):
    tables = schema.metadata.tables.values()
    partial = {
        i.name for t in tables for i in t.indexes if i.dialect_kwargs["sqlite_where"] is not None
    }
    with open_database(postgres.new_database()).connect() as connection:
        query = (
            "SELECT indexname FROM pg_indexes WHERE schemaname = 'public' AND indexdef ~ 'WHERE'"
        )
        assert set(connection.exec_driver_sql(query).scalars()) == partial != set()


def test_sqlite_syncs_every_commit(tmp_path):
    with open_database(str(tmp_path / "stoker.db")).connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_a_leader_that_was_superseded_commits_nothing(postgres):
    url = postgres.new_database()
    world, successor = World(machine(1), store=Store(url)), Store(url)
    with pytest.raises(StoreFailed, match="taken over"):
        world.submit()
    assert successor.read(Reader.stored_state).last_job_id == 0


def test_ids_and_limits_of_any_size_find_nothing_rather_than_fail(world):
    assert world.store.read(lambda reader: reader.jobs([2**53])) == []
    assert world.store.read(lambda reader: reader.newest_finished(None, "x", 2**53, 9)) == []


def test_old_jobs_expire_but_not_the_parents_of_kept_ones_and_no_id_comes_again(world):
    parent = world.submit()
    child, last = world.submit(after=(parent,), held=True), world.submit()
    for job in (parent, last):
        world.end(job)

    def kept_after_expiry(ended_before):
        while world.store.expire_jobs(ended_before):
            pass
        return sorted(job.id for job in world.store.read(lambda reader: reader.jobs(range(9))))

    assert kept_after_expiry(-1) == [parent, child, last]
    assert kept_after_expiry(1) == [parent, child]
    world.do(control.cancel, [child])
    assert kept_after_expiry(1) == []
    assert world.store.read(Reader.stored_state).last_job_id == last


def test_a_copy_goes_to_sqlite_and_back_whole_and_can_be_written_to(
    world, database, postgres, tmp_path
):
    world.end(world.submit())
    world.submit(held=True)
    between, target = str(tmp_path / "copy.db"), postgres.new_database()
    copy_database(database, between)
    copy_database(between, target)
    with pytest.raises(Refused, match="in use already"):
        copy_database(between, target)

    before, world.store = world.store.read(lambda reader: reader.events(1)), Store(target)
    world.do(control.cancel, [2])
    assert world.store.read(lambda reader: reader.events(1)) == before != []
    assert len(finished_jobs(world.store)) == 2


def test_a_second_live_attempt_is_rejected_with_the_rest_of_its_transaction(world):
    job = world.job(world.submit())
    twin = replace(job.attempt, id="twin", number=2)
    with pytest.raises(StoreFailed):
        world.store.commit(Changes(jobs={1: replace(job, priority=9)}, attempts={"twin": twin}))
    assert world.store.read(Reader.stored_state).unfinished_jobs[0].priority == 0


def test_an_environment_is_stored_once_and_keeps_bytes_that_are_not_utf8(world):
    for _ in range(3):
        odd = Environment(inherited={"\udcff": "\udcfe"})
        world.do(submit, replace(draft(), environment=odd))
    loaded = [
        job.submission.environment for job in world.store.read(Reader.stored_state).unfinished_jobs
    ]
    assert loaded[0] == odd
    assert loaded[0] is loaded[1] is loaded[2]


def test_a_retry_recalls_the_dependants_that_failed_and_their_other_parents(world):
    first, other, unrelated = world.submit(), world.submit(), world.submit()
    child = world.submit(after=(first, other))
    grandchild = world.submit(after=(child,))
    for job in (first, other, unrelated):
        world.fail(job)
    recalled = world.store.read(lambda reader: reader.jobs_for_retry([first]))
    assert sorted(job.id for job in recalled) == [first, other, child, grandchild]


def test_a_database_of_the_first_format_opens_whole(tmp_path):
    path = tmp_path / "stoker.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("format_0001.sql").read_text())
    store = Store(str(path))

    [held] = store.read(Reader.stored_state).unfinished_jobs
    assert (held.state, held.request.gpus, held.queued_at) == (
        "held",
        2,
        held.submission.submitted_at,
    )
    [failed] = finished_jobs(store)
    assert (failed.attempt.outcome.exit_code, failed.attempt.first.vram_bytes) == (3, None)
