"""The error that a rank died of, from beneath its launcher's report."""

import re
from pathlib import Path
from typing import NamedTuple

from stoker.logs.reader import read_tail

_TAIL_BYTES = 64 << 10
_LONGEST = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RANK = re.compile(r"\[rank\d+]: ?")  # PyTorch puts it before an exception that nothing caught.
_ERROR = re.compile(r"[\w.]{0,200}(?:Error|Exception|Interrupt)(?::|$)|\s*what\(\):")
_OF_A_LAUNCHER = re.compile(r"ChildFailedError|CalledProcessError|SignalException")
# torchrun ends the other processes with SIGTERM, and NCCL's watchdog aborts after a time-out.
_KILLED = re.compile(r"Signal \d+ \((?!SIGTERM|SIGABRT)\w+\) received by PID \d+")
_ECHO = re.compile(
    r"connection (?:closed|reset|refused)|Connection(?:Reset|Refused)Error|Broken ?pipe"
    r"|Dist(?:Network|Store)Error|Rendezvous(?:Connection|Timeout|Closed)Error"
    r"|gloo.{0,200}(?:timed out|read error|socket closed)"
    r"|timed out.{0,100}(?:recv|send|rank|client)"
    r"|collective operation time(?:d )?out|remote process exit|ncclRemoteError|monitoredBarrier"
    r"|coordination service|another task died|DEADLINE_EXCEEDED",
    re.IGNORECASE,
)


class LastError(NamedTuple):
    text: str
    is_echo: bool  # It only says that another rank does not answer.
    is_only_a_line: bool = False  # The log has no exception.


def read_last_error(folder: Path) -> LastError | None:
    return find_last_error(read_tail(folder, _TAIL_BYTES).decode(errors="replace"))


def find_last_error(text: str) -> LastError | None:
    """With no exception, it is the last line. A process's own error beats its siblings' echoes."""
    lines = [line for line in _COLOUR.sub("", text).splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("stoker: ")]
    if killed := _KILLED.search(text.rpartition("Root Cause")[2]):
        return LastError(killed[0], is_echo=False)
    errors = [line for line in lines if _is_error(_RANK.sub("", line, count=1))]
    own = [line for line in errors if _RANK.match(line) and not _ECHO.search(line)]
    last = own or errors or [line for line in lines[-1:] if not _OF_A_LAUNCHER.search(text)]
    if not last:
        return None
    said = _RANK.sub("", last[-1], count=1).strip()
    shortened = said[:_LONGEST] + "…" * (len(said) > _LONGEST)
    return LastError(shortened, bool(_ECHO.search(said)), is_only_a_line=not errors)


def _is_error(line: str) -> bool:
    return bool(_ERROR.match(line)) and not _OF_A_LAUNCHER.search(line)
