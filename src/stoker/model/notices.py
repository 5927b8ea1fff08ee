"""News for webhooks."""

from dataclasses import dataclass
from typing import Literal, get_args

Occasion = Literal["job_end", "gpu_fault", "budget_warning"]
OCCASIONS: tuple[Occasion, ...] = get_args(Occasion)
# The last two are only for a job's own address.
Event = Literal[Occasion, "job_start", "sweep_end"]
MOMENTS = ("start", "end", "fail")


def is_webhook(address: str) -> bool:
    """Any other is for Apprise."""
    return address.startswith(("http://", "https://"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Notice:
    """It is stored with the change that caused it, and kept until it has been delivered."""

    id: int
    at: float
    url: str
    occasion: Event
    text: str
    facts: dict[str, str | int | float | None]
    # A message says more than a webhook's body, and finds it from these.
    job_id: int | None = None
    attempt: int = 0
