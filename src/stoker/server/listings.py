"""Lists of jobs of any length, from memory and the store, read a little at a time."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from stoker.engine.lines import members_of
from stoker.engine.state import State, no_such_job
from stoker.model.ids import Ids
from stoker.model.jobs import Job
from stoker.model.limits import MAX_INTEGER
from stoker.scheduling.fairness import in_fair_order
from stoker.server.pacing import Pacer
from stoker.server.writer import Writer
from stoker.store.reading import Reader

_JOBS_PER_PAGE, _ROWS_PER_PAGE = 25, 200  # Each takes a few milliseconds to read.


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    queue_id: int | None = None
    user: str | None = None
    finished: bool = False
    limit: int | None = None
    one_per_sweep: bool = False
    only: Ids | None = None  # whole records, as `choose` gives them


class Listing:
    """The jobs as of its making, each once. A job may be shown in a later state."""

    def __init__(self, state: State, selection: Selection) -> None:
        """Make it inside `committed_state`. It copies only references, and ranges."""
        self._state, self._selection = state, selection
        queue_id, user = selection.queue_id, selection.user
        self._active = [
            job
            for worker in state.workers.values()
            for job in worker.led_jobs()
            if queue_id in (None, job.queue_id) and user in (None, job.user)
        ]
        most = None if selection.one_per_sweep or selection.only is not None else selection.limit
        self._lines = [line.jobs_now(most) for line in state.user_lines_in(queue_id, user)]

    def waiting(self) -> Iterator[Job]:
        lines = [members_of(line) for line in self._lines]
        state = self._state
        return in_fair_order(lines, state.accounts, state.projects, state.run_times, state.now)

    def unfinished(self) -> Iterator[Job | None]:
        """Running jobs, then waiting ones in order, with None for each that is passed over."""
        sweeps, room, only = set[int](), self._selection.limit or MAX_INTEGER, self._selection.only
        for job in chain(sorted(self._active, key=attrgetter("id")), self.waiting()):
            if job.submission.id in sweeps or (only is not None and job.id not in only):
                yield None
                continue
            if self._selection.one_per_sweep and job.submission.is_sweep:
                sweeps.add(job.submission.id)
            yield job
            if not (room := room - 1):
                return

    async def finished_ids(self, pacer: Pacer) -> Iterator[int]:
        """The newest that the limit leaves room for, oldest first."""
        if not self._selection.finished:
            return iter(())
        listed, sweeps = await self._listed(pacer)
        selection, spans, below = self._selection, list[range](), MAX_INTEGER
        room = (selection.limit or MAX_INTEGER) - len(listed)
        if selection.only is not None:
            rest = selection.only - listed
            return islice(rest, max(0, len(rest) - room), None)
        query = partial(Reader.newest_finished, queue_id=selection.queue_id, user=selection.user)
        while room and (
            rows := await pacer.query(partial(query, below=below, most=_ROWS_PER_PAGE))
        ):
            for ids, sweep_id in rows:
                below, shown = ids.start, ids
                if sweep_id and selection.one_per_sweep:
                    below, shown = sweep_id, range(0) if sweep_id in sweeps else ids[-1:]
                    sweeps.add(sweep_id)
                for span in reversed((Ids([shown]) - listed).ranges if room else ()):
                    _add_below(spans, span := span[max(0, len(span) - room) :])
                    room -= len(span)
        return chain.from_iterable(reversed(spans))

    async def _listed(self, pacer: Pacer) -> tuple[Ids, set[int]]:
        """The unfinished jobs, which may have ended since, and their sweeps."""
        spans, sweeps = list[range](), set[int]()
        async for jobs in pacer.walk(self.unfinished()):
            spans += Ids(job.id for job in jobs).ranges
            sweeps.update(job.submission.id for job in jobs if job.submission.is_sweep)
        return Ids(spans), sweeps


def known_users(state: State) -> set[str]:
    return {*state.accounts.users(), *state.holdings, *(one.name for one in state.tokens.values())}


def meant_user(state: State, name: str | None) -> str | None:
    """`ada` for `Ada`, unless someone has exactly that name."""
    if name is None:
        return None
    known = known_users(state)
    alike = sorted(user for user in known if user.casefold() == name.strip().casefold())
    return name if name in known or not alike else alike[0]


async def find_job(writer: Writer, job_id: int) -> Job:
    async with writer.committed_state() as state:
        job = state.jobs.get(job_id)
    found = [job] if job else await writer.query(lambda reader: reader.jobs([job_id], False))
    if not found:
        raise no_such_job(job_id)
    return found[0]


async def find_jobs(writer: Writer, pacer: Pacer, ids: Iterable[int]) -> AsyncIterator[list[Job]]:
    """In pages, and in the order given. One that has expired is left out."""
    rest = iter(ids)
    while page := list(islice(rest, _JOBS_PER_PAGE)):
        async with writer.committed_state() as state:
            found = {job_id: job for job_id in page if (job := state.jobs.get(job_id))}
        if missing := [job_id for job_id in page if job_id not in found]:
            found |= await pacer.query(partial(_stored, missing))
        yield [found[job_id] for job_id in page if job_id in found]


def _stored(ids: Sequence[int], reader: Reader) -> dict[int, Job]:
    return {job.id: job for job in reader.jobs(ids, environments=False)}


def _add_below(spans: list[range], span: range) -> None:
    if spans and spans[-1].start == span.stop:
        spans[-1] = range(span.start, spans[-1].stop)
    elif span:
        spans.append(span)
