"""Queries. A `Reader` sees one moment of the database."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    Table,
    bindparam,
    func,
    select,
    true,
)

from stoker.engine.changes import Event, StoredState
from stoker.model.access import Secret
from stoker.model.attempts import Attempt
from stoker.model.codec import decode
from stoker.model.crowding import Crowding
from stoker.model.hosts import Host
from stoker.model.ids import NO_IDS, Ids
from stoker.model.jobs import Job, Submission
from stoker.model.notices import Notice
from stoker.model.pools import Lease, Level, Pool
from stoker.model.projects import Project
from stoker.model.reasons import Code
from stoker.model.reservations import Reservation
from stoker.model.specs import Environment
from stoker.scheduling.fairness import Account
from stoker.store import job_queries, rows, search
from stoker.store.schema import (
    accounts,
    attempts,
    audit,
    console,
    crowdings,
    deployment,
    environments,
    hosts,
    jobs,
    leases,
    notices,
    pools,
    projects,
    queues,
    reservations,
    run_times,
    secrets,
    submissions,
    tokens,
    vram_peaks,
    workers,
)
from stoker.store.search import GroupedPage, Search
from stoker.store.usage import UsageReader

_LARGEST = 2**31 - 1  # PostgreSQL refuses to compare an id with more
_POSSIBLE_IDS = Ids([range(_LARGEST + 1)])
_LONGEST_CYCLE_S = 32 * 86400
_VALUES_PER_QUERY = 10_000  # SQLite takes at most 32,766
_ROWS_PER_PAGE = 500  # Few enough to stay in the processor's cache.
_LONGEST_LISTED = 32  # A longer run of ids is asked for by its ends.
_SUBMISSION_WITH_KEY = select(submissions.c.id).where(submissions.c.key == bindparam("key"))


class FinishedRow(NamedTuple):
    ids: range
    sweep_id: int | None


class ConsoleFilter(NamedTuple):
    pool_id: int
    least_level: Level = "debug"
    text: str = ""

    def condition(self) -> ColumnElement[bool]:
        levels = get_args(Level)
        return (
            (console.c.pool_id == self.pool_id)
            & console.c.level.in_(levels[levels.index(self.least_level) :])
            & console.c.text.icontains(self.text, autoescape=True)
        )


class Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def stored_state(self) -> StoredState:
        return StoredState(
            queues=[rows.to_queue(row) for row in self._rows(select(queues).order_by("id"))],
            workers=[
                rows.to_worker(row)
                for row in self._rows(select(workers).where(~workers.c.forgotten).order_by("name"))
            ],
            unfinished_jobs=self._unfinished_jobs(),
            last_job_id=self._last_job_id(),
            crowdings={
                (row["user"], row["name"]): decode(Crowding, row["crowding_json"])
                for row in self._rows(select(crowdings))
            },
            vram_peaks={
                (row["user"], row["name"]): tuple(json.loads(row["peaks_json"]))
                for row in self._rows(select(vram_peaks))
            },
            run_times={
                (row["user"], row["name"]): tuple(json.loads(row["seconds_json"]))
                for row in self._rows(select(run_times))
            },
            accounts={
                row["user"]: Account(row["gpu_seconds"], row["at"])
                for row in self._rows(select(accounts))
            },
            projects=[
                decode(Project, row["project_json"])
                for row in self._rows(select(projects).order_by("name"))
            ],
            reservations=[
                decode(Reservation, row["reservation_json"])
                for row in self._rows(select(reservations).order_by("name"))
            ],
            hosts=[decode(Host, row["host_json"]) for row in self._rows(select(hosts))],
            tokens=[rows.to_token(row) for row in self._rows(select(tokens))],
            secrets=[Secret(**row) for row in self._rows(select(secrets))],
            pools=[decode(Pool, row["pool_json"]) for row in self._rows(select(pools))],
            notices=[
                decode(Notice, row["notice_json"])
                for row in self._rows(select(notices).order_by("id"))
            ],
            leases=sorted(
                self.leases_since(self._last_lease_end() - _LONGEST_CYCLE_S),
                key=attrgetter("launched_at"),
            ),
        )

    def leases_since(self, moment: float, after: str = "", most: int | None = None) -> list[Lease]:
        """In order of id. To go on from a page, pass its last id as `after`."""
        recent = leases.c.ended_at.is_(None) | (leases.c.ended_at > moment)
        query = select(leases).where(recent, leases.c.id > after).order_by(leases.c.id).limit(most)
        return [decode(Lease, row["lease_json"]) for row in self._rows(query)]

    def latest_console_ids(self, wanted: ConsoleFilter, among: range, limit: int) -> range:
        """The span that holds the latest of those lines."""
        within = (console.c.id >= among.start, console.c.id < among.stop)
        return self._latest_ids(console, limit, wanted.condition(), *within)

    def console_lines(self, wanted: ConsoleFilter, ids: range, most: int) -> Sequence[rows.Values]:
        return self._first_rows(console, ids, most, wanted.condition())

    def deployment_id(self) -> str:
        return str(self._connection.scalar(select(deployment.c.id)))

    def latest_audit_ids(self, user: str | None, limit: int) -> range:
        """The span that holds the latest entries."""
        return self._latest_ids(audit, limit, _by_user(user))

    def audit_entries(self, user: str | None, ids: range, most: int) -> Sequence[rows.Values]:
        return self._first_rows(audit, ids, most, _by_user(user))

    def needed_after(self, job_ids: Iterable[int], moment: float) -> set[int]:
        """Those of the jobs that had not ended by then."""
        found = self._rows_by_member(job_ids)
        return {job_id for job_id, row in found if (row["ended_at"] or math.inf) > moment}

    def jobs(self, ids: Iterable[int], environments: bool = True) -> list[Job]:
        """Those that exist, one by one and in order of id. To show a job takes no environment."""
        wanted = Ids.of(ids)
        return [
            record.member(job_id)
            for record in self._build(self._job_rows(wanted), environments)
            for span in wanted.within(record.ids)
            for job_id in span
        ]

    def records(self, ids: Iterable[int]) -> list[Job]:
        """The whole records that have any of these jobs, as the engine must be lent them."""
        return self._build(self._job_rows(Ids.of(ids)))

    def jobs_for_submit(self, key: str, parent_ids: Iterable[int]) -> list[Job]:
        earlier = self._connection.scalars(_SUBMISSION_WITH_KEY, {"key": key})
        return self.records(Ids(earlier) | Ids.of(parent_ids))

    def jobs_for_retry(self, ids: Iterable[int], new_parents: Ids = NO_IDS) -> list[Job]:
        """The jobs, the dependants that failed with them at any depth, and everyone's parents."""
        named = self.records(ids)
        found = {job.id: job for job in (*named, *self._doomed_by(named))}
        distinct = {id(job.spec.after): job.spec.after for job in found.values()}.values()
        parents = Ids(span for after in distinct for span in after.ranges) | new_parents
        return [*found.values(), *self.records(parents - Ids(job.ids for job in found.values()))]

    def states(self, ids: Iterable[int]) -> dict[int, str]:
        return {job_id: row["state"] for job_id, row in self._rows_by_member(ids)}

    def count_states(self, submission_id: int) -> dict[str, int]:
        query = select(jobs.c.state, func.sum(jobs.c.size).label("jobs"))
        query = query.where(jobs.c.submission_id == submission_id).group_by(jobs.c.state)
        return {row.state: row.jobs for row in self._connection.execute(query)}

    def newest_finished(
        self, queue_id: int | None, user: str | None, below: int, most: int
    ) -> list[FinishedRow]:
        """At most so many rows that start below an id, the newest first."""
        found = self._rows(job_queries.newest_finished(queue_id, user, min(below, _LARGEST), most))
        several = (row["submission_id"] for row in found if row["submitted"] > 1)
        sweeps = {key for key, one in self._submissions(several, False).items() if one.is_sweep}
        return [
            FinishedRow(
                _ids_of(row), row["submission_id"] if row["submission_id"] in sweeps else None
            )
            for row in found
        ]

    def finished_spans(self, wanted: Search, below: int, most: int) -> list[range]:
        """The ids of at most so many rows that start below an id, the newest first."""
        query = search.finished_spans(wanted, min(below, _LARGEST), most)
        return list(map(_ids_of, self._rows(query)))

    def names(self, spans: Iterable[range]) -> list[tuple[range, str]]:
        return [(job.ids, job.name) for job in self._build(self._job_rows(Ids(spans)), False)]

    def search(self, wanted: Search, page: slice) -> tuple[int, list[int]]:
        return search.find_jobs(self._connection, wanted, page)

    def search_grouped(self, wanted: Search, page: slice) -> GroupedPage:
        return search.find_grouped(self._connection, wanted, page)

    def latest_job_id(self, user: str) -> int | None:
        last_job = submissions.c.id + submissions.c.size - 1
        query = select(last_job).where(submissions.c.user == user).order_by(submissions.c.id.desc())
        job_id: int | None = self._connection.scalar(query.limit(1))
        return job_id

    def attempts(self, job_id: int) -> list[Attempt]:
        query = select(attempts).where(attempts.c.job_id == job_id).order_by(attempts.c.number)
        return [rows.to_attempt(row) for row in self._rows(query)]

    def ended_attempts(self, ids: Iterable[str]) -> tuple[str, ...]:
        found = self._rows_with(attempts.c.id, (name for name in ids if name.isprintable()))
        return tuple(row["id"] for row in found if row["ended_at"] is not None)

    def usage_since(self, since: float) -> UsageReader:
        return UsageReader(self._connection, since)

    def events(self, job_id: int) -> list[Event]:
        found = self._rows(job_queries.events_of(job_id))
        return [Event(row["at"], job_id, row["text"]) for row in found]

    def _latest_ids(self, table: Table, limit: int, *wanted: ColumnElement[bool]) -> range:
        ids = select(table.c.id).where(*wanted).order_by(table.c.id.desc()).limit(limit).subquery()
        first, last = self._connection.execute(select(func.min(ids.c.id), func.max(ids.c.id))).one()
        return range(0) if first is None else range(first, last + 1)

    def _first_rows(
        self, table: Table, ids: range, most: int, wanted: ColumnElement[bool]
    ) -> Sequence[rows.Values]:
        query = select(table).where(wanted, table.c.id.between(ids[0], ids[-1]))
        return self._rows(query.order_by(table.c.id).limit(most))

    def _last_lease_end(self) -> float:
        return self._connection.scalar(select(func.max(leases.c.ended_at))) or 0.0

    def _last_job_id(self) -> int:
        queries = (job_queries.LAST_JOB_ID, select(deployment.c.last_expired_job_id))
        return max(self._connection.scalar(query) or 0 for query in queries)

    def _doomed_by(self, parents: list[Job]) -> list[Job]:
        """The jobs that failed with these parents, and perhaps with others of their submissions."""
        owners = list({job.submission.id for job in parents})
        found: list[rows.Values] = []
        for start in range(0, len(owners), _VALUES_PER_QUERY):
            some = owners[start : start + _VALUES_PER_QUERY]
            found += self._rows(job_queries.failed_descendants(some))
        failed = self._build(found)
        return [job for job in failed if job.reason and job.reason.code is Code.DEPENDENCY_FAILED]

    def _job_rows(self, ids: Ids) -> list[rows.Values]:
        """Those that have any of the ids, in order."""
        ids &= _POSSIBLE_IDS
        found = list(self._rows_in(jobs.c.id, ids))
        if inside := ids - Ids(map(_ids_of, found)):
            query = job_queries.ranges_between(inside.ranges[0].start, inside.ranges[-1][-1])
            holders = (row["id"] for row in self._rows(query) if any(inside.within(_ids_of(row))))
            found += self._rows_with(jobs.c.id, holders)
        return sorted(found, key=itemgetter("id"))

    def _rows_by_member(self, ids: Iterable[int]) -> Iterator[tuple[int, rows.Values]]:
        wanted = Ids.of(ids)
        for row in self._job_rows(wanted):
            for span in wanted.within(_ids_of(row)):
                yield from ((job_id, row) for job_id in span)

    def _rows_in(self, column: Column[int], ids: Ids) -> Iterator[rows.Values]:
        listed = [n for span in ids.ranges if len(span) <= _LONGEST_LISTED for n in span]
        yield from self._rows_with(column, listed)
        for span in ids.ranges:
            if len(span) > _LONGEST_LISTED:
                yield from self._rows(select(column.table).where(column.between(span[0], span[-1])))

    def _unfinished_jobs(self) -> list[Job]:
        """Page by page: the memory of all rows at once would never go back to the system."""
        query = select(jobs).where(jobs.c.ended_at.is_(None))
        is_owner = submissions.c.id.in_(query.with_only_columns(jobs.c.submission_id))
        owners = self._to_submissions(self._pages(select(submissions).where(is_owner)), True)
        live = query.with_only_columns(jobs.c.attempt_id).where(jobs.c.attempt_id.is_not(None))
        runs = self._connection.scalars(live).all()
        return self._to_jobs(chain.from_iterable(self._pages(query)), owners, runs)

    def _build(self, job_rows: Sequence[rows.Values], environments: bool = True) -> list[Job]:
        owners = self._submissions((row["submission_id"] for row in job_rows), environments)
        return self._to_jobs(job_rows, owners, (row["attempt_id"] for row in job_rows))

    def _to_jobs(
        self,
        job_rows: Iterable[rows.Values],
        owners: dict[int, Submission],
        attempt_ids: Iterable[str | None],
    ) -> list[Job]:
        found = self._rows_with(attempts.c.id, filter(None, attempt_ids))
        runs = {row["id"]: rows.to_attempt(row) for row in found}
        return [
            rows.to_job(row, owners[row["submission_id"]], runs.get(row["attempt_id"]))
            for row in job_rows
        ]

    def _submissions(self, ids: Iterable[int], with_environments: bool) -> dict[int, Submission]:
        return self._to_submissions(self._pages_with(submissions.c.id, ids), with_environments)

    def _to_submissions(
        self, pages: Iterable[Sequence[rows.Values]], with_environments: bool
    ) -> dict[int, Submission]:
        found, by_digest = dict[int, Submission](), defaultdict[str, Environment](Environment)
        for page in pages:
            digests = {row["environment_digest"] for row in page if with_environments}
            for row in self._rows_with(environments.c.digest, digests.difference(by_digest)):
                by_digest[row["digest"]] = rows.to_environment(row)
            for row in page:
                found[row["id"]] = rows.to_submission(row, by_digest[row["environment_digest"]])
        return found

    def _rows_with(self, column: Column[Any], values: Iterable[object]) -> Iterator[rows.Values]:
        return chain.from_iterable(self._pages_with(column, values))

    def _pages_with(
        self, column: Column[Any], values: Iterable[object]
    ) -> Iterator[Sequence[rows.Values]]:
        distinct = list(set(values))
        for start in range(0, len(distinct), _VALUES_PER_QUERY):
            some = distinct[start : start + _VALUES_PER_QUERY]
            yield self._rows(select(column.table).where(column.in_(some)))

    def _rows(self, query: Select[Any]) -> Sequence[rows.Values]:
        return list(chain.from_iterable(self._pages(query)))

    def _pages(self, query: Select[Any]) -> Iterator[Sequence[rows.Values]]:
        result = self._connection.execute(query)
        names = list(result.keys())
        for page in result.partitions(_ROWS_PER_PAGE):
            yield [dict(zip(names, row, strict=True)) for row in page]


def _ids_of(job_row: rows.Values) -> range:
    return range(job_row["id"], job_row["id"] + job_row["size"])


def _by_user(user: str | None) -> ColumnElement[bool]:
    return true() if user is None else audit.c.user == user
