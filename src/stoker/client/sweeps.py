"""Reading the values of a sweep, from options and from files."""

import itertools
import math
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from stoker.client.tables import Sheet, read_sheet, read_text
from stoker.client.typos import find_invisible, find_shell_typo, needs_other_lines, warn_of_first
from stoker.client.value_lists import split_values
from stoker.errors import Refused
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.sweeps import placeholders, variable_for
from stoker.model.words import listing, printable

_MOST_MIB = 8
_NAME = re.compile(r"[^\W\d][\w-]*")
_FORMATTED = re.compile(rf"({_NAME.pattern})(?:[:!*/+\[]\S+|=)")
_SEVERAL = re.compile(r"[,;\s\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]|^\{?\d+(\.\.|-|:)\d+\}?$")
_COMMA_IN_A_NUMBER = re.compile(r"(?<![\w.])(0|[1-9]\d{0,2}),0\d+(?![\w.])")
_UNIT = re.compile(r"-+|%|m?s|min|h|[KMG]i?B|\([^\d,]+\)|\[[^\d,]+]")
_STRAY = re.compile(r".*,|,.*|[-+]?[\d.]*\d([eE][-+]?\d+)?(,.*)?")

Note = Callable[[str], None]


class Table(NamedTuple):
    names: list[str]
    rows: list[list[str]]


def _ignore(_: str) -> None:
    pass


def expand(
    options: dict[str, Any], command: list[str], note: Note = _ignore
) -> tuple[dict[str, Any], list[str]]:
    """The options with one `sweep`, as the server takes it, and the command."""
    options = dict(options)
    axes, table, lines = (options.pop(name, None) for name in ("sweep", "sweep_file", "from_file"))
    if lines is not None:
        if command or axes or table:
            raise Refused("--from-file has the commands. Give no other command, and no --sweep.")
        whole = Table([], read_lines(lines, note))
        options.setdefault("name", "stdin" if lines == "-" else os.path.basename(lines)[:200])
        command = whole.rows[0]
    else:
        variables = filter(None, options.get("env", {}).values())
        texts = [*command, options.get("name", ""), *variables, *options.get("keep", ())]
        _check_no_value_is_the_command(command, axes or [])
        whole = _values_for(texts, axes or [], table, note)
    return options | {"sweep": whole._asdict()}, command


def _values_for(texts: list[str], axes: list[str | Table], path: str | None, note: Note) -> Table:
    """A name is used by its placeholder, or by its variable."""
    wanted, variables = placeholders(texts), set(re.findall(r"STOKER_SWEEP_\w+", " ".join(texts)))
    parts = [axis if isinstance(axis, Table) else read_axis(axis, note) for axis in axes]
    given = {name for part in parts for name in part.names}
    _check_unformatted(wanted, given)
    for name in (name for name in given - wanted if variable_for(name) not in variables):
        raise Refused(f"The command has no {{{name}}} for --sweep {name} to fill. Add one.")
    if path is not None:
        others = variables - set(map(variable_for, wanted | given))
        columns = {variable.removeprefix("STOKER_SWEEP_").lower() for variable in others}
        parts.insert(0, read_table(path, (wanted - given) | columns, note))
    whole = _combine(parts)
    _check_filled(wanted - set(whole.names), f"the sweep has only {listing(whole.names)}")
    return whole


def read_axis(text: str, note: Note = _ignore) -> Table:
    name, equals, listed = (part.strip() for part in text.partition("="))
    values = split_values(listed)
    if not (name and equals and values and all(values)):
        raise Refused(f"--sweep: {text!r} is not of the form NAME=A,B. Quote a value with a comma.")
    if values == [listed] and _SEVERAL.search(listed):
        note(f"Warning: --sweep {text} gives one value. For a job each, write {name}=A,B,C.")
    elif found := _COMMA_IN_A_NUMBER.search(listed):
        note(f"Warning: --sweep {name} has {found[0]}. Write a number with no comma, as in 0.001.")
    warn_of_first([(f"--sweep {name}", find_invisible(" ".join(values)))], note)
    return Table([name], [[value] for value in values])


def read_lines(path: str, note: Note = _ignore) -> list[list[str]]:
    whole = read_text(path, _MOST_MIB)
    commands = list(_join_lines(whole))
    _check_count(len(commands), path)
    signs = [(1, whole.partition("\n")[0])] if whole.startswith("#!") else []
    signs += itertools.islice((one for one in commands if needs_other_lines(one[1])), 1)
    for line, text in signs[:1]:
        note(
            f"Warning: {path} looks like a shell script, as line {line} is {text[:60]!r}, but each "
            "line is a job of its own, in its own shell. To run it as one job: stoker submit bash "
            + ("SCRIPT" if path == "-" else shlex.quote(path))
        )
    for find in (find_invisible, find_shell_typo):
        warn_of_first(((f"line {line} of {path}", find(text)) for line, text in commands), note)
    return [[text] for _, text in commands]


