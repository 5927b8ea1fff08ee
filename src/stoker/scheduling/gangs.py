"""Which workers may be nodes of one job.

They have one GPU model, one pool and zone, and one value of a label. None of them has failed to
reach another for that job.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.rules import could_ever_fit

DEFAULT_LABEL = "rack"
ANYWHERE = "any"  # No worker has this label, so it keeps none apart.


class OnWorker(Protocol):
    @property
    def worker(self) -> Worker: ...


T = TypeVar("T", bound=OnWorker)


@dataclass(frozen=True, slots=True)
class Group(Generic[T]):
    request: Request  # kept to the group's GPU model
    members: list[T]


@dataclass(frozen=True, slots=True)
class _Bare:
    worker: Worker


def label_of(request: Request) -> str:
    return request.within or DEFAULT_LABEL


def groups(request: Request, items: Iterable[T]) -> list[Group[T]]:
    """In the items' order. A worker with several models is in a group for each."""
    found: defaultdict[tuple[str | None, object], list[T]] = defaultdict(list)
    label = label_of(request)
    for item in items:
        machine, lease = item.worker.machine, item.worker.lease
        place = machine.labels.get(label), lease and (lease.pool_id, lease.offer.zone)
        models = dict.fromkeys(gpu.model for gpu in machine.gpus) if request.gpus else {}
        for model in models or [None]:
            found[model, place].append(item)
    return [Group(replace(request, only_model=key[0]), members) for key, members in found.items()]


def pick(request: Request, best_first: Sequence[T], nodes: int | None = None) -> list[T] | None:
    """The first that can work together, if there are enough."""
    nodes = nodes or request.node_count
    pairs = {frozenset((first, other)) for first, *others in request.apart for other in others}
    if not pairs:
        return list(best_first[:nodes]) if len(best_first) >= nodes else None
    for skipped in range(len(best_first) - nodes + 1):
        chosen: list[T] = []
        for item in best_first[skipped:]:
            if not any({item.worker.name, other.worker.name} in pairs for other in chosen):
                chosen.append(item)
            if len(chosen) == nodes:
                return chosen
    return None


def lasting_groups(request: Request, workers: Iterable[Worker]) -> list[Group[_Bare]]:
    """Of the workers that could be its nodes if they were open, empty and healthy."""
    return [
        Group(one.request, [m for m in one.members if could_ever_fit(m.worker, one.request)])
        for one in groups(request, map(_Bare, workers))
    ]


def could_ever_start(request: Request, workers: Iterable[Worker]) -> bool:
    if not request.is_gang:
        return any(could_ever_fit(worker, request) for worker in workers)
    return any(pick(request, group.members) for group in lasting_groups(request, workers))
