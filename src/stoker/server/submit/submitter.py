"""Reads the niceness, cores and limits of the process that submits a job on this machine.

The server reads them itself, so every client has them passed on, and none can claim others.
"""

import os
from dataclasses import replace

from stoker.engine.submitting import Draft
from stoker.model.specs import ProcessSettings

_NAME_WIDTH = 26  # of the first column of /proc/PID/limits


def with_settings_of(pid: int | None, draft: Draft) -> Draft:
    environment = draft.environment
    # A job's cores are those that it was booked, and no limit on the jobs that it submits.
    keeps_cores = "STOKER_JOB_ID" not in environment.inherited
    process = _read(pid, keeps_cores) if pid else None
    return replace(draft, environment=replace(environment, process=process))


def _read(pid: int, keeps_cores: bool) -> ProcessSettings | None:
    """None if the process is gone, or hidden from this account."""
    try:
        with open(f"/proc/{pid}/limits") as table:
            rows = [line[_NAME_WIDTH:].split() for line in table][1:]
        return ProcessSettings(
            niceness=os.getpriority(os.PRIO_PROCESS, pid),
            policy=os.sched_getscheduler(pid),
            cores=tuple(sorted(os.sched_getaffinity(pid))) if keeps_cores else None,
            limits=tuple((_limit(soft), _limit(hard)) for soft, hard, *_ in rows),
        )
    except OSError:
        return None


def _limit(text: str) -> int:
    return -1 if text == "unlimited" else int(text)
