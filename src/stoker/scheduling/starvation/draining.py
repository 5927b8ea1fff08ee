"""What it would cost to clear a worker for a job that others keep passing."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.matching import is_allowed, suitable

_MILLICPUS, _MEMORY = attrgetter("booked_millicpus"), attrgetter("booked_memory_bytes")


class _Tenants(NamedTuple):
    jobs: list[tuple[float, Job]]  # each with its expected time left
    empty_in: dict[str, float]  # by GPU


class Drains:
    """Good for one moment."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._tenants: dict[str, _Tenants] = {}

    def cost(self, worker: Worker, request: Request) -> float | None:
        """Expected seconds until the request fits if nothing new starts. None if that is never."""
        gpus = within_reach(worker, request)
        if len(gpus) < request.gpus or not is_allowed(worker, request):
            return None
        tenants, machine = self._tenants_of(worker), worker.machine
        if request.vram_bytes:
            waits = [self.until_usable(worker, gpu, request) for gpu in gpus]
        else:
            waits = [tenants.empty_in.get(gpu.uuid, 0.0) for gpu in gpus]
        cost = sorted(waits)[request.gpus - 1] if request.gpus else 0.0
        for total, booked in (
            (round(machine.cpus * 1000), _MILLICPUS),
            (machine.memory_bytes, _MEMORY),
        ):
            if needed := booked(request):
                held = [(left, booked(job.request)) for left, job in tenants.jobs]
                if (time := _time_until(needed, total - sum(n for _, n in held), held)) is None:
                    return None
                cost = max(cost, time)
        return cost

    def until_usable(self, worker: Worker, gpu: Gpu, request: Request) -> float:
        tenants = self._tenants_of(worker)
        empty_in = tenants.empty_in.get(gpu.uuid, 0.0)
        if not request.vram_bytes or gpu.unshareable:
            return empty_in
        attempts = ((left, job.live_attempt) for left, job in tenants.jobs)
        ours = [(left, one.vram_bytes) for left, one in attempts if gpu.uuid in one.gpu_uuids]
        everyone = ours + [(neighbour.age_s, neighbour.vram_bytes) for neighbour in gpu.neighbours]
        shares = [(time, share) for time, share in everyone if share]
        if len(shares) < len(everyone):
            return empty_in
        booked = sum(share or 0 for _, share in ours)
        room = (gpu.vram_bookable_bytes or 0) - gpu.vram_taken_bytes - booked
        room_in = _time_until(request.vram_bytes, room, shares)
        return empty_in if room_in is None else room_in

    def _tenants_of(self, worker: Worker) -> _Tenants:
        if worker.name not in self._tenants:
            jobs = [(time_left(job, self.now), job) for job in worker.jobs.values()]
            stays = [(left, uuid) for left, job in jobs for uuid in job.live_attempt.gpu_uuids]
            stays += [(n.age_s, gpu.uuid) for gpu in worker.machine.gpus for n in gpu.neighbours]
            self._tenants[worker.name] = _Tenants(
                jobs, {uuid: left for left, uuid in sorted(stays)}
            )
        return self._tenants[worker.name]


def within_reach(worker: Worker, request: Request) -> list[Gpu]:
    """The GPUs that only Stoker's jobs, here or in a neighbour, keep from the request."""
    return [
        gpu
        for gpu in suitable(worker.machine.gpus, request)
        if not (gpu.problem or gpu.uuid in worker.drained_gpus)
        and (not gpu.outside or _has_room_beside_outsiders(gpu, request))
    ]


def time_left(job: Job, now: float) -> float:
    """A job is expected to run as long again as it has so far, unless its limit is nearer."""
    age = max(0.0, now - job.live_attempt.assigned_at)
    limit = job.spec.time_limit_s
    return age if limit is None else max(0.0, min(age, limit - age))


def _has_room_beside_outsiders(gpu: Gpu, request: Request) -> bool:
    neighbours = sum(neighbour.vram_bytes or 0 for neighbour in gpu.neighbours)
    room = (gpu.vram_bookable_bytes or 0) - gpu.vram_taken_bytes + neighbours
    return bool(request.vram_bytes and not gpu.unshareable and request.vram_bytes <= room)


def _time_until(needed: int, free: int, releases: Iterable[tuple[float, int]]) -> float | None:
    """When `free` reaches `needed`, given the times at which amounts come back."""
    if needed <= max(free, 0):
        return 0.0
    for time, amount in sorted(releases):
        free += amount
        if free >= needed:
            return time
    return None
