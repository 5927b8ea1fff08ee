"""Waiting jobs in their order."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import accumulate, chain, islice

from stoker.model.jobs import Job
from stoker.scheduling.backlog import Place, in_order


class Line:
    """Stores records in queue order, but counts and iterates the jobs in them.

    Remove a record before changing its place or size. No job may be placed inside a range.
    """

    def __init__(self) -> None:
        self.records = in_order()
        self._ranges = in_order()
        self._length = 0
        self._hidden: list[int] | None = None  # running total of the members after ranges' first

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Job]:
        return members_of(self.records)

    def jobs_now(self, most: int | None = None) -> list[Job]:
        """The first records as of now. A range is copied, since it may be split later."""
        records = list(islice(self.records, most))
        if not self._ranges:
            return records
        return [record if record.size == 1 else copy(record) for record in records]

    def add(self, record: Job) -> None:
        self.records.add(record)
        self._length += record.size
        if record.size > 1:
            self._ranges.add(record)
            self._hidden = None

    def remove(self, record: Job) -> None:
        self.records.remove(record)
        self._length -= record.size
        if record.size > 1:
            self._ranges.remove(record)
            self._hidden = None

    def ahead_of(self, place: Place) -> int:
        """How many jobs are ahead of the one at this place."""
        ahead, job_id = self.records.bisect_key_left(place), place[2]
        if not (ranges := self._ranges.bisect_key_left(place)):
            return ahead
        if self._hidden is None:
            self._hidden = list(accumulate(record.size - 1 for record in self._ranges))
        nearest = self._ranges[ranges - 1].ids
        from_it_on = nearest.stop - job_id if job_id in nearest else 0
        return ahead + self._hidden[ranges - 1] - from_it_on


def members_of(records: Iterable[Job]) -> Iterator[Job]:
    return chain.from_iterable(map(Job.members, records))
