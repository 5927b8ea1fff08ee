"""What workers report, and draining them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from stoker.engine import (
    attempts,
    clocks,
    gang_ends,
    gang_starts,
    metering,
    pausing,
    sizing,
    start_failures,
    successors,
)
from stoker.engine.health import apply_quarantine, lift_quarantine
from stoker.engine.state import State
from stoker.errors import Forbidden, NotFound, Refused
from stoker.model.attempts import Gang, Outcome
from stoker.model.jobs import WAITING, Job
from stoker.model.machines import Gpu, Machine
from stoker.model.placements import Placement
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.units import format_duration
from stoker.model.words import numbered
from stoker.model.workers import Worker
from stoker.scheduling.plans import Spot, Start

_BOOKED_PATIENCE_S = 10  # for a silent worker, while a gang's others hold room and do nothing
_DRIVER_IS_GONE = (
    "The driver's library cannot be loaded, though this machine had GPUs before. "
    "Reinstall the driver, or restart the daemon with the library on LD_LIBRARY_PATH."
)


def check_may_join(state: State, name: str, owner: str | None) -> None:
    """Refuses a token that would take over another's worker, and so be sent its jobs."""
    if owner != name and (state.lease(name) or (owner and state.lease(owner))):
        raise Forbidden("A pool's machine joins with its own token, and under its own name.")
    if owner != name and (name in state.hosts or owner in state.hosts):
        raise Forbidden("A worker that was added over SSH joins under its own token and name.")
    known = state.workers.get(name)
    if known and owner and known.owner != owner:
        raise Forbidden(
            f"The worker name {name!r} belongs to another token. Give this worker another --name, "
            f"or have an administrator run: stoker forget {name}"
        )


def check_is_no_copy(state: State, name: str, machine: Machine) -> None:
    """Refuses a clone of an absent worker.

    The original's jobs would otherwise run a second time.
    """
    known = state.workers.get(name)
    if known and known.jobs and machine.is_copy_of(known.machine):
        raise Refused(
            f"Its home is a copy of that of the worker {name}, which is away and may still be "
            f"running {numbered('job', sorted(known.jobs))}. Give this one another --name. If it "
            f"replaces that worker, have an administrator run: stoker forget {name}"
        )


def connect(
    state: State,
    name: str,
    machine: Machine,
    reports: Sequence[AttemptReport],
    owner: str | None = None,
) -> list[str]:
    """Applies a worker's first report on a new connection, which lists all of its attempts.

    Returns the attempts that it must stop, as their jobs now wait or run elsewhere.
    """
    check_may_join(state, name, owner)
    if name not in state.workers:
        worker = Worker(name=name, machine=machine, last_seen_at=state.now, owner=owner)
        state.workers[name] = state.changes.workers[name] = worker
    worker = state.workers[name]
    rebooted = machine.was_restarted_since(worker.machine)
    replaced = worker.machine.spool_id not in (None, machine.spool_id)
    replaced |= machine.is_copy_of(worker.machine)
    worker.connected, worker.lost, worker.lease = True, False, state.lease(name)
    worker.saved_at = worker.connected_at = state.now
    worker.leftovers = frozenset(attempt.id for attempt in reports)
    # After a restore, it may hold jobs whose ids would otherwise be given out again.
    state.last_job_id = max([state.last_job_id, *(one.job_id for one in reports)])
    # Those whose ids have been given out already are left to finish, like any unknown job.
    reports = [one for one in reports if one.may_be_of(state.jobs.get(one.job_id), state.now)]
    report(state, name, machine, reports)
    doubt = "was rebooted" if rebooted else "has no record of it" if replaced else None
    successors.void(state, worker.successors.values(), doubt)
    state.subscribe_queues(worker)
    known = {attempt.id for attempt in reports}
    for job, placement in [pair for pair in worker.live_placements() if pair[1].id not in known]:
        # An unknown attempt is simply sent again, unless it may have run. After a reboot any may
        # have, since the record of its start need not have reached the disk.
        gang = job.live_attempt.gang
        has_started = placement.pid if gang else job.live_attempt.started_at is not None
        if rebooted:
            _give_up(state, job, worker, "was rebooted")
        elif replaced or has_started or placement.id in worker.leftovers:
            _give_up(state, job, worker, "has no record of it", may_have_finished=True)
        elif gang:
            gang.nodes[placement.rank].done = 0
    for one in reports:
        _adopt_if_started_since_backup(state, worker, one)
    return _superseded(state, worker, reports)


