"""When the first waiting jobs of a queue may start, found by playing the queue forward."""

import math
from bisect import insort
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from stoker.model.jobs import Job
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.durations import RunTimes, known_time_left
from stoker.scheduling.gangs import groups, pick
from stoker.scheduling.matching import within_reach
from stoker.scheduling.rules import could_ever_fit, shortage

_ROUNDING = 1e-9


class Opening(NamedTuple):
    at: float  # infinite if it is not known
    after: int | None = None  # the job whose end makes the room


class Forecast:
    """Plays the queue only as far as the jobs that it is asked about, and remembers the answers."""

    def __init__(
        self,
        line: Sequence[tuple[Job, bool]],
        workers: Iterable[Worker],
        run_times: RunTimes,
        now: float,
    ) -> None:
        """`line` has the jobs in order, each with whether it is ready to start."""
        self.made_at, self.steps = now, 0
        self._run_times, self._ids = run_times, {job.id for job, _ in line}
        self._timelines = [self._timeline_of(worker) for worker in workers]
        self._openings: dict[int, Opening] = {}
        self._play = self._openings_in_turn(line)

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._ids

    def opening(self, job_id: int, most_steps: int) -> Opening | None:
        """For a job in the forecast. None if playing as far as that job takes too many steps."""
        while job_id not in self._openings and self.steps < most_steps:
            self._openings.update([next(self._play)])
        return self._openings.get(job_id)

    def _openings_in_turn(self, line: Sequence[tuple[Job, bool]]) -> Iterator[tuple[int, Opening]]:
        for job, is_ready in line:
            self.steps += sum(job.request not in one.openings for one in self._timelines)
            options = list(self._options(job.request))
            if not options:
                yield job.id, Opening(math.inf)
                continue
            opening, timelines = min(options, key=lambda option: option[0].at)
            for timeline in timelines if is_ready and opening.at < math.inf else ():
                timeline.book(job, opening.at, self._time_left(job))
            yield job.id, opening

    def _options(self, request: Request) -> Iterator[tuple[Opening, list["_Timeline"]]]:
        """A gang starts when the last of its workers has room."""
        if not request.is_gang:
            yield from ((o, [one]) for one in self._timelines if (o := one.opening(request)))
            return
        for group in groups(request, self._timelines):
            openings = {one: o for one in group.members if (o := one.opening(group.request))}
            if chosen := pick(request, sorted(openings, key=lambda one: openings[one].at)):
                yield openings[chosen[-1]], chosen

    def _timeline_of(self, worker: Worker) -> "_Timeline":
        timeline = _Timeline(worker)
        for job in (job for job, placement in worker.placements() if not placement.is_shelved):
            if not (job.yielded.to_reservation and job.pause):  # It is away until that ends.
                timeline.book(job, self.made_at, self._time_left(job))
        timeline.last_start = self.made_at
        return timeline

    def _time_left(self, job: Job) -> float:
        return known_time_left(job, self._run_times, self.made_at)


class _Timeline:
    """One worker's jobs, present and foreseen. None starts before the one ahead of it."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.last_start = worker, 0.0
        self.openings: dict[Request, Opening | None] = {}
        self._ends: list[tuple[float, int, Request]] = []  # the soonest first

    def book(self, job: Job, start: float, duration_s: float) -> None:
        self._ends = [end for end in self._ends if end[0] >= start]
        insort(self._ends, (start + duration_s, job.id, job.request), key=itemgetter(0, 1))
        self.last_start, self.openings = start, {}

    def opening(self, request: Request) -> Opening | None:
        """None if the request could never fit here."""
        if request not in self.openings:
            is_possible = could_ever_fit(self.worker, request)
            self.openings[request] = self._first_room(request) if is_possible else None
        return self.openings[request]

    def _first_room(self, request: Request) -> Opening:
        machine = self.worker.machine
        gpus = [gpu for gpu in within_reach(self.worker, request) if not gpu.neighbours]
        card = min((gpu.vram_bookable_bytes or 1 for gpu in gpus), default=1)

        def share(of: Request) -> float:
            return min(1, (of.vram_bytes or card) / card)

        held = [other for _, _, other in self._ends]
        cards = len(gpus) - sum(other.gpus * share(other) for other in held)
        millicpus = machine.millicpus - sum(other.booked_millicpus for other in held)
        memory = machine.memory_bytes - sum(other.booked_memory_bytes for other in held)
        opening, ends = Opening(self.last_start), iter(self._ends)
        while shortage(request, max(0, int(cards / share(request) + _ROUNDING)), millicpus, memory):
            if (end := next(ends, None)) is None:
                return Opening(math.inf)
            at, job_id, other = end
            opening = Opening(max(at, self.last_start), job_id)
            cards += other.gpus * share(other)
            millicpus += other.booked_millicpus
            memory += other.booked_memory_bytes
        return opening
