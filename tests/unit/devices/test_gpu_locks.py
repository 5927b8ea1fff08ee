import fcntl
import os

from stoker.devices.locks import GpuLocks, release


def test_only_a_bookings_own_kind_of_lock_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "devnull", str(tmp_path / "null"))
    locks = GpuLocks(str(tmp_path))
    with open(os.devnull, "w") as stdout:
        fcntl.lockf(stdout, fcntl.LOCK_EX)
        assert not locks.has_others("GPU-a", [])

    held = locks.take("party/1.1", ["GPU-a"])
    assert (locks.has_others("GPU-a", []), locks.has_others("GPU-b", [])) == (True, False)
    assert not locks.has_others("GPU-a", ["party/1.1"])
    release(held)
    assert not locks.has_others("GPU-a", [])
