"""A daemon that has one card, in a folder that is deleted afterwards."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker.cli.gpu_check import job as workload
from stoker.client import launcher
from stoker.client.personal import PersonalConnection
from stoker.errors import StokerError
from stoker.home import Home
from stoker.interpreter import own_command
from stoker.model.machines import Gpu
from stoker.protocol.views import JobView
from stoker.settings import Settings

_PATIENCE_S = 20
_POLL_S = 0.1
_CANCEL_PATIENCE_S = 5
_OUT_OF_TIME = "The time ran out, so the remaining checks were not tried"


class TemporaryDaemon:
    def __init__(self, folder: Path, settings: Settings, deadline: float) -> None:
        self._folder, self._deadline = folder, deadline
        self._home = Home(str(folder / "home"))
        self._connection = PersonalConnection(self._home)
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("STOKER_")},
            "STOKER_HOME": self._home.root,
            # The host's own folder has the booking of the whole card, which would keep us waiting.
            "STOKER_BOOKINGS_DIR": str(folder / "bookings"),
            "STOKER_DEVICE_PLUGIN": settings.device_plugin,
            "STOKER_SAMPLE_INTERVAL": f"{min(settings.sample_interval, 1)}s",
            "CUDA_CACHE_DISABLE": "1",  # The driver would keep the compiled kernel in ~/.nv.
        }

    def start(self, gpu: Gpu) -> None:
        self._stoker("daemon", "start", "--devices", gpu.uuid)

    def stop(self) -> None:
        try:
            if launcher.is_listening(self._home):
                self.cancel_all()
        finally:
            launcher.stop(self._home)

    def submit(self, *flags: str, **work: object) -> int:
        """`work` are the options of `gpu_check.job`."""
        command = own_command(workload.__name__, *(f"--{k}={v}" for k, v in work.items()))
        return int(self._stoker("submit", "--grace=1s", *flags, "--", *command))

    def cancel(self, *job_ids: int) -> None:
        self._connection.request("POST", "/jobs/cancel", {"ids": job_ids})

    def cancel_all(self) -> None:
        ids = [job["id"] for job in self._connection.get("/jobs")]
        self.cancel(*ids)
        body = {"ids": ids, "timeout_s": _CANCEL_PATIENCE_S}
        self._connection.request("POST", "/jobs/wait", body)

    def job(self, job_id: int) -> JobView:
        job: JobView = self._connection.get(f"/jobs/{job_id}")
        return job

    def why_unshareable(self) -> str | None:
        return next((gpu["unshareable"] for gpu in self._connection.get("/gpus")), None)

    def facts(self, job_id: int) -> workload.Facts:
        """What a job found, once it holds its memory."""
        path = self._folder / workload.facts_file(str(job_id))
        self.wait_until(lambda: path.exists() or self.job(job_id)["ended_at"])
        if not path.exists():
            raise StokerError(f"A job did not get to use the card. {self.describe(job_id)}")
        return workload.Facts(**json.loads(path.read_text()))

    def ending(self, job_id: int) -> str | None:
        """The code of its reason, or `succeeded`. None if it does not end."""
        self.wait_until(lambda: self.job(job_id)["ended_at"])
        job = self.job(job_id)
        return job["ended_at"] and (job["reason"]["code"] if job["reason"] else job["state"])

    def describe(self, job_id: int) -> str:
        job = self.job(job_id)
        reason = job["reason"]["message"].splitlines()[0] if job["reason"] else ""
        last = self._stoker("logs", str(job_id)).strip().rpartition("\n")[2]
        parts = [f"Its state: {job['state']}.", reason, last and f"Its log ends: {last}"]
        return " ".join(filter(None, parts))

    def wait_until(self, condition: Callable[[], object], patience_s: float = _PATIENCE_S) -> bool:
        give_up_at = time.monotonic() + patience_s
        while not condition():
            if time.monotonic() > self._deadline:
                raise StokerError(_OUT_OF_TIME)
            if time.monotonic() > give_up_at:
                return False
            time.sleep(_POLL_S)
        return True

    def _stoker(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                own_command("stoker", *arguments),
                cwd=self._folder,
                env=self._environment,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self._deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            raise StokerError(_OUT_OF_TIME) from None
        if done.returncode:
            raise StokerError(done.stderr.strip().removeprefix("stoker: "))
        return done.stdout


@contextmanager
def temporary_daemon(gpu: Gpu, settings: Settings, deadline: float) -> Iterator[TemporaryDaemon]:
    with tempfile.TemporaryDirectory(prefix="stoker-doctor-") as folder:
        daemon = TemporaryDaemon(Path(folder), settings, deadline)
        try:
            daemon.start(gpu)
            yield daemon
        finally:
            daemon.stop()
