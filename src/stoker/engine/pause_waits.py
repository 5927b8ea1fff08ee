"""Why a job is paused, and what it waits for in order to come back."""

from itertools import islice

from stoker.engine.preempting import displacer_of, name_of
from stoker.engine.reservation_waits import describe_reservation
from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.pauses import Pause, PauseCause, Step
from stoker.model.reasons import Code, Reason
from stoker.model.words import count, listing, numbered
from stoker.scheduling.explain import describe_holders
from stoker.scheduling.preemption import returning
from stoker.scheduling.preemption.consent import leaving_way, why_it_stays
from stoker.scheduling.rules import Obstacle, could_ever_fit

_MOST_WORKERS, _MOST_NAMED = 16, 3


def why_paused(state: State, job: Job, pause: Pause) -> Reason:
    """Its first line has no figure that changes, since a terminal is told of each new one."""
    code = Code.PAUSED if pause.cause is PauseCause.USER else Code.PREEMPTED
    other = displacer_of(state, job)
    if pause.step is Step.RESUMING:
        return Reason(code, "Is resuming.")
    if pause.cause is PauseCause.USER and not pause.wants_back:
        return Reason(code, f"Is paused.\nResume it with: stoker resume {job.id}")
    if not pause.wants_back:
        advice = "Typing, or running a cell, gets it back."
        return Reason(
            code, f"Has lent its idle GPU to {other}. {advice}\nSo does: stoker resume {job.id}"
        )
    awaited, *details = _awaited(state, job)
    if pause.cause is PauseCause.PREEMPT:
        lines = [f"Is paused: it gave way to {other}.", f"It waits for {awaited}."]
    else:
        lines = [f"Is paused, and waits for {awaited}."]
    return Reason(code, "\n".join(lines + details))


def why_promised(state: State, job: Job) -> Reason | None:
    """For a job that others are giving way to."""
    if not any(one.is_promise and one.job.id == job.id for one in state.plan.earmarks):
        return None
    worker = listing(state.plan.promises[job.id].rooms)
    names = [name_of(state, other.id) for other in state.made_way_for(job.id) if _is_leaving(other)]
    what = f"{listing(names)} to give way" if names else "the rest of its room"
    return Reason(
        Code.GPUS_BUSY if job.request.gpus else Code.CPUS, f"Waits for {what} on {worker}."
    )


def why_none_gives_way(state: State, job: Job) -> list[str]:
    """A line for each of the first few jobs that might have made room for it."""
    workers = map(state.workers.__getitem__, islice(state.tenants.by_worker, _MOST_WORKERS))
    lines = (
        f"  Job {tenant.id} ({tenant.name}) {cause}."
        for worker in workers
        if job.queue_id in worker.listens and could_ever_fit(worker, job.request)
        for tenant in state.tenants.by_worker[worker.name].values()
        if (cause := why_it_stays(job, tenant, state.queues, state.now))
    )
    return list(islice(dict.fromkeys(lines), _MOST_NAMED))


def awaits_others(state: State, job: Job) -> bool:
    """Whether jobs are on their way out for it."""
    return any(map(_is_leaving, state.made_way_for(job.id)))


def _is_leaving(job: Job) -> bool:
    return job.attempt is not None and leaving_way(job) is not None


def _awaited(state: State, job: Job) -> list[str]:
    """A phrase, and then lines of detail."""
    placement = job.live_attempt.first
    worker = state.workers[placement.worker]
    others = returning.in_use(worker)
    for one in state.calendar.on_its_gpus(job):
        return [f"the end of the reservation {one.name}", describe_reservation(one, state.now)]
    if leaving := list(filter(_is_leaving, state.made_way_for(job.id))):
        return [f"{listing([name_of(state, one.id) for one in leaving])} to give way"]
    match returning.obstacle(job, worker, others):
        case Obstacle.CLOSED:
            return [f"word from its worker, {worker.name}"]
        case Obstacle.CPUS:
            return [f"{count(placement.millicpus / 1000, 'CPU')} on {worker.name}"]
        case Obstacle.GPUS:
            gpus = returning.blocked_gpus(job, worker, others)
            users = {one.id: None for gpu in gpus for one in worker.jobs_on(gpu.uuid)}
            what = f"{numbered('GPU', placement.gpu_indices)} on {worker.name}"
            if users:
                what += f", in use by {listing([name_of(state, one) for one in users])}"
            facts = ((gpu, "; ".join(describe_holders(worker, gpu, state.now))) for gpu in gpus)
            return [what, *(f"  GPU {gpu.label}  {text}" for gpu, text in facts)]
    if placement.pause_refusal:
        return ["another try", f"  The last one failed: {placement.pause_refusal}."]
    queue = state.queues[job.queue_id]
    if limit := (quotas := state.quotas.without([job])).obstacle(job, queue):
        return ["room in a quota", f"  Now {quotas.describe(limit, queue)}."]
    return ["a job that is ahead of it"]
