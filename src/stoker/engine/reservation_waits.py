"""Why a job waits, where a reservation is the cause."""

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.reasons import Code, Reason
from stoker.model.reservations import Reservation
from stoker.model.units import format_duration
from stoker.model.words import count, listing
from stoker.scheduling.capacity import may_fit
from stoker.scheduling.gangs import could_ever_start, groups, pick

_MOST_NAMED = 3


def why_reserved(state: State, job: Job, views: list[Job]) -> Reason | None:
    """None if it would wait all the same without any."""
    if not views and (own := state.calendar.named_by(job)):
        lines = [f"Waits for its reservation, {own.name}.", describe_reservation(own, state.now)]
        return Reason(Code.RESERVATION, "\n".join(lines))
    seen, workers = views[-1], state.listeners(job.queue_id)
    if not seen.request.barred or _has_room(state, seen):
        return None
    is_shut_out = not could_ever_start(seen.request, workers) and could_ever_start(
        job.request, workers
    )
    if not (is_shut_out or _has_room(state, job)):
        return None
    names = {worker.name for worker in workers}
    met = [one for one in state.calendar.in_the_way(job) if names.intersection(one.gpus)]
    if uuids := seen.request.only_gpus:
        met = [one for one in met if not set(uuids).isdisjoint(one.uuids)]
    if not met:
        return None
    met.sort(key=lambda one: one.starts_at)
    lines = [f"Waits, as the GPUs that would suit it are reserved for {listing(_holders(met))}."]
    lines += [describe_reservation(one, state.now) for one in met[:_MOST_NAMED]]
    if coming := [one.starts_at - state.now for one in met if one.starts_at > state.now]:
        lines.append(
            f"It could use them until then, with a --time under {format_duration(coming[0])} "
            "or with --preempt any."
        )
    return Reason(Code.RESERVATION, "\n".join(lines))


def describe_reservation(one: Reservation, now: float) -> str:
    length, wait = (
        format_duration(s) for s in (one.ends_at - max(one.starts_at, now), one.starts_at - now)
    )
    when = f"for another {length}" if one.starts_at <= now else f"for {length}, starting in {wait}"
    return f"  {one.name} has {count(len(one.uuids), 'GPU')} on {listing(one.gpus)} {when}."


def _holders(reservations: list[Reservation]) -> list[str]:
    return list(dict.fromkeys(one.holder for one in reservations[:_MOST_NAMED]))


def _has_room(state: State, job: Job) -> bool:
    request, listeners = job.request, state.planner.listeners(job.queue_id)
    near = may_fit(listeners.candidates(request), request)
    if not request.is_gang:
        return any(free.fits(request) for free in near)
    fitting = ([f for f in one.members if f.fits(one.request)] for one in groups(request, near))
    return any(pick(request, members) for members in fitting)
