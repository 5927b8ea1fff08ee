"""Hides secrets in a stream of output, however it is cut into pieces."""

import os
import re
from collections.abc import Iterable

MASK = b"***"
SHORTEST_MASKED = 4  # Hiding every "1" would wreck a log, and give the value away as well.


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        """Each line of a secret is hidden by itself too, since programs indent and prefix them."""
        texts = {
            part for secret in secrets for part in (secret, *map(str.strip, secret.split("\n")))
        }
        encoded = (text.encode(errors="surrogateescape") for text in texts)
        self._secrets = sorted((s for s in encoded if len(s) >= SHORTEST_MASKED), key=len)[::-1]
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, data: bytes) -> bytes:
        """Holds back only an end that could be the start of a secret."""
        if not self._secrets:
            return data
        data, parts, done = self._held + data, [], 0
        open_from = self._open_from(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= open_from:
                break
            parts += [data[done : match.start()], MASK]
            done = match.end()
            if done > open_from:
                open_from = self._open_from(data, done)
        self._held = data[open_from:]
        return b"".join([*parts, data[done:open_from]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if held else b""

    def hide(self, text: str) -> str:
        """For a whole text, and not in the middle of a stream."""
        return (self.feed(os.fsencode(text)) + self.flush()).decode(errors="replace")

    def _open_from(self, data: bytes, start: int) -> int:
        earliest = len(data)
        for secret in self._secrets:
            at = data.find(secret[:1], max(start, len(data) - len(secret) + 1))
            while 0 <= at < earliest and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1)
            earliest = at if 0 <= at < earliest else earliest
        return earliest