def _adopt_if_started_since_backup(state: State, worker: Worker, report: AttemptReport) -> None:
    """Takes up a running job that a restored database has as waiting, so that no work is lost."""
    job = state.jobs.get(report.job_id)
    if not (job and job.state in WAITING and report.job_key and report.offer > job.offers):
        return
    if job.request.is_gang:  # Its other ranks may never report, so it starts afresh.
        return
    if report.started_ago_s is not None and _adopt(state, worker, job.id, report):
        state.record(
            state.job(job.id), f"found on {worker.name}, where it had started since the backup"
        )


def _adopt(state: State, worker: Worker, job_id: int, report: AttemptReport) -> bool:
    """False if its GPUs are not known."""
    by_uuid = {gpu.uuid: gpu for gpu in worker.machine.gpus}
    if report.gpu_uuids is None or not by_uuid.keys() >= set(report.gpu_uuids):
        return False
    job, gpus = state.take_one(job_id), tuple(by_uuid[uuid] for uuid in report.gpu_uuids)
    attempts.adopt(state, Start(job, (Spot(worker, gpus, report.vram_bytes),)), report)
    _apply(state, job, job.live_attempt.first, report)
    return True


def _hear_of_successor(state: State, worker: Worker, job: Job, report: AttemptReport) -> None:
    if report.phase is Phase.REFUSED:
        successors.void(state, [job])
    elif not _adopt(state, worker, job.id, report):  # Its GPUs have gone, or its record has.
        _adopt(state, worker, job.id, replace(report, gpu_uuids=()))


def _superseded(state: State, worker: Worker, reports: Sequence[AttemptReport]) -> list[str]:
    live = {placement.id for _, placement in worker.placements()}
    stale = [one for one in reports if one.id not in live and state.is_unfinished(one.job_id)]
    for attempt in stale:
        job = state.take_one(attempt.job_id)
        if job.offers < attempt.offer:  # A restored server would give that id out again.
            with state.editing(job):
                job.offers = attempt.offer
    return [attempt.id for attempt in stale]


def disconnect(state: State, name: str) -> None:
    """Marks a worker as out of touch. Its jobs are left alone, since they outlive it."""
    if name in state.workers:
        worker = state.workers[name]
        worker.connected = False
        metering.save_readings(state, worker)
        state.touch(worker)


def check_timeouts(state: State, lost_after_s: float, awake_s: float = math.inf) -> None:
    """Marks silent workers as lost. Silence counts only since the server started, or woke."""
    for worker in state.workers.values():
        if worker.set_aside_until and worker.set_aside_until <= state.now:
            worker.set_aside_until = None
            state.touch(worker)
        if worker.connected and not worker.is_heard(state.now):
            _note_silence(state, worker)
        silent_s = min(awake_s, state.now - max(worker.last_seen_at, state.loaded_at))
        worker.lost = not worker.connected and silent_s >= lost_after_s
        for job in () if worker.is_heard(state.now) else list(worker.jobs.values()):
            if _has_waited_enough(state, job, worker, silent_s, lost_after_s):
                _give_up(state, job, worker, f"was silent for {format_duration(silent_s)}")
    for job in list(state.gangs.values()):
        gang_ends.stop_if_due(state, job)
    start_failures.give_up_on_others(state)


