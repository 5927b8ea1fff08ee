"""Workers and GPUs as the API shows them."""

from typing import Literal

from stoker.engine.state import State
from stoker.model import statistics
from stoker.model.attempts import Attempt
from stoker.model.machines import IDLE_WORTH_SAYING_S, Gpu, OutsideProcess
from stoker.model.placements import Placement
from stoker.model.statistics import Statistic
from stoker.model.words import listing
from stoker.model.workers import Worker
from stoker.protocol.views import (
    FigureView,
    GpuView,
    JobGpuView,
    OutsideView,
    StatisticView,
    WorkerView,
)
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.explain import describe_holders, why_set_aside
from stoker.server.monitoring.figures import Described, gpu_figures, host_figures
from stoker.server.views.jobs import current_load, timestamp


def worker_view(state: State, worker: Worker) -> WorkerView:
    machine = worker.machine
    return WorkerView(
        name=worker.name,
        state=worker_state(worker),
        drained=worker.draining,
        drain_reason=worker.drain_reasons.get(""),
        queues=[state.queues[queue_id].name for queue_id in worker.listens],
        labels=machine.labels,
        container_engine=machine.container_engine,
        pool=state.pools[worker.lease.pool_id].name if worker.lease else None,
        ssh=state.hosts[worker.name].target if worker.name in state.hosts else None,
        problem=worker_problem(worker),
        silent_s=worker.silent_s(state.now),
        jobs=sorted(worker.jobs),
        last_seen_at=timestamp(worker.last_seen_at),
        device_kind=machine.kind.name if machine.kind else None,
        gpu_models=[gpu.model for gpu in machine.gpus],
        driver_version=machine.driver_version,
        simulated=machine.simulated,
        restriction=machine.restriction,
        cpus=machine.cpus,
        memory_bytes=machine.memory_bytes,
        enforcement=machine.enforcement,
        figures=_figure_views(host_figures(machine), worker.is_heard(state.now)),
    )


def worker_state(worker: Worker) -> Literal["online", "draining", "unreachable"]:
    if not worker.connected:
        return "unreachable"
    is_ending = worker.lease and worker.lease.cause
    return "draining" if worker.draining or worker.set_aside_until or is_ending else "online"


def worker_problem(worker: Worker) -> str | None:
    machine = worker.machine
    if worker.tunnel_problem and not worker.connected:
        return worker.tunnel_problem
    if worker.set_aside_until:
        return why_set_aside(worker)
    faults = [f"GPU {gpu.label}: {gpu.problem}" for gpu in machine.gpus if gpu.problem]
    deaf = None if worker.listens else f"none of its queues exists: {listing(machine.queues)}"
    return machine.problem or machine.driver_problem or "; ".join(faults) or deaf


def gpu_views(state: State, worker: Worker) -> list[GpuView]:
    room = Capacity.of(worker).room
    return [_gpu_view(state, worker, gpu, room.get(gpu.uuid, 0)) for gpu in worker.machine.gpus]


def job_gpu_views(state: State, attempt: Attempt) -> list[JobGpuView]:
    return [
        _job_gpu_view(state, placement, gpu)
        for placement in attempt.holders
        for gpu in state.workers[placement.worker].machine.gpus
        if gpu.uuid in placement.gpu_uuids and not placement.is_away
    ]


def _job_gpu_view(state: State, placement: Placement, gpu: Gpu) -> JobGpuView:
    worker, load = state.workers[placement.worker], current_load(state, placement)
    figures = _figure_views(gpu_figures(worker.machine, gpu), worker.is_heard(state.now))
    by_role = {figure["role"]: figure["value"] for figure in figures}
    throttled = by_role.get(statistics.THROTTLING)
    has_others = len(worker.jobs_on(gpu.uuid)) > 1 or bool(gpu.strays or others_on(gpu))
    return JobGpuView(
        worker=worker.name,
        label=gpu.label,
        model=gpu.model,
        util=dict(zip(placement.gpu_uuids, load.gpu_utils, strict=False)).get(gpu.uuid),
        vram_bytes=dict(zip(placement.gpu_uuids, load.vram_bytes, strict=False)).get(gpu.uuid),
        vram_total_bytes=gpu.vram_total_bytes,
        is_shared=has_others or gpu.mig_slice is not None,
        sm_activity=by_role.get(statistics.SM_ACTIVITY),
        tensor_activity=by_role.get(statistics.TENSOR_ACTIVITY),
        power_w=by_role.get(statistics.POWER),
        temperature_c=by_role.get(statistics.TEMPERATURE),
        throttled=None if throttled is None else bool(throttled),
    )


