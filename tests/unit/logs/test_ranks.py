"""A gang's merged log, and the error that each rank died of."""

import random

import pytest

from stoker.logs import merging
from stoker.logs.errors import find_last_error
from stoker.logs.reader import read_tail
from stoker.logs.writer import LogWriter

LIMIT = 1 << 20


class Ranks:
    def __init__(self, root, count):
        self.root, self.merged = root, root / "all"
        self.logs = [LogWriter(str(root / str(rank)), LIMIT) for rank in range(count)]
        merging.begin(self.merged, count)

    def say(self, rank, data, flush=False):
        self.logs[rank].write(data, stderr=False)
        while merging.catch_up(self.merged, lambda n: self.root / str(n), [rank], LIMIT, flush):
            pass
        return read_tail(self.merged, LIMIT)


@pytest.mark.parametrize("seed", range(5))
def test_however_lines_are_cut_each_comes_whole_once_and_with_its_rank(tmp_path, seed):
    chance, ranks = random.Random(seed), Ranks(tmp_path, 3)
    texts = [
        b"".join(b"\xff%d-%d\n\n" % (rank, n) for n in range(30)) + b"end" for rank in range(3)
    ]
    left = dict(enumerate(texts))
    while left:
        rank, size = chance.choice(list(left)), chance.randint(1, 20)
        data, left[rank] = left[rank][:size], left[rank][size:]
        merged = ranks.say(rank, data, flush=not left[rank])
        left = {rank: rest for rank, rest in left.items() if rest}
    for rank, text in enumerate(texts):
        own = [line[4:] for line in merged.split(b"\n") if line.startswith(b"[%d] " % rank)]
        assert own == text.split(b"\n")


def test_a_progress_bar_is_shown_at_once_and_another_rank_gets_a_line_of_its_own(tmp_path):
    ranks = Ranks(tmp_path, 2)
    ranks.say(0, b"\r1/2")
    ranks.say(0, b"\r2/2")
    assert ranks.say(1, b"hi\r\n") == b"\r[0] 1/2\r[0] 2/2\n[1] hi\r\n"


REPORT = """torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
Root Cause (first observed failure):
  traceback : {}
"""
CLOSED = "[rank1]: RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer\n"


@pytest.mark.parametrize(
    ("text", "said", "is_echo"),
    [
        ("step 3\nno more disk\n\n", "no more disk", False),
        ("[rank0]: ValueError: bad\n" + CLOSED + REPORT.format("none"), "ValueError: bad", False),
        (
            "OSError: caught long ago\n" + CLOSED + REPORT.format("none"),
            "RuntimeError: [gloo",
            True,
        ),
        (CLOSED + REPORT.format("Signal 9 (SIGKILL) received by PID 7"), "Signal 9", False),
        (
            "  what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL\n"
            + REPORT.format("Signal 6 (SIGABRT) received by PID 7"),
            "what():",
            True,
        ),
        (  # as NCCL 2.28 reports a peer's death
            "ncclRemoteError: A call failed possibly due to a network error or a remote process "
            "exiting prematurely.\nLast error:\nsocketProgress: Connection closed by remote peer\n",
            "ncclRemoteError",
            True,
        ),
        ("ConnectionResetError: [Errno 104] Connection reset by peer\n", "ConnectionReset", True),
    ],
)
def test_the_last_error_is_found_beneath_the_launchers_report(text, said, is_echo):
    found = find_last_error(text)
    assert (found.text[: len(said)], found.is_echo) == (said, is_echo)
