"""The unfinished jobs that have given way, by the job that they gave way to."""

from stoker.model.jobs import Job


class Yielders:
    def __init__(self) -> None:
        self._jobs: dict[int, dict[int, Job]] = {}

    def to(self, job_id: int) -> list[Job]:
        return list(self._jobs.get(job_id, {}).values())

    def add(self, job: Job) -> None:
        if urgent := job.yielded.to_job:
            self._jobs.setdefault(urgent, {})[job.id] = job

    def remove(self, job: Job) -> None:
        if urgent := job.yielded.to_job:
            del self._jobs[urgent][job.id]
            if not self._jobs[urgent]:
                del self._jobs[urgent]
