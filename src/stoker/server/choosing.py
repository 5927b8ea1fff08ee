"""Choosing jobs by their name, state, queue and user."""

import re
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED, Job, JobState
from stoker.model.limits import MAX_INTEGER
from stoker.server.pacing import Pacer
from stoker.server.writer import Writer
from stoker.store.reading import Reader
from stoker.store.search import Search

_ROWS_PER_SCAN, _NAMES_PER_PAGE = 2000, 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    states: Collection[JobState]
    name: str | None = None  # a glob
    queue_id: int | None = None
    user: str | None = None

    def has_name(self, name: str) -> bool:
        return self.name in (None, name) or fnmatchcase(name, self.name or "")

    def has(self, job: Job) -> bool:
        is_there = self.queue_id in (None, job.queue_id) and self.user in (None, job.user)
        return is_there and job.state in self.states and self.has_name(job.name)


async def choose(writer: Writer, pacer: Pacer, choice: Choice) -> Ids:
    async with writer.committed_state() as state:
        # A range is copied, since it may be split meanwhile.
        records = [job if job.size == 1 else copy(job) for job in state.jobs.records()]
    spans = await pacer.collect(job.ids if choice.has(job) else None for job in records)
    if states := [state.value for state in choice.states if state in FINISHED]:
        text = max(re.split(r"\[.*]|[*?\s\\]", choice.name or ""), key=len)
        search = Search(text=text, states=states, queue_id=choice.queue_id, user=choice.user)
        spans += await _finished(pacer, search, choice)
    return Ids(spans)


async def _finished(pacer: Pacer, search: Search, choice: Choice) -> list[range]:
    """The store finds those that have the glob's longest plain part among their words."""
    found, below = list[range](), MAX_INTEGER
    query = partial(Reader.finished_spans, wanted=search, most=_ROWS_PER_SCAN)
    while spans := await pacer.scan(partial(query, below=below)):
        below = spans[-1].start
        for start in range(0, len(spans), _NAMES_PER_PAGE) if choice.name else ():
            page = partial(Reader.names, spans=spans[start : start + _NAMES_PER_PAGE])
            found += [ids for ids, name in await pacer.query(page) if choice.has_name(name)]
        found += [] if choice.name else spans
    return found
