import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from stoker.logs.reader import read_log
from stoker.logs.writer import LogWriter


def read_all(folder, offset=0, most=1000):
    """Each byte that is kept, by offset, with whether it went to stderr."""
    kept = {}
    while pieces := read_log(folder, offset, most):
        for piece in pieces:
            assert piece.offset >= offset
            kept |= {piece.offset + n: (byte, piece.stderr) for n, byte in enumerate(piece.data)}
            offset = piece.end
    return kept


@given(
    writes=st.lists(st.tuples(st.binary(min_size=1, max_size=300), st.booleans()), max_size=40),
    limit=st.sampled_from([512, 1024, 1 << 20]),
    most=st.integers(1, 200),
)
def test_a_log_keeps_its_head_and_its_end_within_the_limit(writes, limit, most):
    written = [(byte, stderr) for data, stderr in writes for byte in data]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = LogWriter(name, limit)
        for data, stderr in writes:
            log.write(data, stderr)
        log.close()
        kept = read_all(folder, most=most)
        assert sum(file.stat().st_size for file in folder.iterdir()) <= limit

    assert all(written[offset] == value for offset, value in kept.items())
    head, tail = range(len(written))[: limit // 100], range(len(written))[-(limit // 16) :]
    assert kept.keys() >= {*head, *tail}
    if limit == 1 << 20:
        assert len(kept) == len(written)


def test_bytes_that_cannot_be_written_leave_a_gap_and_keep_the_rest(tmp_path):
    script = f"""
import resource
from stoker.logs.writer import LogWriter
log = LogWriter({str(tmp_path)!r}, 1 << 20)
log.write(b"ab", False)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, {resource.RLIM_INFINITY}))
for _ in range(20):
    log.write(b"x", False)
resource.setrlimit(resource.RLIMIT_FSIZE, ({resource.RLIM_INFINITY},) * 2)
log.write(b"z", True)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert read_all(tmp_path) == {0: (97, False), 1: (98, False), 22: (122, True)}


def test_output_goes_on_in_a_new_segment_if_the_log_is_deleted(tmp_path):
    log = LogWriter(str(tmp_path / "log"), 1 << 20)
    log.write(b"before\n", stderr=False)
    shutil.rmtree(tmp_path / "log")
    log.write(b"after\n", stderr=False)
    log.close()
    assert [piece.data for piece in read_log(tmp_path / "log", 0)] == [b"after\n"]
