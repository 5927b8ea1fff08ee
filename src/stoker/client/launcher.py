"""Starting and stopping the personal daemon."""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker import systemd
from stoker.client.addresses import connect_unix
from stoker.errors import Refused, StokerError, Unreachable
from stoker.home import Home
from stoker.interpreter import own_command
from stoker.pidlock import holder

_POLL_S = 0.02
_PATIENCE_S = 30.0
_TERM_PATIENCE_S = 5.0


def start(home: Home, unless_stopped: bool = False, on_demand: bool = True) -> bool:
    """Returns with the daemon listening, or False if it is for someone else to start it.

    Any number of commands may call this at once: the first starts it, and the rest find it started.
    A daemon that is not started `on_demand` keeps all jobs to this process's cores and priority.
    """
    home.create()
    inside_job = is_inside_a_job_of(home)
    with _alone(home):
        if (unless_stopped or inside_job) and os.path.exists(home.stop_marker):
            return False
        Path(home.stop_marker).unlink(missing_ok=True)
        if not inside_job:
            _start(home, on_demand, os.environ)
    return not inside_job or is_listening(home)


def stop(home: Home) -> bool:
    """Whether anything was running. Jobs are left to run."""
    if not os.path.isdir(home.run):
        return False
    home.check_owner()
    with _alone(home):
        return _stop(home)


def restart_if_nicer(home: Home, niceness_file: str) -> None:
    """No process can undo `nice`, so the daemon is replaced by one with the same variables."""
    home.check_owner()
    with _alone(home):
        try:
            is_nicer = int(Path(niceness_file).read_text()) > os.getpriority(os.PRIO_PROCESS, 0)
            its_own = Path(f"/proc/{holder(home.server_lock)}/environ").read_bytes()
        except (OSError, ValueError):
            return
        if is_nicer and "STOKER_SPOOL" not in os.environ and not systemd.is_in_batch_job():
            pairs = (os.fsdecode(pair).partition("=") for pair in its_own.split(b"\0"))
            _stop(home)
            Path(home.stop_marker).unlink()
            _start(home, True, {name: value for name, _, value in pairs if name})


def _start(home: Home, on_demand: bool, variables: Mapping[str, str]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not is_listening(home):
        if time.monotonic() > deadline:
            raise Unreachable(
                f"The daemon in {home.root} does not listen. End it with `stoker daemon stop`."
            )
        if holder(home.server_lock) is None:
            _spawn(home, on_demand, variables)
        else:
            time.sleep(_POLL_S)


def _stop(home: Home) -> bool:
    Path(home.stop_marker).touch()  # First, or the server and worker would revive each other.
    found, began = False, time.monotonic()
    # A dying server lets go of its lock before its socket, which the next command would find.
    while (pids := running_pids(home)) or (found and is_listening(home)):
        found, waited = True, time.monotonic() - began
        if waited > _PATIENCE_S:
            raise StokerError(f"The daemon's processes {pids} cannot be ended, even by SIGKILL.")
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if waited < _TERM_PATIENCE_S else signal.SIGKILL)
        time.sleep(_POLL_S)
    return found


def running_pids(home: Home) -> list[int]:
    """The server's, then the worker's."""
    return [pid for lock in (home.server_lock, home.worker_lock) if (pid := holder(lock))]


def is_listening(home: Home) -> bool:
    try:
        connect_unix(home.socket_address()).close()
    except OSError:
        return False
    return True


def is_inside_a_job_of(home: Home) -> bool:
    """A daemon started there would see only that job's GPUs, and would be killed with it."""
    spool = os.path.dirname(os.environ.get("STOKER_SPOOL", ""))
    return bool(spool) and os.path.realpath(spool) == os.path.realpath(home.spool)


def _spawn(home: Home, on_demand: bool, variables: Mapping[str, str]) -> None:
    """The daemon closes stderr once it listens, or says there why it cannot."""
    started_by = "on-demand" if on_demand else "asked"
    done = subprocess.run(
        [*_own_scope(home), *own_command("stoker.daemon", "server", home.root, started_by)],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        start_new_session=True,
    )
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        kind = Refused if done.returncode == Refused.exit_code else StokerError
        raise kind(message or f"The daemon died as it started. Its log is {home.daemon_log}.")


def _own_scope(home: Home) -> list[str]:
    """`setsid` does not leave a login's cgroup, which systemd may kill at logout.

    A scope does. It is safe only for a user who lingers: otherwise it ends at logout itself.
    """
    if holder(home.worker_lock) or not systemd.lingers(os.geteuid()):
        return []
    return systemd.scope_command("--description=Stoker's daemon", for_user=True)


@contextmanager
def _alone(home: Home) -> Iterator[None]:
    with open(home.start_lock, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
