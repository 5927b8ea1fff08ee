"""Keeping an answer small enough for a model's context."""

import json
from typing import Any

MOST_CHARACTERS = 20_000
_LONGEST_TEXT = 1000


def bounded(answer: dict[str, Any]) -> dict[str, Any]:
    """A list loses its last entries, and `left_out` says how many."""
    answer = {key: _shortened(v) if key != "log" else v for key, v in answer.items()}
    for key, rows in [pair for pair in answer.items() if isinstance(pair[1], list)]:
        room, kept = MOST_CHARACTERS, 0
        while kept < len(rows) and (room := room - len(json.dumps(rows[kept], indent=2))) >= 0:
            kept += 1
        if kept < len(rows):
            answer |= {key: rows[:kept], "left_out": answer.get("left_out", 0) + len(rows) - kept}
    return answer


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    is_long = isinstance(value, str) and len(value) > _LONGEST_TEXT
    return f"{value[:_LONGEST_TEXT]}…" if is_long else value
