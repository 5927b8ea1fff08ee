"""Putting into words the obstacle that keeps a ready job off its queue's workers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.machines import Gpu, describe_idleness
from stoker.model.placements import Placement
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Request
from stoker.model.statistics import THROTTLING
from stoker.model.units import GIB, format_duration, format_size
from stoker.model.words import count, numbered
from stoker.model.workers import Closure, Worker
from stoker.scheduling.admission import describe_gpus, describe_shortfall
from stoker.scheduling.capacity import Capacity, may_fit
from stoker.scheduling.listeners import Listeners
from stoker.scheduling.matching import suitable, within_reach
from stoker.scheduling.rules import Obstacle
from stoker.scheduling.starvation.earmarks import Earmark

BEHIND_OTHERS = Reason(Code.BEHIND_OTHERS, "Waits behind other jobs, though there is room for it.")
_MOST_COMPARED = 16  # workers, in looking for the one that comes nearest


def explain(
    request: Request, listeners: Listeners, earmarks: Sequence[Earmark], now: float
) -> Reason:
    """Why the request is on none of the workers. Pass only the earmarks of other jobs."""
    if not listeners.by_name:
        return Reason(Code.NO_WORKER, "Waits for a worker; none listens to its queue yet.")
    reserved = None
    for free in may_fit(listeners.candidates(request), request):
        if free.fits(request):
            if not (earmark := earmark_in_the_way(free.worker, request, earmarks)):
                return BEHIND_OTHERS
            reserved = reserved or room_is_reserved(earmark)
    return reserved or _explain_nearest(request, listeners, now)


def earmark_in_the_way(
    worker: Worker, request: Request, earmarks: Sequence[Earmark]
) -> Earmark | None:
    free = Capacity.of(worker)
    for earmark in earmarks:
        if earmark.worker is worker:
            earmark.take_from(free)
            if not free.fits(request):
                return earmark
    return None


def _explain_nearest(request: Request, listeners: Listeners, now: float) -> Reason:
    """The obstacle on the worker that comes nearest to having room."""
    large_enough = list(islice(listeners.large_enough(request), _MOST_COMPARED))
    if not large_enough:
        return none_suits(request, listeners)
    nearest = max(large_enough, key=lambda free: (free.is_open, len(free.gpus_for(request))))
    return explain_on(nearest.worker, request, now)


def none_suits(request: Request, listeners: Listeners) -> Reason:
    shortfall = describe_shortfall(request, [c.worker for c in listeners.by_name.values()])
    what = "enough workers that suit" if request.is_gang else "a worker that suits"
    return Reason(Code.NO_WORKER, f"Waits for {what} it.\n{shortfall}")


def explain_on(worker: Worker, request: Request, now: float) -> Reason:
    free = Capacity.of(worker)
    match free.obstacle(request):
        case Obstacle.CLOSED:
            return _worker_is_closed(free.worker)
        case Obstacle.GPUS:
            return _gpus_are_short(free, request, now)
        case Obstacle.CPUS:
            return _cpus_are_short(free, request)
        case Obstacle.MEMORY:
            return _memory_is_short(free, request)
    return BEHIND_OTHERS  # The worker has changed since `listeners` was made.


def _worker_is_closed(worker: Worker) -> Reason:
    head = f"Waits for the worker {worker.name}"
    match worker.closure:
        case Closure.ENDING:
            cause = (worker.lease and worker.lease.cause) or "its time is nearly up"
            return Reason(
                Code.NO_WORKER, f"Waits for another worker; {worker.name} is ending, as {cause}."
            )
        case Closure.SILENT:
            return Reason(Code.NO_WORKER, f"{head}, which has fallen silent.")
        case Closure.DRAINED:
            advice = f"Open it with: stoker undrain {worker.name}"
            return Reason(Code.NO_WORKER, f"{head}, which is {worker.describe_drain()}.\n{advice}")
        case Closure.SET_ASIDE:
            return Reason(Code.UNHEALTHY, f"{head}: {why_set_aside(worker)}")
        case Closure.BROKEN:
            return Reason(Code.UNHEALTHY, f"{head}: {worker.machine.problem}.")
        case Closure.JOINING:
            return Reason(Code.MACHINE_STARTING, f"{head}, which is just joining its pool.")
    return Reason(Code.NO_WORKER, f"{head}, which is not connected.")


def why_set_aside(worker: Worker) -> str:
    return (
        f"set aside for a while, as it keeps failing to start jobs. {worker.start_error} "
        f"Once that is mended: stoker undrain {worker.name}"
    )


def _gpus_are_short(free: Capacity, request: Request, now: float) -> Reason:
    worker = free.worker
    ready = {gpu.uuid for gpu in free.gpus_for(request)}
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
    return Reason(_code_for_gpus(worker, gpus, len(ready), request), "\n".join(lines))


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
    gib = min((free.room.get(gpu.uuid, 0) for gpu in chosen), default=0) // GIB
    if not gib or not free.fits(replace(request, vram_bytes=gib * GIB)):
        return []
    labels = numbered("GPU", sorted(gpu.label for gpu in chosen))
    return [f"With --vram {gib}G it would fit now on {labels}."]


def _code_for_gpus(worker: Worker, gpus: list[Gpu], ready: int, request: Request) -> Code:
    """The main cause of a shortage, given the GPUs that suit and how many of them are free."""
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
    holders += [_describe_job(job, one, gpu, now) for job, one in worker.placements_on(gpu.uuid)]
    holders += [f"job {job.id} ({job.name}), paused" for job in worker.paused_on(gpu.uuid)]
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
        holders.append(
            f"{worker.describe_drain(gpu.uuid)} (stoker undrain {worker.name}:{gpu.label})"
        )
    return holders


def _describe_job(job: Job, placement: Placement, gpu: Gpu, now: float) -> str:
    attempt, limit = job.live_attempt, job.spec.time_limit_s
    text = f"job {job.id} ({job.name})"
    if placement.vram_bytes:
        used = placement.vram_used_on(gpu.uuid)
        text += "," if used is None else f", {format_size(used)} of"
        text += f" {format_size(placement.vram_bytes)} booked"
    text += describe_idleness(placement.load.idle_s if placement.load else None)
    age = now - attempt.assigned_at if attempt.started_at is None else attempt.ran_s(now)
    if limit is None:
        return f"{text}, running for {format_duration(age)}"
    return f"{text}, {format_duration(limit - age)} left of its limit"


def _cpus_are_short(free: Capacity, request: Request) -> Reason:
    worker, needed = free.worker, count(request.booked_millicpus / 1000, "CPU")
    left = f"{free.millicpus / 1000:g} of {worker.machine.cpus:g}"
    holders = [job.id for job, placement in worker.placements() if placement.holding.millicpus]
    return Reason(Code.CPUS, _describe_shortage(worker, needed, left, holders))


def _memory_is_short(free: Capacity, request: Request) -> Reason:
    worker, needed = free.worker, f"{format_size(request.booked_memory_bytes)} of memory"
    left = f"{format_size(free.memory_bytes)} of {format_size(worker.machine.memory_bytes)}"
    holders = [job.id for job, placement in worker.placements() if placement.holding.memory_bytes]
    return Reason(Code.MEMORY, _describe_shortage(worker, needed, left, holders))


def _describe_shortage(worker: Worker, needed: str, left: str, holders: list[int]) -> str:
    return (
        f"Waits for {needed}; {left} free on {worker.name}.\n"
        f"  The rest is booked by {numbered('job', sorted(holders))}."
    )


def room_is_reserved(earmark: Earmark) -> Reason:
    labels = [gpu.label for gpu in earmark.gpus]
    what = numbered("GPU", labels) if labels else "room"
    return reserved_for(earmark.job, f"{what} on {earmark.worker.name}", earmark.is_promise)


def reserved_for(job: Job, what: str, is_promise: bool = False) -> Reason:
    """The reason of a job that is kept waiting by what is earmarked for `job`."""
    cause = (
        "Others are giving way to it" if is_promise else "That job has been passed over long enough"
    )
    return Reason(
        Code.RESERVED,
        f"Waits behind job {job.id} ({job.name}), which has {what} reserved.\n"
        f"  {cause}, so it starts first.",
    )
