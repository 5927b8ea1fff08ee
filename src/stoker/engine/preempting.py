"""Carrying out a plan's displacements, and the record of who gave way to whom."""

from dataclasses import replace

from stoker.engine import control, pausing
from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.pauses import Pause, PauseCause, Yielded
from stoker.model.placements import StopCause
from stoker.model.reasons import Code, Reason
from stoker.scheduling.plans import Displacement
from stoker.scheduling.preemption.consent import Way

_EVENTS = {
    Way.AWAY: "stays paused for",
    Way.LEND: "lends its idle GPU to",
    Way.PAUSE: "gives way, by a pause, to",
    Way.REQUEUE: "gives way, by a requeue, to",
}


def displace(state: State, order: Displacement) -> None:
    job, urgent = order.job, state.take_one(order.for_job)
    _make_leave(state, job, order.way, replace(job.yielded, to_job=urgent.id, to_reservation=None))
    if urgent.pause and order.way is not Way.AWAY:
        _hand_on_waiters(state, job, urgent)
    verb = "borrows the GPU of" if lender_of(state, urgent) is job else "goes ahead of"
    state.record(urgent, f"{verb} {name_of(state, job.id)}")


def displace_for_reservation(state: State, job: Job, way: Way, name: str) -> None:
    _make_leave(state, job, way, replace(job.yielded, to_job=None, to_reservation=name))


def _hand_on_waiters(state: State, job: Job, successor: Job) -> None:
    """Of several paused jobs on one GPU, only one must seem to be awaited, or they would swap."""
    for waiter in (one for one in state.made_way_for(job.id) if one.pause):
        with state.editing(waiter):
            to_job = None if waiter is successor else successor.id
            waiter.yielded = replace(waiter.yielded, to_job=to_job)


def _make_leave(state: State, job: Job, way: Way, yielded: Yielded) -> None:
    with state.editing(job):
        job.yielded = replace(
            yielded,
            pauses=yielded.pauses + (way is Way.PAUSE),
            requeues=yielded.requeues + (way is Way.REQUEUE),
        )
    if way is Way.REQUEUE:
        control.order_stop(state, job, StopCause.PREEMPT)
    elif way is Way.PAUSE:
        pausing.order_pause(state, job, Pause(cause=PauseCause.PREEMPT, wants_back=True))
    elif way is Way.LEND:
        pausing.order_pause(state, job, Pause(cause=PauseCause.IDLE))
    state.record(job, f"{_EVENTS[way]} {displacer_of(state, job)}")


def preempted(state: State, job: Job) -> Reason:
    """How its attempt ended."""
    return Reason(Code.PREEMPTED, f"Was stopped, to give way to {displacer_of(state, job)}.")


def displacer_of(state: State, job: Job) -> str:
    name = job.yielded.to_reservation
    return f"the reservation {name}" if name else name_of(state, job.yielded.to_job)


def lender_of(state: State, job: Job) -> Job | None:
    """The session whose card the job has borrowed."""
    others = state.made_way_for(job.id)
    return next((one for one in others if one.pause and one.pause.cause is PauseCause.IDLE), None)


def name_of(state: State, job_id: int | None) -> str:
    job = state.jobs.get(job_id or 0)
    return f"job {job_id} ({job.name})" if job else f"job {job_id}" if job_id else "another job"
