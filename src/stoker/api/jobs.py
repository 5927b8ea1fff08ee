"""A job, and a sweep of them."""

from __future__ import annotations

import base64
import codecs
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, Unpack, overload

from stoker import calls
from stoker.api.options import Options, to_changes, words_of
from stoker.client import transfers
from stoker.client.connection import ONLY_ONCE, Connection
from stoker.client.pausing import settled, why_not_paused
from stoker.client.results import as_records, get_curves, get_results
from stoker.client.waiting import check_none_left, endings, wait_with_bar
from stoker.errors import JobFailed, NotFound, Refused, StokerError
from stoker.model.ranges import as_ranges, compact
from stoker.model.words import about_job

if TYPE_CHECKING:
    import subprocess

    from stoker.protocol.views import JobDetailView, LogPlace, ProcessView, ReasonView, UsageView

_OWN_ERRORS = ("exit_code", "cuda_oom")  # the reasons that a function's own exception leads to


class RemoteTraceback(Exception):
    """The cause of an exception that a function raised in its job."""


class Job:
    """It holds only an id. Each call asks the server."""

    def __init__(self, job_id: int, connection: Connection) -> None:
        self.id, self._connection = job_id, connection

    def __repr__(self) -> str:
        return f"<stoker.Job {self.id}>"

    def info(self) -> JobDetailView:
        """As `stoker show --json`."""
        found: JobDetailView = self._connection.get(f"/jobs/{self.id}")
        return found

    @property
    def state(self) -> str:
        return self.info()["state"]

    def why(self) -> ReasonView | None:
        """What it waits for or why it ended. None while it runs, and after success."""
        return self.info()["reason"]

    def usage(self) -> UsageView:
        return self.info()["usage"]

    def metrics(self) -> dict[str, float | None]:
        """The last value of each. None stands for NaN."""
        return get_results(self._connection, as_ranges([self.id]))[0]["metrics"]

    def curve(self, metric: str) -> list[tuple[float, float | None]]:
        """Each step and value so far, over all of its attempts."""
        (found,) = get_curves(self._connection, as_ranges([self.id]), metric)
        return [(step, value) for step, value in found["points"]]

    def wait(self, timeout: float | None = None) -> JobDetailView:
        """Returns it once it has ended, in any way."""
        has_ended = any(
            any(ended.values()) for ended in endings(self._connection, [self.id], timeout)
        )
        check_none_left([] if has_ended else [self.id], timeout)
        return self.info()

    def logs(
        self, attempt: int | None = None, tail: int | None = None, rank: int | None = None
    ) -> str:
        """With `tail`, only so many of the last lines. With `rank`, only that node's."""
        route = f"/jobs/{self.id}/log/tail"
        start = (
            None
            if tail is None
            else self._connection.get(route, lines=tail, attempt=attempt, rank=rank)
        )
        return "".join(self._output(False, attempt, start, rank))

    def processes(self) -> list[ProcessView]:
        return list(self._connection.get(f"/jobs/{self.id}/processes"))

    def enter(
        self, command: str | Sequence[object], input: bytes = b"", rank: int = 0
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs a command inside it, as `stoker enter` does, and returns its code and output."""
        from stoker.api.inside import enter

        return enter(self._connection, self.id, words_of(command), input, rank)

    def forward(self, port: int, local_port: int | None = None) -> AbstractContextManager[int]:
        """Inside the `with`, the port that it gives on 127.0.0.1 leads to that port of the job."""
        from stoker.api.inside import forward

        return forward(self._connection, self.id, port, local_port)

    def follow(self) -> Iterator[str]:
        """Its output as it comes, until it ends."""
        return self._output(True, None)

    def result(self, timeout: float | None = None, *, any_user: bool = False) -> Any:
        """Waits, and returns what its function returned, or raises what that raised."""
        if (error := self.error_after(self.wait(timeout), any_user)) is not None:
            raise error
        return self.value(any_user)

    def cancel(self) -> bool:
        """It is stopped if it runs. False if it had already ended."""
        return bool(change(self._connection, "cancel", [self.id]))

    def requeue(self) -> bool:
        """Stops it and queues it again, at no cost in retries. False if it was not running."""
        return bool(change(self._connection, "requeue", [self.id]))

    def pause(self, force: bool = False) -> bool:
        """Returns once it is off its GPU, or raises with the cause. False if it already was."""
        was_ordered = bool(change(self._connection, "pause", [self.id], force=force))
        if cause := why_not_paused(next(settled(self._connection, [self.id]))):
            raise Refused(cause)
        return was_ordered

    def resume(self) -> bool:
        """Returns whether it runs again already. If its GPU is in use, it waits for that."""
        change(self._connection, "resume", [self.id])
        return next(settled(self._connection, [self.id]))["state"] == "running"

    def hold(self) -> None:
        change(self._connection, "hold", [self.id])

    def release(self) -> None:
        change(self._connection, "release", [self.id])

    def retry(self, **changes: Unpack[Options]) -> None:
        change(self._connection, "retry", [self.id], **_as_changes(changes))

    def update(self, **changes: Unpack[Options]) -> bool:
        """None clears an option, and `time="+2h"` adds to it. False if it was already so."""
        return bool(change(self._connection, "update", [self.id], changes=to_changes(changes)))

    def move(
        self,
        *,
        top: bool = False,
        bottom: bool = False,
        before: int | None = None,
        queue: str | None = None,
        after: int | None = None,
    ) -> int:
        """Returns its place in its queue, from 1."""
        body = {"top": top, "bottom": bottom, "before": before, "queue": queue}
        body |= {} if after is None else {"after": after}  # An older server refuses the key.
        return int(self._connection.request("POST", f"/jobs/{self.id}/move", body)["position"])

    def fetch(self, to: str | os.PathLike[str], rank: int | None = None) -> int:
        """Downloads what it wrote or kept, and returns the number of files."""
        from stoker.client.fetching import fetch_files

        return fetch_files(self._connection, self.id, os.fspath(to), rank)[0]

    def value(self, any_user: bool = False) -> Any:
        """Of a function that has succeeded."""
        data = self._download_result(any_user)
        if not data.startswith(calls.VALUE):
            raise JobFailed(f"Job {self.id} raised an exception, and so has no value.", self.id)
        try:
            return pickle.loads(memoryview(data)[1:])
        except Exception as error:
            raise StokerError(
                f"The result of job {self.id} cannot be loaded: {error!r}."
            ) from error

    def error_after(self, ended: JobDetailView, any_user: bool = False) -> BaseException | None:
        """The function's own exception if it can be had, or else one with the job's reason."""
        if (reason := ended["reason"]) is None:
            return None
        error: BaseException = JobFailed(
            about_job(self.id, reason["message"]), self.id, reason["code"]
        )
        with suppress(NotFound):
            data = self._download_result(any_user) if reason["code"] in _OWN_ERRORS else b""
            if data.startswith(calls.ERROR):
                story, pickled = pickle.loads(data[1:])
                error.__cause__ = RemoteTraceback(f"in job {self.id}:\n{story.rstrip()}")
                with suppress(Exception):  # Not every exception survives this.
                    own: BaseException = pickle.loads(pickled)
                    own.__cause__ = error.__cause__
                    return own if own else error  # A future takes a false one for none.
        return error

    def _download_result(self, any_user: bool) -> bytes:
        route = f"/jobs/{self.id}/result?any_user={any_user}"
        with transfers.download(self._connection, route) as answer:
            return answer.read()

    def _output(
        self,
        follow: bool,
        attempt: int | None,
        start: LogPlace | None = None,
        rank: int | None = None,
    ) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for event in self._connection.log_events(self.id, follow, attempt, start, rank):
            if event["type"] == "output":
                yield decoder.decode(base64.b64decode(event["base64"]))


class Sweep(Sequence[Job]):
    """The jobs of one submit."""

    def __init__(self, ids: list[int], connection: Connection) -> None:
        self.ids, self._connection = ids, connection

    def __repr__(self) -> str:
        return f"<stoker.Sweep {self.ids[0]}-{self.ids[-1]}>"

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, place: int) -> Job: ...
    @overload
    def __getitem__(self, place: slice) -> list[Job]: ...
    def __getitem__(self, place: int | slice) -> Job | list[Job]:
        if isinstance(place, slice):
            return [Job(job_id, self._connection) for job_id in self.ids[place]]
        return Job(self.ids[place], self._connection)

    def wait(self, timeout: float | None = None) -> list[Job]:
        """Shows a progress bar, and returns the jobs that did not succeed."""
        bad, left = wait_with_bar(self._connection, self.ids, timeout)
        check_none_left(left, timeout)
        return [Job(job_id, self._connection) for job_id in bad]

    def results(self, sort: str | None = None, desc: bool = False) -> list[dict[str, Any]]:
        """A record for each job, as `pandas.DataFrame` takes them."""
        return as_records(get_results(self._connection, as_ranges(self.ids), sort, desc))

    def cancel(self) -> list[int]:
        return change(self._connection, "cancel", self.ids)

    def retry_failed(self, **changes: Unpack[Options]) -> list[int]:
        return change(self._connection, "retry", self.ids, only_failed=True, **_as_changes(changes))

    def update(self, **changes: Unpack[Options]) -> list[int]:
        return change(self._connection, "update", self.ids, changes=to_changes(changes))


def _as_changes(options: Options) -> dict[str, object]:
    return {"changes": to_changes(options)} if options else {}  # An older server refuses the key.


def change(connection: Connection, verb: str, ids: list[int], **more: object) -> list[int]:
    """Returns the ids of the jobs that it changed."""
    body = {"ids": compact(ids), **more}
    answer = connection.request("POST", f"/jobs/{verb}", body, verb not in ONLY_ONCE)
    return list(answer["ids"])
