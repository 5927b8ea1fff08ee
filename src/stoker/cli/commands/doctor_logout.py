"""doctor's check of what a logout would do to the personal daemon and its jobs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from stoker import systemd
from stoker.cli.findings import Finding
from stoker.home import Home
from stoker.model.words import numbered
from stoker.pidlock import holder
from stoker.supervisor.processes import boot_id
from stoker.supervisor.spool import Spool

_ADVICE = "Run `loginctl enable-linger` once, then `stoker daemon stop`."


def check_logout(home: Home) -> Finding:
    kills, lingers = systemd.logout_kills(), systemd.lingers(os.geteuid())
    server = holder(home.server_lock)
    place = systemd.cgroup_of(server or "self")
    warnings = []
    if not lingers and (kills or systemd.ends_at_logout(place, kills)) and os.geteuid() != 0:
        warnings.append(f"systemd stops your jobs when you log out. {_ADVICE}")
    elif server and systemd.ends_at_logout(place, kills):
        warnings.append("The daemon is in a login that systemd ends. Run `stoker daemon stop`.")
    elif server and not lingers and "system.slice" in place.parts and os.geteuid() != 0:
        warnings.append(f"A logout removes your jobs' semaphores and shared memory. {_ADVICE}")
    if stuck := sorted(
        job for job, its in _running_jobs(home) if kills and systemd.is_session(its)
    ):
        warnings.append(
            "Even with lingering, a logout ends what is already running in a login's own "
            f"session: {numbered('job', stuck)}."
        )
    if warnings:
        return Finding("warn", "logout", " ".join(warnings))
    cause = "Your account lingers" if lingers else "systemd is not set to end them"
    return Finding("ok", "logout", f"Jobs outlive your logout. {cause}.")


def _running_jobs(home: Home) -> Iterator[tuple[int, PurePath]]:
    """Each one's id and cgroup."""
    for folder in Path(home.spool).glob("[0-9]*.*"):
        with suppress(OSError, ValueError, KeyError):
            spool = Spool(str(folder))
            started = spool.read_started()
            if started and started["boot_id"] == boot_id() and not spool.read_exit():
                yield int(folder.name.partition(".")[0]), systemd.cgroup_of(started["supervisor"])
