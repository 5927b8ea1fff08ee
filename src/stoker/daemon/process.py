"""What servers and workers have in common as processes."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, Protocol

from stoker.errors import Refused, StokerError
from stoker.home import Home
from stoker.interpreter import missing_installation, own_command
from stoker.pidlock import PidLock, holder

log = logging.getLogger(__name__)

_CHECK_S = 1.0
_MAX_LOG_BYTES = 8 << 20
_MOST_CHECKS_BETWEEN_REVIVALS = 60


class Child(Protocol):
    def poll(self) -> int | None: ...


def take_lock(home: Home, path: str) -> PidLock:
    """Exits if another process has this role, or if the daemon was stopped in the meantime."""
    try:
        lock = PidLock(path)
    except (BlockingIOError, PermissionError):
        sys.exit(0)
    if os.path.exists(home.stop_marker):
        sys.exit(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return lock


def log_to_home(home: Home, role: str) -> None:
    with suppress(OSError):
        if os.path.getsize(home.daemon_log) > _MAX_LOG_BYTES:
            os.replace(home.daemon_log, f"{home.daemon_log}.old")
    descriptor = os.open(home.daemon_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
    logging.basicConfig(format=f"%(asctime)s {role} %(levelname)s %(message)s")
    logging.getLogger("stoker").setLevel(logging.INFO)


def take_the_foreground(home: Home, lock_path: str, taken: str) -> PidLock:
    """Any signal ends the process at once, which is always safe. `taken` says who else holds it."""
    os.umask(0o077)
    home.create()
    try:
        lock = PidLock(lock_path)
    except (BlockingIOError, PermissionError):
        raise Refused(
            f"{taken} (pid {holder(lock_path)}). Stop it, or set another STOKER_HOME."
        ) from None
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("stoker").setLevel(logging.INFO)
    return lock


def ease_the_collector() -> None:
    """At its default pace, it takes a good part of the time to load and of each busy turn."""
    gc.set_threshold(20_000, 20, 100)


def raise_file_limit() -> None:
    """A worker does so after its fork server has started, so that jobs keep the usual one."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def listen_on(path: str, address: str | None = None) -> socket.socket:
    Path(path).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address or path)
    listener.listen(socket.SOMAXCONN)
    return listener


def spawn(home: Home, role: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        own_command("stoker.daemon", role, home.root),
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )


async def keep_partner(
    home: Home, own_lock: PidLock, role: str, its_lock: str, child: Child | None
) -> None:
    """Revives the other process, more slowly if it keeps dying. Returns if the home is gone."""
    missed, patience = 0, 2
    while own_lock.is_in_place():
        await asyncio.sleep(_CHECK_S)
        starting = child is not None and child.poll() is None
        if holder(its_lock) is not None or starting or os.path.exists(home.stop_marker):
            missed, patience = 0, max(2, patience - 1)
        elif (missed := missed + 1) >= patience and own_lock.is_in_place():
            child = _revive(home, role)
            missed, patience = 0, min(patience + 2, _MOST_CHECKS_BETWEEN_REVIVALS)


def _revive(home: Home, role: str) -> subprocess.Popen[bytes] | None:
    problem: object = missing_installation()
    if problem is None:
        log.warning("The %s is gone. Starting another.", role)
        try:
            return spawn(home, role)
        except OSError as error:
            problem = error
    log.error("The %s is gone, and another cannot be started. %s", role, problem)
    return None


def run_until_one_ends(*jobs: Callable[[], Coroutine[None, None, None]]) -> NoReturn:
    import uvloop

    async def race() -> NoReturn:
        tasks = [asyncio.create_task(job()) for job in jobs]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        error = done.pop().exception()
        if isinstance(error, StokerError):
            print(f"stoker: {error}", file=sys.stderr, flush=True)
            os._exit(error.exit_code)
        if error:
            cause = missing_installation() or "The error was unexpected."
            log.critical("Stopping. %s", cause, exc_info=error)
        os._exit(1 if error else 0)  # A thread may be stuck, and there is nothing to save.

    uvloop.run(race())
    raise AssertionError
