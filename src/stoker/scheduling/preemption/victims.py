"""Choosing, among the jobs on one worker that would give way, those that must."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from stoker.model.jobs import Job
from stoker.model.placements import Holding
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.preemption.consent import Way


class Victim(NamedTuple):
    job: Job
    way: Way
    is_told: bool  # so that nothing more is lost by counting on it


class Clearing(NamedTuple):
    """A worker, and those that must leave it."""

    free: Capacity
    victims: list[Victim]

    @property
    def worker(self) -> Worker:
        return self.free.worker


def victims_of(clearings: Sequence[Clearing]) -> list[Victim]:
    """Each once, though a gang is on several workers."""
    return list({one.job.id: one for clearing in clearings for one in clearing.victims}.values())


class Harm(NamedTuple):
    """Less is better, and the first field counts most."""

    requeues: int
    pauses: int
    loans: int
    lost_gpu_s: float
    priorities: int
    earlier_pauses: int  # so that jobs take turns at giving way
    victims: int


def harm_of(victims: Sequence[Victim], now: float) -> Harm:
    new = [victim for victim in victims if not victim.is_told]
    requeued = [job for job, way, _ in new if way is Way.REQUEUE]
    return Harm(
        requeues=len(requeued),
        pauses=sum(victim.way is Way.PAUSE for victim in new),
        loans=sum(victim.way is Way.LEND for victim in new),
        lost_gpu_s=sum(
            job.live_attempt.ran_s(now) * max(1, job.request.total_gpus) for job in requeued
        ),
        priorities=sum(victim.job.priority for victim in new),
        earlier_pauses=sum(victim.job.yielded.pauses for victim in new),
        victims=len(victims),
    )


def choose(
    willing: list[Victim], is_enough: Callable[[list[Victim]], bool], now: float
) -> list[Victim] | None:
    """A set from which none can be spared, or None if all of them would not be enough.

    It spares the dearest first, and then tries again with the smallest first, which finds the
    one large job that can go in place of two small ones.
    """
    if not is_enough(willing):
        return None
    dearest = sorted(willing, key=lambda victim: harm_of([victim], now), reverse=True)
    smallest = sorted(dearest, key=_size)
    orders = [dearest] if smallest == dearest else [dearest, smallest]
    return min((_spare(order, is_enough) for order in orders), key=lambda v: harm_of(v, now))


def held_after(worker: Worker, victims: Sequence[Victim]) -> Iterator[Holding]:
    """What a worker's jobs would hold, or claim, once these had left."""
    ways = {victim.job.id: victim.way for victim in victims}
    for job, placement in worker.placements():
        if job.id not in ways:
            yield placement.holding
        elif ways[job.id] is not Way.REQUEUE:
            parked = placement.pause.parked_bytes if placement.pause else placement.vram_used_bytes
            yield Holding(memory_bytes=placement.memory_bytes + parked)


def can_be_parked(worker: Worker, victims: Sequence[Victim]) -> bool:
    """Whether the host has the memory for all of their VRAM at once."""
    pausing = (job for job, way, is_told in victims if way is not Way.REQUEUE and not is_told)
    needed = sum(job.live_attempt.first.vram_used_bytes for job in pausing)
    return not needed or worker.machine.spare_bytes is None or needed <= worker.machine.spare_bytes


def _size(victim: Victim) -> tuple[bool, float, int]:
    placement = victim.job.live_attempt.first
    cards = len(placement.gpu_uuids) * placement.gpu_share
    return victim.is_told or victim.way is not Way.REQUEUE, cards, placement.millicpus


def _spare(order: list[Victim], is_enough: Callable[[list[Victim]], bool]) -> list[Victim]:
    chosen = order
    for victim in order:
        if is_enough(rest := [other for other in chosen if other is not victim]):
            chosen = rest
    return chosen
