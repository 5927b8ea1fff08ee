"""Committing the engine's changes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    Connection,
    Executable,
    Table,
    bindparam,
    delete,
    insert,
    select,
    text,
    update,
)
from sqlalchemy.exc import DBAPIError

from stoker.engine.changes import Changes, StoredState
from stoker.errors import StokerError
from stoker.home import is_on_network
from stoker.logs.disks import is_full
from stoker.model.codec import encode
from stoker.store import rows, schema, usage
from stoker.store.database import cause_of, describe, is_postgres, open_database
from stoker.store.dialects import insert_into
from stoker.store.expiry import delete_old_jobs
from stoker.store.ids import LastId
from stoker.store.leader import SILENCE
from stoker.store.reading import Reader
from stoker.store.sqlite_writer import SqliteWriter

T = TypeVar("T")
Write = tuple[Executable, Sequence[rows.Values]]

_JOBS_TAKEN_WHILE_FULL = 5  # The rest of the reserve is for cancels, and for the ends of jobs.

_WITHDRAW_ATTEMPTS = delete(schema.attempts).where(schema.attempts.c.id == bindparam("withdrawn"))
_DELETE_NOTICES = delete(schema.notices).where(schema.notices.c.id == bindparam("sent"))
_DELETE_SECRETS = delete(schema.secrets).where(
    schema.secrets.c.owner == bindparam("whose"), schema.secrets.c.name == bindparam("which")
)
# The row stays locked until the commit, so no takeover can slip in after the check. The time-out
# keeps a leader that froze in between from blocking one for ever.
_FENCE = select(
    schema.deployment.c.epoch,
    text(f"set_config('idle_in_transaction_session_timeout', '{SILENCE}', true)"),
).with_for_update(read=True)


class StoreFailed(StokerError):
    """The database refused a transaction, most often for a full disk."""


class Store:
    """The database. Any thread may read while one thread commits."""

    def __init__(self, location: str, last_id: LastId | None = None) -> None:
        """Opening a PostgreSQL database shuts out whoever had it open before."""
        self._engine = open_database(location)
        self._name, self._is_postgres = describe(location), is_postgres(location)
        self.epoch: int | None = None
        self._sqlite = None if self._is_postgres else SqliteWriter(self._engine, location)
        self._last_id, self._last_stored_id, self._taken_while_full = last_id, 0, 0
        self.is_on_this_machine = not (self._is_postgres or is_on_network(location))
        if self._is_postgres:
            epoch = schema.deployment.c.epoch
            with self._transaction() as connection:
                raised = update(schema.deployment).values(epoch=epoch + 1).returning(epoch)
                self.epoch = connection.scalar(raised)

    def close(self) -> None:
        if self._sqlite:
            self._sqlite.close()
        self._engine.dispose()

    @property
    def is_disturbed(self) -> bool:
        """Whether another program may have touched its files. `check_files` then sees to it."""
        return bool(self._sqlite and self._sqlite.is_disturbed)

    def check_files(self) -> None:
        """Raises if the database's files are lost. Call it on the thread that commits."""
        if self._sqlite:
            with self._explaining_failure():
                self._sqlite.see_to_files(self._last_stored_id)
            self._require_database()

    def keep_reserve(self) -> None:
        """Sets disk space aside, so that jobs can still be cancelled and can end on a full disk."""
        if self._sqlite:
            self._sqlite.keep_reserve()

    def load(self) -> StoredState:
        self.check_files()
        stored = self.read(Reader.stored_state)
        self._last_stored_id = stored.last_job_id
        if self._last_id is None:
            return stored
        self._last_id.raise_to(stored.last_job_id)
        return replace(stored, last_job_id=self._last_id.value)

    def read(self, query: Callable[[Reader], T]) -> T:
        self._require_database()  # A new connection would make an empty one.
        try:
            with self._engine.connect() as connection:
                return query(Reader(connection))
        except DBAPIError as error:
            raise StoreFailed(
                f"The database {self._name} cannot be read: {cause_of(error)}."
            ) from None

    def commit(self, changes: Changes) -> None:
        """Returns once all of the changes are on disk."""
        writes = [*self._job_writes(changes), *self._other_writes(changes)]
        self.check_files()
        if new_jobs := sum(submission.size for submission in changes.submissions):
            self._require_room(new_jobs)
        with self._explaining_failure():
            self._write([(statement, values) for statement, values in writes if values])
        if new_jobs:
            self._last_stored_id = changes.submissions[-1].job_ids[-1]
            if self._last_id:
                self._last_id.raise_to(self._last_stored_id)

    def expire_jobs(self, ended_before: float) -> int:
        """Deletes one batch, and says how many submissions that was."""
        with self._transaction() as connection:
            return delete_old_jobs(connection, ended_before)

    def expire_console(self, before: float) -> None:
        with self._transaction() as connection:
            connection.execute(delete(schema.console).where(schema.console.c.at < before))

    def _require_database(self) -> None:
        if self._sqlite and (loss := self._sqlite.loss):
            raise StoreFailed(loss)

    def _require_room(self, new_jobs: int) -> None:
        if not (self._sqlite and is_full(self._name)):
            self._taken_while_full = 0
        elif self._taken_while_full + new_jobs <= _JOBS_TAKEN_WHILE_FULL:
            self._taken_while_full += new_jobs
        else:
            raise StoreFailed(
                f"The disk of {os.path.dirname(self._name)} is full, so nothing was changed. "
                "Make room there. Jobs can still be cancelled."
            )

    def _write(self, writes: list[Write]) -> None:
        if self._sqlite:
            self._sqlite.commit(writes)
            return
        with self._transaction() as connection:
            for statement, values in writes:
                connection.execute(statement, values)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        self.check_files()
        with self._explaining_failure(), self._engine.begin() as connection:
            if self.epoch is not None and connection.scalar(_FENCE) != self.epoch:
                raise StoreFailed("Another server has taken over, so nothing was changed.")
            yield connection

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            sequel = (
                ". Once it is back, check whether this took effect."
                if self._is_postgres
                else f", so nothing was changed. Check that there is room beside {self._name}."
            )
            raise StoreFailed(
                f"The database cannot be written ({cause_of(error)}){sequel}"
            ) from None

    def _job_writes(self, changes: Changes) -> list[Write]:
        """The writes for jobs, in an order that keeps every constraint true after each row."""
        new = changes.submissions
        edges = [
            {"parent_id": parent_id, "submission_id": submission_id}
            for parent_id, submission_id in changes.dependencies
        ]
        return [
            self._save(schema.queues, [rows.queue_row(q) for q in changes.queues.values()]),
            self._save(schema.workers, [rows.worker_row(w) for w in changes.workers.values()]),
            (
                _insert_if_new(schema.environments, self._is_postgres),
                [rows.environment_row(submission.environment) for submission in new],
            ),
            (_insert(schema.submissions), [rows.submission_row(submission) for submission in new]),
            self._save(schema.jobs, [rows.job_row(job) for job in changes.jobs.values()]),
            (_insert_if_new(schema.dependencies, self._is_postgres), edges),
            (_WITHDRAW_ATTEMPTS, [{"withdrawn": name} for name in changes.withdrawn_attempts]),
            self._save(schema.attempts, [rows.attempt_row(a) for a in changes.attempts.values()]),
            (_insert(schema.usage_records), [rows.usage_row(record) for record in changes.usage]),
            (usage.add_to_hours(self._is_postgres), list(map(usage.hour_row, changes.usage))),
            (
                _insert(schema.events),
                [rows.event_row(event) for event in changes.events],
            ),
        ]

    def _other_writes(self, changes: Changes) -> list[Write]:
        def by_series(column: str, values: dict[tuple[str, str], Any]) -> list[rows.Values]:
            return [{"user": u, "name": n, column: encode(v)} for (u, n), v in values.items()]

        accounts = [
            {"user": user, "gpu_seconds": account.gpu_seconds, "at": account.at}
            for user, account in changes.accounts.items()
        ]
        secrets, notices = changes.secrets.items(), changes.notices.items()
        return [
            self._save(schema.vram_peaks, by_series("peaks_json", changes.vram_peaks)),
            self._save(schema.crowdings, by_series("crowding_json", changes.crowdings)),
            self._save(schema.run_times, by_series("seconds_json", changes.run_times)),
            self._save(schema.accounts, accounts),
            *self._save_by_name(schema.projects, "project_json", changes.projects),
            *self._save_by_name(schema.reservations, "reservation_json", changes.reservations),
            *self._save_by_name(schema.hosts, "host_json", changes.hosts),
            self._save(schema.tokens, [rows.token_row(token) for token in changes.tokens.values()]),
            self._save(schema.secrets, [asdict(secret) for _, secret in secrets if secret]),
            (_DELETE_SECRETS, [{"whose": o, "which": n} for (o, n), kept in secrets if not kept]),
            self._save(
                schema.pools, [{"id": p.id, "pool_json": encode(p)} for p in changes.pools.values()]
            ),
            self._save(schema.leases, [rows.lease_row(lease) for lease in changes.leases.values()]),
            (
                _insert(schema.notices),
                [{"id": i, "notice_json": encode(n)} for i, n in notices if n],
            ),
            (_DELETE_NOTICES, [{"sent": i} for i, kept in notices if not kept]),
            (_insert(schema.console), [asdict(line) for line in changes.console]),
            (_insert(schema.audit), [asdict(entry) for entry in changes.audit]),
        ]

    def _save_by_name(self, table: Table, column: str, named: Mapping[str, object]) -> list[Write]:
        """None deletes."""
        kept = [{"name": name, column: encode(one)} for name, one in named.items() if one]
        gone = [{"gone": name} for name, one in named.items() if not one]
        return [self._save(table, kept), (_delete_by_name(table), gone)]

    def _save(self, table: Table, values: Sequence[rows.Values]) -> Write:
        return _upsert(table, self._is_postgres), values


@cache
def _insert(table: Table) -> Executable:
    return insert(table)


@cache
def _delete_by_name(table: Table) -> Executable:
    return delete(table).where(table.c.name == bindparam("gone"))


@cache
def _insert_if_new(table: Table, on_postgres: bool) -> Executable:
    return insert_into(table, on_postgres).on_conflict_do_nothing()


@cache
def _upsert(table: Table, on_postgres: bool) -> Executable:
    statement = insert_into(table, on_postgres)
    others = {c.name: statement.excluded[c.name] for c in table.columns if not c.primary_key}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=others)
