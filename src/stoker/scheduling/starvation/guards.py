"""One blocked job's wait, and whether and where to earmark room for it."""

from dataclasses import dataclass

from stoker.model.machines import Gpu
from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.gangs import Group, pick
from stoker.scheduling.matching import within_reach
from stoker.scheduling.starvation.draining import Drain, Drains, cost_of
from stoker.scheduling.starvation.earmarks import Earmark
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
    workers: frozenset[str] = frozenset()
    gpu_uuids: frozenset[str] = frozenset()
    # For a gang in a large fleet: the best workers when all were last weighed.
    shortlist: tuple[str, ...] = ()
    surveyed_at: float | None = None

    def note_place(self, is_first: bool, now: float) -> None:
        """Records whether it is its queue's first blocked job.

        Time as the first is never taken back.
        """
        self.is_first = is_first
        if is_first and self.first_since is None:
            self.first_since = now

    def choose_worker(
        self, costs: list[Drain], reserve_after_s: float | None, now: float
    ) -> Capacity | None:
        for cost, capacity in costs:
            if capacity.worker.name in self.workers and self._is_worth(cost, now):
                return capacity
        cost, capacity = min(costs, key=lambda option: option[0])
        is_due = self._is_overdue(reserve_after_s, now) or self._is_worth(cost, now)
        return capacity if is_due else None

    def best_nodes(self, group: Group[Drain], nodes: int, now: float) -> Group[Drain] | None:
        """Prefers workers that would do now, then those being drained, then the soonest free."""

        def preference(one: Drain) -> tuple[bool, bool, float]:
            stays = one.worker.name in self.workers and self._is_worth(one.cost_s, now)
            return one.cost_s > 0, not stays, one.cost_s

        chosen = pick(group.request, sorted(group.members, key=preference), nodes)
        return Group(group.request, chosen) if chosen else None

    def choose_nodes(
        self, options: list[Group[Drain]], reserve_after_s: float | None, now: float
    ) -> Group[Drain] | None:
        """Free workers are kept at once while their pool starts the rest."""
        for group in options:
            is_begun = any(one.worker.name in self.workers for one in group.members)
            if is_begun and self._is_worth(cost_of(group), now):
                return group
        group = min(options, key=cost_of)
        is_gathering = not cost_of(group) and len(group.members) < group.request.node_count
        is_due = self._is_overdue(reserve_after_s, now) or self._is_worth(cost_of(group), now)
        return group if is_gathering or is_due else None

    def note_earmarks(self, earmarks: list[Earmark]) -> None:
        self.workers = frozenset(one.worker.name for one in earmarks)
        self.gpu_uuids = frozenset(gpu.uuid for one in earmarks for gpu in one.gpus)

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
        return (*ready, *sorted(others, key=preference))[: request.gpus]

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
