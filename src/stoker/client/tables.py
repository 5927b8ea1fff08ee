"""Reading tables as spreadsheets save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from stoker.errors import Refused
from stoker.model.words import listing
from stoker.textfiles import read_user_text

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_MARKDOWN = re.compile(r"^(?:```\w*|\|(?: ?:?-{3,}:? ?\|)+)$", re.MULTILINE)  # a fence, or a rule
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?")
_POINT_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*#+(\s|$)")
_COLOUR = re.compile(r"#([\da-f]{3,4}|[\da-f]{6}|[\da-f]{8})", re.IGNORECASE)

Row = tuple[int, list[str]]  # its line, and its cells


class Sheet(NamedTuple):
    header: list[str]  # all of its names, with the wanted ones spelled as asked
    rows: list[tuple[int, dict[str, str]]]  # each line's wanted cells
    has_commas: bool  # between its columns, so that it was saved with decimal points
    line_of_total: int | None  # the last one, if it looks like a sum of the others
    comments: list[int]  # the lines that were skipped as such
    doubtful_comments: list[tuple[int, str]]  # rows that start with `#`, where others do not

    def find_unclear_point(self, name: str) -> tuple[int, str] | None:
        """A number such as 40.000, in a column where no other shows what the point means."""
        cells = [(line, values[name]) for line, values in self.rows if "." in values.get(name, "")]
        unclear = [cell for cell in cells if _POINT_OR_THOUSANDS.fullmatch(cell[1])]
        decimals = sum(1 for _, text in cells if _DECIMAL_POINT.fullmatch(text))
        return unclear[0] if unclear and len(unclear) == decimals else None


class _Candidate(NamedTuple):
    """A row that may be the header. The likelier one compares as greater."""

    names_found: int
    has_no_numbers: bool
    width: int


def read_text(path: str, most_mib: int) -> str:
    """Without Markdown's lines, or the marks that `cat` leaves between files."""
    text = read_user_text(Path("/dev/stdin" if path == "-" else path), most_mib)
    return _MARKDOWN.sub("", text.replace("\n\N{BYTE ORDER MARK}", "\n"))


def read_sheet(path: str, wanted: Collection[str], most_mib: int) -> Sheet:
    """The header is the row that names most of what is wanted, whatever is above it."""
    text, spellings = read_text(path, most_mib), {plain(name): name for name in wanted}
    delimiter, header_line = _find_header(text, spellings, path)
    rows = (row for row in _split_rows(text, delimiter, path, strict=True) if row[0] >= header_line)
    names = [cell if cell in wanted else spellings.get(plain(cell), cell) for cell in next(rows)[1]]
    used = {name: place for place, name in enumerate(names) if name in wanted}
    if twice := [name for name in used if names.count(name) > 1]:
        raise Refused(f"{path} has two columns named {twice[0]}. Rename one.")
    has_commas, body, is_total = delimiter == "," and len(names) > 1, [], False
    lines, comments, marked = ["", *text.split("\n")], [], []
    for line, cells in rows:
        if cells[0].startswith("#") and _COMMENT.match(lines[line]):
            comments.append(line)
            continue
        if opened := _find_split_list(cells, max(used.values(), default=0), lines[line]):
            raise Refused(
                f"Line {line} of {path} has a {delimiter!r} in brackets, which cuts a value to "
                f"{opened!r:.60}. Put the whole value in double quotes."
            )
        if len(cells) > len(names):
            raise Refused(
                f"Line {line} of {path} has more values than the header. "
                f"Quote a value that has a {delimiter!r}."
            )
        values = {name: cells[place] if place < len(cells) else "" for name, place in used.items()}
        if _repeats_header(cells, names, used, f"Line {line} of {path}"):
            continue
        for name in () if has_commas else (n for n in used if _DECIMAL_COMMA.fullmatch(values[n])):
            raise Refused(
                f"Line {line} of {path} has {values[name]} for {name}, which may be a decimal "
                "comma. Write numbers with a point. For a list, use commas between two columns."
            )
        body.append((line, values))
        if lines[line].lstrip().startswith("#"):
            marked.append((line, cells[0]))
        is_total = len(body) > 1 and bool(_TOTAL.fullmatch(next(filter(None, cells))))
    doubtful = [one for one in marked if len(marked) < len(body) and not _COLOUR.fullmatch(one[1])]
    total = body[-1][0] if is_total else None
    return Sheet(list(filter(None, names)), body, has_commas, total, comments, doubtful)


def _find_split_list(cells: list[str], last_used: int, line: str) -> str | None:
    """A cell with no quotes that opens a bracket, which a later cell closes."""
    if not re.search(r"[(\[{]", line):
        return None
    depths = [sum(map(cell.count, "([{")) - sum(map(cell.count, ")]}")) for cell in cells]
    for place, cell in enumerate(cells[: last_used + 1]):
        is_quoted = '"{}"'.format(cell.replace('"', '""')) in line
        if depths[place] > 0 and min(depths[place:]) < 0 and not is_quoted:
            return cell
    return None


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`vram_mib` from `VRAM (MiB)`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "_".join(re.findall(r"[^\s_()\[\]\u200b-\u200f\ufeff-]+", folded))


def _split_rows(text: str, delimiter: str, source: str, strict: bool = False) -> Iterator[Row]:
    """Without empty rows, or the empty cells at the end of one."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise Refused(
            f"Line {reader.line_num} of {source} is not CSV: {error}. Check its quotes."
        ) from None


def _find_header(text: str, spellings: dict[str, str], path: str) -> tuple[str, int]:
    """A title or a value may be a column's name too, so the first of the likeliest rows is it."""
    found = {
        delimiter: list(itertools.islice(_split_rows(text, delimiter, path), _HEADER_WITHIN))
        for delimiter in _DELIMITERS
    }
    candidates = (
        (_as_candidate(cells, spellings), delimiter, line)
        for delimiter, rows in found.items()
        for line, cells in rows
    )
    best = max(candidates, key=lambda one: (one[0], -one[2]), default=None)
    if best is None or not best[0].names_found:
        raise Refused(f"{path} has no header that names {listing(sorted(spellings.values()))}.")
    merit, delimiter, header_line = best
    header = dict(found[delimiter])[header_line]
    for (above, _), (line, cells) in itertools.pairwise(found[delimiter]):
        starts_a_table = line > max(above + 1, header_line) and not _are_alike(cells, header)
        if starts_a_table and _as_candidate(cells, spellings) == merit:
            raise Refused(
                f"Line {header_line} or line {line} of {path} may be its header. Delete what is "
                "above the header, and the empty lines below it."
            )
    return delimiter, header_line


def _as_candidate(cells: list[str], spellings: dict[str, str]) -> _Candidate:
    has_numbers = any(map(_NUMBER.fullmatch, cells))
    return _Candidate(len(spellings.keys() & map(plain, cells)), not has_numbers, len(cells))


def _repeats_header(cells: list[str], names: list[str], used: dict[str, int], where: str) -> bool:
    """Tables that were pasted together do. One cell that is its column's name is only a value."""
    if any(map(_NUMBER.fullmatch, cells)) and not any(map(_NUMBER.fullmatch, names)):
        return False
    plains = list(map(plain, cells))
    if not set(map(plain, used if len(used) > 1 else names)) <= set(plains):
        return False
    if any(plains[place : place + 1] != [plain(name)] for name, place in used.items()):
        raise Refused(f"{where} has the header's names in another order. Give one table.")
    return True


def _are_alike(one: list[str], other: list[str]) -> bool:
    return list(map(plain, one)) == list(map(plain, other))
