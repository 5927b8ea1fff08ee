"""Every figure of one moment, for the history and for Prometheus alike."""

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import lru_cache

from stoker.engine.state import State
from stoker.engine.tally import Tally
from stoker.metrics.history import Series
from stoker.model import statistics
from stoker.model.jobs import Job
from stoker.model.machines import Gpu, Machine
from stoker.model.placements import Placement
from stoker.model.statistics import HOST_STATISTICS, Statistic
from stoker.model.totals import known, total_load
from stoker.model.usage import Load
from stoker.model.workers import Worker

Described = Iterator[tuple[Statistic, float | None]]

_TOTAL_WORKERS = Statistic("total_workers", "workers")
_BUSY_WORKERS = Statistic("busy_workers", "workers")
_MACHINES = Statistic("machines", "machines")
_BUSY_MACHINES = Statistic("busy_machines", "machines")
_QUEUED = Statistic("queued", "jobs")
_MEAN_WAIT = Statistic("mean_wait", "s")
_GPU_UTIL = Statistic("gpu_util", "%", 100, statistics.UTILISATION)
_VRAM = Statistic("vram", "bytes", None, statistics.MEMORY)
_POWER = Statistic("power", "W", None, statistics.POWER)
_SM_ACTIVITY = Statistic("sm_activity", "%", 100, statistics.SM_ACTIVITY)
_TENSOR_ACTIVITY = Statistic("tensor_activity", "%", 100, statistics.TENSOR_ACTIVITY)
_CPUS = Statistic("cpus", "cores")
_MEMORY = Statistic("memory", "bytes")
_BY_RANK = {_GPU_UTIL.name, _VRAM.name, _CPUS.name, _MEMORY.name}


def samples(state: State) -> Iterator[tuple[Series, float]]:
    """Every known figure of the queues, the pools and the workers that are heard.

    The state may change between one sample and the next.
    """
    for scope, subject, described in _subjects(state):
        for statistic, value in list(described):
            if value is not None and statistic.recorded:
                yield Series(scope, subject, statistic), value


def gpu_figures(machine: Machine, gpu: Gpu) -> Described:
    for statistic in machine.kind.statistics if machine.kind else ():
        if statistic.role == statistics.MEMORY:
            statistic = _up_to(statistic, gpu.vram_total_bytes)
        yield statistic, gpu.figures.get(statistic.name)


def host_figures(machine: Machine) -> Described:
    for statistic in HOST_STATISTICS:
        yield statistic, machine.figures.get(statistic.name)
    utils = known(gpu.util for gpu in machine.gpus)
    yield _GPU_UTIL, sum(utils) / len(utils) if utils else None
    used = known(gpu.vram_used_bytes for gpu in machine.gpus)
    total = sum(gpu.vram_total_bytes or 0 for gpu in machine.gpus)
    yield _up_to(_VRAM, total or None), sum(used) if used else None


def job_figures(job: Job, placement: Placement, load: Load | None, nodes: int = 1) -> Described:
    """A running job's load on so many nodes.

    Its VRAM is that on its fullest GPU, since a booking applies to each.
    """
    if load:
        cpus, memory = job.request.cpus, job.request.memory_bytes
        most = placement.vram_bytes or placement.card_bytes
        yield _GPU_UTIL, load.gpu_util
        yield _up_to(_VRAM, most), max(known(load.vram_bytes), default=None)
        yield _up_to(_CPUS, cpus and cpus * nodes), load.cpus
        yield _up_to(_MEMORY, memory and memory * nodes), load.memory_bytes
        yield _POWER, load.power_w
        yield _SM_ACTIVITY, load.sm_activity
        yield _TENSOR_ACTIVITY, load.tensor_activity


def job_history_figures(job: Job, heard: Container[str]) -> Described:
    """Adds each GPU of a job that has several, as in `gpu_util:3`, or each rank: `gpu_util@1`."""
    if job.attempt and job.attempt.gang:
        yield from _gang_figures(job, [p for p in job.attempt.holders if p.worker in heard])
    elif job.attempt:
        yield from job_figures(job, job.attempt.first, job.attempt.first.load)
        yield from _each_gpu(job.attempt.first)