def gpu_state(worker: Worker, gpu: Gpu) -> Literal["free", "busy", "outside", "drained", "faulty"]:
    if gpu.problem:
        return "faulty"
    if worker.jobs_on(gpu.uuid) or gpu.strays:
        return "busy"
    if worker.draining or gpu.uuid in worker.drained_gpus:
        return "drained"
    return "free" if gpu.available else "outside"


def statistic_view(statistic: Statistic) -> StatisticView:
    return StatisticView(
        name=statistic.name, unit=statistic.unit, maximum=statistic.maximum, role=statistic.role
    )


def _gpu_view(state: State, worker: Worker, gpu: Gpu, room: int) -> GpuView:
    is_heard = worker.is_heard(state.now)
    figures = _figure_views(gpu_figures(worker.machine, gpu), is_heard)
    by_role = {figure["role"]: figure["value"] for figure in figures}
    throttled = by_role.get(statistics.THROTTLING)
    reserved = state.calendar.holder_of(gpu.uuid)
    return GpuView(
        worker=worker.name,
        index=gpu.index,
        mig_slice=gpu.mig_slice,
        uuid=gpu.uuid,
        model=gpu.model,
        simulated=worker.machine.simulated,
        state=gpu_state(worker, gpu),
        problem=gpu.problem,
        drained=gpu.uuid in worker.drained_gpus,
        reservation=reserved.name if reserved else None,
        vram_total_bytes=gpu.vram_total_bytes,
        vram_used_bytes=gpu.vram_used_bytes if is_heard else None,
        vram_bookable_bytes=room,
        unshareable=gpu.unshareable,
        util=gpu.util if is_heard else None,
        temperature_c=by_role.get(statistics.TEMPERATURE),
        power_w=by_role.get(statistics.POWER),
        throttled=None if throttled is None else bool(throttled),
        idle_s=idle_s(worker, gpu) if is_heard else None,
        jobs=sorted([*(job.id for job in worker.jobs_on(gpu.uuid)), *gpu.strays]),
        idle_jobs=[
            job.id
            for job, placement in worker.placements_on(gpu.uuid)
            if (placement.idle_s_on(gpu.uuid) or 0) >= IDLE_WORTH_SAYING_S
        ],
        paused_jobs=sorted(job.id for job in worker.paused_on(gpu.uuid)),
        stray_jobs=list(gpu.strays),
        outside=[_outside_view(process) for process in others_on(gpu)],
        holders=describe_holders(worker, gpu, state.now)
        + ([f"reserved for {reserved.holder} ({reserved.name})"] if reserved else []),
        restriction=worker.machine.restriction,
        figures=figures,
    )


def _figure_views(figures: Described, is_heard: bool) -> list[FigureView]:
    return [
        FigureView(**statistic_view(statistic), value=value if is_heard else None)
        for statistic, value in figures
    ]


def idle_s(worker: Worker, gpu: Gpu) -> float | None:
    """For how long everyone who holds it has left it idle."""
    times = [placement.idle_s_on(gpu.uuid) for _, placement in worker.placements_on(gpu.uuid)]
    times += [process.idle_s for process in others_on(gpu)]
    known = [time for time in times if time is not None]
    return min(known) if known and len(known) == len(times) else None


def others_on(gpu: Gpu) -> list[OutsideProcess]:
    neighbours = [
        OutsideProcess(pid=n.pid, user=n.user, command=f"stoker: {n.what}", vram_bytes=n.vram_bytes)
        for n in gpu.neighbours
    ]
    return [*(gpu.outside.processes if gpu.outside else gpu.tolerated), *neighbours]


def _outside_view(process: OutsideProcess) -> OutsideView:
    return OutsideView(
        pid=process.pid,
        user=process.user,
        command=process.command,
        vram_bytes=process.vram_bytes,
        util=process.util,
        idle_s=process.idle_s,
    )