def _has_waited_enough(
    state: State, job: Job, worker: Worker, silent_s: float, lost_after_s: float
) -> bool:
    """If all of a gang's workers are silent, the fault is more likely the server's network."""
    attempt = job.live_attempt
    if attempt.gang and attempt.gang.can_be_withdrawn:
        return worker.lost or silent_s >= _BOOKED_PATIENCE_S
    if not worker.lost or attempt.has_ended_on(attempt.on(worker.name)):
        return False
    if job.cancel_requested or job.spec.on_lost == "requeue":
        return True
    others = (state.workers[one.worker] for one in attempt.live_placements)
    is_missed = any(
        one.connected and one.connected_at <= state.now - lost_after_s for one in others
    )
    nodes = attempt.gang.nodes if attempt.gang else ()
    return is_missed or any(attempt.stop_cause or gang_ends.has_failed(node) for node in nodes)


def _note_silence(state: State, worker: Worker) -> None:
    if worker.saved_at < worker.last_seen_at:
        metering.save_readings(state, worker)
    # A worker of 0.1.0 does not say how often it reports.
    if worker.machine.sample_interval_s and not worker.overdue:
        worker.overdue = True
        state.touch(worker)


def forget(state: State, name: str) -> Worker:
    """Removes a worker that is gone for good. If it does come back, its jobs are stopped."""
    worker = state.worker(name)
    if worker.connected and name in state.hosts:
        raise Refused(f"The worker {name} is connected. Run: stoker worker remove {name}")
    if worker.connected:
        raise Refused(f"The worker {name} is connected. Drain it and stop it first.")
    if worker.lease:
        raise Refused(f"The worker {name} is a pool's, which will end its machine and forget it.")
    return remove_worker(state, worker, "was forgotten")


def remove_worker(state: State, worker: Worker, what: str) -> Worker:
    for job in list(worker.jobs.values()):
        _give_up(state, job, worker, what)
    successors.void(state, worker.successors.values(), what)
    state.chains.pop(worker.name, None)
    worker.forgotten = True
    state.touch(worker)
    state.changes.workers[worker.name] = state.workers.pop(worker.name)
    return worker


def _give_up(
    state: State, job: Job, worker: Worker, what: str, may_have_finished: bool | None = None
) -> None:
    reason = Reason(Code.WORKER_LOST, f"Was lost: its worker, {worker.name}, {what}.")
    outcome = Outcome(reason=reason, may_have_finished=may_have_finished)
    attempt = job.live_attempt
    if attempt.gang:
        gang_ends.lose(state, job, attempt.gang, attempt.on(worker.name), outcome)
    else:
        attempts.mark_ended(state, job, outcome, metering.last_sign(attempt, worker))


def report(
    state: State,
    name: str,
    machine: Machine,
    reports: Sequence[AttemptReport],
    declined: Collection[str] = (),
) -> None:
    """`reports` are in the order of starting, so a successor comes after the one it follows."""
    worker = state.workers[name]
    machine = apply_quarantine(state, worker, _keep_known_gpus(worker.machine, machine))
    if machine.lasting_part() != worker.machine.lasting_part():
        state.changes.workers[name] = worker
    worker.machine, worker.last_seen_at, worker.overdue = machine, state.now, False
    state.touch(worker)
    if any(job.pause for job in state.tenants.by_worker.get(name, {}).values()):
        state.planner.reconsider()
    live = {placement.id: (job, placement) for job, placement in worker.live_placements()}
    for attempt in reports:
        # Any other is a repeat of a result that was already accepted.
        if found := live.pop(attempt.id, None):
            _apply(state, *found, attempt)
        elif job := successors.pledged_job(worker, attempt.job_id, attempt.id):
            _hear_of_successor(state, worker, job, attempt)
    if declined:
        pledged = worker.successors.values()
        successors.void(state, (job for job in pledged if successors.offer_of(job) in declined))
    if metering.is_save_due(state, worker):
        metering.save_readings(state, worker)


