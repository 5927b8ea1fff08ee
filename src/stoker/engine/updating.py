"""`stoker update`: what may be changed of a job that waits, and of one that runs."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from stoker.engine import edits
from stoker.engine.admitting import Admission
from stoker.engine.dependencies import Dependants
from stoker.engine.edits import Edit
from stoker.engine.endings import failed_parent
from stoker.engine.preempting import lender_of
from stoker.engine.sizing import refresh_guess
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job, JobState
from stoker.model.placements import Ability
from stoker.model.queues import Queue
from stoker.model.units import format_duration
from stoker.scheduling.preemption.consent import can_be_displaced, can_give_way
from stoker.scheduling.quotas import Quotas

_LIMITS = {"time_limit_s", "idle_limit_s", "on_idle"}
_NOTICES = {"notify", "notify_on", "notify_each"}
_WHILE_RUNNING = {*_LIMITS, "preempt", "name", "retries", "continues", "on_lost", *_NOTICES}


def update(state: State, ids: Iterable[int], edit: Edit) -> list[Job]:
    """Changes all of the jobs or none, and returns those that are now different.

    Recall any new parents first.
    """
    for job in state.named(ids):
        _check_state(job, edit)
    if parent := failed_parent(state, edit.parents("after")):
        raise Refused(
            f"Job {parent.id} has ended without succeeding, so nothing can come --after it. "
            "Retry it first, or use --after-any."
        )
    state.take(edit.all_parents)
    jobs = state.take(ids)
    admissions = edits.readmit(state, jobs, edit, partial(_own_queue, state, edit), "changed")
    pairs = list(zip(jobs, admissions, strict=True))
    for job, admission in pairs:
        if job.state in ACTIVE:
            _check_running(state, job, admission, edit)
    if "preempt" in edit.overrides:
        _check_loans(state, [pair for pair in pairs if pair[0].state in ACTIVE])
    if edit.overrides.keys() & {"after", "after_any"}:
        state.dependencies.check_no_circle({j.id: Dependants.of(j, new.spec) for j, new in pairs})
    edits.note_parents(state, jobs, edit)
    changed = []
    for job, admission in pairs:
        if changes := edits.apply(state, job, admission, edit):
            state.record(job, f"changed {changes}")
            changed.append(job)
        if job.state in WAITING:
            refresh_guess(state, job)
    return changed


def _check_running(state: State, job: Job, admission: Admission, edit: Edit) -> None:
    if edit.more_time_s or edit.overrides.keys() & _LIMITS:
        _check_new_limits(state, job, admission)
    _check_reservations(state, job, admission)


def _check_state(job: Job, edit: Edit) -> None:
    if job.state in FINISHED:
        raise Refused(
            f"Job {job.id} has ended. To run it again with these options: stoker retry {job.id} ..."
        )
    if job.state in ACTIVE and (edit.queue or edit.overrides.keys() - _WHILE_RUNNING):
        raise Refused(
            f"Job {job.id} has started, so only its --time, --idle-limit, --on-idle, --name, "
            "--priority, --preempt, --retries, --continue, --on-lost and --notify can change. For "
            "more, cancel it and then retry it with the options."
        )


def _own_queue(state: State, edit: Edit, job: Job) -> Queue:
    """With the defaults that it had when it took the job, but for what is being changed."""
    queue, had = state.queues[job.queue_id], job.defaults
    if not (edit.more_time_s or "time_limit_s" in edit.overrides):
        queue = replace(queue, default_time_s=had.time_limit_s, max_time_s=None)
    if "preempt" not in edit.overrides:
        queue = replace(queue, preempt=had.preempt)
    if edit.overrides.keys().isdisjoint(("idle_limit_s", "on_idle")):
        queue = replace(queue, idle_limit_s=had.idle_limit_s)
    return queue if "image" in edit.overrides else replace(queue, image=had.image)


def _check_loans(state: State, changes: list[tuple[Job, Admission]]) -> None:
    """Each as if those before it had been changed."""
    quotas = state.quotas
    for job, admission in changes:
        quotas, firm = quotas.without([job]), replace(job, spec=admission.spec)
        _check_loan(state, job, firm, quotas)
        quotas.charge(firm)


def _check_loan(state: State, job: Job, firm: Job, quotas: Quotas) -> None:
    lender, queue = lender_of(state, job), state.queues[job.queue_id]
    lacking = (one for one in quotas.limits_on(firm, queue) if one.asked > quotas.room(one))
    if can_be_displaced(job) and any(one.scope.kind in ("firm", "spare") for one in lacking):
        raise Refused(
            f"Job {job.id} has borrowed from another project's guarantee, and must be able to give "
            "it back. Keep its --preempt, or requeue it first."
        )
    if lender and not can_give_way(firm):
        raise Refused(
            f"Job {job.id} has borrowed the GPU of job {lender.id}, and must be able to give it "
            "back. Keep its --preempt, or requeue it first."
        )


def _check_reservations(state: State, job: Job, admission: Admission) -> None:
    """A job that overruns one already may still have its limit cut, or its name changed."""
    calendar, limit_s = state.calendar, admission.spec.time_limit_s or math.inf
    met = [] if limit_s > (job.spec.time_limit_s or math.inf) else calendar.on_its_gpus(job)
    for one in calendar.on_its_gpus(replace(job, spec=admission.spec)):
        if one not in met:
            most_s = job.live_attempt.ran_s(state.now) + max(0.0, one.starts_at - state.now)
            raise Refused(
                f"Job {job.id} would run into the reservation {one.name}. It needs a limit of at "
                f"most {format_duration(most_s)}, or --preempt any."
            )


def _check_new_limits(state: State, job: Job, admission: Admission) -> None:
    attempt, limit_s = job.live_attempt, admission.spec.time_limit_s
    if job.state is JobState.STOPPING:
        raise Refused(f"Job {job.id} is already stopping. Change it once it waits, or retry it.")
    ran_s, is_new = attempt.ran_s(state.now), limit_s != job.spec.time_limit_s
    if is_new and (short_s := attempt.first.short_s) and (limit_s or math.inf) > short_s:
        raise Refused(
            f"Job {job.id} went ahead of others as a short job, so its limit can be at most "
            f"{format_duration(short_s)}. To go on after that, add --continue 1."
        )
    needed = Ability.PAUSE if admission.spec.on_idle == "pause" else Ability.LIMITS
    if limit_s and is_new and limit_s <= ran_s:
        raise Refused(
            f"Job {job.id} has already run for {format_duration(ran_s)}, and a limit counts from "
            "its start. To add to its limit, write it as --time +2h. To end it, cancel it."
        )
    for placement in attempt.holders:
        worker = state.workers[placement.worker]
        if placement.has_old_supervisor or needed not in worker.machine.abilities:
            raise Refused(
                f"Job {job.id} runs under an older Stoker, which keeps the limits that it started "
                f"with. Upgrade its worker, {worker.name}, for later jobs."
            )
        if not worker.is_heard(state.now):
            raise Refused(
                f"Job {job.id}'s limits cannot change while its worker, {worker.name}, is silent. "
                "Try again once `stoker workers` shows it online."
            )
        left_s = worker.machine.time_left_s
        if limit_s and left_s and is_new and limit_s - ran_s > left_s:
            raise Refused(
                f"Job {job.id}'s machine ends in {format_duration(left_s)}, so its limit can be at "
                f"most {format_duration(ran_s + left_s)}. To go on after that, add --continue 1."
            )
