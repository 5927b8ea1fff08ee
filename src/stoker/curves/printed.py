"""Finding `loss` and its like in what a job prints, for one that reports nothing."""

import re
from collections.abc import Iterator

from stoker.curves.lines import Point

_HINTS = (b"oss", b"cc", b"poch", b"ppl", b"erplexity", b"eward")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")
_FRAME = re.compile(r"([^\r\n]*)([\r\n]|\Z)")
_LONGEST_FRAME = 2000

_NUMBER = r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf))(?![\w/]|\.\d)"
_LIKE_LOSS = r"[\w/]{0,40}?(?:loss|acc|accuracy|ppl|perplexity|reward)"
_TRAINERS_LOG = re.compile(r"\{'[^{}]*?loss': [^{}]*\}")
_QUOTED_PAIR = re.compile(rf"'([\w/]+)': '?{_NUMBER}")
_TQDM = re.compile(r"\| *(\d{1,15})/(\d{1,15}) \[")
_TQDM_PAIR = re.compile(rf", ([\w/]+)={_NUMBER}")
_KERAS_EPOCH = re.compile(r"Epoch (\d{1,9})/\d+")
_KERAS_BAR = re.compile(r" *(\d{1,15})/(\d{1,15}) (?:━|\[[=>.]|- )")
_KERAS_PAIR = re.compile(rf" - ([\w/]+): {_NUMBER}")
_EPOCH = re.compile(r"\bepoch\W{0,3}(\d{1,9})", re.IGNORECASE)
_STEP = re.compile(r"(?:(?:\b|_)(?:step|iter|iteration|batch)\W{0,3}|\]\[ *)(\d{1,15})")
_THOUSANDS = re.compile(r"(?<![\w.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
_HELD_OUT = "val|valid|validation|test|eval"
_HEADING = re.compile(rf"\W*({_HELD_OUT})(?: set)?: ")
_PLAIN_PAIR = re.compile(rf"\b((?:(?:train|best|{_HELD_OUT}) )*{_LIKE_LOSS})(?:: +|=| ){_NUMBER}")
_HAS_LOSS = re.compile(rf"{_LIKE_LOSS}(?:_\w+)?=", re.IGNORECASE)


class Printed:
    """Takes a log in pieces that end with a frame. It remembers the epoch and the bar."""

    def __init__(self) -> None:
        self._keras_epoch: int | None = None  # from 0, while one runs
        self._shown: dict[str, float] = {}  # by the latest bar
        self._has_bars = False
        self._counted, self._earlier_steps = (0, 0), 0
        # A Trainer's line has no step. That is in the bar, which is drawn again just after it.
        self._waiting: dict[str, float] | None = None
        self._training_total: str | None = None

    def read(self, data: bytes, is_last: bool = False) -> list[Point]:
        points: list[Point] = []
        self._has_bars |= b"%|" in data
        if self._waiting or any(hint in data for hint in _HINTS):
            for frame, ending in _FRAME.findall(_ESCAPE.sub("", data.decode(errors="replace"))):
                if 0 < len(frame) <= _LONGEST_FRAME:
                    points += self._in_frame(frame, ends_line=ending == "\n")
        if is_last or not self._has_bars:
            points += self._stop_waiting(None)
        return [point for point in points if point.values]

    def _in_frame(self, frame: str, ends_line: bool) -> Iterator[Point]:
        if frame.startswith("stoker: "):
            return
        if logged := _TRAINERS_LOG.search(frame):
            yield from self._stop_waiting(None)
            self._waiting = _values(_QUOTED_PAIR, logged[0])
        elif bar := _TQDM.search(frame):
            yield from self._in_tqdm(frame, *bar.groups())
        elif epoch := _KERAS_EPOCH.fullmatch(frame.strip()):
            self._keras_epoch = int(epoch[1]) - 1
        elif bar := _KERAS_BAR.match(frame):
            if self._keras_epoch is not None:  # `evaluate` looks the same, but has no epoch.
                step = self._keras_epoch * int(bar[2]) + int(bar[1])
                yield Point(step, self._news(_values(_KERAS_PAIR, frame), ends_line))
            self._keras_epoch = None if ends_line else self._keras_epoch
        else:
            yield self._in_words(_THOUSANDS.sub(lambda n: n[0].replace(",", ""), frame.lower()))

    def _in_words(self, line: str) -> Point:
        values = _values(_PLAIN_PAIR, line)
        if heading := _HEADING.match(line):  # as in "Test set: loss 0.1"
            values = {
                f"{heading[1]}_{k.removeprefix(f'{heading[1]}_')}": v for k, v in values.items()
            }
        step, epoch = (
            found and int(found[1]) for found in (_STEP.search(line), _EPOCH.search(line))
        )
        if values and step is not None and epoch is not None and not heading:
            return Point(self._over_epochs(epoch, step), values)
        return Point(None if heading else epoch if step is None else step, values)

    def _over_epochs(self, epoch: int, step: int) -> int:
        """Many programs count the steps of each epoch afresh."""
        last_epoch, last_step = self._counted
        if epoch > last_epoch and step <= last_step:
            self._earlier_steps += last_step
        self._counted = epoch, step
        return self._earlier_steps + step

    def _in_tqdm(self, frame: str, done: str, total: str) -> Iterator[Point]:
        if self._waiting and "loss" in self._waiting:
            self._training_total = total
        if self._training_total in (None, total):
            yield from self._stop_waiting(int(done))
        if _HAS_LOSS.search(frame):
            epoch = _EPOCH.search(frame.partition("|")[0])
            values = _values(_TQDM_PAIR, frame)
            values.pop("v_num", None)  # Lightning's name for the run
            yield Point(
                (int(epoch[1]) if epoch else 0) * int(total) + int(done), self._news(values)
            )

    def _news(self, values: dict[str, float], is_all_new: bool = False) -> dict[str, float]:
        """A bar repeats a value in every frame until there is another."""
        new = {k: v for k, v in values.items() if is_all_new or str(self._shown.get(k)) != str(v)}
        self._shown = values
        return new

    def _stop_waiting(self, step: int | None) -> Iterator[Point]:
        values, self._waiting = self._waiting, None
        if values:
            yield Point(step, values)


def _values(pattern: re.Pattern[str], text: str) -> dict[str, float]:
    return {name.replace(" ", "_"): float(number) for name, number in pattern.findall(text)}
