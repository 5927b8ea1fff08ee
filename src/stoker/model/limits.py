"""The most that one request may carry. `docs/jobs.md` states these for users."""

from __future__ import annotations

from stoker.errors import Refused
from stoker.model.units import MIB, format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

MAX_INTEGER = 2**53  # the largest that every JSON reader keeps exact
MAX_JOBS_AT_ONCE = 100_000
MAX_NAME_LENGTH = 200
MAX_RETRIES = 1000
MAX_PRIORITY = 1_000_000
MAX_SECONDS = 3650 * 86400
LATEST_TIME = 2**33  # seconds since 1970, in the year 2242
WARNING_SIGNALS = ("USR1", "USR2", "INT", "TERM", "HUP", "QUIT", "ALRM", "XCPU", "URG")
DEFAULT_WARNING_S = 60.0
MAX_METRICS, MAX_POINTS = 200, 2_000_000  # of one job
MAX_CURVES = 200  # in one request
MAX_NODES = 512
MAX_STREAMS_PER_USER = 256  # terminals, commands inside jobs and forwarded connections, at once
MAX_ENTERED_BYTES = 32 * 1024  # of a command that is run inside a job
MAX_REQUEST_BYTES = 16 * MIB
MAX_SECRET_BYTES = 64 * 1024
MAX_SECRETS_PER_USER = 200
MAX_DERIVED_TOKENS = 1000  # of one user's sign-ins, and of their embedded charts
IMAGE_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_./:@+-]{0,499}$"
MAX_LIST_LENGTH = 100  # of a job's secrets, labels or paths to keep

# Linux starts no program with a longer argument or variable, or by default with 2 MiB in all.
MAX_STRING_BYTES = 128 * 1024 - 1
MAX_COMMAND_BYTES = MIB // 2
MAX_ENVIRONMENT_BYTES = MIB


def check_command(command: Sequence[str]) -> None:
    if not command or not command[0].strip():
        raise Refused("The command is empty. Name a program, as in: stoker run python train.py")
    sizes = {f"Argument {place}": byte_length(word) for place, word in enumerate(command)}
    _check_sizes(sizes, "command", MAX_COMMAND_BYTES, "Pass long input in a file.")


def check_environment(variables: Mapping[str, str]) -> None:
    for name in variables:
        if not name or "=" in name:
            raise Refused(f"{name!r} cannot be the name of a variable.")
    sizes = {
        f"The variable {name}": byte_length(f"{name}={text}") for name, text in variables.items()
    }
    _check_sizes(sizes, "environment", MAX_ENVIRONMENT_BYTES, "Drop some with --unset-env.")


def byte_length(text: str) -> int:
    if "\0" in text:
        raise Refused("A NUL character cannot be passed to a program. Remove it.")
    try:
        return len(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise Refused(f"{text[:40]!r} is not valid Unicode.") from None


def _check_sizes(sizes: dict[str, int], whole: str, most: int, advice: str) -> None:
    for what, size in sizes.items():
        if size > MAX_STRING_BYTES:
            raise Refused(f"{what} is {format_size(size)}; Linux allows under 128 KiB. {advice}")
    total = sum(sizes.values()) + len(sizes)
    if total > most:
        raise Refused(
            f"The {whole} is {format_size(total)}; the limit is {format_size(most)}. {advice}"
        )
