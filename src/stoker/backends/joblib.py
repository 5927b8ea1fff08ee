"""`joblib.parallel_config(backend="stoker")`."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any, NamedTuple, Unpack

from joblib import ParallelBackendBase

from stoker.api.client import Client, default_client
from stoker.api.functions import name_of, submit_calls
from stoker.api.handles import Handle
from stoker.api.jobs import change
from stoker.api.options import Options, to_fields
from stoker.errors import TooLarge

_AT_ONCE = 100  # for n_jobs=-1. A pool may have no machine yet, so the cluster's size is no guide.
_GATHER_S = 0.05


class _Batch(NamedTuple):
    calls: Any  # joblib's BatchedCalls
    ended: Future[Handle[Any]]


class StokerBackend(ParallelBackendBase):  # type: ignore[misc]
    """joblib hands over its batches one by one. A thread gathers them, to queue them in bulk."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self,
        nesting_level: int | None = None,
        *,
        client: Client | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._fields = {**to_fields(options), "limit_group": os.urandom(8).hex()}
        self._client = client or default_client()
        self._sender, self._unsent = ThreadPoolExecutor(1), deque[_Batch]()
        self._unfinished: set[Handle[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return _AT_ONCE if n_jobs is None or n_jobs < 0 else n_jobs

    def configure(self, n_jobs: int = -1, parallel: object = None, **_: object) -> int:
        self.parallel, self._at_once = parallel, self.effective_n_jobs(n_jobs)
        return self._at_once

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Future[Handle[Any]]:
        batch = _Batch(func, Future())
        batch.ended.add_done_callback(callback)
        self._unsent.append(batch)
        self._sender.submit(self._send_all)
        return batch.ended

    def retrieve_result_callback(self, out: Future[Handle[Any]]) -> Any:
        return out.result().result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """After an error or Ctrl-C. It goes through the sender, which may be queueing some now."""
        self._unsent.clear()
        self._sender.submit(self._cancel_all).result()

    def _cancel_all(self) -> None:
        if ids := [handle.id for handle in self._unfinished.copy()]:
            change(self._client.connection, "cancel", ids)

    def _send_all(self) -> None:
        if self._unsent:
            time.sleep(_GATHER_S)
        if batches := [self._unsent.popleft() for _ in range(len(self._unsent))]:
            self._send(batches)

    def _send(self, batches: Sequence[_Batch]) -> None:
        try:
            handles = self._queue(batches)
        except Exception as error:  # noqa: BLE001 - joblib raises it in the caller's thread
            if isinstance(error, TooLarge) and (half := len(batches) // 2):
                self._send(batches[:half])  # Each has its own copy of the data.
                self._send(batches[half:])
            else:
                batches[0].ended.set_exception(error)
            return
        self._unfinished.update(handles)
        for batch, handle in zip(batches, handles, strict=True):
            handle.add_done_callback(partial(self._report, batch))

    def _queue(self, batches: Sequence[_Batch]) -> list[Handle[Any]]:
        function, *_ = batches[0].calls.items[0]
        fields = {"name": name_of(function), **to_fields({"at_once": self._at_once})}
        arguments = [((batch.calls,), dict[str, Any]()) for batch in batches]
        return submit_calls(self._client, call, arguments, fields | self._fields)

    def _report(self, batch: _Batch, handle: Any) -> None:
        self._unfinished.discard(handle)
        batch.ended.set_result(handle)
