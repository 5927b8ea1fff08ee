"""The bars and counters in a log, one by one."""

import re
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple

_CURSOR_UP = "\x1b[A"  # tqdm follows each frame of a nested bar with it
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08+")

_COUNT = r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?![\d.]\d|\d|e[-+]?\d)"
_NO_TIME = r"(?!\s?(?:[mµun]?s|sec)\b)"
_COUNTER = rf"[\s:=\[#\"']{{1,12}}{_COUNT}{_NO_TIME}(?:\s?(?:/|of)\s{{0,12}}{_COUNT})?"
_SCALED = r"(\d{1,3}(?:\.\d{1,2})?[kMG]|\d{1,3}\.\d{1,2}|\d{1,3}(?:,\d{3}){1,4}|\d{1,15})"
_SCALES = {"k": 10**3, "M": 10**6, "G": 10**9}

_HINT = re.compile(r"[\[━╸╺]|step|iter|epoch")  # Most lines need no closer look.
_BARS = (
    re.compile(rf"\|\s{{0,12}}{_SCALED}/(?:{_SCALED}|\?) \["),  # tqdm
    re.compile(
        rf"(?<!\S){_SCALED}(?:it \[| ?[A-Za-z]{{1,12}} \[[\d:]{{5,9}}, )()"
    ),  # with no total
    re.compile(r"[━╸╺] {1,12}(\d{1,15})/(\d{1,15}) (?![kMG]B|\[)"),  # rich, but not pip
)
_KERAS_BAR = re.compile(r"^ {0,15}(\d{1,15})/(\d{1,15}) (?:━|\[[=>.]{30})")
_STEPS = (
    # mmengine's `Epoch(train) [3][ 150/2000]`, and its kin in PyTorch's examples and timm
    re.compile(
        r"\b(?:epoch|iter|train)(?:\(\w{1,8}\))?:? {0,12}(?:\[?\d{1,9}(?:/\d{1,9})?]? {0,12})?"
        r"\[ {0,12}(\d{1,15})/ {0,12}(\d{1,15})(?!]\W{0,3}(?:step|iter|\[))[ \]]",
        re.IGNORECASE,
    ),
    re.compile(
        rf"(?:(?<![\w/])(?<!per )|global_)(?:step|iter|iteration|steps(?=:? \d+/)){_COUNTER}",
        re.IGNORECASE,
    ),
)
# transformers logs a fraction of an epoch in quotes, which is now and then a whole number.
_EPOCH = re.compile(rf"(?<![\w/])(?<!per )epoch(?!': '){_COUNTER}", re.IGNORECASE)

_CHORE = re.compile(
    r"\b(?:Loading (?:weights|(?:\w{1,20} ){1,2}shards|pipeline components)|Writing model shards"
    r"|Fetching \d{1,9} files|Resolving data files|Capturing CUDA graph|(?:Add|Render)ing requests"
    r"|Sanity Checking|Downloading|Saving the dataset|Creating \w{1,9} from Arrow)"
    r"|^(?:Map|Filter)(?: \(num_proc=\d+\))?:"
)
_CHORE_UNITS = (" examples/s", "s/ examples")  # The datasets library's bars may have any name.
_TRANSFER = re.compile(r"[\d?][kMG]?i?B/s")
_EVALUATING = re.compile(r"\b(?:eval[a-z]*|val|valid[a-z]*|test|testing|predict[a-z]*)\b")
_TRAINING = re.compile(r"\b(?:train|epoch)")


class Unit(IntEnum):
    """From the coarsest to the finest."""

    EPOCH = auto()
    STEP = auto()
    BAR = auto()


class Role(Enum):
    TRAINING = auto()
    EVALUATION = auto()
    TRANSFER = auto()
    CHORE = auto()  # a library that loads, saves or prepares something
    UNKNOWN = auto()


class Counter(NamedTuple):
    done: int
    total: int | None
    unit: Unit
    role: Role
    is_nested: bool = False
    is_below_a_bar: bool = False

    @property
    def is_finished(self) -> bool:
        return self.total is not None and self.done >= self.total


class Remark(Enum):
    """What transformers' Trainer says between its bars, which have no names."""

    TRAINING = "{'loss': "
    TRAINED = "{'train_runtime': "


def find_counters(text: str) -> Iterator[Counter | Remark]:
    last: Counter | None = None  # of the frame before
    is_drawn_below = False
    for line in filter(None, text.split("\n")):
        is_below_a_bar = last is not None and last.unit == Unit.BAR and not last.is_nested
        for frame, has_cursor_up in _frames(line):
            if not frame:
                last = None if has_cursor_up else last
                continue
            if counter := _parse(frame):
                is_nested = has_cursor_up or (is_drawn_below and _continues(last, counter))
                counter = counter._replace(is_nested=is_nested, is_below_a_bar=is_below_a_bar)
                yield counter
            last, is_drawn_below, is_below_a_bar = counter, has_cursor_up, False
            if "{'" in frame:
                yield from (remark for remark in Remark if remark.value in frame)


def _continues(last: Counter | None, new: Counter) -> bool:
    """A frame's cursor-up may be yet to come, and one that stays on the screen has none."""
    return last is not None and last.total == new.total and last.done <= new.done


def _frames(line: str) -> Iterator[tuple[str, bool]]:
    """Each text that was drawn on the line, and whether that was below the cursor's own."""
    parts = line.split(_CURSOR_UP)
    for number, part in enumerate(parts, 1):
        *earlier, final = _ESCAPE.sub("", part).split("\r")
        yield from ((frame.strip(), False) for frame in earlier)
        yield final.strip(), number < len(parts)


def _parse(frame: str) -> Counter | None:
    """Within a line, the finest counter wins."""
    if not _HINT.search(frame.lower()):
        return None
    for pattern in _BARS:
        if found := pattern.search(frame):
            return _counter(found, Unit.BAR, _role_of_bar(frame, frame[: found.start()]))
    if found := _KERAS_BAR.match(frame):  # It looks the same in `fit`, `evaluate` and `predict`.
        return _counter(found, Unit.BAR, Role.EVALUATION)
    for pattern in _STEPS:
        if found := pattern.search(frame):
            return _counter(found, Unit.STEP, _role_by_name(frame[: found.end()]))
    found = _EPOCH.search(frame)
    return found and _counter(found, Unit.EPOCH, Role.TRAINING)


def _role_of_bar(frame: str, name: str) -> Role:
    if _CHORE.search(name) or any(unit in frame for unit in _CHORE_UNITS):
        return Role.CHORE
    return Role.TRANSFER if "B/s" in frame and _TRANSFER.search(frame) else _role_by_name(name)


def _role_by_name(name: str) -> Role:
    name = name.lower()
    if "train" not in name and _EVALUATING.search(name):
        return Role.EVALUATION
    return Role.TRAINING if _TRAINING.search(name) else Role.UNKNOWN


def _counter(found: re.Match[str], unit: Unit, role: Role) -> Counter:
    done, total = (_number(text) if text else 0 for text in found.groups())
    return Counter(done, total or None, unit, role)


def _number(text: str) -> int:
    """tqdm can write 1,200 as `1.20k`."""
    return round(float(text.replace(",", "").rstrip("kMG")) * _SCALES.get(text[-1], 1))
