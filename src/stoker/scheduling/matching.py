"""Which GPUs suit a request, whether or not they are free."""

from collections.abc import Iterable
from functools import lru_cache

from stoker.model.machines import Gpu, model_matches
from stoker.model.specs import Request
from stoker.model.units import GIB
from stoker.model.workers import Worker

# Cards are sold in these sizes, and report up to 7% less: a "24 GB" A10G has 22.4 GiB.
_ADVERTISED_GIB = (2, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 141, 180, 192)


@lru_cache(maxsize=256)
def advertised_bytes(total_bytes: int) -> int:
    for size in _ADVERTISED_GIB:
        if 0.925 * size * GIB <= total_bytes <= size * GIB:
            return size * GIB
    return total_bytes


def suitable(gpus: Iterable[Gpu], request: Request) -> list[Gpu]:
    if not request.gpus:
        return []
    # CUDA gives a process one slice, and slices cannot talk to each other.
    found = list(gpus) if request.gpus == 1 else [gpu for gpu in gpus if gpu.mig_slice is None]
    model, least = request.gpu_model, request.min_vram_bytes
    if model or least:
        found = [g for g in found if _is_of_kind(g.model, g.vram_total_bytes, model, least)]
    if request.only_model:
        found = [gpu for gpu in found if gpu.model == request.only_model]
    if request.barred:
        found = [gpu for gpu in found if gpu.uuid not in request.barred]
    if request.only_gpus is not None:
        found = [gpu for gpu in found if gpu.uuid in request.only_gpus]
    if share := request.vram_bytes:
        found = [
            gpu
            for gpu in found
            if not (size := gpu.vram_total_bytes) or share <= advertised_bytes(size)
        ]
    if (visible := request.visible_devices) is not None:
        found = [gpu for gpu in found if any(map(gpu.is_named_by, visible))]
    return found


@lru_cache(maxsize=4096)
def _is_of_kind(model: str | None, size: int | None, wanted: str | None, least: int | None) -> bool:
    if wanted and not model_matches(wanted, model or ""):
        return False
    return advertised_bytes(size or 0) >= (least or 0)


def within_reach(worker: Worker, request: Request) -> list[Gpu]:
    """The GPUs that the request could use once the jobs of every Stoker on the host had ended."""
    return [
        gpu
        for gpu in suitable(worker.machine.gpus, request)
        if not (gpu.problem or gpu.uuid in worker.drained_gpus)
        and (not gpu.outside or _has_room_beside_outsiders(gpu, request))
    ]


def _has_room_beside_outsiders(gpu: Gpu, request: Request) -> bool:
    neighbours = sum(neighbour.vram_bytes or 0 for neighbour in gpu.neighbours)
    room = (gpu.vram_bookable_bytes or 0) - gpu.vram_taken_bytes + neighbours
    return bool(request.vram_bytes and not gpu.unshareable and request.vram_bytes <= room)
