"""GPU-hours, held and busy, as the API shows them."""

from collections.abc import Sequence

from stoker.model.accounting import Totals, UsageRecord
from stoker.model.jobs import Job
from stoker.model.units import MIB
from stoker.protocol.views import JobUsageRow, UsageRow


def usage_row(totals: Totals) -> UsageRow:
    held, measured, busy = map(_hours, (totals.held_s, totals.measured_s, totals.busy_s))
    return UsageRow(
        jobs=totals.jobs,
        gpu_hours_held=held,
        gpu_hours_busy=busy if measured or not held else None,
        gpu_hours_measured=measured,
        gpu_hours_idle=_hours(totals.idle_s) if measured or not held else None,
        gpu_hours_unmeasured=_hours(totals.held_s - totals.measured_s),
        cost=max(0.0, round(totals.cost, 6)) if totals.priced else None,
    )


def job_usage_row(
    job: Job, records: Sequence[UsageRecord], queue: str, origin: float, since: float
) -> JobUsageRow:
    """Its `submit_s` counts from `origin`."""
    totals, request = Totals(jobs=1), job.request
    for record in records:
        totals.add(record.totals(since))
    row = usage_row(totals)
    return JobUsageRow(
        job=job.id,
        name=job.name,
        user=job.user,
        queue=queue,
        jobs=1,
        gpu_hours_held=row["gpu_hours_held"],
        gpu_hours_busy=row["gpu_hours_busy"],
        gpu_hours_measured=row["gpu_hours_measured"],
        gpu_hours_idle=row["gpu_hours_idle"],
        gpu_hours_unmeasured=row["gpu_hours_unmeasured"],
        cost=row["cost"],
        submit_s=max(0.0, round(job.submission.submitted_at - origin, 3)),
        duration_s=round(sum(record.seconds(since) for record in records), 3),
        gpus=request.gpus,
        nodes=request.node_count,
        vram_mib=request.vram_bytes and request.vram_bytes // MIB,
        cpus=request.booked_millicpus / 1000 or None,
        memory_mib=request.memory_bytes and request.memory_bytes // MIB,
        gpu_model=request.gpu_model,
        time_limit_s=job.spec.time_limit_s,
        priority=job.priority,
        preempt=None if job.defaults.preempt else job.spec.preempt,
    )


def waste(row: UsageRow) -> float:
    return row["gpu_hours_idle"] or 0.0


def _hours(seconds: float) -> float:
    """A sum from which parts were taken may be a hair below zero."""
    return max(0.0, round(seconds / 3600, 6))
