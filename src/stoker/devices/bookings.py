"""How the Stokers on one host, of any user, see each other's bookings.

Each booking, and each wait for one, is a file in a shared folder that counts only while it is
locked, so it dies with its holder. The first line is JSON. Any further lines are the pids whose
descendants use the booking. This is cooperation, not security: any user can write here.

A booking whose file has been deleted still counts, by `stoker.devices.locks`, but as one of the
whole GPU by no one known, until its holder posts it again.
"""

import fcntl
import json
import math
import os
import pwd
import stat
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from stoker.devices import locks
from stoker.errors import StokerError
from stoker.model.machines import Want

_SUFFIX = ".entry"
_MODE = 0o1644  # systemd-tmpfiles leaves a file with the sticky bit, however old it is.
_UNKNOWN_UID = -1
_MAX_ENTRY_BYTES = 1 << 16
_LOCK_PATIENCE_S = 2.0
_WAITER_SILENCE_S = 30.0  # A suspended waiter must not keep GPUs idle.


class BookingFailed(StokerError):
    pass


class BookingsLocked(BookingFailed):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A booking of `uuids`, or a waiter with `wants`."""

    party: str  # one daemon, or one `stoker exec`
    what: str
    since: float
    attempt: str | None = None
    uuids: tuple[str, ...] = ()
    wants: tuple[Want, ...] = ()
    vram_bytes: int | None = None  # on each GPU; None for the whole of it
    uid: int = field(default_factory=os.geteuid)
    pids: tuple[int, ...] = ()

    @staticmethod
    def key_of(party: str, attempt: str | None) -> str:
        return f"{party}/{attempt}"

    @property
    def key(self) -> str:
        return self.key_of(self.party, self.attempt)

    @property
    def user(self) -> str:
        return "someone" if self.uid == _UNKNOWN_UID else user_name(self.uid)


@dataclass(frozen=True, slots=True)
class Board:
    """The bookings at one moment."""

    bookings: Sequence[Entry] = ()
    waiters: Sequence[Entry] = ()

    def on(self, uuid: str) -> list[Entry]:
        return [booking for booking in self.bookings if uuid in booking.uuids]


@dataclass(slots=True)
class Hold:
    """Keeps an entry alive. So do any copies of the descriptors, in any process."""

    bookings: "Bookings"
    entry: Entry
    path: str
    descriptor: int
    gpu_locks: int | None

    @property
    def descriptors(self) -> list[int]:
        """In the order in which to close them, or it would seem for a moment to be deleted."""
        return [one for one in (self.gpu_locks, self.descriptor) if one is not None]

    def add_pid(self, pid: int) -> None:
        self.entry = replace(self.entry, pids=(*self.entry.pids, pid))
        with suppress(OSError):
            os.write(self.descriptor, b"%d\n" % pid)

    def show_life(self) -> None:
        """Posts it again if it has been deleted."""
        if os.path.exists(self.path):
            os.utime(self.descriptor)
            return
        with suppress(BookingFailed):
            former = self.descriptor
            self.path, self.descriptor = self.bookings.write(self.entry)
            os.close(former)

    def release(self) -> None:
        if self.gpu_locks is not None:
            locks.release(self.gpu_locks)
        _remove(self.path, self.descriptor)


class Bookings:
    def __init__(self, folder: str) -> None:
        self._folder, self._locks = folder, locks.GpuLocks(folder)
        self._opened_at = time.time()

    @contextmanager
    def exclusive(self, waits: bool = True) -> Iterator[None]:
        """Read, decide and post inside this, and no one else can post in between."""
        with self._locking(_LOCK_PATIENCE_S if waits else 0) as pauses:
            for pause_s in pauses:
                time.sleep(pause_s)
            yield

    @asynccontextmanager
    async def exclusive_async(self) -> AsyncIterator[None]:
        """As `exclusive`, but the event loop runs on while another process has the lock."""
        import asyncio  # Late, since `stoker exec` has no other use for it.

        with self._locking(_LOCK_PATIENCE_S) as pauses:
            for pause_s in pauses:
                await asyncio.sleep(pause_s)
            yield

    def read(self, uuids: Iterable[str] = ()) -> Board:
        """These GPUs are also checked for bookings that have been deleted."""
        with self._failing_clearly():
            names = os.listdir(self._folder) if os.path.exists(self._folder) else []
        paths = (os.path.join(self._folder, name) for name in names if name.endswith(_SUFFIX))
        entries = sorted(filter(None, map(_read_entry, paths)), key=lambda entry: entry.since)
        posted = Board([e for e in entries if e.uuids], [e for e in entries if e.wants])
        deleted = [
            self._stand_in(uuid)
            for uuid in uuids
            if self._locks.has_others(uuid, (booking.key for booking in posted.on(uuid)))
        ]
        return Board([*posted.bookings, *deleted], posted.waiters)

    def post(self, entry: Entry) -> Hold:
        path, descriptor = self.write(entry)
        gpu_locks = self._locks.take(entry.key, entry.uuids) if entry.uuids else None
        return Hold(self, entry, path, descriptor, gpu_locks)

    def write(self, entry: Entry) -> tuple[str, int]:
        """The entry's file alone: its path, and the descriptor that locks it."""
        draft = os.path.join(self._folder, os.urandom(12).hex())
        with self._failing_clearly():
            _create_folder(self._folder, 0o1777)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.write(descriptor, _format(entry))
                os.fchmod(descriptor, _MODE)
                os.rename(draft, draft + _SUFFIX)
            except OSError:
                _remove(draft, descriptor)
                raise
        return draft + _SUFFIX, descriptor

    @contextmanager
    def _locking(self, patience_s: float) -> Iterator[Iterator[float]]:
        """Gives the pauses to make. Once they run out, the lock is held."""
        with self._failing_clearly():
            _create_folder(self._folder, 0o1777)
            lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

        def pauses(deadline: float) -> Iterator[float]:
            while not _try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() >= deadline:
                    raise BookingsLocked(f"Another process is keeping {self._folder} locked")
                yield 0.001

        try:
            yield pauses(time.monotonic() + patience_s)
        finally:
            os.close(lock)

    def _stand_in(self, uuid: str) -> Entry:
        return Entry(
            party=f"deleted-{uuid}",
            what=f"job, whose booking was deleted from {self._folder}",
            since=self._opened_at,
            uuids=(uuid,),
            uid=_UNKNOWN_UID,
        )

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BookingFailed(
                f"GPUs cannot be booked in {self._folder} ({error.strerror}). "
                "It must be a folder with mode 1777, on a disk with room"
            ) from None


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _create_folder(path: str, mode: int) -> None:
    """Whatever the umask, other accounts must be able to pass through any parent that it makes."""
    if not os.path.isdir(path):
        _create_folder(os.path.dirname(os.path.abspath(path)), 0o755)
        with suppress(FileExistsError):  # Another made it first.
            os.mkdir(path)
            os.chmod(path, mode)


