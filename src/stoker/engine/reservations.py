"""A reservation's course: it clears its GPUs as it begins, and lapses or ends."""

from stoker.engine import preempting
from stoker.engine.reserving import delete_reservation, gpus_of
from stoker.engine.state import State
from stoker.model.jobs import Job, JobState
from stoker.model.reservations import Reservation
from stoker.scheduling.preemption.consent import way_of

_SAVE_EVERY_S = 60


def advance(state: State) -> None:
    for one in list(state.reservations.values()):
        if one.ends_at <= state.now:
            delete_reservation(state, one.name)
        elif one.is_active(state.now):
            jobs = {j.id: j for w, gpu in gpus_of(state, one) for j in w.jobs_on(gpu.uuid)}
            for job in (job for job in jobs.values() if not one.admits(job)):
                _clear(state, job, one)
            _note_use(state, one, bool(jobs))


def _clear(state: State, job: Job, reservation: Reservation) -> None:
    """A job that cannot give way is never stopped. The maker was warned of it."""
    is_running = job.state is JobState.RUNNING and not job.pause
    if is_running and (way := way_of(job, True, state.now)):
        preempting.displace_for_reservation(state, job, way, reservation.name)


def _note_use(state: State, reservation: Reservation, is_occupied: bool) -> None:
    """Its holder cannot use it while it is overrun, or while the server is down."""
    if reservation.lapse_s is None:
        return
    if is_occupied:
        if state.now // _SAVE_EVERY_S != reservation.used_at // _SAVE_EVERY_S:
            state.changes.reservations[reservation.name] = reservation
        reservation.used_at = state.now
    elif state.now >= max(reservation.used_at, state.loaded_at) + reservation.lapse_s:
        if _is_awaited(state, reservation):
            reservation.used_at = state.now
        else:
            reservation.lapsed_at = state.now
        state.changes.reservations[reservation.name] = reservation


def _is_awaited(state: State, reservation: Reservation) -> bool:
    queued = (job for job in state.jobs.records() if job.state is JobState.QUEUED)
    return any(job.spec.reservation == reservation.name for job in queued)
