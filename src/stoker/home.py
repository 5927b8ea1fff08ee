"""The folder that holds a daemon's state. `submit` imports this, so it avoids pathlib."""

from __future__ import annotations

import os

from stoker.errors import Refused
from stoker.systems import IS_LINUX, require_linux

_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "wekafs")
_NETWORK_FUSE = ("fuse.sshfs", "fuse.glusterfs", "fuse.ceph", "fuse.juicefs", "fuse.mfs", "9p")
_MAX_SOCKET_PATH = 107


class Home:
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)
        self.config = self._path("config.toml")
        self.database = self._path("stoker.db")
        self.history = self._path("history.db")
        self.logs = self._path("logs")
        self.spool = self._path("spool")
        self.daemon_log = self._path("daemon.log")
        self.daemon_options = self._path("daemon.json")
        self.worker_name = self._path("worker-name")
        self.login = self._path("login.json")
        self.team_marker = self._path("team-server")  # No command starts a daemon in such a home.
        self.run = self._path("run")
        self.socket = self._path("run/socket")
        self.start_lock = self._path("run/start.lock")
        self.server_lock = self._path("run/server.lock")
        self.worker_lock = self._path("run/worker.lock")
        self.stop_marker = self._path("run/stopped")
        self._run_fd: int | None = None

    @classmethod
    def find(cls) -> Home:
        chosen = os.environ.get("STOKER_HOME")
        return cls(os.path.expanduser(chosen) if chosen else _default_root())

    def create(self) -> None:
        """Make the folders, which are private: the socket runs commands as their owner."""
        try:
            for folder in (self.root, self.run, self.logs, self.spool):
                os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError as error:
            raise Refused(
                f"Cannot keep Stoker's state in {self.root}: {error.strerror}. "
                "Set STOKER_HOME to a folder that you can write."
            ) from None
        self.check_owner()

    def check_owner(self) -> None:
        """A job's environment must never be sent to a socket that someone else put there."""
        if os.stat(self.run).st_uid != os.geteuid():
            raise Refused(
                f"{self.root} belongs to another user. Set STOKER_HOME to a folder of your own."
            )

    def socket_address(self) -> str:
        """A path to the socket that is short enough to bind, however deep the home is."""
        require_linux("Running jobs on this computer")
        if len(os.fsencode(self.socket)) <= _MAX_SOCKET_PATH:
            return self.socket
        if self._run_fd is None:
            self._run_fd = os.open(self.run, os.O_PATH)
        return f"/proc/self/fd/{self._run_fd}/socket"

    def _path(self, name: str) -> str:
        return os.path.join(self.root, name)


def system_socket() -> str:
    return os.environ.get("STOKER_SYSTEM_SOCKET") or "/run/stoker/socket"


def _default_root() -> str:
    """The user's state folder, unless other hosts may mount it too: each host has its own queue."""
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    root = os.path.join(state, "stoker")
    return f"/var/tmp/stoker-{os.geteuid()}" if is_on_network(root) else root


def is_on_network(path: str, mounts: str = "/proc/self/mounts") -> bool:
    if not IS_LINUX:  # Such a home holds only a login, which hosts may well share.
        return False
    real = os.fsencode(os.path.realpath(path)) + b"/"
    deepest, kind = b"", ""
    with open(mounts, "rb") as table:
        for line in table:
            fields = line.split(b" ")
            point = fields[1].replace(rb"\040", b" ").rstrip(b"/") + b"/"
            if real.startswith(point) and len(point) >= len(deepest):
                deepest, kind = point, fields[2].decode()
    return kind.startswith(_NETWORK_FILESYSTEMS + _NETWORK_FUSE)