def set_drained(
    state: State,
    name: str,
    gpu_label: str | None,
    drained: bool,
    only_drain: bool = False,
    reason: str | None = None,
) -> Worker:
    """Drains or opens a worker or a GPU.

    Opening also opens the GPUs that it covers and lifts their quarantine, unless `only_drain`.
    """
    worker = state.worker(name)
    if gpu_label is None:
        worker.draining = drained
        start_failures.clear(worker)
        named = set() if drained or only_drain else worker.drained_gpus | worker.quarantine.keys()
    else:
        named = find_gpus(worker, gpu_label)
    for key in named | ({""} if gpu_label is None else set()):
        if not drained:
            worker.drain_reasons.pop(key, None)
        elif reason:
            worker.drain_reasons[key] = reason
    if drained:
        worker.drained_gpus |= named
    else:
        worker.drained_gpus -= named
        lift_quarantine(worker, () if only_drain else named)
    state.touch(worker)
    state.changes.workers[name] = worker
    return worker


def find_gpus(worker: Worker, label: str) -> set[str]:
    gpus = worker.machine.gpus
    if found := {gpu.uuid for gpu in gpus if label in (gpu.label, str(gpu.index), gpu.uuid)}:
        return found
    others = numbered("GPU", [gpu.label for gpu in gpus]) if gpus else "none"
    raise NotFound(f"The worker {worker.name} has no GPU {label!r}. It has {others}.")


def _apply(state: State, job: Job, placement: Placement, report: AttemptReport) -> None:
    attempt, gang = job.live_attempt, job.live_attempt.gang
    if report.phase is Phase.REFUSED:
        if gang:
            gang_ends.refuse(state, job, gang, placement)
        else:
            attempts.withdraw(state, job)
        return
    metering.note_usage(state, attempt, placement.rank, report)
    placement.load, placement.has_old_supervisor = report.load, report.has_old_supervisor
    if report.started_ago_s is not None:
        _note_start(state, job, placement, report, state.now - report.started_ago_s)
    if job.spec.vram_auto and report.load:
        sizing.note_company(state, job)
    if report.pause and attempt.started_at is not None and not gang:
        pausing.hear(state, job, report.pause)
    if gang:
        _apply_to_gang(state, job, gang, placement, report)
    elif report.outcome is not None:
        attempts.mark_ended(state, job, report.outcome, _end_of(state, job, placement, report))
    elif report.has_succeeded:
        attempts.release(state, job)
    elif report.phase is Phase.STOPPING:
        attempts.mark_stopping(state, job)


def _apply_to_gang(
    state: State, job: Job, gang: Gang, placement: Placement, report: AttemptReport
) -> None:
    node = gang.nodes[placement.rank]
    node.done, node.unreached = report.step, report.unreached
    node.is_stopping = report.phase is Phase.STOPPING
    if report.outcome is not None:
        ended_at = _end_of(state, job, placement, report)
        gang_ends.end_rank(state, job, gang, placement, report.outcome, ended_at)
    elif node.is_stopping and all(one.is_stopping or one.outcome for one in gang.nodes):
        attempts.mark_stopping(state, job)
    else:
        gang_starts.advance(state, job, gang)


def _note_start(
    state: State, job: Job, placement: Placement, report: AttemptReport, at: float
) -> None:
    attempt = job.live_attempt
    if not report.preparing and not placement.launched:
        placement.launched = True
        if all(one.launched for one in attempt.placements):
            start_failures.note_launch(state, job)
    if attempt.started_at is None or (report.pid and not placement.pid):
        placement.pid, placement.enforcement = report.pid, report.enforcement
        state.changes.attempts[attempt.id] = attempt
    if attempt.started_at is None:
        attempts.mark_started(state, job, at)
    if report.steady and not placement.rank:
        clocks.agree_on_start(state, attempt, at)


def _end_of(state: State, job: Job, placement: Placement, report: AttemptReport) -> float:
    ended_at = state.now - (report.ended_ago_s or 0)
    if not metering.is_lost(report):
        return ended_at
    seen_at = metering.last_sign(job.live_attempt, state.workers[placement.worker])
    return seen_at if report.ended_ago_s is None else max(seen_at, ended_at)


def _keep_known_gpus(old: Machine, new: Machine) -> Machine:
    """Keeps the GPUs that a failing driver hides, as faulty ones."""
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
