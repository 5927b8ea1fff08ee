"""A terminal's output: the modes that it has set, and its latest part for a viewer who joins."""

import re

# Private modes, each with whether it is on in a terminal that has just been reset.
_ALTERNATE_SCREENS = (b"47", b"1047", b"1049")
_MODES = {
    **dict.fromkeys(_ALTERNATE_SCREENS, False),
    **dict.fromkeys((b"1", b"5", b"1004", b"2004", b"2026"), False),  # keys, focus and pasting
    **dict.fromkeys((b"9", b"1000", b"1002", b"1003", b"1005", b"1006", b"1015"), False),  # mouse
    **dict.fromkeys((b"7", b"25"), True),  # wrapping, and the cursor
}
_SWITCH = re.compile(rb"\x1b\[\?([0-9;]{1,40})([hl])")
_UNFINISHED = re.compile(rb"\x1b(\[(\?[0-9;]{0,40})?)?\Z")
# A terminal would answer these again, as if the user had typed. The clipboard is left alone too.
_QUESTIONS = re.compile(
    rb"\x1b\[(\??[0-9;]*n|[>=]?0?c|>0?q|\?u|\?[0-9]+m|\??[0-9]+\$p|(1[13-9]|2[01])(;[0-9]+)*t)"
    rb"|\x1b(\]([0-9;]+\?|52;[^\x07\x1b]*)|P[+$]q[^\x07\x1b]*)(\x07|\x1b\\)"
)
# Colours, the keypad, the scrolling region (which moves the cursor) and xterm's extended keys.
_LEAVE_FULL_SCREEN = b"\x1b>\x1b7\x1b[r\x1b8\x1b[>4;m"
_PLAIN = b"\x1b[0m"
_KEPT_BYTES, _REPLAYED_BYTES = 1 << 20, 1 << 16


class Modes:
    def __init__(self) -> None:
        self._changed: dict[bytes, bool] = {}
        self._unfinished = b""

    @property
    def is_full_screen(self) -> bool:
        return any(mode in self._changed for mode in _ALTERNATE_SCREENS)

    def feed(self, output: bytes) -> None:
        if b"\x1b" not in (output := self._unfinished + output):
            return
        for numbers, letter in _SWITCH.findall(output):
            for mode in filter(_MODES.__contains__, numbers.split(b";")):
                for same in _ALTERNATE_SCREENS if mode in _ALTERNATE_SCREENS else [mode]:
                    self._changed.pop(same, None)
                if (letter == b"h") != _MODES[mode]:
                    self._changed[mode] = letter == b"h"
        found = _UNFINISHED.search(output[-50:])
        self._unfinished = found[0] if found else b""

    def redo(self) -> bytes:
        """What puts a fresh terminal in these modes."""
        return b"".join(_switch(mode, is_on) for mode, is_on in self._changed.items())

    def undo(self) -> bytes:
        """What makes the terminal fit for a shell again."""
        switches = b"".join(_switch(mode, not is_on) for mode, is_on in self._changed.items())
        return _PLAIN + _LEAVE_FULL_SCREEN * self.is_full_screen + switches


class Scrollback:
    """The latest output, by its offsets in the log."""

    def __init__(self) -> None:
        self._kept, self._start = bytearray(), 0
        self._modes_at_start = Modes()

    @property
    def end(self) -> int:
        return self._start + len(self._kept)

    def __contains__(self, offset: int) -> bool:
        return self._start <= offset <= self.end

    def add(self, output: bytes) -> None:
        self._kept += output
        if (excess := len(self._kept) - _KEPT_BYTES) > 0:
            self._modes_at_start.feed(bytes(self._kept[:excess]))
            del self._kept[:excess]
            self._start += excess

    def read(self, offset: int, most: int) -> bytes:
        first = offset - self._start
        return bytes(self._kept[first : first + most])

    def replay(self) -> bytes:
        """What shows the recent screen on a fresh terminal."""
        cut = max(0, len(self._kept) - _REPLAYED_BYTES)
        if cut:  # At a line or a sequence, and so not inside a character.
            found = re.compile(rb"(?<=\n)|\x1b").search(self._kept, cut)
            cut = found.start() if found else cut
        modes = Modes()
        modes.feed(self._modes_at_start.redo() + self._kept[:cut])
        return modes.redo() + _QUESTIONS.sub(b"", self._kept[cut:])


def _switch(mode: bytes, is_on: bool) -> bytes:
    return b"\x1b[?" + mode + (b"h" if is_on else b"l")
