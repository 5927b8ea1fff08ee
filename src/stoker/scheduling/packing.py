"""Choosing among the workers that a job fits on, so that the most is left for other jobs.

Each cost is in cards. What other jobs will need is judged from those that run or wait now.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import itemgetter

from stoker.model.jobs import Job
from stoker.model.machines import model_matches
from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity, may_fit
from stoker.scheduling.gangs import Group, groups, pick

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
        sign *= request.node_count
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
        """Picks a worker with room."""
        fitting = _distinct_fits(job, capacities)
        if len(fitting) < 2:
            return next(iter(fitting), None)
        return min(fitting, key=partial(self._preference, job, job.request))

    def choose_nodes(self, job: Job, capacities: Iterable[Capacity]) -> Group[Capacity] | None:
        """Picks a gang's workers, by rank. Of equal groups, the one with least to spare wins."""
        options = []
        for group in groups(job.request, may_fit(capacities, job.request)):
            fitting = [free for free in group.members if free.fits(group.request)]
            if len(fitting) < job.request.node_count:
                continue
            costs = {f.worker: self._preference(job, group.request, f) for f in fitting}
            if chosen := pick(job.request, sorted(fitting, key=lambda free: costs[free.worker])):
                totals = map(sum, zip(*(costs[free.worker][:-1] for free in chosen), strict=True))
                cost = *(round(total, 6) for total in totals), len(fitting), chosen[0].worker.name
                options.append((cost, Group(group.request, chosen)))
        return min(options, key=itemgetter(0))[1] if options else None

    def _preference(self, job: Job, request: Request, free: Capacity) -> tuple[float, ...]:
        """Any but one that failed it, its last, the cheapest, the least waste, the last idle."""
        worker = free.worker
        return (
            worker.name == request.avoid,
            worker.name != job.last_worker,
            worker.hourly_price,
            round(self._waste(free, request), 9),
            -((worker.lease and worker.lease.idle_since) or math.inf),
        )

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
    if len(near) > 1 and not (goes_by_name or request.names_gpus):
        firsts: dict[int, Capacity] = {}
        for free in near:
            firsts.setdefault(free.likeness, free)
        near = list(firsts.values())
    return [free for free in near if free.fits(request)]
