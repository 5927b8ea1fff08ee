"""Estimating when a waiting job will start, and learning the run times that this goes by."""

import math
from dataclasses import dataclass
from itertools import islice

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.units import format_duration
from stoker.scheduling.forecast import Forecast

_RUNS_REMEMBERED = 5
_MOST_JOBS_AHEAD = 200
_MOST_STEPS = 4000  # Each is one kind of request tried on one worker.
_FEW_STEPS, _REUSE_S_PER_STEP = 100, 0.001


@dataclass(frozen=True, slots=True)
class Estimate:
    wait_s: float | None
    sentence: str


def learn(state: State, job: Job) -> None:
    attempt = job.live_attempt
    if attempt.started_at is not None and attempt.ended_at is not None:
        took = round(attempt.ran_s(state.now), 3)
        times = (*state.run_times.get(job.run_group, ()), took)[-_RUNS_REMEMBERED:]
        state.run_times[job.run_group] = state.changes.run_times[job.run_group] = times


def estimate_start(state: State, job: Job) -> Estimate:
    if state.quotas.obstacle(job, state.queues[job.queue_id]):
        return _unknown("it waits for room under a limit")
    if (own := state.calendar.named_by(job)) and (wait_s := own.starts_at - state.now) > 0:
        return Estimate(
            wait_s, f"Estimated start: in {format_duration(wait_s)}, with its reservation."
        )
    if state.user_lines[job.queue_id, job.user].ahead_of(job.place) > _MOST_JOBS_AHEAD:
        return _unknown(f"over {_MOST_JOBS_AHEAD} jobs are ahead of it")
    forecast = _forecast_for(state, job)
    if job.id not in forecast:
        return _unknown(f"over {_MOST_JOBS_AHEAD} jobs are ahead of it")
    if (opening := forecast.opening(job.id, _MOST_STEPS)) is None:
        return _unknown("too many different jobs are ahead of it")
    if opening.at < math.inf:
        wait_s, basis = max(0.0, opening.at - state.now), "going by time limits and earlier runs"
        return Estimate(wait_s, f"Estimated start: in about {format_duration(wait_s)}, {basis}.")
    if opening.after is None:
        return _unknown("it waits for more than this queue's jobs")
    ahead = state.jobs.get(opening.after)  # A forecast that was kept may name one that has ended.
    has_outrun = ahead is not None and ahead.run_group in state.run_times
    history = "has outlasted its earlier runs" if has_outrun else "no earlier run to go by"
    return _unknown(f"job {opening.after} has no time limit, and {history}")


def _forecast_for(state: State, job: Job) -> Forecast:
    """Makes one forecast for each plan. A costly one is kept for longer, to bound the load."""
    plan, forecast = state.forecasts.get(job.queue_id, (None, None))
    if forecast is not None:
        is_costly = forecast.steps > _FEW_STEPS
        is_recent = 0 <= state.now - forecast.made_at < forecast.steps * _REUSE_S_PER_STEP
        if plan is state.plan or (is_costly and is_recent and job.id in forecast):
            return forecast
    front = islice(state.waiting_in_order(job.queue_id), _MOST_JOBS_AHEAD + 1)
    calendar = state.calendar
    seen = ((one, calendar.views(one)) for one in front)
    line = [
        (views[-1] if views else one, bool(views) and state.is_ready(one)) for one, views in seen
    ]
    workers = (worker for worker in state.listeners(job.queue_id) if worker.accepts_jobs)
    forecast = Forecast(line, workers, state.run_times, state.now)
    state.forecasts[job.queue_id] = state.plan, forecast
    return forecast


def _unknown(cause: str) -> Estimate:
    return Estimate(None, f"No estimate of its start: {cause}.")
