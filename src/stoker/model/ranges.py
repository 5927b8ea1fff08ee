"""Lists of ids or indices as ranges, in the order given. `submit` loads this, so it is light."""

from __future__ import annotations

from stoker.errors import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

PATTERN = r"^([0-9]{1,16})(?:-([0-9]{1,16})(?::([0-9]{1,16}))?)?$"
_LONGEST_LISTED = 8
_LARGEST_TYPED = 999_999_999


def parse_range(text: str) -> range | None:
    """Reads `3`, `0-9` or `0-20:5`, with both ends included. None for any other text.

    The caller must refuse an empty result, which `9-3` and `0-9:0` give.
    """
    import re

    if not (match := re.fullmatch(PATTERN, text)):
        return None
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    return range(first, last + 1, step) if step else range(0)


def parse_ranges(text: str, most: int, what: str) -> list[range]:
    """The distinct numbers in a list such as `1,4,7-9`, in order. There may be `most` of them."""
    spans = []
    for part in text.split(","):
        span = parse_range(part.strip())
        if span is None or max(span.start, span.stop - 1, span.step) > _LARGEST_TYPED:
            raise Refused(f"{text!r} is not a list of {what}. Write it as 3, 1-9 or 1,4,7-9.")
        if not span:
            raise Refused(f"The range {part!r} is empty. Put the smaller number first.")
        spans.append(span)
    if (distinct := without_repeats(spans, most)) is None:
        raise Refused(f"{text!r} has more than {most:,} {what}, the limit. Split it up.")
    return distinct


def without_repeats(spans: list[range], most: int) -> list[range] | None:
    """Keeps each number only where it first appears. None if more than `most` are left.

    The ranges must ascend, and not be empty. They are walked only if some overlap.
    """
    ordered = sorted(spans, key=lambda span: span.start)
    if all(ordered[at - 1][-1] < ordered[at].start for at in range(1, len(ordered))):
        return as_ranges(spans) if sum(map(len, spans)) <= most else None
    numbers: dict[int, None] = {}
    for span in spans:
        numbers.update(dict.fromkeys(span[: most + 1]))
        if len(numbers) > most:
            return None
    return as_ranges(numbers)


def as_ranges(numbers: Iterable[int | range]) -> list[range]:
    """The same numbers in the same order, with each evenly rising run as one range."""
    if isinstance(numbers, range) and numbers.step > 0:
        return [numbers] if numbers else []
    spans: list[range] = []
    for item in numbers:
        span = item if isinstance(item, range) else range(item, item + 1)
        last = spans[-1] if spans and len(span) == 1 else None
        step = span.start - last[-1] if last else 0
        if last and step > 0 and (len(last) == 1 or step == last.step):
            spans[-1] = range(last.start, span.start + 1, step)
        else:
            spans.append(span)
    return spans


def to_json(spans: Iterable[range]) -> list[int | str]:
    """The list that a request carries: a text for each long range, and numbers for the rest."""
    items: list[int | str] = []
    for span in spans:
        if span[_LONGEST_LISTED:]:
            items.append(f"{span.start}-{span[-1]}" + (f":{span.step}" if span.step > 1 else ""))
        else:
            items += span
    return items


def compact(numbers: Iterable[int]) -> list[int | str]:
    """As `to_json`, for plain numbers or one range."""
    return to_json(as_ranges(numbers))
