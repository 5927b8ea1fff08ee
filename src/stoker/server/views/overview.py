"""Every GPU in brief, with the totals and the problems."""

from collections.abc import Iterator

from stoker.engine.state import State
from stoker.engine.tally import Tally
from stoker.model.machines import Gpu
from stoker.model.reservations import Reservation
from stoker.model.units import format_duration
from stoker.model.words import count, natural
from stoker.model.workers import Worker
from stoker.protocol.views import HolderView, MachineView, ProblemView, TileView
from stoker.scheduling.calendar import Calendar
from stoker.server.views.gpus import (
    gpu_state,
    idle_s,
    others_on,
    worker_problem,
    worker_state,
)
from stoker.server.views.pools import pool_problem

_IDLE_S = 60  # A shorter pause is a checkpoint or an evaluation, and no news.


def summary(state: State) -> dict[str, object]:
    """All of an `OverviewView` but its workers."""
    tally = sum(state.tallies.values(), Tally())
    return {
        "running": tally.running,
        "paused": tally.paused,
        "queued": tally.queued,
        "held": tally.held,
        "mean_wait_s": tally.mean_wait_s(state.now),
        "problems": list(_problems(state)),
    }


def machine_views(state: State) -> Iterator[MachineView]:
    """By name, with those in trouble first."""
    now, calendar = state.now, state.calendar
    workers = sorted(state.workers.values(), key=lambda w: (_is_sound(w, now), natural(w.name)))
    return (_machine(worker, now, calendar) for worker in workers)


def _is_sound(worker: Worker, now: float) -> bool:
    return worker.is_heard(now) and not any(gpu.problem for gpu in worker.machine.gpus)


def _problems(state: State) -> Iterator[ProblemView]:
    for name, worker in sorted(state.workers.items(), key=lambda item: natural(item[0])):
        if not worker.is_heard(state.now):
            silence = format_duration(state.now - worker.last_seen_at)
            what = "Silent" if worker.connected else "Unreachable"
            message = f"{what} for {silence}, with {count(len(worker.jobs), 'job')}."
            yield ProblemView(kind="worker", name=name, message=message)
        elif problem := worker_problem(worker):
            yield ProblemView(kind="worker", name=name, message=problem)
    for fleet in state.fleets.values():
        if problem := pool_problem(fleet, state.now):
            yield ProblemView(kind="pool", name=fleet.pool.name, message=problem)
    for queue in state.open_queues():
        if (queued := state.tallies[queue.id].queued) and (
            queue.paused or not any(state.possible_workers(queue.id))
        ):
            cause = "it is paused" if queue.paused else "no worker listens to it"
            yield ProblemView(
                kind="queue",
                name=queue.name,
                message=f"{count(queued, 'job')} queued, and {cause}.",
            )


def _machine(worker: Worker, now: float, calendar: Calendar) -> MachineView:
    is_heard = worker.is_heard(now)
    return MachineView(
        name=worker.name,
        state=worker_state(worker),
        silent_s=worker.silent_s(now),
        problem=worker_problem(worker),
        jobs=len(worker.jobs),
        gpus=[
            _tile(worker, gpu, is_heard, calendar.holder_of(gpu.uuid))
            for gpu in worker.machine.gpus
        ],
    )


def _tile(worker: Worker, gpu: Gpu, is_heard: bool, reserved: Reservation | None) -> TileView:
    state, idle = gpu_state(worker, gpu), idle_s(worker, gpu) or 0
    is_idle = is_heard and idle >= _IDLE_S and state in ("busy", "outside")
    return TileView(
        label=gpu.label,
        model=gpu.model,
        state="unknown" if not is_heard else "idle" if is_idle and state == "busy" else state,
        drained=worker.draining or gpu.uuid in worker.drained_gpus,
        reservation=reserved.name if reserved else None,
        problem=gpu.problem,
        util=gpu.util if is_heard else None,
        vram_total_bytes=gpu.vram_total_bytes,
        vram_used_bytes=gpu.vram_used_bytes if is_heard else None,
        idle_s=idle if is_idle else None,
        holders=list(_holders(worker, gpu, is_heard)),
        paused=[
            HolderView(job=job.id, name=job.name, user=job.user, pid=None, vram_bytes=None)
            for job in worker.paused_on(gpu.uuid)
        ],
    )


def _holders(worker: Worker, gpu: Gpu, is_heard: bool) -> Iterator[HolderView]:
    strays = [worker.jobs[job_id] for job_id in gpu.strays if job_id in worker.jobs]
    for job in [*worker.jobs_on(gpu.uuid), *strays]:
        used = job.live_attempt.on(worker.name).vram_used_on(gpu.uuid) if is_heard else None
        yield HolderView(job=job.id, name=job.name, user=job.user, pid=None, vram_bytes=used)
    for other in others_on(gpu) if is_heard else ():
        name = other.command or ("a process" if other.pid else "an unlisted process")
        yield HolderView(
            job=None, name=name, user=other.user, pid=other.pid, vram_bytes=other.vram_bytes
        )
