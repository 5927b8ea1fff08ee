"""Outside use, naming, and the bookings that Stokers on one host share."""

import os

import pytest

from stoker.devices import naming
from stoker.devices.attribution import Tracer
from stoker.devices.bookings import Board, BookingFailed, Bookings, Entry
from stoker.devices.nvml import has_nvidia_hardware
from stoker.devices.outside import OutsideWatch
from stoker.devices.readings import GpuProcess, Reading
from stoker.devices.waiters import owed_to_others
from stoker.model.machines import Want
from stoker.model.units import GIB
from tests.support.world import gpu

FOREIGN_PID = 1 << 23  # above any pid that Linux gives out


def card(used=0, util=0, pid=None):
    processes = [GpuProcess(pid=pid, vram_bytes=used, util=util)] if pid else []
    return Reading(index=0, vram_used_bytes=used, util=util, processes=processes)


@pytest.fixture
def watch():
    return OutsideWatch(quiet_period_s=15, tolerance_bytes=GIB)


def show(watch, reading, at, bookings=()):
    watch.update(reading, Tracer(GIB).attribute(reading, bookings), bookings, at)


def test_outside_use_counts_at_its_peak_until_a_quiet_period_after_it_was_last_seen(watch):
    for at, used in ((0, 20 * GIB), (1, 0), (6, 8 * GIB), (7, 0)):
        show(watch, card(used), at)
    assert watch.blocking_use(20).quiet_left_s == 1
    assert watch.blocking_use(21) is None
    assert [watch.peak_bytes(at) // GIB for at in (14, 15, 21)] == [20, 8, 0]


def test_the_traces_of_our_own_job_block_only_while_they_last(watch):
    watch.released_at = 100
    show(watch, card(30 * GIB, util=90, pid=FOREIGN_PID), 100.1)
    assert watch.blocking_use(100.1)
    show(watch, card(util=90), 100.2)
    assert (watch.blocking_use(100.2), watch.peak_bytes(100.2)) == (None, 0)


SHARED = Entry(party="p", what="", since=0, uuids=("u",), vram_bytes=GIB, pids=(os.getppid(),))


def test_use_by_a_descendant_of_a_booking_is_not_outside_use(watch):
    show(watch, card(30 * GIB, pid=os.getpid()), 0, [SHARED])
    assert watch.blocking_use(0) is None


@pytest.mark.parametrize(("samples", "peak"), [(1, 0), (2, 9 * GIB)])
def test_unlisted_memory_beside_a_job_must_last_to_start_a_quiet_period(watch, samples, peak):
    """A job that frees memory between two driver calls looks like this for one sample."""
    for at in range(samples):
        show(watch, card(9 * GIB), at, [SHARED])
    show(watch, card(), 5, [SHARED])
    assert watch.peak_bytes(5) == peak


@pytest.mark.parametrize(
    ("variable", "indices"),
    [("2, 0", [2, 0]), ("1,x,2", [1]), ("0,0", []), ("", []), ("GPU-a2,1", [2, 1]), ("GPU-a", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(variable, indices):
    assert [shown.index for shown in naming.visible([gpu(0), gpu(1), gpu(2)], variable)] == indices


def test_a_gpu_without_its_driver_is_seen_on_the_bus(tmp_path):
    device = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x040300\n")
    assert not has_nvidia_hardware(tmp_path)
    (device / "class").write_text("0x030200\n")
    assert has_nvidia_hardware(tmp_path)


def booking(party, uid, uuid, since=0):
    return Entry(party=party, what="", since=since, uuids=(uuid,), uid=uid)


def waiter(party, uid, since, count=1):
    return Entry(party=party, what="", since=since, wants=(Want(count, ("a", "b", "c")),), uid=uid)


def test_the_user_who_holds_fewest_goes_first_however_many_daemons_they_run():
    greedy, modest = waiter("second", uid=1, since=0), waiter("only", uid=2, since=50)
    board = Board([booking("first", 1, "a"), booking("first", 1, "b")], [greedy, modest])
    assert list(owed_to_others(board, greedy, 60)) == ["c"]
    assert owed_to_others(board, modest, 60) == {}


def test_gpus_are_left_idle_for_a_large_waiter_only_when_the_drain_is_worth_it():
    me, large = waiter("me", 1, since=990), waiter("them", 2, since=900, count=3)
    assert owed_to_others(Board([booking("me", 1, "a", since=0)], [large]), me, 1000) == {}
    young = Board([booking("me", 1, "a", since=990)], [large])
    assert owed_to_others(young, me, 1000).keys() == {"a", "b", "c"}


def test_those_who_drain_for_a_large_waiter_do_not_take_the_last_gpu_back():
    me, large = waiter("me", 1, since=999), waiter("them", 2, since=900, count=2)
    board = Board([booking("them", 2, "a")], [large, me])
    assert owed_to_others(board, me, 1000).keys() == {"b", "c"}
    assert owed_to_others(board, large, 1000) == {}


def test_an_entry_lives_as_long_as_any_copy_of_its_descriptor(tmp_path):
    bookings = Bookings(str(tmp_path / "new"))
    with bookings.exclusive():
        hold = bookings.post(booking("p", os.geteuid(), "a"))
    copy = os.dup(hold.descriptor)
    hold.add_pid(42)
    os.close(hold.descriptor)
    assert [entry.pids for entry in bookings.read().bookings] == [(42,)]

    os.close(copy)
    assert bookings.read().bookings == []
    assert os.listdir(tmp_path / "new") == []
    assert (tmp_path / "new").stat().st_mode & 0o7777 == 0o1777


def test_junk_in_the_shared_folder_is_ignored(tmp_path):
    bookings = Bookings(str(tmp_path))
    os.mkfifo(tmp_path / "fifo.entry")
    (tmp_path / "folder.entry").mkdir()
    (tmp_path / "link.entry").symlink_to("/dev/zero")
    for junk in (b"", b"[]\n", b'{"since": "x"}\n', b"\xff" * 100_000):
        hold = bookings.post(booking("p", 0, "a"))
        os.ftruncate(hold.descriptor, 0)
        os.write(hold.descriptor, junk)
    assert bookings.read() == Board([], [])


def test_a_silent_waiter_is_passed_over(tmp_path):
    bookings = Bookings(str(tmp_path))
    hold = bookings.post(waiter("p", 0, since=0))
    os.utime(hold.path, (0, 0))
    assert bookings.read().waiters == []
    hold.show_life()
    assert len(bookings.read().waiters) == 1


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(BookingFailed, match="mode 1777"),
        Bookings(str(tmp_path / "file")).exclusive(),
    ):
        pass
