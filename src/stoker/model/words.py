"""Small helpers for messages."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection


def count(number: float, noun: str) -> str:
    """`1 GPU`, `2 GPUs`."""
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def listing(items: Collection[object], most: int = 8) -> str:
    """`a, b and c`, with the rest counted once there are more than `most`."""
    words = [str(item) for item, _ in zip(items, range(most), strict=False)]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def numbered(noun: str, numbers: Collection[object]) -> str:
    """`job 4`, `jobs 4 and 5`."""
    return f"{noun}{'' if len(numbers) == 1 else 's'} {listing(numbers)}"


def about_job(job_id: int, message: str) -> str:
    """`Job 4 waits for...` from `Waits for...`."""
    return f"Job {job_id} {message[0].lower()}{message[1:]}"


def printable(text: str) -> str:
    """Text with control characters and stray bytes escaped, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def natural(name: str) -> list[str]:
    """A key that sorts `node2` before `node10`."""
    import re

    return [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())
    ]
