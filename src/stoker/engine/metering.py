"""Keeping what reports say of an attempt's use, and when it was last seen alive."""

from stoker.engine.state import State
from stoker.model import timeline
from stoker.model.attempts import Attempt
from stoker.model.machines import IDLE_SLOWDOWN
from stoker.model.reasons import Code
from stoker.model.reports import AttemptReport
from stoker.model.timeline import Point
from stoker.model.totals import total_usage
from stoker.model.usage import Usage
from stoker.model.workers import Worker

_SAVE_EVERY_S = 15
_SAVES_PER_S = 15  # at most, so a large fleet saves each worker less often


def save_readings(state: State, worker: Worker) -> None:
    """Stores what only its reports say, so that it outlasts a restart while the worker is away."""
    state.changes.workers[worker.name], worker.saved_at = worker, state.now
    for job in worker.jobs.values():
        state.changes.attempts[job.live_attempt.id] = job.live_attempt


def is_save_due(state: State, worker: Worker) -> bool:
    pause_s = max(_SAVE_EVERY_S, len(state.workers) / _SAVES_PER_S)
    return state.now > worker.saved_at + pause_s * (1 if worker.jobs else IDLE_SLOWDOWN)


def last_sign(attempt: Attempt, worker: Worker) -> float:
    """A lost job is charged until then, and for no longer than its machine."""
    seen = attempt.gang.nodes[attempt.on(worker.name).rank] if attempt.gang else attempt
    seen_at = seen.seen_at or attempt.started_at or attempt.assigned_at
    return min(seen_at, (worker.lease and worker.lease.ended_at) or seen_at)


def is_lost(report: AttemptReport) -> bool:
    reason = report.outcome and report.outcome.reason
    return bool(reason and reason.code is Code.WORKER_LOST)


def note_usage(state: State, attempt: Attempt, rank: int, report: AttemptReport) -> None:
    seen = attempt.gang.nodes[rank] if attempt.gang else attempt
    if report.load:
        attempt.seen_at = seen.seen_at = state.now
    # After a crash, the worker's own totals may be older than ours.
    if report.usage.watched_s >= seen.usage.watched_s or report.load or not is_lost(report):
        seen.usage = report.usage
    if attempt.gang is None:
        _extend_timeline(attempt, report.usage)
    elif all(node.outcome for node in attempt.gang.nodes[:rank]):  # so once in each round
        add_up(attempt)


def add_up(attempt: Attempt) -> None:
    if attempt.gang:
        attempt.usage = total_usage(attempt.gang.nodes)
        _extend_timeline(attempt, attempt.usage)


def _extend_timeline(attempt: Attempt, usage: Usage) -> None:
    if usage.measured_s is not None and usage.busy_s is not None:
        if not attempt.timeline and usage.unmeasured_s:
            attempt.timeline.append(Point(usage.unmeasured_s, 0.0, 0.0))
        timeline.extend(
            attempt.timeline, Point(round(usage.watched_s, 3), usage.measured_s, usage.busy_s)
        )
