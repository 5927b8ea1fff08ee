"""Futures for the jobs of functions, and the thread that settles them."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from stoker.api.jobs import Job, change
from stoker.client.connection import Connection
from stoker.client.waiting import endings
from stoker.errors import JobFailed, StokerError, TimedOut, Unreachable

if TYPE_CHECKING:
    from stoker.protocol.views import EndedView

T = TypeVar("T")

_LOOK_S = 0.2  # A job that is submitted meanwhile is watched from the next look on.
_RETRY_S = 1.0


class Handle(Future[T]):
    """A future that can also be awaited, or be an argument of another call.

    Its value is downloaded only when it is asked for.
    """

    def __init__(self, job: Job, watcher: Watcher) -> None:
        super().__init__()
        self.job, self.id, self._watcher = job, job.id, watcher

    def __repr__(self) -> str:
        return f"<stoker.Handle of job {self.id}{', done' * self.done()}>"

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> T:
        super().result(timeout)
        return self._value

    def running(self) -> bool:
        return not self.done() and self.job.state in ("starting", "running", "paused", "stopping")

    def cancel(self) -> bool:
        """As for any future, only before it has started. `handle.job.cancel()` stops it."""
        self._watcher.cancel([self])
        return self.cancelled()

    def mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()

    @cached_property
    def _value(self) -> T:
        value: T = self.job.value()
        return value


class Watcher:
    """Whoever takes a handle out of those pending is the one to settle it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pending: dict[int, Handle[Any]] = {}
        self._lock, self._cancelling = threading.Lock(), threading.RLock()
        self._is_watching = False

    def watch(self, ids: Iterable[int]) -> list[Handle[Any]]:
        handles: list[Handle[Any]] = [Handle(Job(one, self._connection), self) for one in ids]
        with self._lock:
            self._pending.update((handle.id, handle) for handle in handles)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._keep_watching, name="stoker", daemon=True).start()
        return handles

    def cancel(self, handles: Iterable[Handle[Any]]) -> None:
        """Those that have not started."""
        with self._cancelling:
            if ids := [handle.id for handle in handles if not handle.done()]:
                for job_id in change(self._connection, "cancel", ids, only_waiting=True):
                    self._settle(job_id, None, was_cancelled=True)

    def _keep_watching(self) -> None:
        while ids := self._to_watch():
            try:
                for ended in endings(self._connection, ids, _LOOK_S):
                    self._settle_all(ended)
            except (Unreachable, TimedOut):
                time.sleep(_RETRY_S)
            except Exception as error:  # noqa: BLE001 - such as a revoked token. No handle may hang.
                for job_id in ids:
                    self._settle(job_id, error)

    def _to_watch(self) -> list[int]:
        with self._lock:
            self._is_watching = bool(self._pending)
            return list(self._pending)

    def _settle_all(self, ended: EndedView) -> None:
        for job_id in ended["succeeded"]:
            self._settle(job_id, None)
        with self._cancelling:  # So that `cancel` returns only once its handle is settled.
            for job_id in ended["cancelled"]:
                self._settle(job_id, None, was_cancelled=True)
        for job in (Job(job_id, self._connection) for job_id in ended["failed"]):
            if (info := job.info())["state"] == "failed":  # It may have been retried since.
                self._settle(job.id, self._root_of(job.error_after(info), info["request"]["after"]))

    def _root_of(self, error: BaseException | None, parents: list[int]) -> BaseException | None:
        """A call that never ran for want of an argument shows what went wrong with that."""
        if isinstance(error, JobFailed) and error.code == "dependency_failed":
            with suppress(StokerError):
                for ended in endings(self._connection, parents, 0):
                    for parent in (Job(one, self._connection) for one in ended["failed"][:1]):
                        error.__cause__ = parent.error_after(parent.info())
        return error

    def _settle(
        self, job_id: int, error: BaseException | None, was_cancelled: bool = False
    ) -> None:
        with self._lock:
            handle = self._pending.pop(job_id, None)
        if handle is None:
            return
        if was_cancelled:
            handle.mark_cancelled()
        elif error is not None:
            handle.set_exception(error)
        else:
            handle.set_result(None)
