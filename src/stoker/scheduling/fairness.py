"""Fair share: within a priority, the user who has lately had the least goes first."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from stoker.model.attempts import Attempt
from stoker.model.jobs import Job, JobState
from stoker.scheduling.backlog import Place
from stoker.scheduling.durations import RunTimes, known_time_left

DEFAULT_HALF_LIFE_S = 86400.0
# A GPU that is held counts this much in advance. Otherwise, of two users with no past, the first
# would get every GPU that is free in the same pass.
_ADVANCE_S = 600
_MILLIGPUS_WITHOUT_GPU = 50  # so that users take turns at CPU jobs too

_Standing = tuple[int, int, Place, str]  # a user's, to the next turn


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
        return self._accounts.keys()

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
    return round(1000 * attempt.gpus * attempt.first.gpu_share) or _MILLIGPUS_WITHOUT_GPU


class FairOrder:
    """Hands out jobs in fair order. A caller may `add` or `charge` for the job just handed out."""

    def __init__(self, accounts: Accounts, now: float) -> None:
        self._accounts, self._now = accounts, now
        self._standings: dict[str, float] = {}
        self._must_rank = False
        self._lines: dict[str, list[tuple[Place, Job]]] = {}

    def add(self, job: Job) -> None:
        self._meet(user := job.submission.user)
        heapq.heappush(self._lines[user], (job.place, job))

    def remove(self, condition: Callable[[Job], bool]) -> list[Job]:
        """Until the next job is handed out, any job may then be added or charged."""
        removed = []
        for user, line in self._lines.items():
            self._lines[user] = kept = list[tuple[Place, Job]]()
            for entry in line:
                if condition(entry[1]):
                    removed.append(entry[1])
                else:
                    heapq.heappush(kept, entry)
        self._must_rank = True
        return removed

    def turn_of(self, job: Job) -> tuple[float, Place]:
        """Sorts jobs of one priority."""
        return self._standings[job.user], job.place

    def charge(self, job: Job) -> None:
        self._meet(job.user)
        gpus = job.request.total_gpus or _MILLIGPUS_WITHOUT_GPU / 1000
        self._standings[job.user] += gpus * _ADVANCE_S

    def __iter__(self) -> Iterator[Job]:
        users = self._ranking()
        while users:
            user = heapq.heappop(users)[-1]
            yield heapq.heappop(self._lines[user])[1]
            if self._must_rank:
                users, self._must_rank = self._ranking(), False
            elif self._lines[user]:
                heapq.heappush(users, self._standing_of(user))

    def _meet(self, user: str) -> None:
        if user not in self._lines:
            self._standings[user], self._lines[user] = self._accounts.standing(user, self._now), []

    def _ranking(self) -> list[_Standing]:
        return sorted(self._standing_of(user) for user, line in self._lines.items() if line)

    def _standing_of(self, user: str) -> _Standing:
        place = self._lines[user][0][0]
        return place[0], round(self._standings[user] * 1000), place, user


def in_fair_order(
    lines: Sequence[Iterable[Job]], accounts: Accounts, run_times: RunTimes, now: float
) -> Iterator[Job]:
    """The likeliest order of starts. A line holds one user's jobs, by place.

    Whose turn comes next depends on how long the jobs before it run, so this is an estimate.
    """
    if len(lines) == 1:
        yield from lines[0]
        return
    turns: list[tuple[int, float, Place, Job, Iterator[Job]]] = []

    def expected_s(job: Job) -> float:
        seconds = known_time_left(job, run_times, now)
        return seconds if seconds < math.inf else _ADVANCE_S

    for rest in map(iter, lines):
        for job in islice(rest, 1):
            held = accounts.of(job.user).milligpus / 1000
            used = accounts.gpu_seconds(job.user, now) + held * min(_ADVANCE_S, expected_s(job))
            heapq.heappush(turns, (job.place[0], round(used, 3), job.place, job, rest))
    while turns:
        _, used, _, job, rest = heapq.heappop(turns)
        yield job
        if job.state is not JobState.HELD:
            used += (job.request.total_gpus or _MILLIGPUS_WITHOUT_GPU / 1000) * expected_s(job)
        for following in islice(rest, 1):
            heapq.heappush(turns, (following.place[0], used, following.place, following, rest))
