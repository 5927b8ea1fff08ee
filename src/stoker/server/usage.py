"""A period's usage: what the store has of ended attempts, with the running ones so far."""

import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Any, Literal

from stoker.engine.state import State
from stoker.model.accounting import NO_POOL, Dimension, Totals, UsageRecord
from stoker.model.ids import Ids
from stoker.protocol.views import JobUsageRow, UsageRow
from stoker.scaling.money import billed_until, cost
from stoker.server.listings import find_job, find_jobs
from stoker.server.pacing import Pacer
from stoker.server.views.usage import job_usage_row, usage_row, waste
from stoker.server.writer import Writer
from stoker.store.reading import Reader

_IDS_PER_PAGE, _LEASES_PER_PAGE = 1000, 25
_OWN_MACHINES = "(own machines)"  # No pool can have this name.


class UsageReport:
    def __init__(self, writer: Writer, pacer: Pacer, state: State, since: float) -> None:
        self._writer, self._pacer, self._state, self._since = writer, pacer, state, since
        self._live: dict[int, UsageRecord] = {}  # by job

    @classmethod
    async def of_last(cls, seconds: float | None, writer: Writer, pacer: Pacer) -> "UsageReport":
        async with writer.committed_state() as state:
            now, workers = state.now, state.workers.values()
            heard = [(one, one.is_heard(now)) for one in workers]
            running = [
                (job, job.live_attempt, is_heard)
                for one, is_heard in heard
                for job in one.led_jobs()
            ]
        report = cls(writer, pacer, state, 0.0 if seconds is None else now - seconds)
        records = await pacer.collect(
            UsageRecord.of(job, attempt, now, is_heard) for job, attempt, is_heard in running
        )
        report._live = {record.job_id: record for record in records}
        return report

    async def by_group(self, by: Literal["user", "queue", "project"]) -> list[UsageRow]:
        """The largest first."""
        by_name: defaultdict[Any, Totals] = defaultdict(Totals)
        for key, totals in (await self._totals("queue_id" if by == "queue" else by)).items():
            by_name[self._state.queues[key].name if by == "queue" else key or None].add(totals)
        rows = []
        for name, totals in by_name.items():
            rows.append(row := usage_row(totals))
            row[by] = name
        return sorted(rows, key=lambda row: -row["gpu_hours_held"])

    async def by_pool(self) -> list[UsageRow]:
        """A pool's cost is its machines', so it includes the time in which they booted or idled."""
        totals, rows = await self._totals("pool_id"), []
        for pool_id, paid in sorted((await self._costs_of_pools()).items()):
            rows.append(row := usage_row(totals.get(pool_id, Totals())))
            row["pool"], row["cost"] = self._state.pools[pool_id].name, round(paid, 6)
        if NO_POOL in totals:  # so that the hours add up to those of the other tables
            rows.append(row := usage_row(totals[NO_POOL]))
            row["pool"], row["cost"] = _OWN_MACHINES, 0.0
        return rows

    async def by_job(self) -> AsyncIterator[list[JobUsageRow]]:
        """In pages, in order of id."""
        spans, last = list(Ids(self._live).ranges), 0
        while page := await self._pacer.query(partial(self._job_ids, last, _IDS_PER_PAGE)):
            spans += Ids(page).ranges
            last = page[-1]
        async for rows in self._job_rows(Ids(spans)):
            yield rows

    async def most_wasteful_jobs(self, most: int) -> list[JobUsageRow]:
        idle = await self._pacer.collect(
            (record.totals(self._since).idle_s, job_id) for job_id, record in self._live.items()
        )
        live = [self._live[job_id] for _, job_id in heapq.nlargest(most, idle)]
        live += [record for record in self._live.values() if record.number > 1]
        ended = await self._pacer.scan(lambda r: r.usage_since(self._since).most_wasteful(most))
        ids = Ids([*ended, *(record.job_id for record in live)])
        rows = [row async for page in self._job_rows(ids) for row in page]
        return heapq.nlargest(most, filter(waste, rows), waste)

    async def _totals(self, by: Dimension) -> dict[Any, Totals]:
        def read(reader: Reader) -> tuple[dict[Any, Totals], list[UsageRecord]]:
            usage = reader.usage_since(self._since)
            return usage.totals(by), usage.records(list(self._live))

        totals, stored = await self._pacer.scan(read)
        await self._pacer.collect(self._add_live(totals, by, stored))
        return totals

    def _add_live(
        self, totals: dict[Any, Totals], by: Dimension, stored: list[UsageRecord]
    ) -> Iterator[None]:
        counted = {(record.job_id, getattr(record, by)) for record in stored}
        for record in self._still_live(self._live, stored):
            group = totals.setdefault(key := getattr(record, by), Totals())
            group.add(record.totals(self._since))
            group.jobs += (record.job_id, key) not in counted
            yield None

    def _still_live(self, ids: Iterable[int], stored: list[UsageRecord]) -> list[UsageRecord]:
        """One that has ended since the report began is among the stored."""
        ended = {(record.job_id, record.number) for record in stored}
        live = filter(None, map(self._live.get, ids))
        return [record for record in live if (record.job_id, record.number) not in ended]

    async def _job_rows(self, ids: Ids) -> AsyncIterator[list[JobUsageRow]]:
        if not ids:
            return
        first_ids = [*await self._pacer.query(partial(self._job_ids, 0, 1)), *self._live]
        origin = (await find_job(self._writer, min(first_ids))).submission.submitted_at
        async for jobs in find_jobs(self._writer, self._pacer, ids):
            records = await self._pacer.query(partial(self._records, [job.id for job in jobs]))
            queues, since = self._state.queues, self._since
            yield [
                job_usage_row(job, records[job.id], queues[job.queue_id].name, origin, since)
                for job in jobs
            ]

    def _job_ids(self, above: int, most: int, reader: Reader) -> list[int]:
        return reader.usage_since(self._since).job_ids(above, most)

    def _records(self, ids: list[int], reader: Reader) -> dict[int, list[UsageRecord]]:
        stored, by_job = reader.usage_since(self._since).records(ids), defaultdict(list)
        for record in (*stored, *self._still_live(ids, stored)):
            by_job[record.job_id].append(record)
        return by_job

    async def _costs_of_pools(self) -> dict[int, float]:
        costs, after, now = defaultdict[int, float](float), "", self._state.now
        read = partial(Reader.leases_since, moment=self._since, most=_LEASES_PER_PAGE)
        while leases := await self._pacer.query(partial(read, after=after)):
            for lease in leases:
                costs[lease.pool_id] += cost(lease, self._since, billed_until(lease, now))
            after = leases[-1].id
        return costs
