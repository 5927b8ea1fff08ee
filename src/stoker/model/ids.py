"""Sets of job ids, kept as ranges so that a large array costs no more than one job."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import Any

from stoker.model.ranges import parse_range, to_json

_START, _STOP = attrgetter("start"), attrgetter("stop")


class Ids:
    """An immutable set of ids, which iterates in ascending order.

    In JSON it is a list of numbers and of ranges such as "5-900", which include both ends.
    """

    __slots__ = ("_size", "ranges")

    def __init__(self, parts: Iterable[int | range] = ()) -> None:
        """The parts may overlap and come in any order. A range must have a step of 1."""
        spans = (part if isinstance(part, range) else range(part, part + 1) for part in parts)
        merged: list[range] = []
        for span in sorted(filter(None, spans), key=_START):
            if merged and span.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
        self.ranges, self._size = tuple(merged), sum(map(len, merged))

    @classmethod
    def of(cls, ids: Iterable[int]) -> "Ids":
        """As the constructor, but without walking what is already a range or an `Ids`."""
        if isinstance(ids, Ids):
            return ids
        return cls([ids] if isinstance(ids, range) and ids.step == 1 else ids)

    @classmethod
    def from_json(cls, items: Iterable[int | str]) -> "Ids":
        if not items:  # As for most jobs, which then share one.
            return NO_IDS
        return cls(item if isinstance(item, int) else _parse_range(item) for item in items)

    def to_json(self) -> list[int | str]:
        return to_json(self.ranges)

    def within(self, span: range) -> Iterator[range]:
        """The parts of this set that lie in the span."""
        for place in range(bisect_right(self.ranges, span.start, key=_STOP), len(self.ranges)):
            own = self.ranges[place]
            if own.start >= span.stop:
                return
            yield range(max(own.start, span.start), min(own.stop, span.stop))

    def pages(self, size: int) -> Iterator[list[int]]:
        rest = iter(self)
        while page := list(islice(rest, size)):
            yield page

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)

    def __contains__(self, job_id: object) -> bool:
        return isinstance(job_id, int) and any(self.within(range(job_id, job_id + 1)))

    def __or__(self, other: "Ids") -> "Ids":
        return Ids(self.ranges + other.ranges) if self and other else self or other

    def __and__(self, other: "Ids") -> "Ids":
        few, many = sorted((self, other), key=lambda ids: len(ids.ranges))
        return Ids(part for span in few.ranges for part in many.within(span))

    def __sub__(self, other: "Ids") -> "Ids":
        kept = []
        for span in self.ranges:
            start = span.start
            for hole in other.within(span):
                kept.append(range(start, hole.start))
                start = hole.stop
            kept.append(range(start, span.stop))
        return Ids(kept)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids) and self.ranges == other.ranges

    def __hash__(self) -> int:
        return hash(self.ranges)

    def __repr__(self) -> str:
        return f"Ids.from_json({self.to_json()})"

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: Any) -> Any:
        from pydantic_core import core_schema  # Late, since `submit` must start quickly.

        items = handler.generate_schema(list[int | str])
        return core_schema.no_info_after_validator_function(cls.from_json, items)


NO_IDS = Ids()


def _parse_range(text: str) -> range:
    span = parse_range(text)
    if not span or span.step != 1:
        raise ValueError(f"{text!r} is not a range of ids")
    return span
