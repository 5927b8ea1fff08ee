"""Reading files as people save them, and writing files that survive a crash."""

import json
import os
from pathlib import Path

from stoker.errors import Refused


def read_user_text(path: Path, most_mib: int = 1) -> str:
    """The text of a file, whatever its byte-order mark and line endings."""
    try:
        with path.open("rb") as file:
            data = file.read((most_mib << 20) + 1)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > most_mib << 20:
        raise Refused(
            f"{path} is over {most_mib} MiB, the limit for such a file. Is it the right file?"
        )
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, or else UTF-16 or UTF-32
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, text: str, private: bool = False) -> None:
    """Replace the file whole or not at all, keeping its mode and any link to it."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            if private or target.exists():
                os.fchmod(file.fileno(), 0o600 if private else target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise Refused(f"Cannot write {path}: {error.strerror}.") from None