def _remove(path: str, descriptor: int) -> None:
    with suppress(OSError):
        os.unlink(path)
    os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_entry(path: str) -> Entry | None:
    """None for a file that is dead, or that makes no sense."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return None
        if _try_lock(descriptor, fcntl.LOCK_SH):
            os.unlink(path)
            return None
        entry = _parse(os.read(descriptor, _MAX_ENTRY_BYTES), status.st_uid)
        return None if entry.wants and time.time() - status.st_mtime > _WAITER_SILENCE_S else entry
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    finally:
        os.close(descriptor)


def _format(entry: Entry) -> bytes:
    names = ("party", "what", "since", "attempt", "uuids", "vram_bytes")
    data = {name: getattr(entry, name) for name in names}
    data["wants"] = [[want.count, want.uuids] for want in entry.wants]
    return "".join(f"{line}\n" for line in (json.dumps(data), *entry.pids)).encode()


@lru_cache(maxsize=1024)
def _parse(text: bytes, uid: int) -> Entry:
    first, *pids = text.split(b"\n")
    data = json.loads(first)
    if not math.isfinite(data["since"]):
        raise ValueError
    return Entry(
        party=str(data["party"]),
        what=str(data["what"]),
        since=float(data["since"]),
        attempt=data["attempt"] and str(data["attempt"]),
        uuids=tuple(map(str, data["uuids"])),
        wants=tuple(Want(int(count), tuple(map(str, uuids))) for count, uuids in data["wants"]),
        vram_bytes=None if data["vram_bytes"] is None else int(data["vram_bytes"]),
        uid=uid,
        pids=tuple(map(int, pids[:-1])),
    )
