"""Finding the workers of a queue that could hold a request, without testing each of them."""

from collections.abc import Iterable, Iterator

from stoker.model.specs import Request
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.rules import could_ever_fit, most_gpus_for


class Listeners:
    """A queue's workers as of one plan. Make a new one when any of them has changed."""

    def __init__(self, capacities: Iterable[Capacity]) -> None:
        self.emptiest_first = sorted(capacities, key=lambda c: (not c.is_open, -c.cards_left))
        self.by_name = {free.worker.name: free for free in self.emptiest_first}
        self._examples = {free.cards: free.worker.machine for free in self.emptiest_first}
        self._by_cards: dict[frozenset[int], list[Capacity]] = {}

    def named_by(self, request: Request) -> list[Capacity] | None:
        """The only ones that the request allows, or None if it names no worker."""
        names = (request.worker,) if request.worker else request.among
        if names is None:
            return None
        return [self.by_name[name] for name in names if name in self.by_name]

    def cards_for(self, request: Request) -> frozenset[int]:
        """The values of `Capacity.cards` that may have enough GPUs for the request."""
        return frozenset(
            cards
            for cards, machine in self._examples.items()
            # No example stands for a card that is named.
            if request.names_gpus or most_gpus_for(machine, request) >= request.gpus
        )

    def candidates(self, request: Request) -> list[Capacity]:
        """All that could ever hold the request, the emptiest first, and perhaps some others."""
        if (named := self.named_by(request)) is not None:
            return named
        cards = self.cards_for(request)
        if cards not in self._by_cards:
            self._by_cards[cards] = [free for free in self.emptiest_first if free.cards in cards]
        return self._by_cards[cards]

    def large_enough(self, request: Request) -> Iterator[Capacity]:
        return (free for free in self.candidates(request) if could_ever_fit(free.worker, request))
