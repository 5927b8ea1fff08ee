"""Sheds what the daemon would inherit from the command that happened to start it."""

import os
import resource
from contextlib import suppress
from pathlib import Path

import psutil

from stoker import systemd
from stoker.client.personal import niceness_file
from stoker.home import Home

_LIMITS_THAT_KILL = (
    resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE,
    resource.RLIMIT_NPROC,
)  # fmt: skip


def detach(home: Home, on_demand: bool) -> None:
    """`stoker daemon start` is not `on_demand`: its cores and priority are meant for all jobs."""
    for name in ("TMPDIR", "TMP", "TEMP"):  # A logout may remove the folder.
        os.environ.pop(name, None)
    for number in _LIMITS_THAT_KILL:
        _, hard = resource.getrlimit(number)
        resource.setrlimit(number, (hard, hard))
    marker = Path(niceness_file(home))
    marker.unlink(missing_ok=True)
    if on_demand and not systemd.is_in_batch_job():
        _reset_scheduling()
        if (niceness := os.getpriority(os.PRIO_PROCESS, 0)) > 0:
            with suppress(OSError):
                marker.write_text(str(niceness))


def _reset_scheduling() -> None:
    """As far as the account may. The kernel keeps the cores within any cpuset."""
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
    with suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)
