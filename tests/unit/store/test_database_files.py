"""What is done to an SQLite database's files while it is open."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from stoker.store.ids import LastId
from stoker.store.store import Store, StoreFailed
from tests.support.world import World


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stoker.db"


@pytest.fixture
def world(path):
    with closing(Store(str(path))) as store:
        store.keep_reserve()
        world = World(store=store)
        world.submit()
        yield world


def jobs_after_a_kill(path):
    """A copy has only what a new process would find."""
    (copy := path.parent / "copy").mkdir(exist_ok=True)
    for file in filter(os.path.exists, (path, f"{path}-wal")):
        shutil.copy(file, copy)
    with closing(Store(str(copy / path.name))) as store:
        return [job.id for job in store.load().unfinished_jobs]


def checkpoint(path):
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def test_a_deleted_database_takes_no_more_and_what_it_held_is_saved(world, path):
    path.unlink()
    with pytest.raises(StoreFailed, match=r"was deleted.* saved in .*rescued"):
        world.submit()
    with pytest.raises(StoreFailed, match="was deleted"):
        world.store.load()
    [rescued] = path.parent.glob("*rescued*")
    assert (path.exists(), jobs_after_a_kill(rescued)) == (False, [1])


def test_a_database_that_replaces_it_is_not_mixed_with_its_log(world, path):
    Store(str(other := path.with_name("other.db"))).close()
    other.replace(path)
    assert world.store.is_disturbed
    with pytest.raises(StoreFailed, match="replaced"):
        world.store.check_files()
    assert jobs_after_a_kill(path) == []


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_no_job_is_lost_with_a_deleted_write_ahead_log(world, path, suffixes):
    for suffix in suffixes:
        os.unlink(f"{path}{suffix}")
    world.submit()
    assert (world.store.is_disturbed, jobs_after_a_kill(path)) == (False, [1, 2])


def test_anothers_checkpoint_is_harmless_but_an_older_copy_over_it_is_noticed(world, path):
    checkpoint(path)
    older = path.read_bytes()
    world.submit()
    checkpoint(path)
    world.store.check_files()
    path.write_bytes(older)
    os.utime(path, (0, 0))  # as `cp -p` would
    with pytest.raises(StoreFailed, match="written over"):
        world.submit()


@pytest.mark.parametrize(("text", "last"), [(b"41\n", 41), (b"", 7), (b"\xff\0", 7), (b"3", 7)])
def test_a_new_database_goes_on_from_the_last_id_or_else_from_the_files(
    database, tmp_path, text, last
):
    (file := tmp_path / "last").write_bytes(text)
    with closing(Store(database, LastId(file, at_least=7))) as store:
        assert store.load().last_job_id == LastId(file, at_least=0).value == last
