"""GPUs that are set aside for a time, for a person, a project or maintenance."""

from dataclasses import dataclass, field

from stoker.model.jobs import Job

DEFAULT_LAPSE_S = 3600.0


@dataclass(slots=True, kw_only=True)
class Reservation:
    name: str
    maker: str
    user: str | None = None  # With neither of these, it is for maintenance.
    project: str | None = None
    starts_at: float
    ends_at: float
    gpus: dict[str, tuple[str, ...]] = field(default_factory=dict)  # UUIDs, by worker
    lapse_s: float | None = None
    used_at: float = 0.0  # roughly
    lapsed_at: float | None = None

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(uuid for uuids in self.gpus.values() for uuid in uuids)

    @property
    def holder(self) -> str:
        return self.user or (self.project and f"the project {self.project}") or "maintenance"

    def is_active(self, now: float) -> bool:
        return self.starts_at <= now and self.overlaps(now, self.ends_at)

    def overlaps(self, start: float, end: float) -> bool:
        return self.lapsed_at is None and start < self.ends_at and self.starts_at < end

    def is_for(self, user: str, project: str | None, named: str | None) -> bool:
        if self.user or self.project:
            return user == self.user if self.user else project == self.project
        return (user, named) == (self.maker, self.name)

    def admits(self, job: Job) -> bool:
        return self.is_for(job.user, job.spec.project, job.spec.reservation)
