"""Letting other Stokers on a host know of jobs that lack nothing there but GPUs."""

from itertools import islice

from stoker.model.machines import Want
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.matching import is_allowed
from stoker.scheduling.planner import Plan
from stoker.scheduling.starvation.draining import within_reach

_MOST_WANTS, _MOST_JOBS = 8, 16


def wants_on(worker: Worker, plan: Plan) -> tuple[Want, ...]:
    own = (request for queue_id, request in plan.misfits.values() if queue_id in worker.listens)
    requests = list(islice((request for request in own if request.gpus), _MOST_JOBS))
    if not (requests and worker.accepts_jobs):
        return ()
    free = Capacity.of(worker)
    wants = (
        Want(request.gpus, tuple(gpu.uuid for gpu in within_reach(worker, request)))
        for request in requests
        if is_allowed(worker, request)
        and free.has_cpus_for(request)
        and free.has_memory_for(request)
    )
    return tuple(dict.fromkeys(want for want in wants if want.count <= len(want.uuids)))[
        :_MOST_WANTS
    ]
