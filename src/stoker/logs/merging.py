"""One log of all of a gang's ranks, with `[RANK] ` before each line.

It is a log like any other, so it can be followed, resumed and cut to its tail. `cursors` says how
far each rank's own log has been copied. It is written last, so a crash can only repeat lines.
"""

import json
import re
from collections.abc import Callable, Container
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.logs.reader import Piece, read_log
from stoker.logs.writer import LogWriter

_LONGEST_HELD = 1 << 16  # of a line that has not ended
_LINE_START = re.compile(rb"(?<=\n)(?=[^\r])|(?<=\r)(?=[^\r\n])")


@dataclass(slots=True)
class _Cursors:
    offsets: list[int]
    mid_line: int | None = None  # the rank whose line the merged log ends in


def begin(folder: Path, ranks: int) -> None:
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _save(folder, _Cursors([0] * ranks))


def catch_up(
    folder: Path,
    log_of: Callable[[int], Path],
    only: Container[int] | None,
    limit: int,
    flush: bool,
) -> bool:
    """Copies some of what is new, of these ranks or of all, and returns whether there was any.

    A line that has not ended is held back until a `flush`, unless it is a progress bar's.
    """
    if (cursors := _load(folder)) is None:
        return False
    ranks = (rank for rank in range(len(cursors.offsets)) if only is None or rank in only)
    news = {rank: _new(log_of(rank), cursors.offsets[rank], flush) for rank in ranks}
    if not any(news.values()):
        return False
    with closing(LogWriter.resume(str(folder), limit)) as merged:
        for rank, pieces in news.items():
            for piece in pieces:
                merged.write(_labelled(piece, rank, cursors), piece.stderr)
    try:
        _save(folder, cursors)
    except OSError:  # On a full disk it would otherwise go round for ever.
        return False
    return True


def _new(log: Path, offset: int, flush: bool) -> list[Piece]:
    pieces = read_log(log, offset)
    if flush or not pieces:
        return pieces
    last = pieces[-1]
    lines, newline, rest = last.data.rpartition(b"\n")
    is_shown = b"\r" in rest or len(rest) > _LONGEST_HELD
    if not rest or is_shown or (not newline and read_log(log, last.end, 1)):
        return pieces
    return pieces[:-1] + [Piece(last.offset, last.stderr, lines + newline)] * bool(newline)


def _labelled(piece: Piece, rank: int, cursors: _Cursors) -> bytes:
    label, data = b"[%d] " % rank, piece.data
    dropped = piece.offset - cursors.offsets[rank]
    goes_on = cursors.mid_line == rank and not dropped
    head = b"" if goes_on or cursors.mid_line is None else b"\n"
    if dropped:
        head += label + b"stoker: %d bytes were not kept.\n" % dropped
    if not (goes_on or data.startswith(b"\r")):
        head += label
    cursors.offsets[rank] = piece.end
    cursors.mid_line = None if data.endswith(b"\n") else rank
    return head + _LINE_START.sub(label, data) + (label if data.endswith(b"\r") else b"")


def _load(folder: Path) -> _Cursors | None:
    try:
        return _Cursors(*json.loads((folder / "cursors").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _save(folder: Path, cursors: _Cursors) -> None:
    (draft := folder / "cursors.draft").write_text(json.dumps([cursors.offsets, cursors.mid_line]))
    draft.rename(folder / "cursors")
