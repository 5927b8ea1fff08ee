"""What workers report, and draining them."""

from collections.abc import Sequence
from dataclasses import replace

from stoker.engine import attempts
from stoker.engine import start_failures as suspicion
from stoker.engine.health import apply_quarantine, lift_quarantine
from stoker.engine.state import State
from stoker.errors import Forbidden, NotFound, Refused
from stoker.model.jobs import Job, Outcome
from stoker.model.machines import Gpu, Machine
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.units import format_duration
from stoker.model.words import numbered
from stoker.model.workers import Worker

_DRIVER_IS_GONE = (
    "The driver's library cannot be loaded, though this machine had GPUs before. "
    "Reinstall the driver, or restart the daemon with the library on LD_LIBRARY_PATH."
)


def check_may_join(state: State, name: str, owner: str | None) -> None:
    """A token cannot take over a worker that joined with another, and so be sent its jobs."""
    if owner != name and (state.lease(name) or (owner and state.lease(owner))):
        raise Forbidden("A pool's machine joins with its own token, and under its own name.")
    known = state.workers.get(name)
    if known and owner and known.owner != owner:
        raise Forbidden(
            f"The worker name {name!r} belongs to another token. Give this worker another --name, "
            f"or have an administrator run: stoker forget {name}"
        )


def connect(
    state: State,
    name: str,
    machine: Machine,
    reports: Sequence[AttemptReport],
    owner: str | None = None,
) -> list[str]:
    """A worker's first report on a new connection, which lists every attempt that it knows.

    Returns the attempts that it must stop, as their jobs now wait or run elsewhere.
    """
    check_may_join(state, name, owner)
    if name not in state.workers:
        worker = Worker(name=name, machine=machine, last_seen_at=state.now, owner=owner)
        state.workers[name] = state.changes.workers[name] = worker
    worker = state.workers[name]
    rebooted = worker.machine.boot_id != machine.boot_id
    replaced = worker.machine.spool_id not in (None, machine.spool_id)
    worker.connected, worker.lost, worker.lease = True, False, state.lease(name)
    report(state, name, machine, reports)
    state.tune_in(worker)
    # After a restore, it may hold jobs whose ids would otherwise be given out again.
    state.last_job_id = max([state.last_job_id, *(one.job_id for one in reports)])
    known = {attempt.id for attempt in reports}
    for job in list(worker.jobs.values()):
        attempt = job.live_attempt
        # An unknown attempt is simply sent again, unless it may have run. After a reboot any may
        # have, since the record of its start need not have reached the disk.
        if attempt.id not in known and (rebooted or replaced or attempt.started_at is not None):
            _give_up(state, job, "was rebooted" if rebooted else "has no record of it")
    return _superseded(state, worker, reports)


def _superseded(state: State, worker: Worker, reports: Sequence[AttemptReport]) -> list[str]:
    live = {job.live_attempt.id for job in worker.jobs.values()}
    stale = [one for one in reports if one.id not in live and one.job_id in state.jobs]
    for attempt in stale:
        job = state.jobs[attempt.job_id]
        if job.offers < attempt.offer:  # A restored server would give that id out again.
            with state.editing(job):
                job.offers = attempt.offer
    return [attempt.id for attempt in stale]


def disconnect(state: State, name: str) -> None:
    """Its jobs are left alone: they outlive their worker."""
    if name in state.workers:
        worker = state.changes.workers[name] = state.workers[name]  # for when it was last seen
        worker.connected = False
        state.touch(worker)


def keep_time(state: State, lost_after_s: float) -> None:
    """Acts on silence, counted from the server's start at the earliest."""
    for worker in state.workers.values():
        if worker.set_aside_until and worker.set_aside_until <= state.now:
            worker.set_aside_until = None
            state.touch(worker)
        silent_s = state.now - max(worker.last_seen_at, state.loaded_at)
        worker.lost = not worker.connected and silent_s >= lost_after_s
        for job in list(worker.jobs.values()) if worker.lost else ():
            if job.cancel_requested or job.spec.on_lost == "requeue":
                _give_up(state, job, f"was silent for {format_duration(silent_s)}")
    suspicion.give_up_on_others(state)


