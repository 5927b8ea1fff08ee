"""Every sample of the latest jobs, in memory, until there are enough minutes to chart instead."""

from array import array
from dataclasses import dataclass, field

from stoker.engine.state import State
from stoker.metrics.history import Point
from stoker.model.jobs import Job
from stoker.model.statistics import Statistic
from stoker.model.usage import Load
from stoker.model.workers import Worker
from stoker.server.monitoring.figures import Described, Heard, job_history_figures, speaks_for

MOST_JOBS, MOST_SAMPLES = 128, 900
_LATEST_FIRST_SAMPLE_S = 10  # A job that is older when first seen has samples that we lack.


@dataclass(slots=True)
class Samples:
    step_s: float
    count: int = 0
    last_at: float = 0.0
    last_load: Load | None = None
    columns: dict[Statistic, "array[float]"] = field(default_factory=dict)  # time, value, time…

    def points(self) -> dict[Statistic, list[Point]]:
        return {
            statistic: [Point(at, v, v) for at, v in zip(column[::2], column[1::2], strict=True)]
            for statistic, column in self.columns.items()
        }


class YoungJobs:
    def __init__(self) -> None:
        self._jobs: dict[int, Samples] = {}  # the oldest first

    def get(self, job_id: int) -> Samples | None:
        return self._jobs.get(job_id)

    def note_report(self, worker: Worker, state: State) -> None:
        now, heard = state.now, Heard(state)
        for job, placement in worker.placements():
            if (load := placement.load) and speaks_for(worker, job, heard):
                samples = self._jobs.get(job.id) or self._begin(job, worker, now)
                # A worker also reports for other news, and then repeats its last sample.
                if samples and (
                    load != samples.last_load or now >= samples.last_at + 0.8 * samples.step_s
                ):
                    samples.last_load = load
                    self._add(job, samples, job_history_figures(job, heard), now)

    def _begin(self, job: Job, worker: Worker, now: float) -> Samples | None:
        step_s, began = worker.machine.sample_interval_s or 1, job.live_attempt.started_at or now
        if job.attempts > 1 or now - began > min(
            step_s + _LATEST_FIRST_SAMPLE_S, MOST_SAMPLES * step_s / 2
        ):
            return None
        if len(self._jobs) == MOST_JOBS:
            del self._jobs[next(iter(self._jobs))]
        return self._jobs.setdefault(job.id, Samples(step_s))

    def _add(self, job: Job, samples: Samples, figures: Described, now: float) -> None:
        samples.count, samples.last_at = samples.count + 1, now
        if samples.count > MOST_SAMPLES:
            del self._jobs[job.id]
            return
        for statistic, value in figures:
            if value is not None:
                samples.columns.setdefault(statistic, array("d")).extend((now, value))
