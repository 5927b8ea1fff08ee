"""How the Stokers on one host, of any user, see each other's bookings.

Each booking, and each wait for one, is a file in a shared folder that counts only while it is
locked, so it dies with its holder. The first line is JSON. Any further lines are the pids whose
descendants use the booking. This is cooperation, not security: any user can write here.
"""

import fcntl
import json
import math
import os
import pwd
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache

from stoker.errors import StokerError
from stoker.model.machines import Want

_SUFFIX = ".entry"
_MAX_ENTRY_BYTES = 1 << 16
_LOCK_PATIENCE_S = 2.0
_WAITER_SILENCE_S = 30.0  # A suspended waiter must not keep GPUs idle.


class LedgerFailed(StokerError):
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
        return user_name(self.uid)


@dataclass(frozen=True, slots=True)
class Board:
    """The ledger at one moment."""

    bookings: Sequence[Entry] = ()
    waiters: Sequence[Entry] = ()

    def on(self, uuid: str) -> list[Entry]:
        return [booking for booking in self.bookings if uuid in booking.uuids]


@dataclass(frozen=True, slots=True)
class Hold:
    """Keeps an entry alive. So does any copy of the descriptor, in any process."""

    path: str
    descriptor: int

    def add_pid(self, pid: int) -> None:
        with suppress(OSError):
            os.write(self.descriptor, b"%d\n" % pid)

    def show_life(self) -> None:
        os.utime(self.descriptor)

    def release(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        os.close(self.descriptor)


class Ledger:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Read, decide and post inside this, and no one else can post in between."""
        with self._failing_clearly():
            self._create_folder()
            lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            deadline = time.monotonic() + _LOCK_PATIENCE_S
            while not _try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise LedgerFailed(f"Another process is keeping {self._folder} locked")
                time.sleep(0.001)
            yield
        finally:
            os.close(lock)

    def read(self) -> Board:
        with self._failing_clearly():
            names = os.listdir(self._folder) if os.path.exists(self._folder) else []
        paths = (os.path.join(self._folder, name) for name in names if name.endswith(_SUFFIX))
        entries = sorted(filter(None, map(_read_entry, paths)), key=lambda entry: entry.since)
        return Board([e for e in entries if e.uuids], [e for e in entries if e.wants])

    def post(self, entry: Entry) -> Hold:
        draft = os.path.join(self._folder, os.urandom(12).hex())
        with self._failing_clearly():
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.write(descriptor, _format(entry))
                os.fchmod(descriptor, 0o644)
                os.rename(draft, draft + _SUFFIX)
            except OSError:
                Hold(draft, descriptor).release()
                raise
        return Hold(draft + _SUFFIX, descriptor)

    def _create_folder(self) -> None:
        if not os.path.isdir(self._folder):
            os.makedirs(self._folder, exist_ok=True)
            with suppress(PermissionError):  # Another user made it first.
                os.chmod(self._folder, 0o1777)

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LedgerFailed(
                f"GPUs cannot be booked in {self._folder} ({error.strerror}). "
                "It must be a folder with mode 1777, on a disk with room"
            ) from None


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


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
    return json.dumps(data).encode() + b"\n"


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
