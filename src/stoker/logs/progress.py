"""Which of a log's bars and counters is the job's own progress."""

import re
from pathlib import Path

from stoker.logs.counters import Counter, Remark, Role, Unit, find_counters
from stoker.logs.reader import end_of_log, read_between
from stoker.model.usage import Progress

_WINDOW_BYTES = 8 << 10
_SAMPLE_BYTES = 2 << 10
_MOST_WINDOWS = 5
_FIRST_PART, _LAST_PART = re.compile(rb"\A[^\r\n]*"), re.compile(rb"[\r\n][^\r\n]*\Z")


class _Tracker:
    """Follows the main counter. The others count only in a log that has no main one."""

    def __init__(self, text: str) -> None:
        self.main: Counter | None = None
        self._other: Counter | None = None
        self._coarser: Counter | None = None  # seen since the main one was last drawn
        self._has_trained = False
        everything = list(find_counters(text))
        self.is_empty = not everything
        for found in everything:
            if isinstance(found, Remark):
                self._take_remark(found)
            elif found.role == Role.CHORE:
                continue
            elif self._is_main(found, is_newest=found is everything[-1]):
                self._take_main(found)
            else:
                self._other = None if found.role == Role.TRANSFER and found.is_finished else found

    @property
    def progress(self) -> Progress | None:
        best = self.main or self._other
        return best and Progress(iteration=best.done, total=best.total)

    @property
    def is_sure(self) -> bool:
        """Whether nothing earlier in the log could change the answer."""
        main = self.main
        if main is None or main.role != Role.TRAINING:
            return False
        return main.total is not None or main.unit != Unit.EPOCH

    def _take_remark(self, remark: Remark) -> None:
        if self.main and self.main.unit == Unit.BAR:
            self.main = self.main._replace(role=Role.TRAINING)
        self._has_trained = remark == Remark.TRAINED

    def _is_main(self, new: Counter, is_newest: bool) -> bool:
        main = self.main
        if new.is_nested or new.role == Role.TRANSFER:
            return False
        if main is None:
            return new.role != Role.EVALUATION
        is_same = (new.unit, new.total) == (main.unit, main.total)
        is_over = main.is_finished and main.role != Role.TRAINING
        if new.role == Role.EVALUATION:  # A bar may be renamed on its way, to show a score.
            goes_on = is_same and not main.is_finished and new.done >= main.done
            return goes_on or is_over
        if new.unit == Unit.STEP and new.total and new.total == main.total and new.done > main.done:
            return True  # the bar's own count, in words
        if new.unit < main.unit and (self._has_trained or not main.is_finished):
            # One mention of an epoch is a remark. A second means that the bar was given up.
            earlier, self._coarser = self._coarser, new
            return earlier is not None and earlier.unit == new.unit and earlier.done != new.done
        if is_same or new.role == Role.TRAINING or {new.unit, main.unit} != {Unit.BAR}:
            return True
        if self._has_trained:  # The Trainer's `evaluate` and `predict` follow.
            return False
        if is_newest and (
            new.is_below_a_bar or not new.done
        ):  # What follows shows if it is nested.
            return is_over
        return main.is_finished or not new.is_below_a_bar

    def _take_main(self, new: Counter) -> None:
        main = self.main
        if main and main.unit == new.unit:
            if new.total is None and new.unit != Unit.BAR and new.done == main.done:
                new = main  # as in `Epoch 2: saving the model`
            elif new.total == main.total and new.role == Role.UNKNOWN:
                has_steps = new.unit == Unit.STEP and new.done > main.done
                new = new._replace(role=Role.TRAINING if has_steps else main.role)
            self._has_trained &= new.total == main.total and new.done >= main.done
        else:
            self._has_trained = False
        self.main, self._coarser = new, None


def parse_progress(text: str) -> Progress | None:
    return _Tracker(text).progress


def guess_progress(folder: Path) -> Progress | None:
    """From the end of the log, and from where the bars there began if they may be side ones."""
    data, end = b"", end_of_log(folder)
    for _ in range(_MOST_WINDOWS):
        start = max(0, end - _WINDOW_BYTES)
        window = read_between(folder, start, end)
        data = window + data
        tracker = _Tracker(_decode(data, is_cut=start > 0))
        if tracker.is_sure or not start:
            break
        if tracker.is_empty:
            data, end = data[:_SAMPLE_BYTES], start
            continue
        end = _skip_bar(folder, start, _first_counter(window))
        if end < start:  # The frames at both sides of the gap are cut short.
            tail = _LAST_PART.search(read_between(folder, end, min(start, end + _SAMPLE_BYTES)))
            end += tail.start() if tail else 0
            data = _FIRST_PART.sub(b"", data)
    return tracker.progress


def _skip_bar(folder: Path, offset: int, bar: Counter | None) -> int:
    """An offset near the first frame of the bar that is at `offset`, found in a few reads."""
    step = _SAMPLE_BYTES
    while bar and step >= _SAMPLE_BYTES:
        start = offset - step
        sample = read_between(folder, start, start + _SAMPLE_BYTES) if start > 0 else b""
        earlier = _first_counter(sample)
        if earlier and earlier.total == bar.total and earlier.done <= bar.done:
            offset, bar, step = start, earlier, step * 2
        else:
            step //= 2
    return offset


def _first_counter(data: bytes) -> Counter | None:
    found = find_counters(_decode(data, is_cut=True))
    return next((one for one in found if isinstance(one, Counter)), None)


def _decode(data: bytes, is_cut: bool) -> str:
    """A frame that has lost its start has lost its name."""
    return (_FIRST_PART.sub(b"", data) if is_cut else data).decode(errors="replace")
