"""CSV that a spreadsheet takes for data."""

from typing import Any

from stoker.cli.streams import say

_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


def as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def print_csv(fields: list[str], rows: list[dict[str, Any]], exact: bool = False) -> None:
    """Numbers have six decimals, unless they must be `exact`."""
    # Text is always quoted, or a spreadsheet that splits at semicolons would find a formula in it.
    heading = (field if field.isidentifier() else _csv_cell(field, exact) for field in fields)
    lines = (",".join(_csv_cell(row.get(field), exact) for field in fields) for row in rows)
    say("\n".join([",".join(heading), *lines]))


def _csv_cell(cell: object, exact: bool) -> str:
    if isinstance(cell, str):
        return '"' + str(as_text(cell)).replace('"', '""') + '"'
    return "" if cell is None else str(cell) if exact else f"{cell:.6f}".rstrip("0").rstrip(".")
