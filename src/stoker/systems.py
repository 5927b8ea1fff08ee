"""Running jobs needs Linux. Being a client of a team server needs only POSIX."""

import sys

from stoker.errors import Refused

IS_LINUX = sys.platform == "linux"


def require_linux(what: str) -> None:
    if not IS_LINUX:
        raise Refused(
            f"{what} needs Linux. From this computer, use a team server: stoker login URL"
        )
