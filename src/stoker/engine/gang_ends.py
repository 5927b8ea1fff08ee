"""A gang's one life: the first rank to fail stops the rest, and is named as the cause."""

from dataclasses import replace

from stoker.engine import attempts, control, metering
from stoker.engine.state import State
from stoker.model.attempts import Gang, Node, Outcome
from stoker.model.jobs import Job
from stoker.model.placements import Placement, StopCause
from stoker.model.reasons import Code, Reason

# After an echo, the rank that really failed gets this long to end by itself, and so say why.
ECHO_WAIT_S = 5.0

_STOPPED = frozenset({Code.REQUEUED, Code.CANCELLED})
_OF_THE_WHOLE_JOB = frozenset({Code.TIME_LIMIT, Code.BUDGET})
_ECHO_NOTE = "That is an error in reaching another rank, and no other failed. One may have hung."


def refuse(state: State, job: Job, gang: Gang, placement: Placement) -> None:
    if gang.can_be_withdrawn:
        attempts.withdraw(state, job)
        return
    text = f"Was withdrawn, as {placement.worker} could not take rank {placement.rank} after all."
    if not job.live_attempt.stop_cause:
        control.order_stop(state, job, StopCause.FAILURE)
        gang.blamed = placement.rank
    end_rank(state, job, gang, placement, Outcome(reason=Reason(Code.REQUEUED, text)), state.now)


def lose(state: State, job: Job, gang: Gang, placement: Placement, outcome: Outcome) -> None:
    """Takes a rank off its worker, which is silent, restarted or gone."""
    if gang.can_be_withdrawn:
        attempts.withdraw(state, job)
        return
    node, worker = gang.nodes[placement.rank], state.workers[placement.worker]
    with state.editing(job):
        node.has_left = True
    state.changes.attempts[job.live_attempt.id] = job.live_attempt
    if not node.outcome:
        end_rank(state, job, gang, placement, outcome, metering.last_sign(job.live_attempt, worker))


def end_rank(
    state: State, job: Job, gang: Gang, placement: Placement, outcome: Outcome, at: float
) -> None:
    attempt, node = job.live_attempt, gang.nodes[placement.rank]
    node.outcome = replace(outcome, reason=attempts.true_cause(state, placement, outcome.reason))
    node.ended_at, placement.load = at, None
    state.changes.attempts[attempt.id] = attempt
    state.touch(state.workers[placement.worker])
    if all(node.outcome for node in gang.nodes):
        _conclude(state, job, gang)
    else:
        stop_if_due(state, job)


def is_stop_due(job: Job, now: float) -> bool:
    """Each rank keeps the time limit by itself, and may still be saving after its warning."""
    attempt = job.live_attempt
    nodes = attempt.gang.nodes if attempt.gang and not attempt.stop_cause else ()
    return any(
        not node.outcome.is_echo or now >= (node.ended_at or 0) + ECHO_WAIT_S
        for node in nodes
        if node.outcome and node.outcome.reason and node.outcome.reason.code is not Code.TIME_LIMIT
    )


def stop_if_due(state: State, job: Job) -> None:
    if is_stop_due(job, state.now):
        control.order_stop(state, job, StopCause.FAILURE)


def has_failed(node: Node) -> bool:
    """By itself, and not by being stopped."""
    reason = node.outcome and node.outcome.reason
    return bool(reason and reason.code not in _STOPPED)


def first_failure(gang: Gang) -> int | None:
    """A GPU's fault is noticed late, and an echo may well end before its cause does."""

    def precedence(rank: int) -> tuple[bool, bool, float]:
        outcome = gang.nodes[rank].outcome
        assert outcome
        assert outcome.reason
        is_fault = outcome.reason.code is Code.GPU_FAULT
        return not is_fault, bool(outcome.is_echo), gang.nodes[rank].ended_at or 0

    failed = (rank for rank, node in enumerate(gang.nodes) if has_failed(node))
    return min(failed, key=precedence, default=None)


def describe_failure(placement: Placement, outcome: Outcome) -> Reason:
    reason = outcome.reason
    assert reason
    if reason.code in _OF_THE_WHOLE_JOB:
        return reason
    text = f"Failed at rank {placement.rank}, on {placement.worker}: it "
    text += reason.message[0].lower() + reason.message[1:]
    return Reason(reason.code, text, outcome.last_error)


def _conclude(state: State, job: Job, gang: Gang) -> None:
    attempt, outcomes = job.live_attempt, [node.outcome or Outcome() for node in gang.nodes]
    metering.add_up(attempt)
    if (rank := first_failure(gang)) is None:
        stopped = (one for one in (outcomes[gang.blamed or 0], *outcomes) if one.reason)
        outcome = next(stopped, outcomes[0])
    else:
        gang.blamed, reason = rank, describe_failure(attempt.placements[rank], outcomes[rank])
        if outcomes[rank].is_echo and reason.code not in _OF_THE_WHOLE_JOB:
            reason = replace(reason, message=f"{reason.message}\n{_ECHO_NOTE}")
        outcome = replace(outcomes[rank], reason=reason)
    code = outcome.reason and outcome.reason.code
    is_to_blame = gang.blamed is not None and not (code in _OF_THE_WHOLE_JOB or outcome.is_echo)
    with state.editing(job):
        job.request = replace(job.request, avoid=attempt.decisive.worker if is_to_blame else None)
    attempts.mark_ended(state, job, outcome, max(node.ended_at or 0 for node in gang.nodes))
