"""Reads a log by offset. `stoker.logs.writer` writes it, and describes the format."""

import bisect
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

_MARK_BYTES = 8
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True, slots=True)
class Piece:
    offset: int
    stderr: bool
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


def read_log(folder: Path, offset: int, most: int = 256 * 1024) -> list[Piece]:
    """The next bytes from `offset` on, or from the first offset after it that is still kept."""
    starts = _segment_starts(folder)
    for start in starts[max(0, bisect.bisect_right(starts, offset) - 1) :]:
        try:
            if pieces := _read_segment(folder, start, max(offset, start), most):
                return pieces
        except FileNotFoundError:
            return read_log(folder, offset, most)  # It was dropped since the listing.
    return []


def read_between(folder: Path, start: int, end: int) -> bytes:
    """The bytes from one offset to another, as far as they are kept."""
    data = b""
    for first, following in pairwise([*_segment_starts(folder), end]):
        low, high = max(start, first), min(end, following)
        if low < high:
            with suppress(FileNotFoundError), (folder / f"{first:016d}.log").open("rb", 0) as file:
                data += os.pread(file.fileno(), high - low, low - first)
    return data


def end_of_log(folder: Path) -> int:
    for start in _segment_starts(folder)[-1:]:
        with suppress(FileNotFoundError):
            return start + (folder / f"{start:016d}.log").stat().st_size
    return 0


def _segment_starts(folder: Path) -> list[int]:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(int(name[:-4]) for name in names if name.endswith(".log") and name[:-4].isdigit())


def _read_segment(folder: Path, start: int, offset: int, most: int) -> list[Piece]:
    path = folder / f"{start:016d}.log"
    with path.open("rb", buffering=0) as file:
        data = os.pread(file.fileno(), most, offset - start)
    if not data:
        return []
    end = offset + len(data)
    try:
        with path.with_suffix(".marks").open("rb") as file:
            passed, marks = _marks_between(file, offset, end)
    except FileNotFoundError:
        path.stat()  # Having no marks means stdout alone only if the segment is still there.
        passed, marks = 0, []
    edges = [offset, *marks, end]
    return [
        Piece(first, (passed + turn) % 2 == 1, data[first - offset : last - offset])
        for turn, (first, last) in enumerate(pairwise(edges))
    ]


def _marks_between(file: BinaryIO, offset: int, end: int) -> tuple[int, list[int]]:
    """How many marks are at or before `offset`, and those between it and `end`."""

    def mark(number: int) -> int:
        file.seek(number * _MARK_BYTES)
        return int.from_bytes(file.read(_MARK_BYTES), "little")

    numbers = range(os.fstat(file.fileno()).st_size // _MARK_BYTES)
    first = bisect.bisect_right(numbers, offset, key=mark)
    last = bisect.bisect_left(numbers, end, key=mark)
    return first, [mark(number) for number in range(first, last)]


def start_of_last_lines(folder: Path, lines: int) -> tuple[int, int]:
    """The offset at which they start, and how many of them the log is short of."""
    end = end_of_log(folder)
    limit = end - 1  # Its last newline ends a line, and starts none.
    for start in reversed(_segment_starts(folder)):
        while lines and limit > start:
            first = max(start, limit - _BLOCK_BYTES)
            block = read_between(folder, first, limit)
            if (found := block.count(b"\n")) >= lines:
                return first + len(block.rsplit(b"\n", lines)[0]) + 1, 0
            lines, limit = lines - found, first
    return (0, lines - bool(end)) if lines else (end, 0)


def read_tail(folder: Path, size: int) -> bytes:
    """The last `size` bytes that are kept, or fewer."""
    tail = b""
    for start in reversed(_segment_starts(folder)):
        with suppress(FileNotFoundError), (folder / f"{start:016d}.log").open("rb") as file:
            wanted = size - len(tail)
            file.seek(max(0, os.fstat(file.fileno()).st_size - wanted))
            tail = file.read(wanted) + tail
        if len(tail) == size:
            break
    return tail
