"""Writes an attempt's output, keeping its head and its latest part.

A log is a folder of segments. `OFFSET.log` holds the raw bytes from that offset of the output on.
`OFFSET.marks`, where it exists, holds the offsets at which the segment switches between stdout and
stderr, as little-endian 64-bit numbers; a segment starts on stdout. Offsets count dropped bytes.
"""

import os
from contextlib import suppress

_SEGMENTS = 8
_MARK_BYTES = 8


class LogWriter:
    def __init__(self, folder: str, limit: int) -> None:
        self._folder = folder
        self._segment_bytes = limit // _SEGMENTS
        self._offset = 0
        self._segments: list[str] = []
        self._log: int | None = None
        self._marks: int | None = None
        self._room = 0
        self._on_stderr = False
        self._mid_line = False

    @classmethod
    def resume(cls, folder: str, limit: int) -> "LogWriter":
        """Carries on in the last segment, or a few restarts would push out all of the others."""
        log = cls(folder, limit)
        with suppress(OSError):
            names = sorted(name[:-4] for name in os.listdir(folder) if name.endswith(".log"))
            log._segments = [os.path.join(folder, name) for name in names]
            if names:
                log._reopen(log._segments[-1], int(names[-1]))
        return log

    @property
    def offset(self) -> int:
        return self._offset

    def write_at(self, offset: int, data: bytes, stderr: bool) -> None:
        """For a copy of another log: what it has already is skipped, and a gap stays a gap."""
        if offset > self._offset:
            self._abandon_segment()
            self._offset = offset
        self.write(data[self._offset - offset :], stderr)

    def write(self, data: bytes, stderr: bool) -> None:
        """Never fails: what a full disk will not take is dropped, and the job runs on."""
        end, self._mid_line = self._offset + len(data), not data.endswith(b"\n")
        try:
            while data:
                data = data[self._write_some(data, stderr) :]
        except OSError:
            self._abandon_segment()
            self._offset = end

    def write_note(self, text: str) -> None:
        """A line of Stoker's own, among the job's."""
        self.write(b"\n" * self._mid_line + f"stoker: {text}\n".encode(), stderr=True)

    def close(self) -> None:
        """If the last bytes were dropped, an empty segment tells readers how many there were."""
        if self._log is None and self._offset:
            with suppress(OSError):
                self._log = self._start_segment()
        self._close_files()

    def sync(self) -> None:
        """Returns once the log would outlast a power cut. An empty one costs nothing."""
        paths = [segment + suffix for segment in self._segments for suffix in (".log", ".marks")]
        job_folder = os.path.dirname(self._folder)
        for path in paths and [*paths, self._folder, job_folder, os.path.dirname(job_folder)]:
            with suppress(OSError):
                _sync(path)

    def _close_files(self) -> None:
        for descriptor in (self._log, self._marks):
            if descriptor is not None:
                os.close(descriptor)
        self._log = self._marks = None

    def _reopen(self, segment: str, start: int) -> None:
        self._log = os.open(f"{segment}.log", os.O_RDWR | os.O_APPEND)
        size = os.fstat(self._log).st_size
        self._offset, self._room = start + size, self._segment_bytes - size
        self._mid_line = os.pread(self._log, 1, max(size - 1, 0)) not in (b"\n", b"")
        with suppress(FileNotFoundError):
            self._marks = os.open(f"{segment}.marks", os.O_WRONLY | os.O_APPEND)
            marks = os.fstat(self._marks).st_size
            self._room, self._on_stderr = self._room - marks, marks // _MARK_BYTES % 2 == 1

    def _write_some(self, data: bytes, stderr: bool) -> int:
        # A segment that has been deleted would swallow all that follows.
        if self._log is None or self._room <= _MARK_BYTES or not os.fstat(self._log).st_nlink:
            self._log = self._start_segment()
        if stderr != self._on_stderr:
            self._mark_switch()
        written = os.write(self._log, data[: self._room])
        self._offset += written
        self._room -= written
        return written

    def _start_segment(self) -> int:
        self._close_files()
        os.makedirs(self._folder, 0o700, exist_ok=True)
        if len(self._segments) == _SEGMENTS:
            _remove(self._segments.pop(1))
        self._segments.append(os.path.join(self._folder, f"{self._offset:016d}"))
        self._room, self._on_stderr = self._segment_bytes, False
        return _create(f"{self._segments[-1]}.log")

    def _mark_switch(self) -> None:
        """Written before the bytes that it describes, so that no reader sees them without it."""
        if self._marks is None:
            self._marks = _create(f"{self._segments[-1]}.marks")
        os.write(self._marks, self._offset.to_bytes(_MARK_BYTES, "little"))
        self._room -= _MARK_BYTES
        self._on_stderr = not self._on_stderr

    def _abandon_segment(self) -> None:
        """Empty segments are removed, or a long spell of failures would push out all the rest."""
        self._close_files()
        if self._segments and self._segments[-1].endswith(f"{self._offset:016d}"):
            _remove(self._segments.pop())


def _create(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(segment: str) -> None:
    for suffix in (".log", ".marks"):
        with suppress(OSError):
            os.unlink(segment + suffix)
