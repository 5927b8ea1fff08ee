"""A gang's figures, from those of its ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

from stoker.model.attempts import Node
from stoker.model.usage import Load, Usage

N = TypeVar("N", int, float)

_REPORT_LAG_S = 15  # Ranks report at their own times, so a shorter gap is none.


def total_usage(nodes: Sequence[Node]) -> Usage:
    longest_s = max(node.usage.watched_s for node in nodes)
    each = [_stretched(node, longest_s) for node in nodes]
    is_timed = any(one.measured_s is not None for one in each)
    return Usage(
        vram_peak_bytes=max(known(one.vram_peak_bytes for one in each), default=None),
        gpu_util_mean=_mean(one.gpu_util_mean for one in each),
        memory_peak_bytes=_sum(one.memory_peak_bytes for one in each),
        cpu_seconds=_sum(one.cpu_seconds for one in each),
        gpus_used=_sum(one.gpus_used for one in each),
        stray_gpus=tuple(sorted({index for one in each for index in one.stray_gpus})),
        progress=each[0].progress,
        unmeasured_s=_mean(one.unmeasured_s or 0 for one in each) or None,
        ended_unwatched=any(one.ended_unwatched for one in each),
        measured_s=_mean(one.measured_s or 0 for one in each) if is_timed else None,
        busy_s=_mean(one.busy_s or 0 for one in each) if is_timed else None,
        energy_j=_sum(one.energy_j for one in each),
        sm_activity_mean=_mean(one.sm_activity_mean for one in each),
        tensor_activity_mean=_mean(one.tensor_activity_mean for one in each),
        shared_cards=any(one.shared_cards for one in each),
    )


def total_load(each: Sequence[Load]) -> Load:
    idle = [one.idle_s for one in each]
    return Load(
        vram_bytes=tuple(size for one in each for size in one.vram_bytes),
        gpu_util=_mean(one.gpu_util for one in each),
        cpus=_sum(one.cpus for one in each),
        memory_bytes=_sum(one.memory_bytes for one in each),
        idle_s=None if None in idle else min(known(idle), default=None),
        power_w=_sum(one.power_w for one in each),
        sm_activity=_mean(one.sm_activity for one in each),
        tensor_activity=_mean(one.tensor_activity for one in each),
        shared_cards=any(one.shared_cards for one in each),
    )


def _stretched(node: Node, longest_s: float) -> Usage:
    """A rank that has ended leaves its GPUs idle, and one that is silent leaves them unseen."""
    usage, gap_s = node.usage, longest_s - node.usage.watched_s
    if not (node.outcome and usage.measured_s) or node.has_left:
        is_missed = gap_s > _REPORT_LAG_S
        return replace(usage, unmeasured_s=(usage.unmeasured_s or 0) + gap_s * is_missed)
    measured_s = usage.measured_s + gap_s
    util = usage.gpu_util_mean and usage.gpu_util_mean * usage.measured_s / measured_s
    return replace(usage, measured_s=measured_s, gpu_util_mean=util)


def known(values: Iterable[N | None]) -> list[N]:
    return [value for value in values if value is not None]


def _sum(values: Iterable[N | None]) -> N | None:
    return round(sum(found), 3) if (found := known(values)) else None


def _mean(values: Iterable[float | None]) -> float | None:
    return round(fmean(found), 3) if (found := known(values)) else None
