"""Telling a broken worker from a mistyped command.

Both look alike: the job does not start. So the job is tried on another worker, at no cost in
retries. Only if it starts there does the failure count against the first.
"""

from dataclasses import replace

from stoker.engine.state import State
from stoker.model.attempts import Outcome
from stoker.model.jobs import Job
from stoker.model.reasons import Code
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.gangs import could_ever_start
from stoker.scheduling.planner import MAX_BLOCKED_KINDS
from stoker.scheduling.rules import could_ever_fit

STRIKES_TO_SET_ASIDE = 3
SET_ASIDE_S = 600
_MOST_WORKERS_TRIED = 3


def try_elsewhere(state: State, job: Job, outcome: Outcome) -> str | None:
    """Steers a job that failed to start away from its worker, and says so, if that is worth it."""
    reason = outcome.reason
    if reason is None or reason.code is not Code.START_FAILED or outcome.blame == "job":
        return None
    if (worker := state.workers.get(job.live_attempt.decisive.worker)) is None:
        return None
    lacks_folder = outcome.blame == "folder"  # for a --mount, which is no fault of the worker
    is_suspect = bool(outcome.blame) or worker.start_error is not None
    if not lacks_folder:
        worker.start_error = reason.message.partition("\n")[0]
    request = replace(job.request, not_on=(*job.request.not_on, worker.name))
    others = _others_for(state, job, request)
    # A lone failure is most likely a typo, which is not worth a wait for a busy worker.
    spares = [other for other in others if job.id not in other.jobs]
    is_worth_it = any(is_suspect or Capacity.of(other).fits(request) for other in spares)
    again = is_worth_it and (lacks_folder or len(request.not_on) < _MOST_WORKERS_TRIED)
    with state.editing(job):
        job.request = request if again else replace(request, not_on=())
    return f"no retry spent, as the fault may be {worker.name}'s" if again else None


def note_launch(state: State, job: Job) -> None:
    """Clears the workers on which a job has started, and counts a strike against those it tried."""
    for placement in job.live_attempt.holders:
        clear(state.workers[placement.worker])
    if not job.request.not_on:
        return
    for name in job.request.not_on:
        if (worker := state.workers.get(name)) and worker.start_error:
            worker.strikes += 1
            if worker.strikes >= STRIKES_TO_SET_ASIDE:
                worker.set_aside_until = state.now + SET_ASIDE_S
                state.touch(worker)
    with state.editing(job):
        job.request = replace(job.request, not_on=())


def clear(worker: Worker) -> None:
    worker.start_error, worker.strikes, worker.set_aside_until = None, 0, None


def give_up_on_others(state: State) -> None:
    """Lets a job that has no other worker left to try go back to the first, and fail there."""
    for queue in state.open_queues():
        for job in [
            j for j in state.backlog.heads(queue.id, MAX_BLOCKED_KINDS) if j.request.not_on
        ]:
            if not _others_for(state, job, job.request):
                with state.editing(job):
                    job.request = replace(job.request, not_on=())


def _others_for(state: State, job: Job, request: Request) -> list[Worker]:
    listeners = state.listeners(job.queue_id)
    others = [one for one in listeners if one.accepts_jobs and could_ever_fit(one, request)]
    return others if could_ever_start(request, others) else []
