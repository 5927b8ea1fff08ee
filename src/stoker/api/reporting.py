"""A job's progress, which goes through its log, and its metrics, which go to their own file."""

from __future__ import annotations

import atexit
import json
import os
import re
import threading
from contextlib import suppress
from functools import cache, lru_cache
from typing import SupportsFloat, SupportsIndex

from stoker.errors import Refused

_GAP_S = 0.5
_MOST_IN_THE_LOG = 52
_JSON_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class _Reporter:
    """Writes at once, then no more often than the gap allows, and always the last word."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, float] = {"step": 0}
        self._is_resting = self._has_news = False
        self.step: int | None = None  # the latest that was given

    def tell(self, figures: dict[str, float]) -> None:
        with self._lock:
            self._latest.update(figures)
            self._has_news, must_wake, self._is_resting = True, not self._is_resting, True
        if must_wake:
            self._wake()

    def write(self) -> None:
        with self._lock, suppress(OSError):
            if self._has_news:
                self._has_news = False
                first = sorted(self._latest, key=lambda name: name not in ("step", "total"))
                words = (_word(name, self._latest[name]) for name in first[:_MOST_IN_THE_LOG])
                os.write(2, f"stoker: {' '.join(words)}\n".encode(errors="replace"))

    def _wake(self) -> None:
        with self._lock:
            self._is_resting = has_news = self._has_news
        if has_news:
            self.write()
            timer = threading.Timer(_GAP_S, self._wake)
            timer.daemon = True
            timer.start()


_reporter = _Reporter()
atexit.register(_reporter.write)


def report(
    step: SupportsIndex | None = None, total: SupportsIndex | None = None, **metrics: SupportsFloat
) -> None:
    """Sets the job's progress, and adds a point to each metric. Outside a job it does nothing."""
    if "STOKER_JOB_ID" not in os.environ:
        return
    figures = {_plain(name): _as_number(name, value) for name, value in metrics.items()}
    if step is not None:
        figures["step"] = _reporter.step = int(step)
    if metrics:  # One that gives only its progress may still print its loss.
        _write_point(figures if _reporter.step is None else figures | {"step": _reporter.step})
    if total is not None:
        figures["total"] = int(total)
    _reporter.tell(figures)


def _as_number(name: str, value: SupportsFloat) -> float:
    try:
        # PyTorch warns if a tensor that has gradients, as a loss does, is converted as it is.
        return float(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise Refused(f"A metric must be a number, and {name} is not: {error}.") from None


def _write_point(figures: dict[str, float]) -> None:
    pairs = (f"{_quoted(k)}:{_JSON_WORDS.get(text := repr(n), text)}" for k, n in figures.items())
    with suppress(OSError):  # A full disk costs the points, and not the job.
        os.write(_file(os.environ.get("STOKER_METRICS")), f"{{{','.join(pairs)}}}\n".encode())


@cache
def _file(path: str | None) -> int:
    """An older worker names none. Each line is one write, so processes can share the file."""
    return os.open(path or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


@lru_cache(maxsize=1000)
def _plain(name: str) -> str:
    return re.sub(r"[\s=]", "_", name)[:100]


_quoted = lru_cache(maxsize=1000)(json.dumps)


def _word(name: str, number: float) -> str:
    return f"{name}={number}" if isinstance(number, int) else f"{name}={number:.8g}"
