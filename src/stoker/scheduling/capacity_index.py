"""What is free on each worker, kept between passes so that a pass reads only what has changed."""

from collections import Counter
from collections.abc import Iterable

from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity

Route = tuple[int, int]  # how early a worker takes from a queue, and the queue


class CapacityIndex:
    def __init__(self, workers: Iterable[Worker] = ()) -> None:
        self.routes: dict[Route, dict[str, Capacity]] = {}  # each in the order of joining
        self.changed: dict[str, Capacity] = {}  # since the last pass
        self.reread: set[str] = set()  # the same, with those whose room is as it was
        self.cards: Counter[str] = Counter()  # by model
        self._known: dict[str, tuple[Capacity, dict[int, int], list[str]]] = {}
        self._stale: dict[str, Worker] = {worker.name: worker for worker in workers}

    def touch(self, worker: Worker) -> None:
        """Marks a worker to be read again. Call it for any change to the worker or its jobs."""
        self._stale[worker.name] = worker

    def refresh(self) -> bool:
        """Reads the workers that were touched again, and returns whether there were any."""
        stale, self._stale, must_reroute = self._stale, {}, False
        self.reread.update(stale)
        for name, worker in stale.items():
            before, listened, models = self._known.get(name) or (None, worker.listens, [])
            self.cards.subtract(models)
            if worker.forgotten:
                self._forget(name)
                continue
            capacity, models = Capacity.of(worker), [gpu.model or "" for gpu in worker.machine.gpus]
            self._known[name] = capacity, worker.listens, models
            self.cards.update(models)
            self._route(capacity)
            is_new = before is None or before.likeness != capacity.likeness
            must_reroute |= listened != worker.listens
            if is_new or name in self.changed or listened != worker.listens:
                self.changed[name] = capacity
        if must_reroute:
            self.routes = {}
            for capacity, _, _ in self._known.values():
                self._route(capacity)
        return bool(stale)

    def of(self, worker_name: str) -> Capacity | None:
        return self._known[worker_name][0] if worker_name in self._known else None

    def listeners(self, queue_id: int) -> list[Capacity]:
        """Those that take from the queue, at any preference. Call `refresh` first."""
        routes = (held for (_, its_queue), held in self.routes.items() if its_queue == queue_id)
        return [capacity for held in routes for capacity in held.values()]

    def _route(self, capacity: Capacity) -> None:
        for queue_id, preference in capacity.worker.listens.items():
            self.routes.setdefault((preference, queue_id), {})[capacity.worker.name] = capacity

    def _forget(self, name: str) -> None:
        self._known.pop(name, None)
        for holder in (self.changed, *self.routes.values()):
            holder.pop(name, None)
