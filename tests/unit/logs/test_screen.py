"""What a viewer who joins a terminal is shown, and where a log's last lines start."""

import random

import pyte
import pytest

from stoker.logs.reader import read_between, start_of_last_lines
from stoker.logs.screen import Modes, Scrollback
from stoker.logs.signs import wanted_a_terminal
from stoker.logs.writer import LogWriter

PIECES = [
    b"\x1b[?25l",
    b"\x1b[?25h",
    b"\x1b[?1000;1006h",
    b"\x1b[?1000l",
    b"\x1b[?7l",
    "é\r\n".encode(),
]


def modes_after(*outputs):
    screen = pyte.Screen(20, 5)
    pyte.ByteStream(screen).feed(b"".join(outputs))
    return screen.mode


@pytest.mark.parametrize("seed", range(30))
def test_modes_are_undone_and_redone_however_the_output_is_cut(seed):
    chance, modes = random.Random(seed), Modes()
    output = rest = b"".join(chance.choices(PIECES, k=12))
    while rest:
        modes.feed(rest[: (size := chance.randint(1, 9))])
        rest = rest[size:]
    assert modes_after(modes.redo()) == modes_after(output)
    assert modes_after(output, modes.undo()) == modes_after()


def test_a_replay_has_the_modes_from_long_ago_whole_characters_and_no_questions():
    scrollback = Scrollback()
    scrollback.add(b"\x1b[?1049h")
    for _ in range(30):
        scrollback.add("ééé\r\n".encode() * 10_001)
    scrollback.add(b"a\x1b[6n\x1b[>c\x1b]11;?\x07\x1b[?2004$p\x1b]52;c;eA==\x07\x1b[1mb")
    replay = scrollback.replay().decode()
    assert (replay[:11], replay[-7:]) == ("\x1b[?1049hééé", "\na\x1b[1mb")
    assert (0 in scrollback, scrollback.read(scrollback.end - 1, 9)) == (False, b"b")


@pytest.mark.parametrize("seed", range(30))
def test_the_last_lines_are_those_that_tail_gives(seed, tmp_path):
    chance, log = random.Random(seed), LogWriter(str(tmp_path), 8 * 40)
    log.write(text := bytes(chance.choices(b"ab\n", k=chance.choice([0, 1, 5, 250]))), False)
    lines = text.splitlines(keepends=True)
    for count in (0, 1, 2, 30, len(lines), 999):
        offset, missing = start_of_last_lines(tmp_path, count)
        assert read_between(tmp_path, offset, len(text)) == b"".join(lines[::-1][:count][::-1])
        assert missing == max(0, count - len(lines))


@pytest.mark.parametrize(
    ("last_words", "wanted"),
    [
        ("    if self.quitting: raise BdbQuit\nbdb.BdbQuit\n", True),
        ("-> loss.backward()\n(Pdb) \n", True),
        ("EOFError: EOF when reading a line\n", True),
        ("the input device is not a TTY\n", True),
        ("OSError: [Errno 6] No such device or address: '/dev/tty'\n", True),
        ("EOFError: Ran out of input\n", False),
        ("KeyError: 'terminal'\n", False),
    ],
)
def test_a_log_tells_a_job_that_wanted_a_terminal(last_words, wanted, tmp_path):
    LogWriter(str(tmp_path), 1 << 20).write(last_words.encode(), False)
    assert wanted_a_terminal(tmp_path) is wanted
