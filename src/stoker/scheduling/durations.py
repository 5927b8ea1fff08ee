"""How much longer a job will run: every prediction that Stoker makes."""

import math
from collections.abc import Mapping
from statistics import median

from stoker.model.jobs import Job, RunGroup

RunTimes = Mapping[RunGroup, tuple[float, ...]]


def known_time_left(job: Job, run_times: RunTimes, now: float) -> float:
    """The time left by its limit and its earlier runs, or infinity with neither.

    `why` uses this.
    """
    age = job.attempt.ran_s(now) if job.attempt else 0.0
    # Earlier runs say nothing of a job that has outlasted them all.
    longer = [took for took in run_times.get(job.run_group, ()) if took >= age]
    return _within_limit(job, age, median(longer) if longer else math.inf)


def guessed_time_left(job: Job, now: float) -> float:
    """Guesses that a job runs as long again as it has so far. The starvation guard uses this."""
    attempt = job.live_attempt
    age = max(
        0.0,
        now - attempt.assigned_at - (attempt.paused_s(now) if attempt.first.pause_orders else 0),
    )
    return _within_limit(job, age, 2 * age)


def _within_limit(job: Job, age_s: float, total_s: float) -> float:
    return max(0.0, min(total_s, job.spec.time_limit_s or math.inf) - age_s)
