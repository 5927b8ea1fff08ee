"""Projects: groups of users with a quota, a guaranteed share and an allowance."""

from dataclasses import dataclass

from stoker.model.months import cycle_of

NO_PROJECT = ""


@dataclass(slots=True, kw_only=True)
class Project:
    name: str
    users: tuple[str, ...] = ()  # With none, anyone may name it.
    max_gpus: int | None = None
    guaranteed_gpus: int | None = None
    weight: float = 1.0
    gpu_hours: float | None = None  # in each calendar month, by UTC
    gpu_seconds: float = 0.0  # as of `at`, and in its month
    at: float = 0.0
    milligpus: int = 0  # held since then

    def used_hours(self, now: float) -> float:
        month, _ = cycle_of(now, 1)
        settled = self.gpu_seconds if self.at >= month else 0.0
        return (settled + self.milligpus / 1000 * max(0.0, now - max(self.at, month))) / 3600

    def is_spent(self, now: float) -> bool:
        return self.gpu_hours is not None and self.used_hours(now) >= self.gpu_hours

    def hold(self, milligpus: int, now: float) -> None:
        self.gpu_seconds, self.at = 3600 * self.used_hours(now), now
        self.milligpus += milligpus

    def refund(self, milligpus: int, seconds: float) -> None:
        self.gpu_seconds = max(0.0, self.gpu_seconds - milligpus / 1000 * max(0.0, seconds))


def account_of(project: str) -> str:
    """Its name in fair share, which no user can have."""
    return f"\t{project}"
