"""Whether each GPU has what `stoker exec` asks for."""

from dataclasses import dataclass

import psutil

from stoker.devices.attribution import Tracer
from stoker.devices.bookings import Entry
from stoker.devices.readings import Reading
from stoker.errors import Refused
from stoker.model.machines import Gpu
from stoker.model.units import GIB, format_size
from stoker.model.words import count, printable
from stoker.standalone.plan import Plan


@dataclass(frozen=True, slots=True)
class Candidate:
    gpu: Gpu
    free_bytes: int  # less what is booked and not yet taken
    bookings: int
    obstacles: list[str]
    holders: list[str]
    lacks_only_its_turn: bool  # It would do, but for the job of a daemon that holds it whole.

    @property
    def busyness(self) -> tuple[int, int, int]:
        """A command that has booked a card and not yet loaded it is about to make it busy."""
        return self.gpu.util or 0, self.bookings, -self.free_bytes

    def describe(self) -> str:
        idle = "load unknown" if self.gpu.util is None else f"{100 - self.gpu.util}% idle"
        state = ", ".join(self.obstacles) or f"ready: {format_size(self.free_bytes)} free, {idle}"
        holders = f" ({'; '.join(self.holders)})" if self.holders else ""
        return printable(f"  GPU {self.gpu.label}  {state}{holders}")


def assess(
    gpu: Gpu, reading: Reading, bookings: list[Entry], owed_to: str | None, plan: Plan
) -> Candidate:
    occupancy = Tracer(desktop_bytes=GIB).attribute(reading, bookings)
    pending = sum(max(0, (b.vram_bytes or 0) - occupancy.measured_bytes(b.key)) for b in bookings)
    free = max(0, _free_bytes(reading) - pending)
    held_whole = any(booking.vram_bytes is None for booking in bookings)
    obstacles = _obstacles(gpu, free, plan)
    if held_whole:
        obstacles = ["booked whole"]
    elif owed_to and not obstacles:
        obstacles = [f"left for {owed_to}, whose turn it is"]
    holders = [f"{booking.user}'s {booking.what}" for booking in bookings]
    outside = occupancy.outside + ([] if held_whole else occupancy.untraced)
    return Candidate(
        gpu=gpu,
        free_bytes=free,
        bookings=len(bookings),
        obstacles=obstacles,
        holders=holders + [process.describe() for process in outside],
        lacks_only_its_turn=(held_whole or bool(owed_to)) and _largest(reading) >= plan.vram_bytes,
    )


def usable_together(gpus: list[Gpu], plan: Plan) -> list[Gpu]:
    """CUDA gives a process only one MIG slice."""
    return [gpu for gpu in gpus if gpu.mig_slice is None or plan.core_count <= 1]


def check_possible(readings: list[Reading], plan: Plan, restriction: str) -> None:
    """A faulty GPU may come back, so it counts."""
    sizes = sorted((_largest(r) for r in readings if not (r.problem or r.fault)), reverse=True)
    faulty = len(readings) - len(sizes)
    if sum(size >= plan.vram_bytes for size in sizes) + faulty >= plan.core_count:
        return
    have = count(len(readings), "GPU") + restriction
    if sizes:
        have += f", with at most {', '.join(map(format_size, sizes))} free"
    raise Refused(
        f"This could never start. It needs {describe_need(plan)}, and this machine has {have}. "
        "Lower -n or -m."
    )


def describe_need(plan: Plan) -> str:
    return f"{count(plan.core_count, 'GPU')} with {format_size(plan.vram_bytes)} free"


def _obstacles(gpu: Gpu, free: int, plan: Plan) -> list[str]:
    if gpu.problem:
        return [f"faulty: {gpu.problem}"]
    obstacles = []
    if free < plan.vram_bytes:
        obstacles.append(f"only {format_size(free)} free")
    if gpu.util is not None and 100 - gpu.util < plan.gpu_percent:
        obstacles.append(f"only {100 - gpu.util}% idle")
    return obstacles


def _free_bytes(reading: Reading) -> int:
    """A card that reports no memory shares the machine's."""
    if reading.vram_free_bytes is None:
        return psutil.virtual_memory().available
    return reading.vram_free_bytes


def _largest(reading: Reading) -> int:
    """What an empty card has free: its total, less the driver's reserve."""
    if reading.vram_free_bytes is None:
        return psutil.virtual_memory().total
    return reading.vram_free_bytes + (reading.vram_used_bytes or 0)
