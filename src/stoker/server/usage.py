"""GPU-hours, held and busy."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Literal

from stoker.model.jobs import Attempt, Job
from stoker.model.pools import Lease, Pool
from stoker.model.queues import Queue
from stoker.model.units import MIB
from stoker.protocol.views import JobUsageRow, UsageRow
from stoker.scaling.money import billed_until, cost

Grouping = Literal["user", "queue", "job", "pool"]
Run = tuple[Job, Attempt]


def account(
    runs: list[Run], by: Grouping, queues: Mapping[int, Queue], since: float, now: float
) -> list[UsageRow]:
    """Jobs in order of id; users and queues with the largest first."""
    keys: dict[Grouping, Callable[[Job], object]] = {
        "user": lambda job: job.submission.user,
        "queue": lambda job: queues[job.queue_id].name,
        "job": lambda job: job.id,
    }
    groups: defaultdict[object, list[Run]] = defaultdict(list)
    for job, attempt in runs:
        groups[keys[by](job)].append((job, attempt))
    if by == "job":
        origin = min((job.submission.submitted_at for job, _ in runs), default=0.0)
        return [_job_row(group, queues, origin, since, now) for group in groups.values()]
    rows = []
    for key, group in groups.items():
        row = _totals(group, since, now)
        row[by] = str(key)
        rows.append(row)
    return sorted(rows, key=lambda row: -row["gpu_hours_held"])


def account_pools(
    runs: list[Run], pools: Mapping[int, Pool], leases: list[Lease], since: float, now: float
) -> list[UsageRow]:
    """A pool's cost is its ledger's, so it includes the time in which machines booted or idled."""
    rows = []
    for pool_id in sorted({lease.pool_id for lease in leases}):
        row = _totals([run for run in runs if run[1].pool_id == pool_id], since, now)
        own = (lease for lease in leases if lease.pool_id == pool_id)
        row["pool"] = pools[pool_id].name
        row["cost"] = round(sum(cost(one, since, billed_until(one, now)) for one in own), 6)
        rows.append(row)
    return rows


def waste(row: UsageRow) -> float:
    return max(0.0, row["gpu_hours_measured"] - (row["gpu_hours_busy"] or 0))


def _totals(runs: list[Run], since: float, now: float) -> UsageRow:
    held = measured = busy = 0.0
    costs = [paid for _, attempt in runs if (paid := attempt.cost(since, now)) is not None]
    for _, attempt in runs:
        gpu_hours = len(attempt.gpu_uuids) * _seconds(attempt, since, now) / 3600
        util = attempt.usage.gpu_util_mean
        held += gpu_hours * _share(attempt)
        if util is not None:
            seen_hours = gpu_hours * attempt.measured_part(now)
            measured += seen_hours * _share(attempt)
            busy += seen_hours * util / 100
    return UsageRow(
        jobs=len({job.id for job, _ in runs}),
        gpu_hours_held=round(held, 6),
        gpu_hours_busy=round(busy, 6) if measured or not held else None,
        gpu_hours_measured=round(measured, 6),
        cost=round(sum(costs), 6) if costs else None,
    )


def _share(attempt: Attempt) -> float:
    """A job that shares a card holds the part of its memory or of its time, whichever is more."""
    return max(attempt.gpu_share, (attempt.usage.gpu_util_mean or 0) / 100)


def _seconds(attempt: Attempt, since: float, now: float) -> float:
    return max(0.0, (attempt.ended_at or now) - max(attempt.started_at or now, since))


def _job_row(
    runs: list[Run], queues: Mapping[int, Queue], origin: float, since: float, now: float
) -> JobUsageRow:
    job, request = runs[0][0], runs[0][0].request
    totals = _totals(runs, since, now)
    return JobUsageRow(
        job=job.id,
        name=job.spec.name,
        user=job.submission.user,
        queue=queues[job.queue_id].name,
        jobs=1,
        gpu_hours_held=totals["gpu_hours_held"],
        gpu_hours_busy=totals["gpu_hours_busy"],
        gpu_hours_measured=totals["gpu_hours_measured"],
        cost=totals["cost"],
        submit_s=round(job.submission.submitted_at - origin, 3),
        duration_s=round(sum(_seconds(attempt, since, now) for _, attempt in runs), 3),
        gpus=request.gpus,
        vram_mib=request.vram_bytes and request.vram_bytes // MIB,
        cpus=request.booked_millicpus / 1000 or None,
        memory_mib=request.memory_bytes and request.memory_bytes // MIB,
        gpu_model=request.gpu_model,
        time_limit_s=job.spec.time_limit_s,
    )
