"""Fair share: within a priority, the user who has lately had the least goes first.

A project takes its turns as one user does, by its use over its weight, and its members take turns
within it. One that is short of its guarantee goes before all.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from stoker.model.attempts import Attempt
from stoker.model.jobs import Job, JobState
from stoker.model.projects import Project, account_of
from stoker.scheduling.backlog import Place
from stoker.scheduling.durations import RunTimes, known_time_left
from stoker.scheduling.guarantees import Guarantees

DEFAULT_HALF_LIFE_S = 86400.0
# A GPU that is held counts this much in advance. Otherwise, of two users with no past, the first
# would get every GPU that is free in the same pass.
_ADVANCE_S = 600
_MILLIGPUS_WITHOUT_GPU = 50  # so that users take turns at CPU jobs too

_Member = tuple[str, str]  # a user, and the project of some of their jobs
_Standing = tuple[bool, int, int, int, Place, _Member]  # to the next turn


@dataclass(slots=True)
class Account:
    gpu_seconds: float = 0.0  # decayed, as of `at`
    at: float = 0.0
    milligpus: int = 0  # held since then; not stored, as it follows from the live attempts


class Accounts:
    def __init__(self, stored: dict[str, Account], half_life_s: float) -> None:
        self._accounts = stored
        self._mean_life_s = half_life_s / math.log(2)

    def of(self, user: str) -> Account:
        return self._accounts.setdefault(user, Account())

    def users(self) -> Iterable[str]:
        return (name for name in self._accounts if not name.startswith(account_of("")))

    def gpu_seconds(self, user: str, now: float) -> float:
        account = self.of(user)
        kept = math.exp(-max(0.0, now - account.at) / self._mean_life_s)
        added = account.milligpus / 1000 * self._mean_life_s * (1 - kept)
        return account.gpu_seconds * kept + added

    def standing(self, user: str, now: float) -> float:
        """The user's recent use, with an advance for the GPUs held now. The lowest goes first."""
        return self.gpu_seconds(user, now) + self.of(user).milligpus / 1000 * _ADVANCE_S

    def follow_step(self, step_s: float) -> dict[str, Account]:
        """Moves every account's time with a clock that was set, and returns the accounts."""
        for account in self._accounts.values():
            account.at += step_s
        return self._accounts

    def change(self, user: str, milligpus: int, now: float) -> Account:
        account = self.of(user)
        account.gpu_seconds, account.at = self.gpu_seconds(user, now), now
        account.milligpus += milligpus
        return account

    def refund(self, user: str, milligpus: int, seconds: float) -> None:
        """Takes back the last so many seconds, for an end that was learned of late."""
        account, kept = self.of(user), math.exp(-max(0.0, seconds) / self._mean_life_s)
        charged = milligpus / 1000 * self._mean_life_s * (1 - kept)
        account.gpu_seconds = max(0.0, account.gpu_seconds - charged)


def milligpus_of(attempt: Attempt) -> int:
    if attempt.paused_from_s is not None:
        return 0
    return attempt.milligpus or _MILLIGPUS_WITHOUT_GPU


def accounts_of(job: Job) -> tuple[str, ...]:
    return (job.user, account_of(job.project)) if job.project else (job.user,)


