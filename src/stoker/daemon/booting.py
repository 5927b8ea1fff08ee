"""Having the personal daemon started at boot, with no root: by a systemd user unit, or by cron."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Literal

from stoker import systemd
from stoker.errors import Refused, StokerError
from stoker.home import Home
from stoker.interpreter import own_command

Starter = Literal["systemd", "cron"]

# What a boot would not give it, and a daemon needs. Its jobs bring their own.
_KEPT = re.compile(
    r"PATH|LD_LIBRARY_PATH|PYTHONPATH|DOCKER_HOST|CUDA_VISIBLE_DEVICES"
    r"|STOKER_(?!TOKEN|SERVER|CA_FILE|DATABASE_URL)\w+"
)
_UNIT = """\
[Unit]
Description=Stoker's daemon

[Service]
Type=oneshot
RemainAfterExit=yes
# The daemon and its jobs outlive this unit.
KillMode=process
ExecStart=/bin/sh {script}

[Install]
WantedBy=default.target
"""


def install(home: Home) -> Starter:
    if "STOKER_JOB_ID" in os.environ:
        raise Refused("Inside a job, the daemon would get only that job's GPUs. Run this outside.")
    if re.search(r"[\n\r]", home.root):
        raise Refused("Neither systemd nor cron takes a home with a line break. Set STOKER_HOME.")
    uninstall(home)
    home.create()
    _write_script(home)
    if _has_user_systemd():
        quoted = (
            re.sub(r'["\\]', r"\\\g<0>", str(_script(home))).replace("%", "%%").replace("$", "$$")
        )
        _unit(home).parent.mkdir(parents=True, exist_ok=True)
        _unit(home).write_text(_UNIT.format(script=f'"{quoted}"'), errors="surrogateescape")
        _run(*_systemctl("enable", _unit(home).name))
        return "systemd"
    if not shutil.which("crontab"):
        _script(home).unlink()
        raise Refused(
            "Nothing here can start it at boot: there is no cron, and your own systemd does not "
            "run while you are logged out. Ask an administrator to run: "
            f"loginctl enable-linger {os.geteuid()}"
        )
    line = f"@reboot /bin/sh {shlex.quote(str(_script(home)))}".replace("%", r"\%")
    _run("crontab", "-", text="".join([*_crontab(), f"{line} {_mark(home)}\n"]))
    return "cron"


def uninstall(home: Home) -> Starter | None:
    starter = installed(home)
    if starter == "systemd":
        for path in (_unit(home).parent / "default.target.wants" / _unit(home).name, _unit(home)):
            path.unlink(missing_ok=True)
    elif starter == "cron":
        _run("crontab", "-", text="".join(one for one in _crontab() if _mark(home) not in one))
    _script(home).unlink(missing_ok=True)
    return starter


def installed(home: Home) -> Starter | None:
    if _unit(home).exists():
        return "systemd"
    return "cron" if _script(home).exists() and _mark(home) in "".join(_crontab()) else None


def _write_script(home: Home) -> None:
    """A file of its own, since cron takes only short lines, and both have their own quoting."""
    kept = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
    kept["STOKER_HOME"] = home.root
    command = shlex.join(own_command("stoker", "daemon", "start"))
    lines = [
        "# Written by `stoker daemon install`.",
        *(f"export {name}={shlex.quote(value)}" for name, value in sorted(kept.items())),
        f"exec {command} >>{shlex.quote(home.daemon_log)} 2>&1\n",
    ]
    _script(home).write_text("\n".join(lines), errors="surrogateescape")


def _has_user_systemd() -> bool:
    """One that runs from boot, which most systems let a user ask for."""
    systemd.enable_linger(os.geteuid())
    if not (systemd.is_running() and systemd.lingers(os.geteuid())):
        return False
    systemd.wait_for_user_manager()
    return subprocess.run(_systemctl("show-environment"), capture_output=True).returncode == 0


def _systemctl(*arguments: str) -> list[str]:
    return [*systemd.on_own_bus(), "systemctl", "--user", *arguments]


def _crontab() -> list[str]:
    """Its lines. One that cannot be read must not be taken for empty, and so replaced."""
    if not shutil.which("crontab"):
        return []
    listed = subprocess.run(
        ["crontab", "-l"], capture_output=True, env=os.environ | {"LC_ALL": "C"}
    )
    if listed.returncode and not re.search(rb"no crontab|No such file", listed.stderr):
        raise StokerError(f"Your crontab cannot be read: {os.fsdecode(listed.stderr).strip()}")
    return [os.fsdecode(line) + "\n" for line in listed.stdout.splitlines()]


def _run(*command: str, text: str = "") -> None:
    done = subprocess.run(command, input=os.fsencode(text), capture_output=True)
    if done.returncode:
        raise StokerError(f"`{shlex.join(command)}` failed: {os.fsdecode(done.stderr).strip()}")


def _name(home: Home) -> str:
    return f"stoker-{hashlib.sha256(os.fsencode(home.root)).hexdigest()[:8]}"


def _mark(home: Home) -> str:
    return f"# {_name(home)}"


def _script(home: Home) -> Path:
    return Path(home.root, "start-at-boot.sh")


def _unit(home: Home) -> Path:
    """Not under XDG_CONFIG_HOME, which a shell may set and systemd then does not know."""
    return Path.home() / ".config/systemd/user" / f"{_name(home)}.service"
