"""Counts the parts of a JSON text before it is parsed.

An empty list is 3 bytes of text and 60 of memory, and an unknown key costs a whole validation
error. So a limit on bytes alone does not bound the work that a message causes.
"""

from stoker.errors import TooLarge

MAX_CONTAINERS = 250_000  # A sweep has one list for each of its rows.
MAX_REQUEST_KEYS = 20_000  # A submit has one for each variable.
MAX_REPORT_KEYS = 200_000  # A worker's report has about 20 for each attempt.
_BLOCK = 1 << 16


class JsonCounter:
    """Takes one text in pieces, in flat memory. It leaves malformed text for the parser."""

    def __init__(self, most_keys: int) -> None:
        self._most_keys = most_keys
        self.keys = self.containers = 0
        self._in_string = self._is_utf16 = False
        self._backslash = b""  # if the last piece ended in the middle of an escape

    def feed(self, data: bytes) -> None:
        """Raises `TooLarge` as soon as the text has too many parts."""
        for start in range(0, len(data), _BLOCK):
            syntax = self._outside_strings(data[start : start + _BLOCK])
            self.keys += syntax.count(b":")
            self.containers += syntax.count(b"[") + syntax.count(b"{")
            if self.keys > self._most_keys:
                raise _too_many(self._most_keys, "keys")
            if self.containers > MAX_CONTAINERS:
                raise _too_many(MAX_CONTAINERS, "lists and objects")

    def _outside_strings(self, block: bytes) -> bytes:
        # Python's parser also takes UTF-16, in which any letter may hold the byte of a quote.
        self._is_utf16 |= b"\0" in block
        if self._is_utf16:
            return block
        block = (self._backslash + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._backslash = b"\\" if block.endswith(b"\\") else b""
        parts = block.split(b'"')
        outside = parts[1::2] if self._in_string else parts[::2]
        self._in_string ^= len(parts) % 2 == 0
        return b"".join(outside)


def _too_many(most: int, what: str) -> TooLarge:
    return TooLarge(f"The request's JSON has over {most:,} {what}. Send less at a time.")
