"""Pointing out the nodes of a gang that are idle or that lag, since the others wait for them."""

from collections.abc import Mapping
from statistics import median_high

from stoker.model.attempts import Attempt
from stoker.model.machines import IDLE_WORTH_SAYING_S
from stoker.model.words import listing

_IDLE_PERCENT, _AT_WORK_PERCENT = 2, 20
_LAGGING_PART = 0.7  # of the typical node's figure
_LEAST_STEPS_BEHIND = 10
_MOST_NAMED = 4


def on_nodes(attempt: Attempt) -> list[str]:
    """Ranks that wait in a collective count as busy, so the least busy one is the slow one."""
    nodes = enumerate(attempt.gang.nodes if attempt.gang else ())
    means = {
        rank: node.usage.gpu_util_mean
        for rank, node in nodes
        if node.usage.gpu_util_mean is not None and node.usage.watched_s >= IDLE_WORTH_SAYING_S
    }
    if len(means) < 2 or (typical := median_high(means.values())) < _AT_WORK_PERCENT:
        return []
    idle = sorted({rank for rank, mean in means.items() if mean < _IDLE_PERCENT} | _idle(attempt))
    slow = [r for r, mean in means.items() if mean < _LAGGING_PART * typical and r not in idle]
    advice = []
    if idle:
        advice.append(
            f"{_named(attempt, idle)} left its GPUs idle while the others worked: "
            f"see `stoker logs {attempt.job_id} --rank {idle[0]}`"
        )
    if slow:
        advice.append(
            f"{_named(attempt, slow)} is lagging, at {min(map(means.__getitem__, slow)):.0f}% GPU "
            f"use against {typical:.0f}%: look at its data loading, its disk and its network"
        )
    return advice


def on_progress(attempt: Attempt, steps: Mapping[int, int]) -> list[str]:
    """`steps` has the last iteration of each rank that prints one."""
    typical = median_high(steps.values()) if steps else 0
    least = min(_LAGGING_PART * typical, typical - _LEAST_STEPS_BEHIND)
    if not (behind := [rank for rank, step in steps.items() if step < least]):
        return []
    step = min(map(steps.__getitem__, behind))
    return [f"{_named(attempt, behind)} is lagging, at step {step:,} against {typical:,}"]


def _idle(attempt: Attempt) -> set[int]:
    """Now, while some other is not."""
    loads = {one.rank: one.load for one in attempt.placements if one.load}
    found = {rank for rank, load in loads.items() if (load.idle_s or 0) >= IDLE_WORTH_SAYING_S}
    is_any_busy = any((load.gpu_util or 0) >= _AT_WORK_PERCENT for load in loads.values())
    return found if is_any_busy else set()


def _named(attempt: Attempt, ranks: list[int]) -> str:
    names = [f"rank {rank} ({attempt.placements[rank].worker})" for rank in ranks]
    return names[0] if len(ranks) == 1 else f"each of {listing(names, _MOST_NAMED)}"