def _join_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each command, with its first line. A backslash continues a command, but not a comment."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not parts and line.lstrip().startswith("#"):
            continue
        bare = line.rstrip()
        if (len(bare) - len(bare.rstrip("\\"))) % 2:
            parts.append(bare[:-1])
            continue
        if command := "".join([*parts, line]).strip():
            yield number - len(parts), command
        parts = []


def read_table(path: str, wanted: set[str], note: Note = _ignore) -> Table:
    if not wanted:
        raise Refused(f"The command uses no column of {path}. Write one's name in it, as {{lr}}.")
    sheet = read_sheet(path, wanted, _MOST_MIB)
    _check_unformatted(wanted, sheet.header)
    _check_filled(wanted - set(sheet.header), f"{path} has only {listing(sheet.header)}")
    _check_count(len(sheet.rows), path)
    for line, values in sheet.rows:
        for name in (name for name, value in values.items() if not value):
            raise Refused(
                f"Line {line} of {path} has no value for {name}. Fill it in, or delete the line."
            )
    _note_comments(sheet, path, note)
    _warn_of_cells(sheet, path, note)
    return Table(list(sheet.rows[0][1]), [list(values.values()) for _, values in sheet.rows])


def _note_comments(sheet: Sheet, path: str, note: Note) -> None:
    if sheet.comments:
        more = f", and {len(sheet.comments) - 1:,} more" if sheet.comments[1:] else ""
        note(f"Skipped line {sheet.comments[0]} of {path} as a comment{more}.")
    advice = "and is a job. To skip it, put a space after the #"
    doubts = ((line, f"{printable(cell[:60])}, {advice}") for line, cell in sheet.doubtful_comments)
    warn_of_first(((f"line {line} of {path}", what) for line, what in doubts), note)


def _warn_of_cells(sheet: Sheet, path: str, note: Note) -> None:
    """Values are passed on as they are written, since only the program knows what they mean."""
    for find in (find_invisible, _find_comma_in_a_number):
        rows = ((line, " ".join(values.values())) for line, values in sheet.rows)
        warn_of_first(((f"line {line} of {path}", find(text)) for line, text in rows), note)
    repeats = (
        (f"line {line} of {path}", f"{name} for {name}. If that is a second header, delete it")
        for line, values in sheet.rows
        for name, value in values.items()
        if value.casefold() == name.casefold()
    )
    warn_of_first(repeats, note)
    for name in () if sheet.has_commas else sheet.rows[0][1]:
        if found := sheet.find_unclear_point(name):
            line, text = found
            note(
                f"Warning: line {line} of {path} has {text} for {name}. "
                f"If the point is for thousands, write {text.replace('.', '')}."
            )
    for (line, first), (_, second) in itertools.pairwise(sheet.rows[:2]):
        if any(_UNIT.fullmatch(first[name]) and second[name][0].isdigit() for name in first):
            note(f"Warning: line {line} of {path} looks like a row of units, but is a job.")
    if sheet.line_of_total:
        note(f"Warning: line {sheet.line_of_total} of {path} looks like a total, but is a job.")


def _find_comma_in_a_number(text: str) -> str | None:
    found = _COMMA_IN_A_NUMBER.search(text)
    return found and f"{found[0]}. Write a number with no comma, as in 0.001"


def _check_no_value_is_the_command(command: list[str], axes: list[str | Table]) -> None:
    """The shell makes two words of `lr=1, 2`, and of `lr={1,2}`."""
    for axis in axes[-1:] if len(command) > 1 else ():
        if isinstance(axis, str) and (
            command[0].startswith(axis.partition("=")[0] + "=") or _STRAY.fullmatch(command[0])
        ):
            raise Refused(
                f"{command[0]!r} would be the program, but looks like more of --sweep {axis}. "
                "Give the values as one word, with no spaces or braces, as in lr=0.1,0.2"
            )


def _check_unformatted(wanted: set[str], names: Collection[str]) -> None:
    for text in sorted(wanted.difference(names)):
        if (found := _FORMATTED.fullmatch(text)) and found[1] in names:
            raise Refused(
                f"{{{text}}} would not be filled: a value goes in as it is written. Write "
                f"{{{found[1]}}}, or if it is no placeholder, {{ {text}}}."
            )


def _check_filled(unfilled: set[str], given: str) -> None:
    for name in sorted(filter(_NAME.fullmatch, unfilled)):
        raise Refused(
            f"Nothing fills {{{name}}}: {given}. If it is no placeholder, write {{ {name} }}."
        )


def _combine(parts: list[Table]) -> Table:
    _check_count(math.prod(len(part.rows) for part in parts), "The sweep")
    rows = itertools.product(*(part.rows for part in parts))
    return Table(
        [name for part in parts for name in part.names], [[*itertools.chain(*row)] for row in rows]
    )


def _check_count(jobs: int, source: str) -> None:
    if not 0 < jobs <= MAX_JOBS_AT_ONCE:
        raise Refused(f"{source} gives {jobs:,} jobs. A sweep has 1 to {MAX_JOBS_AT_ONCE:,}.")
