"""How much each user has in the queue, and the limits on that. Administrators have none."""

from collections import Counter
from dataclasses import dataclass, field

from stoker.errors import TooMany
from stoker.model.jobs import Job, Overrides
from stoker.model.specs import Spec
from stoker.model.units import format_size

_BYTES_PER_RANGE = 100  # of ids


@dataclass(slots=True)
class Holdings:
    """One user's unfinished jobs, and the size of their commands, parameters and environments."""

    jobs: int = 0
    size: int = 0
    _sharers: Counter[int] = field(default_factory=Counter, compare=False)

    def count(self, job: Job, sign: int) -> None:
        submission = job.submission
        self.jobs += sign * job.size
        self.size += sign * (parameters_size(job.parameters) + overrides_size(job.overrides))
        if submission.size == 1 or self._is_first_or_last(submission.id, sign):
            self.size += sign * spec_size(submission.spec)
        if self._is_first_or_last(-id(submission.environment), sign):
            self.size += sign * submission.environment.size

    def check_room(self, jobs: int, size: int, most_jobs: int, most_bytes: int) -> None:
        if self.jobs + jobs > most_jobs:
            raise TooMany(
                f"You have {self.jobs:,} unfinished jobs, and {jobs:,} more would pass the limit "
                f"of {most_jobs:,}. Let some end, or ask an administrator to raise user_job_limit."
            )
        if size and self.size + size > most_bytes:
            raise TooMany(
                f"The commands and environments of your unfinished jobs would be over "
                f"{format_size(most_bytes)}, the limit. Let some end, or ask an administrator to "
                "raise user_queue_limit."
            )

    def _is_first_or_last(self, shared: int, sign: int) -> bool:
        """What several jobs share is counted once."""
        sharers = self._sharers[shared] = self._sharers[shared] + sign
        if not sharers:
            del self._sharers[shared]
        return sharers == (1 if sign > 0 else 0)


def spec_size(spec: Spec) -> int:
    ranges = len(spec.after.ranges) + len(spec.after_any.ranges)
    return sum(map(len, spec.command)) + len(spec.setup or "") + ranges * _BYTES_PER_RANGE


def parameters_size(parameters: dict[str, str] | None) -> int:
    return sum(map(len, parameters.values())) if parameters else 0


def overrides_size(overrides: Overrides | None) -> int:
    """Each record stores its own copy. Only these can be long."""
    if not overrides:
        return 0
    variables = sum(len(name) + len(text or "") for name, text in overrides.get("env", {}).items())
    ranges = len(overrides.get("after", ())) + len(overrides.get("after_any", ()))
    return variables + len(overrides.get("setup") or "") + ranges * _BYTES_PER_RANGE
