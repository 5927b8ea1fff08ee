"""What it would cost to clear a worker or a quota for a job that others keep passing."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import starmap
from operator import attrgetter
from typing import NamedTuple

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.placements import Holding
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.durations import guessed_time_left
from stoker.scheduling.gangs import Group
from stoker.scheduling.matching import within_reach
from stoker.scheduling.quotas import SPARE, Limit, Quotas
from stoker.scheduling.rules import is_allowed

_MILLICPUS, _MEMORY = attrgetter("millicpus"), attrgetter("memory_bytes")


class Drain(NamedTuple):
    cost_s: float
    free: Capacity

    @property
    def worker(self) -> Worker:
        return self.free.worker


def cost_of(group: Group[Drain]) -> float:
    return max(one.cost_s for one in group.members)


class _Tenants(NamedTuple):
    placements: list[tuple[float, Holding]]  # each with its expected time left
    empty_in: dict[str, float]  # by GPU


class Drains:
    """Works out the cost of draining each worker. Make a new one for each pass."""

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
        for needed, total, amount in (
            (request.booked_millicpus, machine.millicpus, _MILLICPUS),
            (request.booked_memory_bytes, machine.memory_bytes, _MEMORY),
        ):
            if needed:
                held = [(left, amount(placement)) for left, placement in tenants.placements]
                if (time := _time_until(needed, total - sum(n for _, n in held), held)) is None:
                    return None
                cost = max(cost, time)
        return cost

    def quota_cost(self, quotas: Quotas, job: Job, limit: Limit) -> float:
        """Expected seconds until a limit on GPUs has room, if nothing new starts under it."""
        if limit.scope == SPARE:
            return self._spare_cost(quotas, job)
        held = [
            (guessed_time_left(one, self.now), dict(quotas.charges(one))[limit.scope])
            for one in quotas.running.get(limit.scope, {}).values()
        ]
        return _time_until(limit.asked, limit.most - sum(gpus for _, gpus in held), held) or 0.0

    def _spare_cost(self, quotas: Quotas, job: Job) -> float:
        """Only an end beyond a guarantee frees any, and one in its own project lowers its need."""
        terms, held, ends = quotas.terms, Counter[str](), []
        for scope, jobs in quotas.running.items():
            for one in jobs.values() if scope.kind == "firm" else ():
                held[one.project] += terms.milligpus(one)
                ends.append((guessed_time_left(one, self.now), one.project, terms.milligpus(one)))
        held[job.project] += terms.milligpus(job)
        for left_s, project, amount in [(0.0, "", 0), *sorted(ends)]:
            held[project] -= amount
            is_within = not terms.beyond(job.project, held[job.project])
            if is_within or sum(starmap(terms.beyond, held.items())) <= terms.spare:
                return left_s
        return 0.0

    def until_usable(self, worker: Worker, gpu: Gpu, request: Request) -> float:
        tenants = self._tenants_of(worker)
        empty_in = tenants.empty_in.get(gpu.uuid, 0.0)
        if not request.vram_bytes or gpu.unshareable:
            return empty_in
        ours = [(left, p.vram_bytes) for left, p in tenants.placements if gpu.uuid in p.gpu_uuids]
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
            held = [
                (math.inf if one.is_shelved else guessed_time_left(job, self.now), one.holding)
                for job, one in worker.placements()
            ]
            stays = [(left, uuid) for left, placement in held for uuid in placement.gpu_uuids]
            stays += [(n.age_s, gpu.uuid) for gpu in worker.machine.gpus for n in gpu.neighbours]
            self._tenants[worker.name] = _Tenants(
                held, {uuid: left for left, uuid in sorted(stays)}
            )
        return self._tenants[worker.name]


def _time_until(needed: int, free: int, releases: Iterable[tuple[float, int]]) -> float | None:
    """When `free` reaches `needed`, given the times at which amounts come back."""
    if needed <= max(free, 0):
        return 0.0
    for time, amount in sorted(releases):
        free += amount
        if free >= needed:
            return time if time < math.inf else None
    return None
