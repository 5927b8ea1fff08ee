"""Choosing GPUs that work well together."""

from collections.abc import Sequence
from itertools import combinations

from stoker.model.machines import Gpu

_UNKNOWN_DISTANCE = 100
_OTHER_MODEL = 1000  # a mixed set runs at the pace of its slowest card, however it is wired


def closest(gpus: Sequence[Gpu], count: int) -> tuple[Gpu, ...]:
    """The `count` best connected of these GPUs. All else equal, the earliest."""
    is_plain = not any(gpu.distances or gpu.model != gpus[0].model for gpu in gpus)
    if count <= 1 or count == len(gpus) or is_plain:
        return tuple(gpus[:count])
    best = min((_grow(seed, gpus, count) for seed in gpus), key=_spread)
    chosen = {gpu.uuid for gpu in best}
    return tuple(gpu for gpu in gpus if gpu.uuid in chosen)


def _grow(seed: Gpu, gpus: Sequence[Gpu], count: int) -> list[Gpu]:
    """Adds the nearest GPU at each step. Trying every subset of 16 GPUs would stall a pass."""
    group, rest = [seed], [gpu for gpu in gpus if gpu is not seed]
    while len(group) < count:
        costs = [sum(_distance(gpu, member) for member in group) for gpu in rest]
        group.append(rest.pop(costs.index(min(costs))))
    return group


def _spread(group: list[Gpu]) -> tuple[int, int]:
    distances = [_distance(a, b) for a, b in combinations(group, 2)]
    return max(distances), sum(distances)


def _distance(a: Gpu, b: Gpu) -> int:
    return a.distances.get(b.index, _UNKNOWN_DISTANCE) + (a.model != b.model) * _OTHER_MODEL
