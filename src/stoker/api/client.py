"""A server, as Python sees it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from stoker.api.handles import Watcher
from stoker.api.jobs import Job, Sweep
from stoker.api.options import Duration, Jobs, Options, ids_of, indices_of, to_fields, words_of
from stoker.client import submitting
from stoker.client.addresses import Address
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.client.results import as_records, get_results
from stoker.client.team import TeamConnection
from stoker.model.ids import Ids
from stoker.model.units import parse_duration
from stoker.textfiles import read_user_text

if TYPE_CHECKING:
    from stoker.protocol import labs, views
    from stoker.protocol import pools as pool_views

Command = str | Sequence[object]
Record = dict[str, Any]


class Client:
    """With no arguments it finds the server as the command line does, and starts the daemon."""

    def __init__(
        self, server: str | None = None, token: str | None = None, ca_file: str | None = None
    ) -> None:
        note = _note_once()
        addresses = Address.parse_all(server, ca_file) if server else None
        self.connection = TeamConnection(addresses, token, note) if addresses else connect(note)
        self.watcher = Watcher(self.connection)

    def submit(self, command: Command = (), **options: Unpack[Options]) -> Job:
        """A list reaches the program as it is. A string runs in a shell."""
        return self.job(self.send(words_of(command), to_fields(options))[0])

    def sweep(
        self,
        command: Command,
        values: Mapping[str, Iterable[object]] | str | os.PathLike[str],
        **options: Unpack[Options],
    ) -> Sweep:
        """One job for each combination of the values, or for each row of a CSV file."""
        from stoker.client.sweeps import Table

        fields = to_fields(options)
        if isinstance(values, Mapping):
            lists = {name: _several(many) for name, many in values.items()}
            fields["sweep"] = [
                Table([name], [[str(v)] for v in many]) for name, many in lists.items()
            ]
        else:
            fields["sweep_file"] = os.fspath(values)
        return Sweep(self.send(words_of(command), fields), self.connection)

    def array(self, command: Command, indices: Iterable[int], **options: Unpack[Options]) -> Sweep:
        fields = to_fields(options) | {"array": indices_of(indices)}
        return Sweep(self.send(words_of(command), fields), self.connection)

    def send(self, command: list[str], fields: dict[str, Any]) -> list[int]:
        """Queues a command with options as the HTTP API names them."""
        body = submitting.body_for(fields, command, self.connection)
        return submitting.send(self.connection, body)["ids"]

    def job(self, job_id: int) -> Job:
        return Job(job_id, self.connection)

    def jobs(
        self,
        finished: bool = False,
        queue: str | None = None,
        user: str | None = None,
        limit: int | None = None,
        *,
        name: str | None = None,
        state: str | Sequence[str] = (),
    ) -> list[views.JobView]:
        """`name` is a glob."""
        query = {"finished": finished, "queue": queue, "user": user, "limit": limit, "name": name}
        return list(self.connection.get("/jobs", **query, state=list(_several(state))))

    def results(self, jobs: Jobs, sort: str | None = None, desc: bool = False) -> list[Record]:
        """A record for each job, as `pandas.DataFrame` takes them."""
        ids = Ids.from_json(ids_of(jobs)).ranges
        return as_records(get_results(self.connection, ids, sort, desc))

    def gpus(self) -> list[views.GpuView]:
        return list(self.connection.get("/gpus"))

    def workers(self) -> list[views.WorkerView]:
        return list(self.connection.get("/workers"))

    def drain(
        self,
        worker: str,
        gpu: int | str | None = None,
        drained: bool = True,
        *,
        reason: str | None = None,
    ) -> None:
        body = {"drained": drained, "gpu": None if gpu is None else str(gpu)}
        body |= {"reason": reason} if reason else {}  # An older server refuses the key.
        self._call("POST", "workers", worker, "drain", body=body)

    def undrain(self, worker: str, gpu: int | str | None = None) -> None:
        self.drain(worker, gpu, drained=False)

    def forget(self, worker: str) -> None:
        self._call("DELETE", "workers", worker)

    def usage(
        self,
        by: Literal["user", "queue", "project", "pool", "job"] = "user",
        since: str | None = None,
        most_wasteful: int | None = None,
    ) -> list[views.UsageRow]:
        since_s = since and parse_duration(since)
        return list(
            self.connection.get("/usage", by=by, since_s=since_s, most_wasteful=most_wasteful)
        )

    def history(
        self, scope: str = "cluster", subject: str = "", period: str = "3h"
    ) -> list[views.SeriesView]:
        return list(
            self.connection.get(f"/history/{quote(scope)}", subject=subject, period=period)[
                "series"
            ]
        )

    def queues(self) -> list[views.QueueView]:
        return list(self.connection.get("/queues"))

    def create_queue(self, name: str) -> None:
        self._call("POST", "queues", body={"name": name})

    def change_queue(self, queue: str, /, **changes: object) -> None:
        """Takes the fields that `queues` shows, such as `paused`, `name` or `max_gpus`."""
        self._call("PATCH", "queues", queue, body=changes)

    def delete_queue(self, name: str) -> None:
        self._call("DELETE", "queues", name)

    def projects(self) -> list[labs.ProjectView]:
        return list(self.connection.get("/projects"))

    def create_project(self, name: str, /, **settings: object) -> None:
        """Takes the keys of `stoker project set`, with `users` as a list."""
        self._call("POST", "projects", body={"name": name, **settings})

    def change_project(self, name: str, /, **changes: object) -> None:
        self._call("PATCH", "projects", name, body=changes)

    def delete_project(self, name: str) -> None:
        self._call("DELETE", "projects", name)

    def reservations(self) -> list[labs.ReservationView]:
        return list(self.connection.get("/reservations"))

    def reserve(
        self,
        name: str,
        gpus: int | str,
        time: Duration,
        begin: str | datetime | timedelta | None = None,
        **more: object,
    ) -> labs.ReservationView:
        """`more` may have `worker`, `lapse_s`, and one of `user`, `project` and `maintenance`."""
        body = to_fields({"gpus": gpus, "time": time, "begin": begin})
        body |= {"name": name, "duration_s": body.pop("time_limit_s"), **more}
        made: labs.ReservationView = self._call("POST", "reservations", body=body)
        return made

    def delete_reservation(self, name: str) -> None:
        self._call("DELETE", "reservations", name)

    def pools(self) -> list[pool_views.PoolView]:
        return list(self.connection.get("/pools"))

    def create_pool(self, settings: Mapping[str, object] | str | os.PathLike[str]) -> None:
        """From the keys of a pool's file, or from such a file."""
        for table in self._pool_tables(settings):
            self._call("POST", "pools", body={"settings": table})

    def update_pool(self, settings: Mapping[str, object] | str | os.PathLike[str]) -> None:
        for table in self._pool_tables(settings):
            self._call("PUT", "pools", table.get("name"), body={"settings": table})

    def pause_pool(self, name: str, paused: bool = True) -> None:
        self._call("PATCH", "pools", name, body={"paused": paused})

    def resume_pool(self, name: str) -> None:
        self.pause_pool(name, paused=False)

    def drain_pool(self, name: str) -> None:
        """Pauses it, and ends each of its machines when its running jobs have ended."""
        self._call("POST", "pools", name, "drain")

    def delete_pool(self, name: str, force: bool = False) -> list[pool_views.LeaseView]:
        """It is listed until all of its machines are gone.

        With `force` it goes at once, and this returns the machines that may be left.
        """
        answer = self.connection.request("DELETE", f"/pools/{quote(name)}?force={force}")
        return list(answer.get("abandoned", ()))

    def pool_logs(self, name: str) -> list[pool_views.ConsoleView]:
        return list(self._call("GET", "pools", name, "console"))

    def secrets(self) -> list[views.SecretView]:
        return list(self.connection.get("/secrets"))

    def set_secret(self, name: str, value: str) -> None:
        self._call("PUT", "secrets", name, body={"value": value})

    def delete_secret(self, name: str) -> None:
        self._call("DELETE", "secrets", name)

    def tokens(self) -> list[views.TokenView]:
        return list(self.connection.get("/tokens"))

    def create_token(
        self, name: str, role: Literal["admin", "user", "read-only", "worker"] = "user"
    ) -> str:
        return str(self._call("POST", "tokens", body={"name": name, "role": role})["token"])

    def revoke_token(self, name_or_id: str | int) -> None:
        self._call("DELETE", "tokens", name_or_id)

    def audit(self) -> list[views.AuditView]:
        return list(self.connection.get("/audit"))

    def _call(self, method: str, *path: object, body: object = None) -> Any:
        return self.connection.request(method, "".join(f"/{quote(part)}" for part in path), body)

    def _pool_tables(self, settings: Mapping[str, object] | str | os.PathLike[str]) -> list[Any]:
        if isinstance(settings, Mapping):
            return [dict(settings)]
        text = read_user_text(Path(settings))
        return list(self._call("POST", "pools", "import", body={"text": text})["pools"])


