"""Gives a job the niceness, cores and limits of its submit, within those of this process."""

import os
import resource
from collections.abc import Callable
from functools import partial

from stoker.supervisor.spool import Inheritance

_BACKGROUND_POLICIES = (os.SCHED_BATCH, os.SCHED_IDLE)


def changes_for(wanted: Inheritance | None) -> list[Callable[[], object]]:
    """The calls to make between fork and exec. Usually there are none, and a start is quicker."""
    if wanted is None:
        return []
    changes: list[Callable[[], object]] = []
    if wanted["niceness"] > os.getpriority(os.PRIO_PROCESS, 0):
        changes.append(partial(os.setpriority, os.PRIO_PROCESS, 0, wanted["niceness"]))
    if wanted["policy"] in _BACKGROUND_POLICIES and os.sched_getscheduler(0) != os.SCHED_IDLE:
        changes.append(partial(os.sched_setscheduler, 0, wanted["policy"], os.sched_param(0)))
    if set(wanted["cores"]) != os.sched_getaffinity(0):
        changes.append(partial(os.sched_setaffinity, 0, wanted["cores"]))
    for number, (soft, hard) in enumerate(wanted["limits"]):
        own = resource.getrlimit(number)
        limit = (_lower(soft, own[1]), _lower(hard, own[1]))
        if limit != own:
            changes.append(partial(resource.setrlimit, number, limit))
    return changes


def _lower(*limits: int) -> int:
    finite = (limit for limit in limits if limit != resource.RLIM_INFINITY)
    return min(finite, default=resource.RLIM_INFINITY)
