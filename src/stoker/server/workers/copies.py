"""A personal daemon whose home is a copy of another's."""

import logging

from stoker.engine import control
from stoker.engine.state import State
from stoker.home import Home
from stoker.model.ids import Ids
from stoker.model.jobs import JobState
from stoker.model.machines import Machine
from stoker.pidlock import holder

log = logging.getLogger(__name__)


def hold_if_copied(state: State, earlier: Machine, machine: Machine) -> None:
    """Holds the waiting jobs of a copied home, which would otherwise run in both copies."""
    if not earlier.home or earlier.home == machine.home:
        return
    if holder(Home(earlier.home).server_lock) is None:
        return
    cause = f"this home is a copy of {earlier.home}, whose daemon is running"
    log.warning("The waiting jobs are held, as %s.", cause)
    queued = Ids(job.ids for job in state.jobs.records() if job.state is JobState.QUEUED)
    for job in control.hold(state, queued):
        state.record(job, f"held, as {cause}")