def default_client() -> Client:
    return _client_for(
        os.getpid(), *map(os.environ.get, ("STOKER_HOME", "STOKER_SERVER", "STOKER_TOKEN"))
    )


@cache
def _client_for(*_: object) -> Client:
    return Client()


def submit(command: Command = (), **options: Unpack[Options]) -> Job:
    """Queues a command. A list reaches the program as it is, and a string runs in a shell."""
    return default_client().submit(command, **options)


def sweep(
    command: Command,
    values: Mapping[str, Iterable[object]] | str | os.PathLike[str],
    **options: Unpack[Options],
) -> Sweep:
    """Queues one job for each combination of the values or row of a CSV file, filling `{NAME}`."""
    return default_client().sweep(command, values, **options)


def job(job_id: int) -> Job:
    return default_client().job(job_id)


def jobs(
    finished: bool = False,
    queue: str | None = None,
    user: str | None = None,
    limit: int | None = None,
    *,
    name: str | None = None,
    state: str | Sequence[str] = (),
) -> list[views.JobView]:
    return default_client().jobs(finished, queue, user, limit, name=name, state=state)


def results(jobs: Jobs, sort: str | None = None, desc: bool = False) -> list[Record]:
    """Each job's parameters, last metrics, time, VRAM and cost, for `pandas.DataFrame`."""
    return default_client().results(jobs, sort, desc)


def gpus() -> list[views.GpuView]:
    return default_client().gpus()


def workers() -> list[views.WorkerView]:
    return default_client().workers()


def queues() -> list[views.QueueView]:
    return default_client().queues()


def pools() -> list[pool_views.PoolView]:
    return default_client().pools()


def _several(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _note_once() -> Callable[[str], None]:
    """A loop of submits would otherwise repeat each note."""
    return cache(lambda text: print(f"stoker: {text}", file=sys.stderr))
