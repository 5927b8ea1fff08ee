"""Tables that fit the terminal, and are whole when piped."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from stoker.cli.streams import BOLD, CYAN, DIM, GREEN, RED, YELLOW, has_colour, paint, say
from stoker.model.words import printable

_GAP = "  "
_STATE_STYLES = {
    **dict.fromkeys(("running", "starting", "busy"), CYAN),
    **dict.fromkeys(("succeeded", "free", "online", "open", "ok", "active"), GREEN),
    **dict.fromkeys(
        ("held", "stopping", "outside", "drained", "draining", "paused", "warn", "silent"), YELLOW
    ),
    **dict.fromkeys(("failed", "faulty", "unreachable", "fail", "failing", "out_of_budget"), RED),
    "cancelled": DIM,
}


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    right: bool = False
    least: int | None = None  # If set, its text may be cut, down to this width.
    optional: bool = False  # It is left out where cutting is not enough.
    is_state: bool = False


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[object]]) -> None:
    say("\n".join(format_table(columns, rows)))


def format_table(columns: Sequence[Column], rows: Sequence[Sequence[object]]) -> list[str]:
    """None is shown as an empty cell, and a column of them is left out."""
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = {
        place: max(cell_len(column.title), *(cell_len(row[place]) for row in cells))
        for place, column in enumerate(columns)
        if any(row[place] for row in cells)
    }
    if room := screen_width():
        widths = _fit(columns, widths, room)
    colour = has_colour(1)

    def line(row: Sequence[str], heading: bool = False) -> str:
        parts = [
            _cell(row[p], columns[p], width, colour and not heading) for p, width in widths.items()
        ]
        return paint(_GAP.join(parts).rstrip(), BOLD if heading and colour else None)

    return [line([column.title for column in columns], heading=True), *map(line, cells)]


def screen_width() -> int | None:
    """None where the output is read by a program."""
    return shutil.get_terminal_size().columns if os.isatty(1) or "COLUMNS" in os.environ else None


def paint_state(state: str) -> str:
    return paint(state, _STATE_STYLES.get(state) if has_colour(1) else None)


def _fit(columns: Sequence[Column], natural: dict[int, int], room: int) -> dict[int, int]:
    def total(widths: dict[int, int]) -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1)

    least = {place: min(width, columns[place].least or width) for place, width in natural.items()}
    for place in [place for place in reversed(least) if columns[place].optional]:
        if total(least) > room:
            del least[place]
    widths = {place: min(natural[place], room) for place in least}
    while total(widths) > room:
        # The widest that may be cut gives way first. On a tiny screen, any may.
        roomy = [place for place in widths if widths[place] > least[place]] or list(widths)
        widest = max(roomy, key=widths.__getitem__)
        if widths[widest] <= 1:
            break
        widths[widest] -= 1
    return widths


def _cell(text: str, column: Column, width: int, colour: bool) -> str:
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    if colour and column.is_state:
        text = paint_state(text)
    return padding + text if column.right else text + padding
