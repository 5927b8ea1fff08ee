"""Curves in a terminal, drawn with Braille dots: two across and four down in each cell."""

from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise

from stoker.cli.streams import CYAN, GREEN, RED, YELLOW, has_colour, paint

Points = Sequence[tuple[float, float | None]]

_ROWS = 16
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
_BLUE, _MAGENTA = "34", "35"
_COLOURS = (CYAN, YELLOW, GREEN, _MAGENTA, RED, _BLUE)


def colours() -> Iterator[str | None]:
    return cycle(_COLOURS if has_colour(1) else [None])


def plot(curves: dict[str, Points], width: int) -> list[str]:
    """Each curve's name stands beside its end, so that it can be told without colour."""
    known = [(x, y) for points in curves.values() for x, y in points if y is not None]
    (left, right), (low, high) = ((min(axis), max(axis)) for axis in zip(*known, strict=True))
    cells: dict[tuple[int, int], tuple[int, str | None]] = {}
    ends: list[list[str]] = [[] for _ in range(_ROWS)]
    for (name, points), colour in zip(curves.items(), colours(), strict=False):
        dots = [
            None
            if y is None
            else (_scale(x, left, right, 2 * width), _scale(y, high, low, 4 * _ROWS))
            for x, y in points
        ]
        for x, y in _joined(dots):
            bits, _ = cells.get((y // 4, x // 2), (0, None))
            cells[y // 4, x // 2] = bits | _DOTS[y % 4][x % 2], colour
        for _, y in [dot for dot in dots if dot][-1:]:
            ends[y // 4].append(paint(name, colour))
    labels = {row: f"{high + (low - high) * row / (_ROWS - 1):.4g}" for row in range(0, _ROWS, 5)}
    margin = max(map(len, labels.values()))
    lines = []
    for row in range(_ROWS):
        drawn = (cells.get((row, column)) for column in range(width))
        text = "".join(paint(chr(0x2800 + cell[0]), cell[1]) if cell else " " for cell in drawn)
        names = " ".join(ends[row][:3] + ["…"] * (len(ends[row]) > 3))
        axis = "┤" if row in labels else "│"
        lines.append(f"{labels.get(row, ''):>{margin}} {axis}{text} {names}".rstrip())
    first, last = f"step {left:,.10g}", f"{right:,.10g}"
    return [*lines, f"{'':{margin}}  {first}{last:>{max(1, width - len(first))}}"]


def _scale(value: float, start: float, end: float, size: int) -> int:
    """Halves, since the span between two floats may be too large for one."""
    span = end / 2 - start / 2
    return round((value / 2 - start / 2) / span * (size - 1)) if span else size // 2


def _joined(dots: list[tuple[int, int] | None]) -> Iterator[tuple[int, int]]:
    """A NaN is a gap, as is a step back to a checkpoint."""
    yield from filter(None, dots)
    for a, b in pairwise(dots):
        if a and b and a[0] <= b[0]:
            steps = max(b[0] - a[0], abs(b[1] - a[1]))
            for n in range(1, steps):
                yield (
                    round(a[0] + (b[0] - a[0]) * n / steps),
                    round(a[1] + (b[1] - a[1]) * n / steps),
                )
