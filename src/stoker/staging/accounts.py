"""Running as the submitter."""

import os
import pwd

from stoker import systemd
from stoker.supervisor.launching import StartFailed


def look_up(name: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise StartFailed(f"its worker has no account named {name}") from None
    if account.pw_uid == 0:
        raise StartFailed("no job runs as root here. Submit from an ordinary account", "job")
    return account


def keep_through_logout(name: str | None) -> None:
    """As root. logind would remove the job's semaphores when its user logs out."""
    if name is not None:
        systemd.enable_linger(look_up(name).pw_uid)


def hand_over_streams(name: str | None) -> None:
    """As root. A program may open its terminal or its pipes again by name."""
    if name is not None:
        for descriptor in (0, 1, 2):
            os.fchown(descriptor, look_up(name).pw_uid, -1)


def become(name: str | None) -> None:
    """For good: the real, effective and saved ids all change."""
    if name is not None:
        account = look_up(name)
        os.initgroups(name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
