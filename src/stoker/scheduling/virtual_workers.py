"""Imaginary workers: what a pool's machine will look like once it has joined."""

import re

from stoker.model.machines import Gpu, Machine
from stoker.model.placements import Ability
from stoker.model.pools import Lease, Offer, Pool, Shape
from stoker.model.units import GIB
from stoker.model.workers import Worker

_SLOW_START_S = 300
ANY_SIZE = 1024 * GIB  # until a first machine shows what its cards have
# For a simulated machine whose file does not say.
ANY_CPUS = 10**9
ANY_MEMORY = 10**6 * GIB


def virtual_worker(pool: Pool, offer: Offer, lease: Lease | None = None) -> Worker:
    shape, name = pool.shape_of(offer), lease.id if lease else f"pool {pool.name}"
    vram = shape.vram_bytes or ANY_SIZE
    gpus = (
        Gpu(
            uuid=f"{name}/{index}",
            index=index,
            model=shape.gpu_model,
            vram_total_bytes=vram,
            vram_bookable_bytes=vram - GIB,
        )
        for index in range(shape.gpus)
    )
    machine = Machine(
        boot_id="",
        cpus=shape.cpus,
        memory_bytes=shape.memory_bytes,
        gpus=tuple(gpus),
        labels=pool.settings.labels,
        container_engine="any" if shape.has_containers else None,
        mount_paths=tuple(re.findall(r"/[^\n:]*", pool.settings.worker.get("mount_paths", ""))),
        account="",
        abilities=tuple(Ability),
        time_left_s=offer.lifetime_s and _useful_part(offer.lifetime_s, offer.timing.wind_down_s),
    )
    return Worker(
        name=name,
        machine=machine,
        last_seen_at=0.0,
        lease=lease or Lease(id=name, pool_id=pool.id, offer=offer, launched_at=0.0, join_by=0.0),
        listens={pool.queue_id: 0},
    )


def _useful_part(lifetime_s: float, wind_down_s: float) -> float:
    """How long a job may be. It errs low, or a job that no machine takes would launch many."""
    return lifetime_s - wind_down_s - min(_SLOW_START_S, lifetime_s / 4)


def shape_seen(machine: Machine, promised: Shape) -> Shape:
    """What a machine really offers, which is a little less than its type's name says."""
    sizes = [gpu.vram_total_bytes for gpu in machine.gpus if gpu.vram_total_bytes]
    models = [gpu.model for gpu in machine.gpus if gpu.model]
    return Shape(
        gpus=promised.gpus,
        gpu_model=models[0] if models else promised.gpu_model,
        vram_bytes=min(sizes, default=promised.vram_bytes),
        cpus=machine.cpus,
        memory_bytes=machine.memory_bytes,
        has_containers=machine.container_engine is not None,
    )
