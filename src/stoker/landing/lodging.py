"""A worker's folder on its host: each build of Stoker that is in use, and the worker's home."""

import fcntl
import json
import os
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stoker.errors import Refused
from stoker.home import Home
from stoker.landing import processes
from stoker.pidlock import holder
from stoker.providers import pilot
from stoker.staging.folders import remove_tree, sync_filesystem
from stoker.textfiles import write_atomically

_FOR_EVERY_ACCOUNT = "/var/lib/stoker-ssh"  # Jobs could not pass through root's home.
_OF_THE_LOGIN = ("SSH_", "STOKER_SERVER", "STOKER_TOKEN")


class Lodging:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order, self._grant = order, order["grant"]
        self._base = _base_folder(order["home"], self._grant["flags"]["run_as_submitter"])
        self.home = Home(str(self._base / f"{self._grant['name']}-{order['deployment'][:8]}"))
        self._builds, self._log = Path(self.home.root, "builds"), Path(self.home.daemon_log)
        self._own = Home(f"{self.home.root}/worker-{self._grant['name']}")
        self._granted = Path(self.home.root, "grant.json")
        python = zlib.crc32(f"{sys.executable} {sys.version}".encode())
        self._build = self._builds / f"{order['build']}-{python:08x}"

    @contextmanager
    def alone(self) -> Iterator[None]:
        """One whose tunnel broke may still be installing."""
        os.umask(0o022)
        try:
            Path(self.home.root).mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"{self._base}: {error.strerror}. Name another with --home.") from None
        self.home.create()
        with open(self.home.start_lock, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def check_unclaimed(self) -> None:
        if processes.has_live_tunnel(self.home.socket_address()):
            raise Refused(
                "Another server keeps this worker, and one is a copy of the other. Stop that one, "
                f"or run here: stoker forget {self._grant['name']}"
            )

    def install(self, fetch: Callable[[], bytes]) -> None:
        if (mark := self._build / "installed").exists():
            return
        remove_tree(self._build)
        try:
            pilot.install(sys.executable, str(self._build), fetch(), self._order["requirements"])
        except subprocess.CalledProcessError:
            raise Refused(
                f"Stoker could not be installed. It needs Python {self._order['python']} and the "
                "server's kind of processor, or else pip and a package index on either machine."
            ) from None
        sync_filesystem(str(self._build))
        mark.touch()

    def worker_pid(self) -> int | None:
        return holder(self._own.worker_lock)

    def start_worker(self) -> subprocess.Popen[bytes] | None:
        """Unless it runs already as it should. Its jobs carry on through a restart."""
        config = Path(self.home.config)
        settings = zlib.crc32(config.read_bytes()) if config.exists() else None
        grant = json.dumps(self._grant | {"build": self._build.name, "settings": settings})
        path = self._granted
        if (pid := self.worker_pid()) and path.exists() and path.read_text() == grant:
            return None
        processes.end([pid] if pid else [])
        write_atomically(path, grant, private=True)
        with suppress(FileNotFoundError):
            self._log.replace(f"{self._log}.old")
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [self._build / "bin/python", "-Im", "stoker.daemon", "lodger", self.home.root],
                env={k: v for k, v in os.environ.items() if not k.startswith(_OF_THE_LOGIN)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def clear_socket(self) -> str:
        """Returns the path for sshd to listen at."""
        address = self.home.socket_address()
        processes.end_stale_tunnel(address)
        Path(self.home.socket).unlink(missing_ok=True)
        return address.replace("/proc/self/", f"/proc/{os.getpid()}/")

    def last_words(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        refusals = [line for line in lines[-1:] if line.startswith("stoker: ")]
        return refusals[0].removeprefix("stoker: ") if refusals else f"See {self._log} there."

    def remove(self) -> None:
        if jobs := processes.running_jobs(self._own.spool):
            raise Refused(f"It still runs job {jobs[0]}, which this server does not know of.")
        processes.end([pid] if (pid := self.worker_pid()) else [])
        processes.end(processes.run_from(self._builds))
        subprocess.run(["chmod", "-Rf", "u+rwX", self.home.root], check=False)
        remove_tree(self.home.root)
        if os.path.exists(self.home.root):
            raise Refused(f"Some of {self.home.root} cannot be deleted. Delete it there.")
        with suppress(OSError):  # Those that hold something stay.
            for folder in () if self._order["home"] else (self._base, *self._base.parents):
                if folder == Path.home():
                    break
                folder.rmdir()

    def remove_unused_builds(self) -> None:
        """A job's supervisor goes on with the build that it began with."""
        if len(os.listdir(self._builds)) > 1:
            with self.alone():
                current = json.loads(self._granted.read_text())["build"]
                for build in self._builds.iterdir():
                    if build.name != current and not processes.run_from(build):
                        remove_tree(build)


def _base_folder(chosen: str | None, is_for_every_account: bool) -> Path:
    if is_for_every_account and os.geteuid() != 0:
        raise Refused("--run-as-submitter needs a login as root, to become each job's account.")
    if chosen or is_for_every_account:
        return Path.home() / Path(chosen or _FOR_EVERY_ACCOUNT).expanduser()
    (root := Path(Home.find().root)).mkdir(0o700, parents=True, exist_ok=True)
    if root.stat().st_uid != os.geteuid():
        raise Refused(f"{root} belongs to another user. Name a folder with --home.")
    return root / "ssh"
