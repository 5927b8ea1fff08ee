"""What `doctor` has found, and how it is printed."""

import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from stoker.cli.streams import say, say_json
from stoker.cli.tables import paint_state, screen_width
from stoker.model.words import printable

_INDENT = " " * 16


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "warn", "fail"]
    check: str
    message: str


def report(findings: Iterable[Finding], as_json: bool) -> int:
    """Prints each as it comes, and returns the exit code."""
    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            _print(finding)
    if as_json:
        say_json([asdict(finding) for finding in seen])
    return int(any(finding.status == "fail" for finding in seen))


def _print(finding: Finding) -> None:
    room = max((screen_width() or 10_000) - len(_INDENT), 20)
    lines = textwrap.wrap(printable(finding.message), room, break_on_hyphens=False)
    status = paint_state(finding.status) + " " * (6 - len(finding.status))
    say(f"{status}{finding.check:<10}" + f"\n{_INDENT}".join(lines))
