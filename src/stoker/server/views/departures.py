"""What depends on a worker that is leaving for good."""

from collections.abc import Iterator

from stoker.engine.projects import all_gpus, guaranteed_gpus
from stoker.engine.state import State
from stoker.model.ids import Ids
from stoker.model.jobs import WAITING
from stoker.model.words import count, listing, numbered


def describe_departure(state: State, name: str) -> Iterator[str]:
    waiting = (job for job in state.jobs.records() if job.state in WAITING)
    if pinned := Ids(job.ids for job in waiting if job.request.worker == name):
        yield f"Warning: no other worker may run {numbered('job', pinned)}. See: stoker update"
    if held := [one.name for one in state.reservations.values() if name in one.gpus]:
        yield f"Warning: its GPUs are reserved for {listing(held)}. Reserve others."
    own = len(state.workers[name].machine.gpus) if name in state.workers else 0
    guaranteed = guaranteed_gpus(state)
    if guaranteed > (left := all_gpus(state) - own):
        yield f"Warning: projects are guaranteed {count(guaranteed, 'GPU')}, of {left} without it."
