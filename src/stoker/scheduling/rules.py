"""Whether a job fits on a worker. Each rule returns the obstacle that it finds, or None.

Placing, forecasting, explaining and refusing all ask these rules. They differ only in the amounts
that they pass: what is free now (`Capacity`), what will come free (`forecast`), or all that the
worker has (`lasting_obstacle`). A new rule needs an `Obstacle`, and its wording in `explain` or
`admission`.
"""

import math
from enum import Enum, auto

from stoker.model.data import Mount, is_under
from stoker.model.machines import Machine
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.matching import suitable


class Obstacle(Enum):
    CLOSED = auto()  # The worker takes no jobs: see `Worker.closure`.

    # Conditions that the job sets on its worker
    NAME = auto()
    LABELS = auto()
    LIFETIME = auto()
    CONTAINER = auto()
    ABILITY = auto()
    FOLDER = auto()
    MOUNT = auto()
    FAILED_THERE = auto()

    # Amounts
    GPUS = auto()
    CPUS = auto()
    MEMORY = auto()


def unmet_condition(worker: Worker, request: Request) -> Obstacle | None:
    machine = worker.machine
    if request.worker not in (None, worker.name):
        return Obstacle.NAME
    if request.labels and not machine.labels.items() >= set(request.labels):
        return Obstacle.LABELS
    if (request.time_limit_s or 0) > (machine.time_left_s or math.inf):
        return Obstacle.LIFETIME
    if request.container and machine.container_engine is None:
        return Obstacle.CONTAINER
    if request.abilities and not set(request.abilities).issubset(machine.abilities):
        return Obstacle.ABILITY
    if request.among is not None and worker.name not in request.among:
        return Obstacle.FOLDER
    if request.mounts and not _may_mount(machine, request):
        return Obstacle.MOUNT
    if worker.name in request.not_on:
        return Obstacle.FAILED_THERE
    return None


def _may_mount(machine: Machine, request: Request) -> bool:
    """Whether a folder is really there shows only at the start."""
    return all(is_under(Mount.read(text).path, machine.mount_paths) for text in request.mounts)


def shortage(request: Request, gpus: int, millicpus: int, memory_bytes: int) -> Obstacle | None:
    """The first amount that is too small. Count only the GPUs that the request could use."""
    if request.gpus > gpus:
        return Obstacle.GPUS
    if request.booked_millicpus > millicpus:
        return Obstacle.CPUS
    if request.booked_memory_bytes > memory_bytes:
        return Obstacle.MEMORY
    return None


def lasting_obstacle(worker: Worker, request: Request) -> Obstacle | None:
    """What would keep the job off this worker even if it were open, empty and healthy."""
    machine = worker.machine
    return unmet_condition(worker, request) or shortage(
        request, most_gpus_for(machine, request), machine.millicpus, machine.memory_bytes
    )


def could_ever_fit(worker: Worker, request: Request) -> bool:
    return lasting_obstacle(worker, request) is None


def is_allowed(worker: Worker, request: Request) -> bool:
    return unmet_condition(worker, request) is None


def most_gpus_for(machine: Machine, request: Request) -> int:
    """How many of its GPUs suit the request. A driver that has never worked may hide any number."""
    if machine.driver_problem and not machine.gpus:
        return request.gpus
    return len(suitable(machine.gpus, request))
