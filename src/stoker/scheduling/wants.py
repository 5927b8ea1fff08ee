"""Telling other Stokers on a host which GPUs this one's waiting jobs could use."""

from itertools import islice

from stoker.model.machines import Want
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.matching import within_reach
from stoker.scheduling.plans import Plan
from stoker.scheduling.rules import shortage, unmet_condition

_MOST_WANTS, _MOST_JOBS = 8, 16


def wants_on(worker: Worker, plan: Plan) -> tuple[Want, ...]:
    """One for each of the first blocked jobs that lack nothing on this worker but GPUs."""
    own = (request for queue_id, request in plan.blocked.values() if queue_id in worker.listens)
    requests = list(islice((request for request in own if request.gpus), _MOST_JOBS))
    if not (requests and worker.accepts_jobs):
        return ()
    free = Capacity.of(worker)
    wants = filter(None, (_want(free, request) for request in requests))
    return tuple(dict.fromkeys(wants))[:_MOST_WANTS]


def _want(free: Capacity, request: Request) -> Want | None:
    gpus = within_reach(free.worker, request)
    if unmet_condition(free.worker, request) or shortage(
        request, len(gpus), free.millicpus, free.memory_bytes
    ):
        return None
    return Want(request.gpus, tuple(gpu.uuid for gpu in gpus))