def _gang_figures(job: Job, placements: list[Placement]) -> Described:
    if loads := [one.load for one in placements if one.load]:
        yield from job_figures(job, placements[0], total_load(loads), job.request.node_count)
    for placement in placements:
        for statistic, value in job_figures(job, placement, placement.load):
            if statistic.name in _BY_RANK:
                yield _of_a_part(statistic, f"@{placement.rank}", statistic.maximum), value


def _each_gpu(placement: Placement) -> Described:
    if (load := placement.load) and len(indices := placement.gpu_indices) > 1:
        most = placement.vram_bytes or placement.card_bytes
        # MIG slices of one card share its index.
        labels = indices if len(set(indices)) == len(indices) else range(len(indices))
        for label, util, size in zip(labels, load.gpu_utils, load.vram_bytes, strict=False):
            yield _of_a_part(_GPU_UTIL, f":{label}", 100), util
            yield _of_a_part(_VRAM, f":{label}", most), size


def speaks_for(worker: Worker, job: Job, heard: Container[str]) -> bool:
    """So that a gang is sampled once, and not once on each of its workers."""
    measured = (one.worker for one in job.live_attempt.holders if one.load and one.worker in heard)
    return next(measured, None) == worker.name


class Heard:
    """The names of the workers whose readings are current."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __contains__(self, name: object) -> bool:
        worker = self._state.workers.get(str(name))
        return bool(worker and worker.is_heard(self._state.now))


def present_figures(state: State, scope: str, subject: str) -> dict[str, float | None]:
    """One subject's figures now, by name. There are none if its worker is silent."""
    found = (described for *key, described in _subjects(state, scope) if key == [scope, subject])
    return {statistic.name: value for statistic, value in next(found, ())}


def _subjects(state: State, only: str | None = None) -> Iterator[tuple[str, str, Described]]:
    """With `only`, the GPUs and the jobs are left out unless they are of that scope."""
    workers = [worker for worker in state.workers.values() if worker.is_heard(state.now)]
    heard = Heard(state)
    yield "cluster", "", _cluster_figures(state, workers)
    for queue in state.open_queues():
        # By id, so that its history follows it through a rename.
        yield "queue", str(queue.id), _queue_figures(state.tallies[queue.id], state.now)
    for pool_id, fleet in list(state.fleets.items()):
        busy = sum(bool(w.jobs) for w in workers if w.lease and w.lease.pool_id == pool_id)
        yield "pool", str(pool_id), iter([(_MACHINES, len(fleet.leases)), (_BUSY_MACHINES, busy)])
    for worker in workers:
        yield "worker", worker.name, host_figures(worker.machine)
        for gpu in worker.machine.gpus if only in (None, "gpu") else ():
            yield "gpu", f"{worker.name}:{gpu.label}", gpu_figures(worker.machine, gpu)
        jobs = worker.jobs.values() if only in (None, "job") else ()
        for job in [job for job in jobs if speaks_for(worker, job, heard)]:
            yield "job", str(job.id), job_history_figures(job, heard)


def _cluster_figures(state: State, workers: list[Worker]) -> Described:
    yield _TOTAL_WORKERS, sum(worker.connected for worker in state.workers.values())
    yield _BUSY_WORKERS, sum(bool(worker.jobs) for worker in workers)
    yield from _queue_figures(sum(state.tallies.values(), Tally()), state.now)


def _queue_figures(tally: Tally, now: float) -> Described:
    yield _QUEUED, tally.queued
    yield _MEAN_WAIT, tally.mean_wait_s(now)


@lru_cache(maxsize=4096)
def _up_to(statistic: Statistic, maximum: float | None) -> Statistic:
    return replace(statistic, maximum=maximum)


@lru_cache(maxsize=4096)
def _of_a_part(statistic: Statistic, ending: str, maximum: float | None) -> Statistic:
    return Statistic(statistic.name + ending, statistic.unit, maximum)
