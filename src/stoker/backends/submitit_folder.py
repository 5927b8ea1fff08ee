"""Writing what a job has produced to a submitit folder, in submitit's own form."""

import base64
import pickle
from pathlib import Path

from submitit.core.utils import JobPaths

from stoker.api.client import default_client
from stoker.api.jobs import RemoteTraceback
from stoker.client.waiting import endings
from stoker.protocol.views import JobDetailView

_BY_STATE = {
    **dict.fromkeys(("queued", "held"), "PENDING"),
    "paused": "SUSPENDED",
    "stopping": "COMPLETING",
    "succeeded": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
}


class Mirror:
    def __init__(self, paths: JobPaths) -> None:
        self._paths, self._connection = paths, default_client().connection
        self.job = default_client().job(int(paths.job_id or 0))

    def describe(self) -> dict[str, str]:
        """In Slurm's words, which code written for submitit compares with."""
        info = self.job.info()
        state = _BY_STATE.get(info["state"], "RUNNING")
        if state == "FAILED" and info["reason"] and info["reason"]["code"] == "time_limit":
            state = "TIMEOUT"
        return {"JobID": str(self.job.id), "State": state, "NodeList": info["worker"] or ""}

    def collect(self, timeout_s: float | None) -> bool:
        """Whether it has ended, and so has all of its files in the folder."""
        news = endings(self._connection, [self.job.id], timeout_s)
        if not any(any(ended.values()) for ended in news):
            return False
        info = self.job.info()
        self.copy_logs()
        for task, outcome in self._outcomes(info).items():
            self._write(self._of_task(task).result_pickle, outcome)
        if info["reason"]:
            with self._of_task(0).stderr.open("a") as file:
                print(f"stoker: {info['reason']['message']}", file=file)
        return True

    def copy_logs(self) -> None:
        """All of its tasks share one log, which counts as the first one's."""
        streams = {False: bytearray(), True: bytearray()}
        for event in self._connection.log_events(self.job.id, False, None, None, None):
            if event["type"] == "output":
                streams[event["stderr"]] += base64.b64decode(event["base64"])
        first = self._of_task(0)
        for path, data in ((first.stdout, streams[False]), (first.stderr, streams[True])):
            self._write(path, data.decode(errors="replace").encode())

    def _outcomes(self, info: JobDetailView) -> dict[int, bytes]:
        """By task. None for a job that was stopped, which submitit then reports as uncompleted."""
        if (error := self.job.error_after(info)) is None:
            return dict(enumerate(self.job.value()))
        if not isinstance(error.__cause__, RemoteTraceback):
            return {}
        return {self._paths.task_id: pickle.dumps(("error", str(error.__cause__)))}

    def _of_task(self, task: int) -> JobPaths:
        return JobPaths(self._paths._folder, self._paths.job_id, task)

    def _write(self, path: Path, data: bytes) -> None:
        draft = path.with_name(f"{path.name}.draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(path)
