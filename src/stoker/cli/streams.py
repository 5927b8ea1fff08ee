"""Results go to stdout. Notes and errors go to stderr."""

from __future__ import annotations

import os
import sys
from itertools import chain, islice

from stoker.errors import Refused
from stoker.model.words import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from stoker.protocol.views import JobView

DIM, RED, GREEN, YELLOW, CYAN, BOLD = "2", "31", "32", "33", "36", "1"
_LONGEST_INDENTED_LIST = 200


def has_colour(descriptor: int) -> bool:
    environ = os.environ
    return os.isatty(descriptor) and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"


def terminal_size() -> list[int]:
    """Rows and columns, or zeros where there is no terminal."""
    for descriptor in (1, 0, 2):
        if os.isatty(descriptor):
            return [min(length, 0xFFFE) for length in os.get_terminal_size(descriptor)][::-1]
    return [0, 0]


def detach_key() -> tuple[str, bytes]:
    """Its name, and what it sends."""
    import re

    text = os.environ.get("STOKER_DETACH_KEY") or "ctrl-]"
    if not (found := re.fullmatch(r"(?:CTRL[-+]|\^)([A-Z\\\]^_])", text.upper())):
        raise Refused(f"STOKER_DETACH_KEY is {text!r}, which is no key. Write it as ctrl-q.")
    return f"Ctrl-{found[1]}", bytes([ord(found[1]) ^ 0x40])


def paint(text: str, style: str | None) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and text else text


def say(text: str) -> None:
    if sys.stdout:
        encoding = sys.stdout.encoding
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def say_json(value: object) -> None:
    import json

    if isinstance(value, list):
        say_json_list(value)
    else:
        say(json.dumps(value, indent=2))


def say_json_list(items: Iterable[object]) -> None:
    """Indenting is several times slower, so a long list gets one line for each item instead."""
    import json

    rest = iter(items)
    first = list(islice(rest, _LONGEST_INDENTED_LIST + 1))
    if len(first) <= _LONGEST_INDENTED_LIST:
        say(json.dumps(first, indent=2))
        return
    line = f"[\n{json.dumps(first[0])}"
    for item in chain(first[1:], rest):
        say(f"{line},")
        line = json.dumps(item)
    say(f"{line}\n]")


def say_done(as_json: bool, result: Mapping[str, Any], message: str) -> int:
    """Ends a command that changed something, with the server's notes on that if it has any."""
    if as_json:
        say_json(result)
    else:
        note(message)
    for text in result.get("notes", ()):
        note(text)
    return 0


def note(text: str) -> None:
    _to_stderr(text, DIM)


def complain(text: str) -> None:
    _to_stderr(f"stoker: {text}", RED)


def complain_in_json(code: str, text: str) -> None:
    import json

    if sys.stderr:
        print(json.dumps({"code": code, "message": text}), file=sys.stderr, flush=True)


def about_usage(job: JobView) -> str | None:
    """`Job 4 held 1 GPU at 9%; peak 2.0 of 40 GiB: ...`, with any advice."""
    parts = [job["report"], "; ".join(job["advice"])]
    if not job["report"] and job["advice"]:
        return f"Job {job['id']}: {parts[1]}."
    return f"Job {job['id']} {': '.join(filter(None, parts))}." if job["report"] else None


def _to_stderr(text: str, style: str) -> None:
    if sys.stderr:
        clean = "\n".join(map(printable, text.split("\n")))
        print(paint(clean, style if has_colour(2) else None), file=sys.stderr, flush=True)
