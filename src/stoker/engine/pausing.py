"""Pausing and resuming: the commands, the plan's orders, and what workers report of them.

A placement has at most one order that its worker has yet to answer. Each has a number, so that
a report says which it answers, however late it comes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.jobs import FINISHED, WAITING, Job, JobState
from stoker.model.pauses import Pause, PauseCause, PauseReport, Span, Step, add_span
from stoker.model.placements import Ability
from stoker.model.units import format_size
from stoker.model.words import count
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.preemption import returning

FORCE_ADVICE = "To take the risk, add --force."


def pause(state: State, ids: Iterable[int], force: bool = False) -> list[Job]:
    """Checks all of the jobs before it orders any. A worker may still refuse."""
    jobs = state.named(ids)
    for job in jobs:
        if cause := _why_not(state, job, force):
            raise Refused(f"Job {job.id} cannot be paused: {cause}")
    changed = [job for job in jobs if not _stays_paused(job)]
    for job in changed:
        if job.pause:
            _amend(state, job, cause=PauseCause.USER, wants_back=False, is_forced=force)
        else:
            order_pause(state, job, Pause(cause=PauseCause.USER, is_forced=force))
        state.record(job, "asked to pause, by force" if force else "asked to pause")
    return changed


def pause_running(state: State, ids: Iterable[int], force: bool = False) -> list[Job]:
    states = (JobState.RUNNING, JobState.PAUSED)
    return pause(
        state,
        [job.id for job in state.named(ids) if job.state in states and not job.request.is_gang],
        force,
    )


def resume(state: State, ids: Iterable[int]) -> list[Job]:
    """They come back when they have room."""
    paused = (job for job in state.named(ids) if job.state is not JobState.STOPPING)
    changed = [job for job in paused if job.pause and not job.pause.wants_back]
    for job in changed:
        _amend(state, job, wants_back=True)
        state.record(job, "asked to resume")
    return changed


def order_pause(state: State, job: Job, wanted: Pause) -> None:
    with _changing(state, job):
        placement = job.live_attempt.first
        placement.pause = replace(wanted, parked_bytes=placement.vram_used_bytes)
        placement.pause_orders += 1


def order_resume(state: State, job: Job) -> None:
    job.live_attempt.first.pause_orders += 1
    _amend(state, job, step=Step.RESUMING)


def resume_to_stop(state: State, job: Job) -> None:
    """A job needs its GPU in order to save, so it gets that back if it is free."""
    placement = job.live_attempt.first
    worker = state.workers[placement.worker]
    if placement.is_away and not returning.obstacle(job, worker, returning.in_use(worker)):
        order_resume(state, job)


def hear(state: State, job: Job, report: PauseReport) -> None:
    placement = job.live_attempt.first
    before, placement.pause_report = placement.pause_report or PauseReport(), report
    if (before.is_safe, before.is_idle) != (report.is_safe, report.is_idle):
        state.planner.reconsider(has_new_victim=True)
    is_awaited = placement.pause is not None and not placement.is_away
    if is_awaited and report.order < placement.pause_orders:
        return
    placement.pause_orders = max(placement.pause_orders, report.order)  # as after a restore
    if report.is_paused and not placement.is_away:
        _mark_paused(state, job, report)
    elif not report.is_paused and placement.pause:
        _mark_running(state, job, placement.pause, report)
    if report.wants_back and job.pause and job.pause.cause is PauseCause.IDLE:
        resume(state, [job.id])


def note_end(job: Job, is_broken: bool, now: float) -> None:
    """Of its attempt. Call it inside `editing`."""
    attempt = job.live_attempt
    attempt.pauses, attempt.paused_from_s = attempt.pauses_until(now), None
    attempt.first.pause = None
    is_fragile = job.yielded.is_fragile or is_broken
    job.yielded = replace(job.yielded, pauses=0, paused_s=0, is_fragile=is_fragile)


def _why_not(state: State, job: Job, force: bool) -> str | None:
    if job.request.is_gang and job.state not in FINISHED:
        return f"it has several nodes. To free them, and run it again: stoker requeue {job.id}"
    if job.state in WAITING:
        return f"it has not started. To keep it from starting: stoker hold {job.id}"
    if job.state in FINISHED:
        return "it has ended."
    if job.state not in (JobState.RUNNING, JobState.PAUSED):
        return f"it is {job.state}."
    if job.pause:
        return None
    placement = job.live_attempt.first
    worker = state.workers[placement.worker]
    if placement.has_old_supervisor or Ability.PAUSE not in worker.machine.abilities:
        return f"it runs under an older Stoker. Upgrade its worker, {worker.name}, for later jobs."
    if not worker.is_heard(state.now):
        return f"its worker, {worker.name}, is silent. Try again once that is online."
    risk = None if force else _risk(job, Capacity.of(worker))
    return risk and f"{risk}. {FORCE_ADVICE}"


def _risk(job: Job, free: Capacity) -> str | None:
    if job.yielded.is_fragile:
        return "a pause of it has gone wrong before"
    if job.request.gpus > 1:
        return f"it has {count(job.request.gpus, 'GPU')}, and only a job with one is safe to pause"
    if (needed := job.live_attempt.first.vram_used_bytes) > free.memory_bytes:
        return (
            f"its {format_size(needed)} of VRAM would go into the memory of {free.worker.name}, "
            f"of which only {format_size(free.memory_bytes)} is not booked"
        )
    return None


def _stays_paused(job: Job) -> bool:
    return bool(job.pause and job.pause.cause is PauseCause.USER and not job.pause.wants_back)


def _mark_paused(state: State, job: Job, report: PauseReport) -> None:
    attempt, placement = job.live_attempt, job.live_attempt.first
    wanted = placement.pause or Pause(cause=PauseCause.USER, wants_back=True)
    placement.refused_at = state.now if wanted.step is Step.RESUMING else None
    with _changing(state, job):
        placement.pause = replace(wanted, step=Step.PAUSED, parked_bytes=report.parked_bytes)
        if attempt.paused_from_s is None:
            attempt.paused_from_s = _latest_span(job, report, state.now).age_s
        if job.state is JobState.RUNNING:
            job.enter(JobState.PAUSED)
            state.record(job, "paused")


def _mark_running(state: State, job: Job, ended: Pause, report: PauseReport) -> None:
    attempt, placement = job.live_attempt, job.live_attempt.first
    span, was_refused = _latest_span(job, report, state.now), ended.step is Step.PAUSING
    given_s = span.length_s if ended.cause is PauseCause.PREEMPT else 0
    placement.refused_at = state.now if was_refused else None
    with _changing(state, job):
        if span.length_s:
            add_span(attempt.pauses, span)
        placement.pause = attempt.paused_from_s = None
        job.yielded = replace(
            job.yielded,
            to_job=None,
            to_reservation=None,
            paused_s=job.yielded.paused_s + given_s,
            is_fragile=job.yielded.is_fragile or report.is_fragile,
        )
        if job.state is JobState.PAUSED:
            job.enter(JobState.RUNNING)
    if not was_refused:
        state.record(job, "resumed")
    elif report.refusal:
        state.record(job, f"not paused: {report.refusal}")
    is_asked_again = not was_refused and ended.cause is PauseCause.USER and not ended.wants_back
    if is_asked_again and job.state is JobState.RUNNING:
        order_pause(state, job, replace(ended, step=Step.PAUSING))


def _latest_span(job: Job, report: PauseReport, now: float) -> Span:
    """By the worker's clock, so that it is right even if the report is late."""
    attempt = job.live_attempt
    length_s = round(max(0.0, report.paused_s - sum(one.length_s for one in attempt.pauses)), 3)
    if attempt.paused_from_s is not None:
        return Span(attempt.paused_from_s, length_s)
    return Span(round(max(0.0, attempt.age_s(now) - length_s), 3), length_s)


def _amend(state: State, job: Job, **changes: object) -> None:
    placement = job.live_attempt.first
    assert placement.pause
    with _changing(state, job):
        placement.pause = replace(placement.pause, **changes)  # type: ignore[arg-type]


@contextmanager
def _changing(state: State, job: Job) -> Iterator[None]:
    state.charge(job, -1)
    with state.editing(job):
        yield
    state.charge(job, 1)
    state.changes.attempts[job.live_attempt.id] = job.live_attempt
