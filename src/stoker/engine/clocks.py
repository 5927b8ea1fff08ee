"""Keeping durations true when the server's clock is set.

The times of all that is under way move with the clock. Those of what is over stay as they were.
"""

from collections.abc import Iterable
from dataclasses import replace

from stoker.engine.state import State
from stoker.model.attempts import Attempt

_MOST_DISAGREEMENT_S = 5.0  # A report may have been this long on its way.
_LEASE_TIMES = (
    "launched_at", "join_by", "paid_until", "called_at", "end_asked_at", "seen_at", "joined_at",
    "idle_since", "ended_at", "billed_from", "cut_to", "gather_by",
)  # fmt: skip


def follow_step(state: State, step_s: float) -> None:
    changes = state.changes
    state.loaded_at += step_s
    for job in state.jobs.records():
        if job.attempt is None:
            job.queued_at += step_s
            changes.jobs[job.id] = job
        elif job.attempt.outcome is None:
            _move(job.attempt, ("assigned_at", "started_at", "seen_at"), step_s)
            for placement in job.attempt.placements:
                if (stop := placement.stop) and stop.deadline:
                    placement.stop = replace(stop, deadline=stop.deadline + step_s)
            for node in job.attempt.gang.nodes if job.attempt.gang else ():
                _move(node, ("seen_at", "ended_at"), step_s)
            changes.attempts[job.attempt.id] = job.attempt
    for guard in state.planner.guards.values():
        _move(guard, ("blocked_since", "first_since"), step_s)
    for worker in state.workers.values():
        _move(worker, ("last_seen_at", "connected_at", "saved_at", "set_aside_until"), step_s)
        changes.workers[worker.name] = worker
    changes.accounts |= state.accounts.follow_step(step_s)
    for project in state.projects.values():  # An allowance goes by the calendar, and stays put.
        project.gpu_seconds -= project.milligpus / 1000 * step_s
        changes.projects[project.name] = project
    _move_pools(state, step_s)


def agree_on_start(state: State, attempt: Attempt, started_at: float) -> None:
    """Corrects a start time by the worker's report, as after a clock was set while we were down."""
    error_s = started_at - (attempt.started_at or started_at)
    if abs(error_s) > _MOST_DISAGREEMENT_S:
        attempt.assigned_at = min(attempt.assigned_at + max(error_s, 0), started_at)
        attempt.started_at = started_at
        state.changes.attempts[attempt.id] = attempt


def _move_pools(state: State, step_s: float) -> None:
    for fleet in state.fleets.values():
        pool = state.changes.pools[fleet.pool.id] = fleet.pool
        _move(fleet, ("listed_at", "asked_at", "answered_at"), step_s)
        _move(pool, ("retry_at",), step_s)
        pool.sold_out = {name: until + step_s for name, until in pool.sold_out.items()}
        for shortfall in pool.shortfalls.values():
            _move(shortfall, ("retry_at",), step_s)
        for lease in fleet.leases.values():
            _move(lease, _LEASE_TIMES, step_s)
            state.changes.leases[lease.id] = lease


def _move(owner: object, names: Iterable[str], step_s: float) -> None:
    for name in names:
        if moment := getattr(owner, name):
            setattr(owner, name, moment + step_s)
