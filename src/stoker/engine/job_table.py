"""The jobs in memory, by id."""

from collections.abc import Iterable, Iterator, Mapping

from sortedcontainers import SortedDict

from stoker.model.ids import Ids
from stoker.model.jobs import Job, JobState


class JobTable(Mapping[int, Job]):
    """Stores records, each a job or a range. Used as a mapping, it gives one member at a time."""

    def __init__(self, records: Iterable[Job]) -> None:
        self._records: SortedDict[int, Job] = SortedDict((job.id, job) for job in records)

    def __getitem__(self, job_id: int) -> Job:
        if (record := self.record_of(job_id)) is None:
            raise KeyError(job_id)
        return record.member(job_id)

    def __contains__(self, job_id: object) -> bool:
        return isinstance(job_id, int) and self.record_of(job_id) is not None

    def __iter__(self) -> Iterator[int]:
        return (job_id for record in self.records() for job_id in record.ids)

    def __len__(self) -> int:
        return sum(record.size for record in self.records())

    def __bool__(self) -> bool:
        return bool(self._records)

    def state_of(self, job_id: int) -> JobState | None:
        """None for a job that is only in the store, which means that it has finished."""
        record = self.record_of(job_id)
        return record.state if record else None

    def record_of(self, job_id: int) -> Job | None:
        if record := self._records.get(job_id):
            return record
        before = next(self._records.irange(maximum=job_id, reverse=True), None)
        record = None if before is None else self._records[before]
        return record if record and job_id in record.ids else None

    def records(self) -> Iterator[Job]:
        """In order of id."""
        return map(self._records.__getitem__, self._records)

    def overlapping(self, ids: Ids) -> list[Job]:
        """The records that have any of these ids, in order."""
        found: dict[int, Job] = {}
        for span in ids.ranges:
            first = self.record_of(span.start)
            for job_id in self._records.irange(first.id if first else span.start, span[-1]):
                found[job_id] = self._records[job_id]
        return list(found.values())

    def absent(self, ids: Ids) -> Ids:
        """Those that it does not have. The cost follows how many those are, not how many it has."""
        found, spans = [], list(ids.ranges)
        while spans:
            span = spans.pop()
            starts = self._records.bisect_left(span.stop) - self._records.bisect_left(span.start)
            first = self.record_of(span.start)
            if starts == len(span) or (first and span[-1] in first.ids):
                continue
            if first or starts:
                spans += span[: len(span) // 2], span[len(span) // 2 :]
            else:
                found.append(span)
        return Ids(found)

    def put(self, record: Job) -> None:
        self._records[record.id] = record

    def remove(self, record: Job) -> None:
        del self._records[record.id]
