"""Adding up usage in SQL.

A period's totals are those of the whole hours in it, plus the records that ended in its first,
partial hour, less whatever the records that cross its start used before that.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Executable,
    Select,
    bindparam,
    case,
    delete,
    exists,
    func,
    literal_column,
    select,
)

from stoker.model.accounting import Dimension, Totals, UsageRecord
from stoker.store.dialects import insert_into
from stoker.store.rows import Values, to_usage_record
from stoker.store.schema import usage_hours, usage_records

_HOUR_S = 3600
_IDS_PER_QUERY = 10_000
_SUMS = ("records", *Totals.__slots__)
_record = usage_records.c
_IS_REPEAT = _record.number > literal_column("1")  # Not bound, so that the partial index applies.
_SINCE = bindparam("since", type_=Double)
_IS_IN_PERIOD = _record.ended_at > _SINCE
_IS_IN_PERIOD_UNINDEXED = _record.ended_at + 0 > _SINCE  # for queries that another index suits
_BEGUN_BEFORE = select(usage_records).where(_IS_IN_PERIOD, _record.assigned_at < _SINCE)


@cache
def add_to_hours(on_postgres: bool) -> Executable:
    """Takes the rows that `hour_row` makes."""
    statement = insert_into(usage_hours, on_postgres)
    sums = {name: usage_hours.c[name] + statement.excluded[name] for name in _SUMS}
    return statement.on_conflict_do_update(index_elements=usage_hours.primary_key, set_=sums)


def hour_row(record: UsageRecord, sign: int = 1) -> Values:
    totals = record.totals(0)
    totals.jobs = int(record.number == 1)
    return {name: sign * getattr(totals, name) for name in Totals.__slots__} | {
        "records": sign,
        "hour": int(record.ended_at // _HOUR_S),
        "user": record.user,
        "queue_id": record.queue_id,
        "pool_id": record.pool_id,
        "project": record.project,
    }


def delete_usage(connection: Connection, job_ids: Select[Any]) -> None:
    theirs = _record.job_id.in_(job_ids)
    found = connection.execute(select(usage_records).where(theirs)).mappings()
    if rows := [hour_row(to_usage_record(row), -1) for row in found]:
        connection.execute(add_to_hours(connection.dialect.name == "postgresql"), rows)
        last = max(row["hour"] for row in rows)
        emptied = (usage_hours.c.hour <= last) & (usage_hours.c.records == 0)
        connection.execute(delete(usage_hours).where(emptied))
        connection.execute(delete(usage_records).where(theirs))


class UsageReader:
    """Of the attempts that ended after `since`."""

    def __init__(self, connection: Connection, since: float) -> None:
        self._connection, self._since = connection, since

    def totals(self, by: Dimension) -> dict[Any, Totals]:
        totals: defaultdict[Any, Totals] = defaultdict(Totals)
        hour = int(self._since // _HOUR_S)
        period = {"since": self._since, "first_hour": hour, "next_hour": (hour + 1) * _HOUR_S}
        for part in (_whole_hours, _first_hour, _repeats):
            for row in self._connection.execute(part(by), period):
                totals[row[0]].add(Totals(*row[1:]))
        for record in self._begun_before():
            group = totals[getattr(record, by)]
            group.add(record.totals(0), -1)
            group.add(record.totals(self._since))
        return totals

    def records(self, job_ids: Sequence[int]) -> list[UsageRecord]:
        found: list[UsageRecord] = []
        for start in range(0, len(job_ids), _IDS_PER_QUERY):
            query = select(usage_records).where(
                _record.job_id.in_(job_ids[start : start + _IDS_PER_QUERY])
            )
            found += map(to_usage_record, self._connection.execute(query).mappings())
        return [record for record in found if record.ended_at > self._since]

    def job_ids(self, above: int, most: int) -> list[int]:
        """In order. One that ran twice comes twice."""
        query = select(_record.job_id).where(_IS_IN_PERIOD_UNINDEXED, _record.job_id > above)
        query = query.order_by(_record.job_id).limit(most)
        return list(self._connection.scalars(query, {"since": self._since}))

    def most_wasteful(self, most: int) -> Iterable[int]:
        """Some jobs, among which are the `most` with the most time measured as not busy."""
        values = {"since": self._since, "most": most}
        within = [job for query in _wasteful() for job in self._connection.scalars(query, values)]
        across = self._begun_before()
        worst = heapq.nlargest(most, across, lambda record: record.totals(self._since).idle_s)
        return [*within, *(record.job_id for record in worst)]

    def _begun_before(self) -> Iterator[UsageRecord]:
        """There are no more of these than ran at one moment."""
        found = self._connection.execute(_BEGUN_BEFORE, {"since": self._since})
        return map(to_usage_record, found.mappings())


# These statements are built once. Building holds the interpreter, and so holds up submits.


@cache
def _whole_hours(by: Dimension) -> Executable:
    hours = usage_hours.c
    query = select(hours[by], *(func.sum(hours[name]) for name in Totals.__slots__))
    return query.where(hours.hour > bindparam("first_hour")).group_by(hours[by])


@cache
def _first_hour(by: Dimension) -> Executable:
    query = select(
        _record[by],
        func.count(case((_record.number == 1, 1))),
        *_sums(_record.ended_at - _record.started_at, _record.ended_at - _record.assigned_at),
        func.count(_record.hourly_cost),
    )
    ended_in_it = _record.ended_at < bindparam("next_hour")
    return query.where(_IS_IN_PERIOD, ended_in_it).group_by(_record[by])


@cache
def _repeats(by: Dimension) -> Executable:
    """Counts the jobs whose first attempt is not there to count them."""
    first = usage_records.alias().c
    is_counted = exists().where(
        first.job_id == _record.job_id,
        first.number == 1,
        first[by] == _record[by],
        first.ended_at > _SINCE,
    )
    query = select(_record[by], func.count(_record.job_id.distinct()))
    return query.where(_IS_REPEAT, _IS_IN_PERIOD_UNINDEXED, ~is_counted).group_by(_record[by])


@cache
def _wasteful() -> tuple[Select[Any], Select[Any]]:
    """The worst attempts that lie within the period, and the worst jobs that had several."""
    began = case((_record.started_at > _SINCE, _record.started_at), else_=_SINCE)
    waste = (_record.measured_gpus - _record.busy_gpus) * (_record.ended_at - began)
    jobs = select(_record.job_id).where(_IS_IN_PERIOD_UNINDEXED).limit(bindparam("most"))
    repeated = jobs.where(_record.job_id.in_(select(_record.job_id).where(_IS_REPEAT)))
    return (
        jobs.where(
            _record.measured_gpus > _record.busy_gpus, _record.assigned_at >= _SINCE
        ).order_by(waste.desc()),
        repeated.group_by(_record.job_id).order_by(func.sum(waste).desc()),
    )


def _sums(ran_s: ColumnElement[float], paid_s: ColumnElement[float]) -> list[ColumnElement[float]]:
    gpus = (_record.held_gpus, _record.measured_gpus, _record.busy_gpus)
    cost = func.coalesce(_record.hourly_cost, 0.0) * paid_s / _HOUR_S
    return [*(func.sum(one * ran_s) for one in gpus), func.sum(cost)]
