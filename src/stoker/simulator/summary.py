"""What a replay came to."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypedDict

from stoker.simulator.replay import Record
from stoker.simulator.traces import TracedJob


class Summary(TypedDict):
    on: str  # the file of machines, or of the pool
    jobs: int
    started: int
    mean_wait_s: float | None
    p99_wait_s: float | None
    max_wait_s: float | None
    mean_delay_s: float | None  # its end, less its submit and its duration
    busy_gpu_hours: float
    utilisation: float | None  # of the GPUs' time, from 0 to 1
    paid_hours: float | None  # of a pool's machines
    cost: float | None


def summarise(
    on: str, jobs: Sequence[TracedJob], record: Record, hourly_price: float | None
) -> Summary:
    """Only a pool has a price."""
    waits = sorted(one.start_s - jobs[one.row].submit_s for one in record.placements)
    busy_s = sum((one.end_s - one.start_s) * one.cards for one in record.spells)
    delays = [one.end_s - jobs[one.row].submit_s - one.duration_s for one in record.placements]
    offered_s = sum((life.end_s - life.start_s) * life.gpus for life in record.lives)
    paid_hours = sum(life.end_s - life.start_s for life in record.lives) / 3600
    return Summary(
        on=on,
        jobs=len(jobs),
        started=len(waits),
        mean_wait_s=sum(waits) / len(waits) if waits else None,
        p99_wait_s=waits[math.ceil(0.99 * len(waits)) - 1] if waits else None,
        max_wait_s=max(waits, default=None),
        mean_delay_s=round(sum(delays) / len(delays), 6) if delays else None,
        busy_gpu_hours=busy_s / 3600,
        utilisation=busy_s / offered_s if offered_s else None,
        paid_hours=None if hourly_price is None else paid_hours,
        cost=paid_hours * hourly_price if hourly_price else None,
    )


def timelines(jobs: Sequence[TracedJob], record: Record, steps: int) -> dict[str, list[float]]:
    """The mean of each figure in each of so many equal steps."""
    first = min(job.submit_s for job in jobs)
    step_s = (max((one.end_s for one in record.placements), default=first) - first) / steps or 1

    def means(spans: Iterable[tuple[float, float, float]]) -> list[float]:
        changes = [0.0] * (steps + 2)
        for start_s, end_s, amount in spans:
            for at_s, change in ((start_s, amount), (end_s, -amount)):
                step, part = divmod(min((at_s - first) / step_s, steps), 1)
                changes[int(step)] += change * (1 - part)
                changes[int(step) + 1] += change * part
        return [max(0.0, round(mean, 9)) for mean in accumulate(changes[:steps])]

    return {
        "GPUs": means(record.lives),
        "Busy GPUs": means(record.spells),
        "Waiting jobs": means(
            (jobs[one.row].submit_s, one.start_s, 1) for one in record.placements
        ),
    }
