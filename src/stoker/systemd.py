"""What systemd does to processes at logout and shutdown, and the scopes that keep jobs from it."""

import os
import pwd
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

JOBS_SCOPE = "stoker-jobs-"
OWN_LEAF = "stoker-daemon"  # the cgroup for Stoker's own processes, beside those of its jobs
# What systemd sends to every process of the jobs' scope in place of SIGTERM. Programs ignore it.
SCOPE_STOP_SIGNAL = signal.SIGURG

_LINGER = Path("/var/lib/systemd/linger")
_CONFIG_FOLDERS = ("/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd")
_BATCH_JOB_VARIABLES = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_SLOT"}
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_PATIENCE_S = 30


def is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def is_in_batch_job() -> bool:
    """Whether a scheduler such as Slurm has set this process's bounds, which it must not leave."""
    return not _BATCH_JOB_VARIABLES.isdisjoint(os.environ)


def cgroup_of(pid: int | str = "self") -> PurePath:
    """Its place in systemd's own hierarchy, down to its unit."""
    with suppress(OSError):
        table = Path(f"/proc/{pid}/cgroup").read_text()
        if found := re.search(r"^\d+:(?:name=systemd)?:(.*)", table, re.MULTILINE):
            path = PurePath(found[1])
            return path.parent if path.name == OWN_LEAF else path
    return PurePath("/")


def lingers(uid: int) -> bool:
    """Whether the user's own systemd runs while they are logged out."""
    return os.path.exists(_LINGER / _user_name(uid))


def enable_linger(uid: int) -> None:
    """If this account may. A logout then removes neither that one's semaphores nor /run/user."""
    if is_running() and not lingers(uid):
        _ask(["loginctl", "--no-ask-password", "enable-linger", str(uid)])


def ends_at_logout(cgroup: PurePath, logout_kills: bool) -> bool:
    """Whether this user's last logout ends a process there, with no session kept open."""
    uid = os.geteuid()
    if f"user@{uid}.service" in cgroup.parts:
        return not lingers(uid)
    return logout_kills and is_session(cgroup)


def is_session(cgroup: PurePath) -> bool:
    return bool(re.fullmatch(r"session-.*\.scope", cgroup.name))


def logout_kills(folders: Sequence[str] = _CONFIG_FOLDERS) -> bool:
    """Whether logind ends this user's sessions at logout, now or after its next start."""
    settings, name = _logind_settings(folders), _user_name(os.geteuid())
    only = settings.get("KillOnlyUsers", "").split()
    if name in settings.get("KillExcludeUsers", "" if only else "root").split():
        return False
    if only:
        return name in only
    if settings.get("KillUserProcesses", "").lower() in ("yes", "y", "true", "t", "on", "1"):
        return True
    # Only logind knows the default that it was built with.
    asking = ["busctl", "get-property", *_LOGIND, "KillUserProcesses"]
    return is_running() and _ask(asking) == "b true"


def scope_command(*options: str, for_user: bool) -> list[str]:
    """A prefix that runs a command in a new scope. Empty if that cannot or must not be done."""
    if not is_running() or is_in_batch_job() or _has_limits(cgroup_of()):
        return []
    command = [
        "systemd-run",
        "--scope",
        "--quiet",
        "--collect",
        "--property=Delegate=yes",
        *options,
    ]
    if for_user:
        wait_for_user_manager()
        command = [*on_own_bus(), command[0], "--user", *command[1:]]
    trial = [word for word in command if not word.startswith("--unit=")]
    return command if _ask([*trial, "true"]) is not None else []


def on_own_bus() -> list[str]:
    """A prefix for a command to the user's systemd. cron sets no bus, and `su` leaves another's."""
    return ["env", "-u", "DBUS_SESSION_BUS_ADDRESS", f"XDG_RUNTIME_DIR=/run/user/{os.geteuid()}"]


def _has_limits(cgroup: PurePath) -> bool:
    """Someone has bounded this unit on purpose, and a new scope would be outside that."""
    for name in ("memory.max", "cpu.max", "cpuset.cpus"):
        with suppress(OSError):
            if Path(f"/sys/fs/cgroup{cgroup}", name).read_text()[:1].isdigit():
                return True
    return False


def wait_for_user_manager() -> None:
    """At boot, cron may come before it."""
    runtime = f"/run/user/{os.geteuid()}"
    deadline = time.monotonic() + (_PATIENCE_S if lingers(os.geteuid()) else 0)
    while not os.path.exists(f"{runtime}/systemd/private") and time.monotonic() < deadline:
        time.sleep(0.1)


def _logind_settings(folders: Sequence[str]) -> dict[str, str]:
    """The first main file, then drop-ins by name. An earlier folder's hides a later one's."""
    mains = [path for folder in folders if os.path.exists(path := Path(folder, "logind.conf"))]
    drop_ins = {
        path.name: path
        for folder in reversed(folders)
        for path in Path(folder).glob("logind.conf.d/*.conf")
    }
    settings: dict[str, str] = {}
    for path in [*mains[:1], *(drop_ins[name] for name in sorted(drop_ins))]:
        with suppress(OSError):
            text = path.read_text(errors="replace")
            settings |= re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)\s*?$", text, re.MULTILINE)
    return settings


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _ask(command: list[str]) -> str | None:
    """Its output, or None if it fails."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace").strip()
