"""One blocked job's wait, and whether and where to earmark room for it."""

from dataclasses import dataclass

from stoker.model.machines import Gpu
from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.matching import within_reach
from stoker.scheduling.starvation.draining import Drains
from stoker.scheduling.starvation.policy import worth_draining


@dataclass(slots=True)
class Guard:
    """How long a job has been blocked, and where room is being cleared for it.

    An earmark stays put for as long as draining there is worth it. The jobs on a draining card grow
    old while other cards get new ones, so the cheapest place would otherwise move on for ever.
    """

    blocked_since: float  # when the job was first the foremost of its kind, and did not fit
    first_since: float | None = None  # when no other blocked job was ahead of it any more
    is_first: bool = False
    worker: str | None = None
    gpu_uuids: frozenset[str] = frozenset()

    def note_place(self, is_first: bool, now: float) -> None:
        """Records whether it is its queue's first blocked job.

        Time as the first is never taken back.
        """
        self.is_first = is_first
        if is_first and self.first_since is None:
            self.first_since = now

    def choose_worker(
        self, costs: list[tuple[float, Capacity]], reserve_after_s: float | None, now: float
    ) -> Capacity | None:
        for cost, capacity in costs:
            if capacity.worker.name == self.worker and self._is_worth(cost, now):
                return capacity
        cost, capacity = min(costs, key=lambda option: option[0])
        is_due = self._is_overdue(reserve_after_s, now) or self._is_worth(cost, now)
        return capacity if is_due else None

    def wants_quota(self, cost_s: float, reserve_after_s: float | None, now: float) -> bool:
        """Whether to earmark quota.

        Call it for the first blocked job under one, which counts as first.
        """
        self.first_since = now if self.first_since is None else self.first_since
        waited_s = now - self.first_since
        return self._is_overdue(reserve_after_s, now) or worth_draining(waited_s, cost_s)

    def choose_gpus(self, free: Capacity, request: Request, drains: Drains) -> tuple[Gpu, ...]:
        """Prefers GPUs that would do now, then those being drained, then the soonest free."""

        def preference(gpu: Gpu) -> tuple[bool, float]:
            cost = drains.until_usable(free.worker, gpu, request)
            stays = gpu.uuid in self.gpu_uuids and self._is_worth(cost, drains.now)
            return not stays, cost

        ready, _ = free.choose_gpus(request)
        taken = {gpu.uuid for gpu in ready}
        others = (gpu for gpu in within_reach(free.worker, request) if gpu.uuid not in taken)
        chosen = (*ready, *sorted(others, key=preference))[: request.gpus]
        self.worker, self.gpu_uuids = free.worker.name, frozenset(gpu.uuid for gpu in chosen)
        return chosen

    def _is_overdue(self, reserve_after_s: float | None, now: float) -> bool:
        return reserve_after_s is not None and now - self.blocked_since >= reserve_after_s

    def _is_worth(self, cost_s: float, now: float) -> bool:
        if (
            self.is_first
            and self.first_since is not None
            and worth_draining(now - self.first_since, cost_s)
        ):
            return True
        return worth_draining(now - self.blocked_since, cost_s, is_first=False)
