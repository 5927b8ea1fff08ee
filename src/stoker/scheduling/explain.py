"""Why a job that is ready to start has not, worked out with the rules that would place it."""

from collections.abc import Collection, Sequence
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.machines import Gpu, describe_idleness
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Request
from stoker.model.statistics import THROTTLING
from stoker.model.units import GIB, format_duration, format_size
from stoker.model.words import count, numbered
from stoker.model.workers import Worker
from stoker.scheduling.admission import describe_gpus, describe_shortfall
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.matching import could_ever_fit, suitable
from stoker.scheduling.planner import Reservation
from stoker.scheduling.starvation.draining import within_reach

_MOST_WEIGHED = 16


def explain(
    request: Request, workers: Collection[Worker], reservations: Sequence[Reservation], now: float
) -> Reason:
    """`workers` listen to its queue, the emptiest first. `reservations` are other jobs'."""
    if not workers:
        return Reason(Code.NO_WORKER, "Waits for a worker; none listens to its queue yet.")
    large_enough = list(islice((w for w in workers if could_ever_fit(w, request)), _MOST_WEIGHED))
    if not large_enough:
        shortfall = describe_shortfall(request, workers)
        return Reason(Code.NO_WORKER, f"Waits for a worker that suits it.\n{shortfall}")
    nearest = max(map(Capacity.of, large_enough), key=lambda free: _nearness(free, request))
    return (
        _worker_is_closed(nearest.worker)
        or _gpus_are_short(nearest, request, now)
        or _cpus_or_memory_are_short(nearest, request)
        or _room_is_reserved(nearest.worker, reservations)
        or Reason(Code.BEHIND_OTHERS, "Waits behind other jobs, though there is room for it.")
    )


def _nearness(free: Capacity, request: Request) -> tuple[bool, bool, int]:
    return free.worker.accepts_jobs, free.fits(request), len(free.gpus_for(request))


def _worker_is_closed(worker: Worker) -> Reason | None:
    name = worker.name
    if not worker.connected:
        return Reason(Code.NO_WORKER, f"Waits for the worker {name}, which is not connected.")
    if worker.draining:
        return Reason(
            Code.NO_WORKER,
            f"Waits for the worker {name}, which is drained.\nOpen it with: stoker undrain {name}",
        )
    if worker.set_aside_until:
        return Reason(Code.UNHEALTHY, f"Waits for the worker {name}: {why_set_aside(worker)}")
    if worker.machine.problem:
        return Reason(Code.UNHEALTHY, f"Waits for the worker {name}: {worker.machine.problem}.")
    return None


def why_set_aside(worker: Worker) -> str:
    return (
        f"set aside for a while, as it keeps failing to start jobs. {worker.start_error} "
        f"Once that is mended: stoker undrain {worker.name}"
    )


def _gpus_are_short(free: Capacity, request: Request, now: float) -> Reason | None:
    worker = free.worker
    ready = {gpu.uuid for gpu in free.gpus_for(request)}
    if len(ready) >= request.gpus:
        return None
    if worker.machine.driver_problem:
        return Reason(
            Code.UNHEALTHY,
            f"Waits for {describe_gpus(request)}; the GPU driver on {worker.name} is failing.\n"
            f"  {worker.machine.driver_problem}\n"
            "It starts once the driver works. To run without a GPU, submit with -G 0.",
        )
    gpus = suitable(worker.machine.gpus, request)
    verbs = ("has room", "have room") if request.vram_bytes else ("is free", "are free")
    free_now = f"{len(ready) or 'none'} {verbs[len(ready) > 1]}"
    lines = [f"Waits for {describe_gpus(request)}; {free_now} on {worker.name}."]
    for gpu in gpus:
        if gpu.uuid not in ready:
            facts = _describe_room(free, gpu, request) + describe_holders(worker, gpu, now)
            lines.append(f"  GPU {gpu.label}  {'; '.join(facts)}")
    lines += _suggest_sharing(free, request)
    return Reason(_main_obstacle(worker, gpus, len(ready), request), "\n".join(lines))


def _describe_room(free: Capacity, gpu: Gpu, request: Request) -> list[str]:
    if not request.vram_bytes or gpu.problem:
        return []
    if gpu.unshareable:
        return [f"cannot be shared, as {gpu.unshareable}"]
    return [f"{format_size(free.room.get(gpu.uuid, 0))} left to book"]


