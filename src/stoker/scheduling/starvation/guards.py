"""Deciding whether, and where, to reserve room for a blocked job."""

from dataclasses import dataclass

from stoker.model.machines import Gpu
from stoker.model.patience import worth_draining
from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.starvation.draining import Drains, within_reach


@dataclass(slots=True)
class Claim:
    """A reservation stays put for as long as draining there is worth it.

    The jobs on a draining card grow old while other cards get new ones, so the cheapest place
    would otherwise move on for ever, and none would be cleared.
    """

    blocked_since: float  # when the job was first the foremost of its kind, and did not fit
    first_since: float | None = None  # when no other blocked job was ahead of it any more
    is_first: bool = False
    worker: str | None = None
    gpu_uuids: frozenset[str] = frozenset()

    def note_place(self, is_first: bool, now: float) -> None:
        """Its time as the first is kept if, under fair share, another job comes before it again."""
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
        overdue = reserve_after_s is not None and now - self.blocked_since >= reserve_after_s
        return capacity if overdue or self._is_worth(cost, now) else None

    def choose_gpus(self, free: Capacity, request: Request, drains: Drains) -> tuple[Gpu, ...]:
        """Those that would do now, then those being drained already, then the soonest free."""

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

    def _is_worth(self, cost_s: float, now: float) -> bool:
        if (
            self.is_first
            and self.first_since is not None
            and worth_draining(now - self.first_since, cost_s)
        ):
            return True
        return worth_draining(now - self.blocked_since, cost_s, is_first=False)
