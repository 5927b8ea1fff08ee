"""Choosing among the workers that a job fits on, so that the most is left for other jobs.

Each cost is in cards. What other jobs will need is judged from those that run or wait now.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from stoker.model.jobs import Job
from stoker.model.machines import model_matches
from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity, may_fit

_FULLEST_CARD, _FULLEST_WORKER = 0.1, 0.001  # These settle what the other costs leave open.
_MOST_MODELS = 64


@dataclass(slots=True)
class Mix:
    """What the unfinished GPU jobs ask for, in all."""

    whole_cards: int = 0
    vram_bytes: int = 0
    millicpus: int = 0
    memory_bytes: int = 0
    gpus: int = 0
    gpus_by_model: Counter[str] = field(default_factory=Counter)

    def count(self, request: Request, sign: int) -> None:
        if not (gpus := sign * request.gpus):
            return
        self.gpus += gpus
        self.whole_cards += 0 if request.vram_bytes else gpus
        self.vram_bytes += gpus * (request.vram_bytes or 0)
        self.millicpus += sign * request.booked_millicpus
        self.memory_bytes += sign * request.booked_memory_bytes
        if model := request.gpu_model:
            self.gpus_by_model[model] += gpus
            if not self.gpus_by_model[model]:
                del self.gpus_by_model[model]


class Packer:
    """Chooses a worker for each job. Make a new one for each pass, as it caches scarcity."""

    def __init__(self, mix: Mix, cards: Counter[str]) -> None:
        self._mix, self._cards = mix, cards
        self._scarcity: dict[str, float] | None = None

    def choose(self, job: Job, capacities: Iterable[Capacity]) -> Capacity | None:
        """Picks a worker with room.

        It prefers the job's last one, then the cheapest, then the least waste, then the last to
        fall idle.
        """

        def preference(capacity: Capacity) -> tuple[bool, float, float, float]:
            worker = capacity.worker
            idle_since = (worker.lease and worker.lease.idle_since) or math.inf
            waste = round(self._waste(capacity, job.request), 9)
            return worker.name != job.last_worker, worker.hourly_price, waste, -idle_since

        fitting = _distinct_fits(job, capacities)
        return min(fitting, key=preference) if len(fitting) > 1 else next(iter(fitting), None)

    def _waste(self, free: Capacity, request: Request) -> float:
        room = free.tightest_room(request)
        share = (request.vram_bytes or 0) / free.card_bytes if room else 1
        taken, gpus = request.gpus * share, free.worker.machine.gpus
        cpus, memory = free.millicpus, free.memory_bytes
        before = self._stranded(free, free.cards_left, cpus, memory)
        cpus, memory = cpus - request.booked_millicpus, memory - request.booked_memory_bytes
        return (
            self._stranded(free, free.cards_left - taken, cpus, memory)
            - before
            + (taken and taken * self._scarcity_of(gpus[0].model or ""))
            + _FULLEST_CARD * (room / free.card_bytes)
            + _FULLEST_WORKER * len(free.gpus)
        )

    def _stranded(self, free: Capacity, cards: float, millicpus: int, memory_bytes: int) -> float:
        """The cards that would lack the CPUs or the memory of a typical job."""
        mix = self._mix
        asked = mix.whole_cards + mix.vram_bytes / free.card_bytes
        by_cpus = asked * millicpus / mix.millicpus if mix.millicpus else cards
        by_memory = asked * memory_bytes / mix.memory_bytes if mix.memory_bytes else cards
        return cards - min(cards, by_cpus, by_memory)

    def _scarcity_of(self, model: str) -> float:
        """The share of demand that insists on this model, over its share of all cards."""
        if self._scarcity is None:
            self._scarcity, total = dict.fromkeys(self._cards, 0.0), self._cards.total()
            for wanted, gpus in islice(self._mix.gpus_by_model.items(), _MOST_MODELS):
                suiting = {m: n for m, n in self._cards.items() if n and model_matches(wanted, m)}
                for one in suiting:
                    self._scarcity[one] += gpus / self._mix.gpus * total / sum(suiting.values())
        return self._scarcity.get(model, 0.0)


def _distinct_fits(job: Job, capacities: Iterable[Capacity]) -> list[Capacity]:
    """The workers that the job fits on. Of those that are alike, only the first is tried."""
    request = job.request
    near = may_fit(capacities, request)
    goes_by_name = job.last_worker or request.worker or request.among or request.not_on
    if len(near) > 1 and not (goes_by_name or request.visible_devices):
        firsts: dict[int, Capacity] = {}
        for free in near:
            firsts.setdefault(free.likeness, free)
        near = list(firsts.values())
    return [free for free in near if free.fits(request)]