def _suggest_sharing(free: Capacity, request: Request) -> list[str]:
    if request.vram_bytes:
        return []
    roomiest = sorted(
        suitable(free.worker.machine.gpus, request), key=lambda g: -free.room.get(g.uuid, 0)
    )
    chosen = roomiest[: request.gpus]
    gib = min(free.room.get(gpu.uuid, 0) for gpu in chosen) // GIB
    labels = numbered("GPU", sorted(gpu.label for gpu in chosen))
    return [f"With --vram {gib}G it would fit now on {labels}."] if gib else []


def _main_obstacle(worker: Worker, gpus: list[Gpu], ready: int, request: Request) -> Code:
    healthy = [gpu for gpu in gpus if not gpu.problem]
    if len(healthy) < request.gpus:
        return Code.UNHEALTHY
    undrained = [gpu for gpu in healthy if gpu.uuid not in worker.drained_gpus]
    if len(undrained) < request.gpus:
        return Code.NO_WORKER
    if request.vram_bytes:
        return Code.VRAM
    only_outside = sum(bool(gpu.outside) and not worker.jobs_on(gpu.uuid) for gpu in undrained)
    would_start_without_them = ready + only_outside >= request.gpus
    cannot_start_with_them = len(within_reach(worker, request)) < request.gpus
    if would_start_without_them or cannot_start_with_them:
        return Code.OUTSIDE_PROCESS
    return Code.GPUS_BUSY


def describe_holders(worker: Worker, gpu: Gpu, now: float) -> list[str]:
    """Everyone who is on this GPU, and anything that keeps a job off it or slows one down."""
    holders = [f"faulty: {gpu.problem}"] if gpu.problem else []
    holders += [_describe_job(job, gpu, now) for job in worker.jobs_on(gpu.uuid)]
    holders += [f"job {job_id}, which was not given this GPU" for job_id in gpu.strays]
    holders += [neighbour.describe() for neighbour in gpu.neighbours]
    if gpu.outside:
        holders.append(gpu.outside.describe())
    holders += [f"tolerated: {process.describe()}" for process in gpu.tolerated]
    if gpu.figures and worker.machine.kind and worker.machine.kind.by_role(gpu.figures, THROTTLING):
        holders.append("throttled by heat or power")
    if gpu.promised_to:
        holders.append(f"left for {gpu.promised_to}'s other Stoker, whose turn it is")
    if gpu.uuid in worker.drained_gpus:
        holders.append(f"drained (stoker undrain {worker.name}:{gpu.label})")
    return holders


def _describe_job(job: Job, gpu: Gpu, now: float) -> str:
    attempt, limit = job.live_attempt, job.spec.time_limit_s
    text = f"job {job.id} ({job.spec.name})"
    if attempt.vram_bytes:
        used = attempt.vram_used_on(gpu.uuid)
        text += "," if used is None else f", {format_size(used)} of"
        text += f" {format_size(attempt.vram_bytes)} booked"
    text += describe_idleness(attempt.load.idle_s if attempt.load else None)
    age = now - (attempt.started_at or attempt.assigned_at)
    if limit is None:
        return f"{text}, running for {format_duration(age)}"
    return f"{text}, {format_duration(limit - age)} left of its limit"


def _cpus_or_memory_are_short(free: Capacity, request: Request) -> Reason | None:
    worker = free.worker
    if not free.has_cpus_for(request):
        code, needed = Code.CPUS, count(request.booked_millicpus / 1000, "CPU")
        left = f"{free.millicpus / 1000:g} of {worker.machine.cpus:g}"
        holders = [job.id for job in worker.jobs.values() if job.request.booked_millicpus]
    elif not free.has_memory_for(request):
        code, needed = Code.MEMORY, f"{format_size(request.booked_memory_bytes)} of memory"
        left = f"{format_size(free.memory_bytes)} of {format_size(worker.machine.memory_bytes)}"
        holders = [job.id for job in worker.jobs.values() if job.request.booked_memory_bytes]
    else:
        return None
    return Reason(
        code,
        f"Waits for {needed}; {left} free on {worker.name}.\n"
        f"  The rest is booked by {numbered('job', sorted(holders))}.",
    )


def _room_is_reserved(worker: Worker, reservations: Sequence[Reservation]) -> Reason | None:
    for reservation in reservations:
        if reservation.worker is worker:
            job = reservation.job
            labels = [gpu.label for gpu in reservation.gpus]
            what = numbered("GPU", labels) if labels else "room"
            return Reason(
                Code.RESERVED,
                f"Waits behind job {job.id} ({job.spec.name}), which has {what} on {worker.name} "
                "reserved.\n  That job has been passed over long enough, so it starts first.",
            )
    return None
