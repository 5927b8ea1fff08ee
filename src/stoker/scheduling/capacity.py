"""What is still free on a worker."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from stoker.model.machines import Gpu, Machine
from stoker.model.placements import Holding
from stoker.model.specs import Request
from stoker.model.workers import Worker
from stoker.scheduling.matching import suitable
from stoker.scheduling.rules import Obstacle, shortage, unmet_condition
from stoker.scheduling.topology import closest


@dataclass(slots=True)
class Capacity:
    worker: Worker
    gpus: list[Gpu]  # wholly free
    room: dict[str, int]  # the VRAM that can still be booked on each GPU, by UUID
    millicpus: int
    memory_bytes: int
    taken: list[Holding] = field(default_factory=list)  # in this pass
    # These follow from the rest, and are kept at hand since a pass reads them for every worker.
    is_open: bool = False
    most_room: int = 0
    card_bytes: int = 1
    cards_left: float = 0.0  # parts of cards included
    likeness: int = 0  # equal for workers that are interchangeable, but for their names
    cards: int = 0  # equal for workers that have the same kinds of GPU, free or not
    _hardware: int = 0

    @classmethod
    def of(cls, worker: Worker, held: Iterable[Holding] | None = None) -> "Capacity":
        """Beside its jobs, or else as it would be with only what is `held`."""
        machine = worker.machine
        gpus = [gpu for gpu in machine.gpus if gpu.uuid not in worker.drained_gpus]
        cards = _cards_of(machine)
        free = cls(
            worker,
            gpus=[gpu for gpu in gpus if gpu.available],
            room={gpu.uuid: gpu.room_bytes for gpu in gpus},
            millicpus=machine.millicpus,
            memory_bytes=machine.memory_bytes,
            is_open=worker.accepts_jobs,
            card_bytes=(gpus and gpus[0].vram_bookable_bytes) or 1,
            cards=cards,
            _hardware=hash((cards, _terms_of(worker))),
        )
        for holding in (one.holding for _, one in worker.placements()) if held is None else held:
            free._book(*holding)
        free._sum_up()
        return free

    def obstacle(self, request: Request) -> Obstacle | None:
        """What keeps the request off this worker now."""
        if not self.is_open:
            return Obstacle.CLOSED
        return unmet_condition(self.worker, request) or shortage(
            request, len(self.gpus_for(request)), self.millicpus, self.memory_bytes
        )

    def fits(self, request: Request) -> bool:
        return self.obstacle(request) is None

    def gpus_for(self, request: Request) -> list[Gpu]:
        """The GPUs that could take the request now: for a share, if more of them have room."""
        whole = suitable(self.gpus, request)
        return max(self._shares_for(request), whole, key=len) if request.vram_bytes else whole

    def tightest_room(self, request: Request) -> int:
        """The VRAM left on the card that a share would go to.

        0 for a job that takes whole cards.
        """
        return min((self.room[gpu.uuid] for gpu in self._shares_for(request)), default=0)

    def choose_gpus(self, request: Request) -> tuple[tuple[Gpu, ...], int | None]:
        """The best GPUs, or all that would do if they are too few, and the VRAM to book on each.

        A request for a share gets whole cards where they cannot be shared, or it needs all of one.
        """
        shares = self._shares_for(request)
        if shares and len(shares) >= request.gpus:
            shares.sort(key=lambda gpu: self.room[gpu.uuid])  # Fullest first keeps others whole.
            return closest(shares, request.gpus), request.vram_bytes
        gpus = self.gpus_for(request)
        return closest(gpus, min(request.gpus, len(gpus))), None

    def take(self, request: Request, gpu_uuids: Collection[str], vram_bytes: int | None) -> None:
        self.taken.append(holding := holding_for(request, gpu_uuids, vram_bytes))
        self._book(*holding)
        self._sum_up()

    def _sum_up(self) -> None:
        whole, rooms = {gpu.uuid for gpu in self.gpus}, self.room.items()
        parts = sum(room for uuid, room in rooms if uuid not in whole)
        self.most_room = max(self.room.values(), default=0)
        self.cards_left = len(whole) + parts / self.card_bytes
        cards = [(self.room.get(gpu.uuid), gpu.uuid in whole) for gpu in self.worker.machine.gpus]
        self.likeness = hash(
            (self._hardware, self.is_open, self.millicpus, self.memory_bytes, *cards)
        )

    def _book(
        self, gpu_uuids: Collection[str], vram_bytes: int | None, millicpus: int, memory_bytes: int
    ) -> None:
        """Subtracts a job's amounts.

        None goes below zero, so a request for none of one always fits.
        """
        self.gpus = [gpu for gpu in self.gpus if gpu.uuid not in gpu_uuids]
        for uuid in gpu_uuids:
            self.room[uuid] = max(0, self.room.get(uuid, 0) - vram_bytes) if vram_bytes else 0
        self.millicpus = max(0, self.millicpus - millicpus)
        self.memory_bytes = max(0, self.memory_bytes - memory_bytes)

    def _shares_for(self, request: Request) -> list[Gpu]:
        if not request.vram_bytes:
            return []
        gpus, size = self.worker.machine.gpus, request.vram_bytes
        return suitable([gpu for gpu in gpus if self.room.get(gpu.uuid, 0) >= size], request)


def holding_for(request: Request, gpu_uuids: Iterable[str], vram_bytes: int | None) -> Holding:
    millicpus, memory_bytes = request.booked_millicpus, request.booked_memory_bytes
    return Holding(tuple(gpu_uuids), vram_bytes, millicpus, memory_bytes)


def may_fit(capacities: Iterable[Capacity], request: Request) -> list[Capacity]:
    """A quick filter to run before `Capacity.obstacle`. It must keep every worker that fits."""
    gpus, share = request.gpus, request.vram_bytes or math.inf
    cpus, memory = request.booked_millicpus, request.booked_memory_bytes
    return [
        free
        for free in capacities
        if (len(free.gpus) >= gpus or free.most_room >= share)
        and free.millicpus >= cpus
        and free.memory_bytes >= memory
        and free.is_open
    ]


def _cards_of(machine: Machine) -> int:
    cards = ((g.model, g.vram_total_bytes, g.mig_slice, g.cuda_index) for g in machine.gpus)
    return hash((*cards, machine.driver_problem))


def _terms_of(worker: Worker) -> int:
    """Hashes all but its hardware. Each pool machine differs, as its price and idle time count."""
    machine = worker.machine
    terms = (
        machine.container_engine,
        machine.mount_paths,
        machine.time_left_s,
        worker.lease and worker.name,
    )
    return hash((*terms, machine.abilities, *machine.labels.items()))
