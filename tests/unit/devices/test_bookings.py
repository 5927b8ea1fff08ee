"""Bookings in a folder that is cleaned, removed, or has yet to be made."""

import asyncio
import os
import shutil
import subprocess

import pytest

from stoker.devices.bookings import Bookings, BookingsLocked, Entry
from stoker.devices.waiters import Waiter
from stoker.model.machines import Want
from tests.support.components import need

GPUS = ("GPU-0", "GPU-1")


def share(attempt):
    return Entry(party="p", what="job", since=1, attempt=attempt, uuids=GPUS[:1], vram_bytes=5)


def seen(folder):
    return [(b.attempt, b.uuids, b.vram_bytes) for b in Bookings(str(folder)).read(GPUS).bookings]


def test_a_deleted_booking_holds_its_whole_gpu_until_it_is_posted_again(tmp_path):
    bookings = Bookings(str(tmp_path))
    kept, deleted = bookings.post(share("1.1")), bookings.post(share("2.1"))
    deleted.add_pid(42)
    os.unlink(deleted.path)
    assert seen(tmp_path) == [("1.1", GPUS[:1], 5), (None, GPUS[:1], None)]
    assert seen(tmp_path / "another") == []

    kept.release()
    deleted.show_life()
    assert [(b.attempt, b.pids) for b in bookings.read(GPUS).bookings] == [("2.1", (42,))]
    left_with_a_child = os.dup(deleted.gpu_locks)
    deleted.release()
    assert seen(tmp_path) == []
    os.close(left_with_a_child)


def test_systemd_tmpfiles_leaves_a_booking_of_any_age(tmp_path):
    cleaner = need(shutil.which("systemd-tmpfiles"), "systemd-tmpfiles")
    folder, rules = tmp_path / "tmp/bookings", tmp_path / "rules.conf"
    hold = Bookings(str(folder)).post(share("1.1"))
    (folder / "other").touch()
    rules.write_text(f"d {folder.parent} - - - 0\n")
    subprocess.run([cleaner, "--clean", rules], check=True)
    assert list(map(str, folder.iterdir())) == [hold.path]
    hold.release()


def test_any_account_can_reach_a_new_folder_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        with Bookings(str(tmp_path / "a/b/bookings")).exclusive():
            pass
    finally:
        os.umask(before)
    modes = [(tmp_path / path).stat().st_mode & 0o7777 for path in ("a", "a/b", "a/b/bookings")]
    assert modes == [0o755, 0o755, 0o1777]


def test_the_event_loop_runs_on_while_another_process_has_the_lock(tmp_path):
    ours, theirs = Bookings(str(tmp_path)), Bookings(str(tmp_path))

    async def take():
        async with ours.exclusive_async():
            return "taken"

    async def contend():
        with theirs.exclusive():
            taking = asyncio.create_task(take())
            await asyncio.sleep(0)
            with pytest.raises(BookingsLocked):
                Waiter(ours, "ours").wait_for([Want(1, ("GPU-0",))], may_block=False)
            assert not taking.done()
        return await taking

    assert asyncio.run(contend()) == "taken"
