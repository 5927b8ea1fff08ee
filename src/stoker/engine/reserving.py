"""Making a reservation: choosing its GPUs, and saying what is in its way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from stoker.engine.preempting import name_of
from stoker.engine.projects import all_gpus, guaranteed_gpus
from stoker.engine.queues import check_name
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.reservations import Reservation
from stoker.model.specs import Request
from stoker.model.units import format_duration
from stoker.model.words import count, listing
from stoker.model.workers import Worker
from stoker.scheduling.matching import suitable
from stoker.scheduling.preemption.consent import can_be_displaced

MAX_RESERVATIONS = 200
_VERBS = ("list", "delete", "none")


@dataclass(frozen=True, slots=True)
class Wanted:
    gpus: int
    model: str | None = None
    worker: str | None = None


class _Option(NamedTuple):
    """Less is better."""

    overrun_s: float
    is_untouched: bool  # A GPU with no other reservation is the only kind that a long job can have.
    worker: str
    place: int
    uuid: str


def reserve(state: State, draft: Reservation, wanted: Wanted) -> Reservation:
    _check(state, draft)
    by_worker = [
        options for w in _workers(state, wanted) if (options := _options(state, draft, wanted, w))
    ]
    if (free := sum(map(len, by_worker))) < wanted.gpus:
        raise Refused(_too_few(state, draft, wanted, free))
    gpus: dict[str, tuple[str, ...]] = {}
    for option in _choose(by_worker, wanted.gpus):
        gpus[option.worker] = (*gpus.get(option.worker, ()), option.uuid)
    made = replace(draft, gpus=gpus, used_at=draft.starts_at)
    state.reservations[made.name] = state.changes.reservations[made.name] = made
    return made


def delete_reservation(state: State, name: str) -> Reservation:
    reservation = state.reservation(name)
    del state.reservations[name]
    state.changes.reservations[name] = None
    return reservation


def overruns(state: State, reservation: Reservation) -> Iterator[str]:
    """A sentence for each job or other program that may keep its holder waiting."""
    jobs: dict[int, Job] = {}
    for worker, gpu in gpus_of(state, reservation):
        jobs |= {job.id: job for job in worker.jobs_on(gpu.uuid)}
        if gpu.outside or gpu.neighbours:
            yield f"GPU {gpu.label} of {worker.name} is in use outside Stoker."
    for job in jobs.values():
        if (overrun_s := _overrun_s(state, reservation, job)) == math.inf:
            yield f"It may be overrun by {name_of(state, job.id)}, which has no time limit."
        elif overrun_s:
            yield f"It may be overrun {format_duration(overrun_s)} by {name_of(state, job.id)}."


def side_effects(state: State, made: Reservation) -> Iterator[str]:
    """What its maker may not expect."""
    size, project = len(made.uuids), state.projects.get(made.project or "")
    if project and project.max_gpus and project.max_gpus < size:
        yield f"The project {project.name} has a quota of {project.max_gpus}, which still holds."
    others = [p for p in state.projects.values() if p.guaranteed_gpus and p is not project]
    if others and guaranteed_gpus(state, made.project) > all_gpus(state) - size:
        yield f"It goes before the guarantees of {listing([p.name for p in others])}."
    coming = (one for one in state.reservations.values() if one.lapsed_at is None)
    if made.starts_at > state.now and len({u for o in coming for u in o.uuids}) >= all_gpus(state):
        yield "Every GPU is now reserved for some time, so others' jobs need --time or --preempt."


def gpus_of(state: State, reservation: Reservation) -> Iterator[tuple[Worker, Gpu]]:
    for name, uuids in reservation.gpus.items():
        if worker := state.workers.get(name):
            yield from ((worker, gpu) for gpu in worker.machine.gpus if gpu.uuid in uuids)


def _check(state: State, draft: Reservation) -> None:
    check_name(draft.name, "reservation")
    same = state.reservations.get(draft.name)
    if draft.name in _VERBS:
        raise Refused(
            f"{draft.name!r} is a word of the command. Give the reservation another name."
        )
    if same and same.lapsed_at is None:
        raise Refused(f"The name {draft.name!r} is taken. Give the reservation another.")
    if len(state.reservations) >= MAX_RESERVATIONS:
        raise Refused(f"There can be {MAX_RESERVATIONS} reservations. Delete one first.")
    if draft.ends_at <= state.now:
        raise Refused("That time is over already. Check its date.")
    if draft.project:
        state.project(draft.project)


def _workers(state: State, wanted: Wanted) -> list[Worker]:
    """A pool's machines may be gone by then."""
    named = [state.worker(wanted.worker)] if wanted.worker else state.workers.values()
    return [worker for worker in named if not worker.lease]


def _suitable(draft: Reservation, wanted: Wanted, worker: Worker) -> list[Gpu]:
    gpus = suitable(worker.machine.gpus, Request(gpus=1, gpu_model=wanted.model))
    return [gpu for gpu in gpus if not (gpu.problem and (draft.user or draft.project))]


def _options(state: State, draft: Reservation, wanted: Wanted, worker: Worker) -> list[_Option]:
    options = []
    here = [one for one in state.reservations.values() if worker.name in one.gpus]
    for place, gpu in enumerate(_suitable(draft, wanted, worker)):
        others = [one for one in here if gpu.uuid in one.gpus[worker.name]]
        if not any(one.overlaps(draft.starts_at, draft.ends_at) for one in others):
            times = [_overrun_s(state, draft, job) for job in worker.jobs_on(gpu.uuid)]
            is_shut = gpu.outside or gpu.uuid in worker.drained_gpus or not worker.accepts_jobs
            overrun_s = math.inf if is_shut else max(times, default=0.0)
            options.append(_Option(overrun_s, not others, worker.name, place, gpu.uuid))
    return sorted(options)


def _choose(by_worker: list[list[_Option]], gpus: int) -> list[_Option]:
    """On as few workers as can be, since a job's GPUs must be on one."""
    if whole := [options[:gpus] for options in by_worker if len(options) >= gpus]:
        return min(whole, key=lambda options: options[::-1])
    largest = sorted(by_worker, key=lambda options: (-len(options), options[::-1]))
    return [option for options in largest for option in options][:gpus]


def _overrun_s(state: State, reservation: Reservation, job: Job) -> float:
    if reservation.admits(job) or can_be_displaced(job):
        return 0.0
    left_s = (job.spec.time_limit_s or math.inf) - job.live_attempt.ran_s(state.now)
    return max(0.0, left_s - max(0.0, reservation.starts_at - state.now))


def _too_few(state: State, draft: Reservation, wanted: Wanted, free: int) -> str:
    uuids = {g.uuid for w in _workers(state, wanted) for g in _suitable(draft, wanted, w)}
    asked = count(wanted.gpus, f"{wanted.model} GPU" if wanted.model else "GPU")
    if len(uuids) < wanted.gpus:
        where = wanted.worker or "the workers"
        return f"It asks for {asked}, and {len(uuids)} can be reserved on {where}. Ask for fewer."
    clashes = (o for o in state.reservations.values() if o.overlaps(draft.starts_at, draft.ends_at))
    names = [one.name for one in clashes if uuids.intersection(one.uuids)]
    return (
        f"It asks for {asked}, and overlaps {listing(names)}, which leaves {free} for all of that "
        "time. Ask for fewer, or for another time."
    )
