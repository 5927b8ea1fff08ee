"""Putting into words why a gang has too few nodes."""

from collections.abc import Sequence

from stoker.model.reasons import Reason
from stoker.model.specs import Request
from stoker.model.words import listing, printable
from stoker.scheduling.admission import describe_request
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.explain import (
    BEHIND_OTHERS,
    earmark_in_the_way,
    explain,
    explain_on,
    none_suits,
    room_is_reserved,
)
from stoker.scheduling.gangs import Group, groups, label_of, pick
from stoker.scheduling.listeners import Listeners
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.starvation.earmarks import Earmark


def explain_gang(
    request: Request, listeners: Listeners, earmarks: Sequence[Earmark], now: float
) -> Reason:
    """As `explain`, by the group of workers that comes nearest to having room."""
    if not listeners.by_name:
        return explain(request, listeners, earmarks, now)
    possible, reserved = [], None
    for group in groups(request, listeners.candidates(request)):
        large = [free for free in group.members if could_ever_fit(free.worker, group.request)]
        ready = [free for free in large if free.fits(group.request)]
        if pick(request, ready):
            held = {f.worker: earmark_in_the_way(f.worker, group.request, earmarks) for f in ready}
            if pick(request, [free for free in ready if not held[free.worker]]):
                return BEHIND_OTHERS
            reserved = reserved or room_is_reserved(next(filter(None, held.values())))
        elif pick(request, large) or (large[len(ready) :] and large[0].worker.lease):
            possible.append((len(ready), Group(group.request, large)))
    if reserved or not possible:
        return reserved or none_suits(request, listeners)
    return _too_few_are_free(max(possible, key=lambda option: option[0])[1], now)


def _too_few_are_free(group: Group[Capacity], now: float) -> Reason:
    request, label = group.request, label_of(group.request)
    ready = [free.worker.name for free in group.members if free.fits(request)]
    nearest = next(free.worker for free in group.members if not free.fits(request))
    value, lack = nearest.machine.labels.get(label), explain_on(nearest, request, now)
    where = printable(f" with {label}={value}") if value else ""
    have = f"{len(ready) or 'none'}{where} {'have' if len(ready) > 1 else 'has'} room"
    lines = [
        f"Waits for {request.node_count} nodes with {describe_request(request)} each; {have}.",
        *([f"  There is room on {listing(ready)}."] if ready else []),
        f"  For {'one more' if ready else 'the first'}, it w{lack.message[1:]}",
    ]
    return Reason(lack.code, "\n".join(lines))
