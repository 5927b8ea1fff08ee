"""Whether a job is known to be safe to pause, by the latest reading."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stoker.devices.readings import GpuProcess
from stoker.model.units import format_size
from stoker.worker.attempts.runs import Run
from stoker.worker.monitoring.gpus import GpuMonitor

_JAX_LIBRARY = b"/xla_cuda_plugin.so"


@dataclass(slots=True)
class Footprint:
    """What a job has on the GPUs."""

    processes: list[GpuProcess] = field(default_factory=list)
    indices: set[int] = field(default_factory=set)  # of its own cards, and any others that it is on
    is_known: bool = True
    is_on_a_slice: bool = False
    is_room_known: bool = True

    @classmethod
    def of(cls, run: Run, gpus: GpuMonitor) -> "Footprint":
        found, own = cls(), run.launch["gpu_uuids"] if run.launch else []
        if gpus.are_simulated:
            return found
        found.is_known = all(share.vram_bytes is not None for share in gpus.shares_of(run.id, own))
        for reading, processes in gpus.processes_of(run.id):
            if processes or reading.uuid in own:
                found.processes += processes
                found.indices.add(reading.index)
                found.is_on_a_slice |= reading.mig_slice is not None
                found.is_room_known &= reading.vram_free_bytes is not None
        return found

    @property
    def pids(self) -> list[int]:
        return sorted({process.pid for process in self.processes})

    @property
    def vram_bytes(self) -> int:
        return sum(process.vram_bytes or 0 for process in self.processes)


def obstacle(run: Run, footprint: Footprint) -> str | None:
    """Why it cannot be paused, even by force."""
    if not run.can_pause:
        return "it runs under an older Stoker"
    if run.is_preparing:
        return "it is still being set up"
    if not footprint.is_known:
        return "the driver does not show which of its processes use the GPU"
    return None


def risk(footprint: Footprint, spare_bytes: int) -> str | None:
    """Why a pause might break it."""
    if len(footprint.indices) > 1:
        return f"it uses {len(footprint.indices)} GPUs, and only a job with one is safe to pause"
    if len(footprint.pids) > 1:
        return f"it has {len(footprint.pids)} CUDA processes, which could deadlock or share memory"
    if any(map(_runs_jax, footprint.pids)):
        return "it runs JAX, which crashes in the driver while it is off its GPU"
    if footprint.is_on_a_slice:
        return "the driver does not support that on a MIG slice"
    if not footprint.is_room_known:
        return "the driver does not say how much VRAM is free, so a resume could not check for room"
    if footprint.vram_bytes > spare_bytes:
        return (
            f"its {format_size(footprint.vram_bytes)} of VRAM would go into the machine's memory, "
            f"which has {format_size(spare_bytes)} to spare"
        )
    return None


def _runs_jax(pid: int) -> bool:
    """JAX calls `cuStreamQuery`, which driver 580 lets past its lock and into unmapped memory."""
    with suppress(OSError):
        return _JAX_LIBRARY in Path(f"/proc/{pid}/maps").read_bytes()
    return False