class FairOrder:
    """Hands out jobs in fair order. A caller may `add` or `charge` for the job just handed out."""

    def __init__(self, accounts: Accounts, guarantees: Guarantees, now: float) -> None:
        self._accounts, self._guarantees, self._now = accounts, guarantees, now
        self._projects = guarantees.quotas.terms.projects
        self._standings: dict[str, float] = {}  # by account
        self._must_rank = False
        self._lines: dict[_Member, list[tuple[Place, Job]]] = {}

    def add(self, job: Job) -> None:
        heapq.heappush(self._lines[self._meet(job)], (job.place, job))

    def remove(self, condition: Callable[[Job], bool]) -> list[Job]:
        """Until the next job is handed out, any job may then be added or charged."""
        removed = []
        for member, line in self._lines.items():
            self._lines[member] = kept = list[tuple[Place, Job]]()
            for entry in line:
                if condition(entry[1]):
                    removed.append(entry[1])
                else:
                    heapq.heappush(kept, entry)
        self._must_rank = True
        return removed

    def turn_of(self, job: Job) -> _Standing:
        """Sorts jobs of one priority."""
        return self._standing_of((job.user, job.project), job.place)

    def charge(self, job: Job) -> None:
        self._meet(job)
        gpus = job.request.total_gpus or _MILLIGPUS_WITHOUT_GPU / 1000
        for account in accounts_of(job):
            self._standings[account] += gpus * _ADVANCE_S
        self._must_rank |= bool(self._projects)  # Other lines may share those accounts.

    def __iter__(self) -> Iterator[Job]:
        members = self._ranking()
        while members:
            member = heapq.heappop(members)[-1]
            yield heapq.heappop(line := self._lines[member])[1]
            if self._must_rank:
                members, self._must_rank = self._ranking(), False
            elif line:
                heapq.heappush(members, self._standing_of(member, line[0][0]))

    def _meet(self, job: Job) -> _Member:
        if (member := (job.submission.user, job.project)) not in self._lines:
            self._lines[member] = []
            for account in (one for one in accounts_of(job) if one not in self._standings):
                self._standings[account] = self._accounts.standing(account, self._now)
        return member

    def _ranking(self) -> list[_Standing]:
        lines = self._lines.items()
        return sorted(self._standing_of(member, line[0][0]) for member, line in lines if line)

    def _standing_of(self, member: _Member, place: Place) -> _Standing:
        user, project = member
        own = shared = self._standings[user]
        if project in self._projects:
            shared = self._standings[account_of(project)] / self._projects[project].weight
        has_enough = not (project and self._guarantees.is_short_of(project))
        return has_enough, place[0], round(shared * 1000), round(own * 1000), place, member


def in_fair_order(
    lines: Sequence[Iterable[Job]],
    accounts: Accounts,
    projects: Mapping[str, Project],
    run_times: RunTimes,
    now: float,
) -> Iterator[Job]:
    """The likeliest order of starts. A line holds one user's jobs, by place.

    Whose turn comes next depends on how long the jobs before it run, so this is an estimate.
    """
    if len(lines) == 1:
        yield from lines[0]
        return
    uses = _ExpectedUses(accounts, projects, run_times, now)
    turns = [(uses.turn_of(job), job, rest) for rest in map(iter, lines) for job in islice(rest, 1)]
    heapq.heapify(turns)
    while turns:
        turn, job, rest = heapq.heappop(turns)
        if turn != uses.turn_of(job):  # Another of its project has had a turn since.
            heapq.heappush(turns, (uses.turn_of(job), job, rest))
            continue
        yield job
        uses.charge(job)
        for following in islice(rest, 1):
            heapq.heappush(turns, (uses.turn_of(following), following, rest))


@dataclass(slots=True)
class _ExpectedUses:
    accounts: Accounts
    projects: Mapping[str, Project]
    run_times: RunTimes
    now: float
    _used: dict[str, float] = field(default_factory=dict)  # GPU-seconds, by account

    def turn_of(self, job: Job) -> tuple[int, float, float, Place]:
        names, used = accounts_of(job), self._used
        for name in (name for name in names if name not in used):
            advance = self.accounts.of(name).milligpus / 1000 * min(_ADVANCE_S, self._length_s(job))
            used[name] = round(self.accounts.gpu_seconds(name, self.now) + advance, 3)
        weight = self.projects[job.project].weight if job.project in self.projects else 1
        return job.place[0], used[names[-1]] / weight, used[job.user], job.place

    def charge(self, job: Job) -> None:
        gpus = job.request.total_gpus or _MILLIGPUS_WITHOUT_GPU / 1000
        for name in accounts_of(job) if job.state is not JobState.HELD else ():
            self._used[name] += gpus * self._length_s(job)

    def _length_s(self, job: Job) -> float:
        seconds = known_time_left(job, self.run_times, self.now)
        return seconds if seconds < math.inf else _ADVANCE_S
