"""Splitting the values of `--sweep NAME=A,B`."""

import re

from stoker.errors import Refused

# A quote inside a word is an apostrophe, or means inches.
_QUOTED = r"""(?<!\w)(?:"(?:[^"]|"")*+"|'[^']*+')(?!\w)"""
_TOKEN = re.compile(rf'{_QUOTED}|\\,|"+|.', re.DOTALL)
_OPENING, _CLOSING = {"(", "[", "{"}, {")", "]", "}"}


def split_values(text: str) -> list[str]:
    """At each comma or line break that is outside brackets and quotes."""
    values: list[list[str]] = [[]]
    depth, holds_a_comma = 0, False
    for token in _TOKEN.findall(text.strip()):
        if token.isspace() and not values[-1]:
            continue
        if token in (",", "\n") and not depth:
            values.append([])
            continue
        if token == '"' and not values[-1]:
            raise Refused(f"--sweep: {text!r} has a quote that does not end with its value.")
        depth = max(0, depth + (token in _OPENING) - (token in _CLOSING))
        holds_a_comma = depth > 0 and (holds_a_comma or token == ",")
        values[-1].append("," if token == "\\," else token)
    if holds_a_comma:
        raise Refused(
            f"--sweep: {text!r} has a bracket that is not closed. If that is meant, put its value "
            "in double quotes."
        )
    return [_unquote(tokens) for tokens in (values if values[-1] else values[:-1])]


def _unquote(tokens: list[str]) -> str:
    value = "".join(tokens).strip()
    if len(value) < 2 or value not in tokens:
        return value
    return value[1:-1].replace('""', '"') if value[0] == '"' else value[1:-1]
