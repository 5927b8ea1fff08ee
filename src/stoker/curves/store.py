"""One job's curves, over all of its attempts, in a folder.

index         JSON: each curve's length and last point, and how far each source has been read
N.STRIDE      curve N's steps and values in turn, as 64-bit floats

The index is replaced last, so whatever a crash leaves past its lengths is written over.
"""

import json
import math
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from stoker.curves.lines import PRINTED, Point
from stoker.model.limits import MAX_METRICS, MAX_POINTS

_POINT_BYTES = 16


class _Curve(TypedDict):
    number: int
    stride: int  # It keeps one point in so many.
    count: int  # of those kept
    seen: int
    last: tuple[float, float]


class _Index(TypedDict):
    curves: dict[str, _Curve]
    offsets: dict[str, int]  # by attempt, rank and source
    step: float | None  # the latest that was given
    reported_in: str | None  # the latest attempt that gave points itself


class Curves:
    def __init__(self, folder: str | Path) -> None:
        self._folder = str(folder)
        self._index = _Index(curves={}, offsets={}, step=None, reported_in=None)
        with suppress(OSError, ValueError, TypeError), open(f"{folder}/index", "rb", 0) as file:
            self._index |= json.loads(file.read())

    def offset(self, source: str) -> int:
        return self._index["offsets"].get(source, 0)

    def last_values(self) -> dict[str, float | None]:
        return {name: finite(curve["last"][1]) for name, curve in self._index["curves"].items()}

    def read(self, name: str) -> "array[float]":
        """Steps and values in turn. The last point is always among them."""
        numbers = array("d")
        if curve := self._index["curves"].get(name):
            with suppress(FileNotFoundError), open(self._path(curve), "rb") as file:
                data = file.read(curve["count"] * _POINT_BYTES)
                numbers.frombytes(data[: len(data) - len(data) % _POINT_BYTES])
            if numbers[-2:].tobytes() != array("d", curve["last"]).tobytes():
                numbers.extend(curve["last"])
        return numbers

    def add(self, source: str, end: int, points: Iterable[Point], rank: int = 0) -> None:
        """Takes the points that the source has up to that offset, unless it has them already."""
        index, is_printed = self._index, source.endswith(PRINTED)
        attempt = re.split(r"\D", source)[0]
        if end <= self.offset(source) or (is_printed and index["reported_in"] == attempt):
            return
        if not is_printed:
            if index["reported_in"] is None:  # What a job says itself beats any guess.
                index["curves"], index["step"] = {}, None
            index["reported_in"] = attempt
        os.makedirs(self._folder, 0o700, exist_ok=True)
        for name, numbers in self._sort_out(points, rank).items():
            self._append(index["curves"][name], numbers)
        thinned = self._thin()
        index["offsets"][source] = end
        self._save()
        for path in thinned:
            os.unlink(path)

    def forget(self, sources: Iterable[str]) -> None:
        if [self._index["offsets"].pop(one) for one in sources if self.offset(one)]:
            self._save()

    def sync(self) -> None:
        paths = [*map(self._path, self._index["curves"].values()), f"{self._folder}/index"]
        for path in [*paths, self._folder, os.path.dirname(self._folder)]:
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _sort_out(self, points: Iterable[Point], rank: int) -> dict[str, list[float]]:
        """A point with no step is at the latest one, or else is counted."""
        index, new = self._index, defaultdict[str, list[float]](list)
        for step, values in points:
            index["step"] = step = index["step"] if step is None else step
            for name, value in values.items():
                name = f"{name}@{rank}" if rank else name
                if curve := index["curves"].get(name) or self._begin(name, rank):
                    curve["last"] = curve["seen"] if step is None else step, value
                    new[name] += curve["last"] * (curve["seen"] % curve["stride"] == 0)
                    curve["seen"] += 1
        return new

    def _begin(self, name: str, rank: int) -> _Curve | None:
        """Many ranks must leave room for rank 0."""
        curves = self._index["curves"]
        if len(curves) >= (MAX_METRICS // 2 if rank else MAX_METRICS):
            return None
        curves[name] = _Curve(number=len(curves), stride=1, count=0, seen=0, last=(0, 0))
        return curves[name]

    def _append(self, curve: _Curve, numbers: Iterable[float]) -> None:
        data = array("d", numbers).tobytes()
        descriptor = os.open(self._path(curve), os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "wb") as file:
            file.seek(curve["count"] * _POINT_BYTES)
            file.write(data)
        curve["count"] += len(data) // _POINT_BYTES

    def _thin(self) -> list[str]:
        """Past the limit, the longest curve loses every other point. Returns the old files."""
        curves, old = self._index["curves"], []
        while sum(curve["count"] for curve in curves.values()) > MAX_POINTS:
            name = max(curves, key=lambda one: curves[one]["count"])
            curve = curves[name]
            numbers = self.read(name)[: 2 * curve["count"]]
            halved = numbers[: 2 * len(numbers[::4])]
            halved[::2], halved[1::2] = numbers[::4], numbers[1::4]
            old.append(self._path(curve))
            curve["stride"], curve["count"] = 2 * curve["stride"], 0
            self._append(curve, halved)
        return old

    def _save(self) -> None:
        Path(self._folder, "draft").write_text(json.dumps(self._index))
        os.replace(f"{self._folder}/draft", f"{self._folder}/index")

    def _path(self, curve: _Curve) -> str:
        return f"{self._folder}/{curve['number']}.{curve['stride']}"


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def as_points(numbers: "array[float]", most: int | None = None) -> list[tuple[float, float | None]]:
    """With `most`, neighbours are averaged down to that many. The last point stays as it is."""
    steps, values = numbers[::2], numbers[1::2]
    if most and len(steps) > most:
        size, last = math.ceil((len(steps) - 1) / max(1, most - 1)), len(steps) - 1
        spans = [(at, min(at + size, last)) for at in range(0, last, size)] + [(last, last + 1)]
        steps = array("d", (steps[(start + end) // 2] for start, end in spans))
        values = array("d", (sum(values[start:end]) / (end - start) for start, end in spans))
    whole = (int(step) if step.is_integer() else step for step in steps)
    return list(zip(whole, map(finite, values), strict=True))
