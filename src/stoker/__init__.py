"""Stoker keeps GPUs fed. Its Python API is loaded on first use, so that importing it is free."""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker.api.client import (
        Client,
        gpus,
        job,
        jobs,
        pools,
        queues,
        results,
        submit,
        sweep,
        workers,
    )
    from stoker.api.executor import Executor
    from stoker.api.handles import Handle
    from stoker.api.jobs import Job, Sweep
    from stoker.api.reporting import report
    from stoker.api.tasks import Task, task
    from stoker.backends import register_joblib
    from stoker.errors import (
        Forbidden,
        JobFailed,
        NotFound,
        Refused,
        StokerError,
        TimedOut,
        Unreachable,
    )

__all__ = [
    "Client", "Executor", "Forbidden", "Handle", "Job", "JobFailed", "NotFound", "Refused",
    "StokerError", "Sweep", "Task", "TimedOut", "Unreachable", "gpus", "job", "jobs", "pools",
    "queues", "register_joblib", "report", "results", "submit", "sweep", "task", "workers",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        modules = ("errors", "api.reporting", "backends", "api.client", "api.tasks", "api.executor")
        for module in modules if name in __all__ else ():
            if found := getattr(import_module(f"stoker.{module}"), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'stoker' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
