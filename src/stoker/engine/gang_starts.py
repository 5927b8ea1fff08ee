"""Starting a gang, all or none. See `StartStep`."""

from dataclasses import replace

from stoker.engine import attempts
from stoker.engine.endings import finish
from stoker.engine.state import State
from stoker.model.attempts import Attempt, Gang
from stoker.model.jobs import Job
from stoker.model.placements import StartStep, port_of
from stoker.model.reasons import Code, Reason
from stoker.model.words import count, printable
from stoker.scheduling.gangs import could_ever_start

_MOST_FAILED_CHECKS = 5
_LONGEST_CAUSE = 200


def advance(state: State, job: Job, gang: Gang) -> None:
    """Orders the next step, if every rank has done this one."""
    attempt = job.live_attempt
    if gang.step is StartStep.RUN or attempt.stop_cause:
        return
    if any(node.done < gang.step or node.outcome for node in gang.nodes):
        return
    if gang.step is StartStep.CHECK and any(node.unreached for node in gang.nodes):
        _keep_apart(state, job, gang)
        return
    with state.editing(job):
        gang.step = StartStep(gang.step + 1)
    state.changes.attempts[attempt.id] = attempt


def _keep_apart(state: State, job: Job, gang: Gang) -> None:
    """Tries other workers, unless there are none. A pool's machines are all alike."""
    attempt = job.live_attempt
    first = state.workers[attempt.first.worker]
    attempts.withdraw(state, job)
    if not first.is_heard(state.now):  # The fault is then not the network's.
        return
    others = [one.worker for one in attempt.placements if gang.nodes[one.rank].unreached]
    request = replace(job.request, apart=(*job.request.apart, (first.name, *others)))
    has_others = could_ever_start(request, state.possible_workers(job.queue_id, request.node_count))
    what = _describe(job, attempt, gang)
    if has_others and not first.lease and len(request.apart) < _MOST_FAILED_CHECKS:
        with state.editing(job):
            job.request = request
        state.record(job, f"tries other workers, as {what}")
        return
    fix = (
        "Let the pool's machines reach each other on every TCP port."
        if first.lease
        else "Let those workers reach each other on every TCP port, or tell each the address "
        "that the other can reach: stoker worker --address ADDRESS"
    )
    finish(state, job, Reason(Code.START_FAILED, f"Could not start: {what}.\n{fix}"), state.now)


def _describe(job: Job, attempt: Attempt, gang: Gang) -> str:
    rank, *more = (rank for rank, node in enumerate(gang.nodes) if node.unreached)
    node, port = gang.nodes[rank], port_of(job.key, attempt.id)
    others = f", nor can {count(len(more), 'other node')}" if more else ""
    return printable(
        f"{attempt.placements[rank].worker} ({node.address}) cannot reach rank 0, "
        f"{attempt.first.worker} ({gang.nodes[0].address}), on port {port}: "
        f"{node.unreached:.{_LONGEST_CAUSE}}{others}"
    )