def forget(state: State, name: str) -> Worker:
    """For a machine that is gone for good. If it does come back, its jobs are stopped."""
    worker = state.worker(name)
    if worker.connected:
        raise Refused(f"The worker {name} is connected. Drain it and stop it first.")
    if worker.lease:
        raise Refused(f"The worker {name} is a pool's, which will end its machine and forget it.")
    return bury(state, worker, "was forgotten")


def bury(state: State, worker: Worker, what: str) -> Worker:
    for job in list(worker.jobs.values()):
        _give_up(state, job, what)
    worker.forgotten = True
    state.touch(worker)
    state.changes.workers[worker.name] = state.workers.pop(worker.name)
    return worker


def _give_up(state: State, job: Job, what: str) -> None:
    reason = Reason(Code.WORKER_LOST, f"Was lost: its worker, {job.live_attempt.worker}, {what}.")
    lease = state.workers[job.live_attempt.worker].lease  # A job costs no longer than its machine.
    attempts.mark_ended(state, job, Outcome(reason=reason), (lease and lease.ended_at) or state.now)


def report(state: State, name: str, machine: Machine, reports: Sequence[AttemptReport]) -> None:
    worker = state.workers[name]
    machine = apply_quarantine(state, worker, _keep_known_gpus(worker.machine, machine))
    if machine.lasting_part() != worker.machine.lasting_part():
        state.changes.workers[name] = worker
    worker.machine, worker.last_seen_at = machine, state.now
    state.touch(worker)
    jobs = {job.live_attempt.id: job for job in worker.jobs.values()}
    for attempt in reports:
        # Any other is a repeat of a result that was already accepted.
        if job := jobs.pop(attempt.id, None):
            _apply(state, job, attempt)


def set_drained(state: State, name: str, gpu_label: str | None, drained: bool) -> Worker:
    """Opening a GPU also lifts its quarantine, and opening a worker opens all of its GPUs."""
    worker = state.worker(name)
    if gpu_label is None:
        worker.draining = drained
        suspicion.clear(worker)
        named = set() if drained else worker.drained_gpus | worker.quarantine.keys()
    else:
        named = _find_gpus(worker, gpu_label)
    if drained:
        worker.drained_gpus |= named
    else:
        worker.drained_gpus -= named
        lift_quarantine(worker, named)
    state.touch(worker)
    state.changes.workers[name] = worker
    return worker


def _find_gpus(worker: Worker, label: str) -> set[str]:
    gpus = worker.machine.gpus
    if found := {gpu.uuid for gpu in gpus if label in (gpu.label, str(gpu.index), gpu.uuid)}:
        return found
    others = numbered("GPU", [gpu.label for gpu in gpus]) if gpus else "none"
    raise NotFound(f"The worker {worker.name} has no GPU {label!r}. It has {others}.")


def _apply(state: State, job: Job, report: AttemptReport) -> None:
    if report.phase is Phase.REFUSED:
        attempts.withdraw(state, job)
        return
    job.live_attempt.usage, job.live_attempt.load = report.usage, report.load
    if report.started_ago_s is not None and not report.preparing and not job.live_attempt.launched:
        job.live_attempt.launched = True
        suspicion.note_launch(state, job)
    if report.started_ago_s is not None and job.live_attempt.started_at is None:
        started_at = state.now - report.started_ago_s
        attempts.mark_started(state, job, started_at, report.pid, report.enforcement)
    if report.outcome is not None:
        attempts.mark_ended(state, job, report.outcome, state.now - (report.ended_ago_s or 0))
    elif report.phase is Phase.STOPPING:
        attempts.mark_stopping(state, job)


def _keep_known_gpus(old: Machine, new: Machine) -> Machine:
    """A failing driver hides GPUs, or their names. They are then faulty, not gone."""
    if old.simulated or new.simulated or not old.gpus:
        return new
    if new.driver_version is None:
        problem = new.driver_problem or _DRIVER_IS_GONE
        hidden = (replace(gpu.without_readings(), problem=problem) for gpu in old.gpus)
        return replace(new, gpus=tuple(hidden), driver_problem=problem, kind=old.kind)
    return replace(new, gpus=tuple(known for gpu in new.gpus for known in _identify(gpu, old)))


def _identify(gpu: Gpu, old: Machine) -> list[Gpu]:
    if gpu.model is not None:
        return [gpu]
    before = [known for known in old.gpus if known.index == gpu.index]
    named = [replace(k.without_readings(), problem=gpu.problem, fault=gpu.fault) for k in before]
    return named or [gpu]
