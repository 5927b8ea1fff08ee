"""`submitit.AutoExecutor(folder, cluster="stoker")`.

A job's results and logs come through the server and are then put in the folder, so the workers need
not see it. submitit imports this wherever it runs, so the client is loaded only when it is used.
"""

from __future__ import annotations

import atexit
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from submitit import Executor, Job, LocalExecutor, SlurmExecutor
from submitit.core.utils import DelayedSubmission

from stoker.api.options import Options, to_fields
from stoker.backends import submitit_job
from stoker.errors import Refused

if TYPE_CHECKING:
    from stoker.backends.submitit_folder import Mirror

_submitted: list[int] = []


class StokerJob(Job[Any]):
    _results_timeout_s = 0  # They are in the folder before it counts as done.

    @property
    def state(self) -> str:
        return self.get_info()["State"]

    def get_info(self, mode: str = "force") -> dict[str, str]:
        return self._mirror().describe()

    def done(self, force_check: bool = False) -> bool:
        return self.paths.result_pickle.exists() or self._mirror().collect(timeout_s=0)

    def wait(self) -> None:
        try:
            if not self.done():
                self._mirror().collect(timeout_s=None)
        except KeyboardInterrupt:
            _cancel_all()
            raise

    def cancel(self, check: bool = True) -> None:
        self._mirror().job.cancel()

    def _get_logs_string(self, name: str) -> str | None:
        if not self.done():
            self._mirror().copy_logs()
        return super()._get_logs_string(name)

    def _register_in_watcher(self) -> None:
        """It asks the server itself."""

    def __del__(self) -> None:
        if self._cancel_at_deletion:
            self.cancel()

    def _mirror(self) -> Mirror:
        from stoker.backends.submitit_folder import Mirror

        return Mirror(self.paths)


class StokerExecutor(Executor):
    """Takes job options as `stoker_vram="8G"`, both here and in `update_parameters`."""

    job_class = StokerJob

    def __init__(
        self, folder: str | Path, max_num_timeout: int = 3, signal_delay_s: int = 90, **options: Any
    ) -> None:
        to_fields(options)
        super().__init__(folder, options)
        self._continues, self._warning_s = max_num_timeout, signal_delay_s

    @classmethod
    def affinity(cls) -> int:
        return 0  # Installing Stoker must not change where other people's code runs.

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        """AutoExecutor would take a bare `time` or `setup` for ours, even on Slurm."""
        taken = SlurmExecutor._valid_parameters() | LocalExecutor._valid_parameters()
        return Options.__annotations__.keys() - taken

    def _internal_process_submissions(
        self, delayed_submissions: list[DelayedSubmission]
    ) -> list[Job[Any]]:
        from stoker.api.client import default_client
        from stoker.api.functions import name_of, submit_calls

        options, each = _in_stokers_terms(self.parameters)
        fields = {"name": name_of(delayed_submissions[0].function), **to_fields(options)}
        fields["split_streams"] = not self.parameters.get("stderr_to_stdout")
        saves, rows = None, []
        if any(map(submitit_job.can_checkpoint, delayed_submissions)):
            saves = f".submitit/{os.urandom(6).hex()}-{{index}}"
            rows = [{"index": str(index)} for index in range(len(delayed_submissions))]
            fields = self._for_checkpoints(options) | fields
            fields["keep"] = [*fields.get("keep", ()), saves]
        run = partial(submitit_job.run, str(self.folder), each, os.urandom(16), saves)
        arguments = [((one,), dict[str, Any]()) for one in delayed_submissions]
        ids = [one.id for one in submit_calls(default_client(), run, arguments, fields, rows)]
        _submitted.extend(ids)
        tasks = range(each * options.get("nodes", 1))
        jobs: list[Job[Any]] = [StokerJob(self.folder, str(one), tasks) for one in ids]
        for job, delayed in zip(jobs, delayed_submissions, strict=True):
            job.paths.folder.mkdir(parents=True, exist_ok=True)
            delayed.dump(job.paths.submitted_pickle)
            for task in tasks:  # Another server may have given the same id.
                job.task(task).paths.result_pickle.unlink(missing_ok=True)
        return jobs

    def _for_checkpoints(self, options: dict[str, Any]) -> dict[str, Any]:
        if "time" not in options:
            return {}
        before_s = int(min(self._warning_s, to_fields(options)["time_limit_s"] / 2)) or 1
        warning = f"{submitit_job.StokerJobEnvironment.USR_SIG}@{before_s}"
        return to_fields({"signal": warning, "continue_": self._continues})


def _in_stokers_terms(parameters: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Its options, and the tasks on each node. As on Slurm, it gets no GPU unless it asks."""
    own = dict(parameters)
    each, nodes = own.pop("tasks_per_node", 1), own.pop("nodes", 1)
    if each < 1:
        raise Refused(f"tasks_per_node is {each}. Give 1 or more.")
    own.pop("stderr_to_stdout", None)
    minutes, gib, cpus = (own.pop(key, 0) for key in ("timeout_min", "mem_gb", "cpus_per_task"))
    generic = {
        "nodes": nodes != 1 and nodes,
        "time": minutes and f"{minutes}m",
        "memory": gib and f"{round(gib * 1024)}M",
        "cpus": cpus * each,
    }
    gpus = own.pop("gpus_per_node", None if own.keys() & {"vram", "min_vram"} else 0)
    return {name: value for name, value in generic.items() if value} | {"gpus": gpus} | own, each


def _cancel_all() -> None:
    from stoker.api.client import default_client
    from stoker.api.jobs import change

    change(default_client().connection, "cancel", _submitted)


@atexit.register
def _cancel_after_ctrl_c() -> None:
    """It may have come anywhere in the script. At a prompt, the last error may be long past."""
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if _submitted and was_interrupted and not hasattr(sys, "ps1"):
        _cancel_all()
