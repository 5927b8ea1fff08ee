"""When, in an attempt's time, its GPUs were measured and busy.

A timeline is a few points on two running totals. Points are dropped where a straight line says
nearly the same, and sooner the older they are, since every period that is asked for ends now.
"""

from bisect import bisect_right
from typing import NamedTuple

MOST_POINTS = 48
_STRAIGHT_S = 0.01


class Point(NamedTuple):
    """Seconds since the attempt began. `busy_s` is the mean of its GPUs."""

    age_s: float
    measured_s: float
    busy_s: float


Timeline = list[Point]

_START = Point(0.0, 0.0, 0.0)


def extend(timeline: Timeline, point: Point) -> None:
    if point.age_s <= (timeline[-1].age_s if timeline else 0):
        return
    if timeline and _bend(_before(timeline, -1), timeline[-1], point) < _STRAIGHT_S:
        timeline.pop()
    timeline.append(point)
    if len(timeline) > MOST_POINTS:
        _thin(timeline)


def parts_after(timeline: Timeline, passed: float) -> tuple[float, float]:
    """The parts of all measured and of all busy time that came after that part of its length."""
    if len(timeline) < 2 or not 0 < passed < 1:
        return 1 - passed, 1 - passed
    last = timeline[-1]
    place = bisect_right(timeline, passed * last.age_s, hi=len(timeline) - 1, key=lambda p: p.age_s)
    then = _between(_before(timeline, place), timeline[place], passed * last.age_s)
    return _rest(then.measured_s, last.measured_s), _rest(then.busy_s, last.busy_s)


def _thin(timeline: Timeline) -> None:
    """Drops a quarter of the points, and no two neighbours, whose bends depend on each other."""
    now_s = timeline[-1].age_s

    def worth(place: int) -> float:
        bend = _bend(_before(timeline, place), timeline[place], timeline[place + 1])
        return bend / (now_s - timeline[place].age_s)

    dropped: set[int] = set()
    for place in sorted(range(len(timeline) - 1), key=worth):
        if len(dropped) < MOST_POINTS // 4 and not dropped & {place - 1, place + 1}:
            dropped.add(place)
    timeline[:] = [point for place, point in enumerate(timeline) if place not in dropped]


def _before(timeline: Timeline, place: int) -> Point:
    return timeline[place - 1] if place % len(timeline) else _START


def _between(a: Point, b: Point, age_s: float) -> Point:
    part = (age_s - a.age_s) / (b.age_s - a.age_s)
    measured_s = a.measured_s + part * (b.measured_s - a.measured_s)
    return Point(age_s, measured_s, a.busy_s + part * (b.busy_s - a.busy_s))


def _bend(a: Point, middle: Point, b: Point) -> float:
    straight = _between(a, b, middle.age_s)
    return abs(straight.measured_s - middle.measured_s) + abs(straight.busy_s - middle.busy_s)


def _rest(so_far: float, total: float) -> float:
    return min(1.0, max(0.0, 1 - so_far / total)) if total else 0.0
