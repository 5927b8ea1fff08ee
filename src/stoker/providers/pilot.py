"""Runs on a new machine, with only Python's standard library: installs Stoker and runs a worker.

It ends when the worker is done or its time is up, and takes every process under it along. It
runs on Python 3.8, so that a start-up script gets the chance to install a newer one.
"""

import contextlib
import ctypes
import glob
import hashlib
import http.client
import io
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import urllib.error
import urllib.request
from typing import Any, NoReturn

RESTARTS = 3
NOTICE = signal.SIGUSR1
GKE_DRIVER = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64", "PATH": "/usr/local/nvidia/bin"}
SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
ASK_ABI = """import sys, sysconfig
print(sysconfig.get_config_var("SOABI") if sys.version_info >= (3, 11) else "")"""


class Pilot:
    def __init__(self, ticket: "dict[str, Any]") -> None:
        self.ticket, self.began = ticket, time.time()
        self.home = tempfile.mkdtemp(prefix="stoker-", dir=ticket.get("folder"))
        self.python = f"{self.home}/venv/bin/python"
        self.token = "stoker_" + secrets.token_hex(32)
        self.worker: subprocess.Popen[bytes] | None = None
        self.has_notice = False

    def run(self) -> int:
        digest = hashlib.sha256(self.token.encode()).hexdigest()
        asking = {"id": self.ticket["id"], "code": self.ticket["code"], "digest": digest}
        grant = json.loads(self.call("/join", asking))
        for name, folder in GKE_DRIVER.items():
            if os.path.isdir(folder):
                os.environ[name] = ":".join(filter(None, [os.environ.get(name), folder]))
        if grant["startup_script"]:
            self.run_script(grant["startup_script"])
        python, abi = find_python()
        install(
            python, f"{self.home}/venv", self.call(f"/package?abi={abi}"), grant["requirements"]
        )
        with open(f"{self.home}/grant.json", "w") as file:
            json.dump({**grant, **self.ticket, "token": self.token, "began": self.began}, file)
        for _ in range(RESTARTS + 1):
            self.worker = subprocess.Popen(
                [self.python, "-I", "-m", "stoker.daemon", "tenant", self.home]
            )
            if self.worker.wait() in (0, 2) or self.has_notice:  # 2 is a refusal.
                break
        return self.worker.returncode if self.worker else 1

    def call(self, path: str, body: object = None) -> bytes:
        """Keeps trying, since the deadline ends it otherwise."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        data = json.dumps(body).encode() if body else None
        trust = ssl.create_default_context(cadata=self.ticket["certificate"])
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)]
        urls = self.ticket["url"]
        if urls.startswith("tunnel:"):
            urls, handlers = "http://tunnel", [*handlers, through(urls.partition(":")[2])]
        opener = urllib.request.build_opener(*handlers)
        while True:
            for url in urls.split(","):
                try:
                    with opener.open(
                        urllib.request.Request(f"{url}/api/v1{path}", data, headers), timeout=60
                    ) as answer:
                        return bytes(answer.read())
                except (OSError, http.client.HTTPException) as error:
                    if isinstance(error, urllib.error.HTTPError) and error.code < 500:
                        raise RuntimeError(f"{url} said: {error.read().decode()}") from None
                    print(f"stoker: {url} cannot be reached: {error}", flush=True)
            time.sleep(2)

    def run_script(self, script: str) -> None:
        """What it exports goes to the worker, and so to jobs."""
        saved = f"{self.home}/environment"
        keep = f"trap {shlex.quote(f'env -0 >{shlex.quote(saved)}')} EXIT; "
        if code := subprocess.run(["bash", "-ec", keep + script]).returncode:
            raise RuntimeError(f"its start-up script failed with exit code {code}")
        with contextlib.suppress(FileNotFoundError), open(saved, "rb") as file:  # as after `exec`
            pairs = (os.fsdecode(line).partition("=") for line in file.read().split(b"\0"))
            os.environ.update({k: v for k, _, v in pairs if k and k not in SHELLS_OWN})

    def give_notice(self, *_: object) -> None:
        self.has_notice = True
        if self.worker is None:
            self.end(1, "told to end before the worker had started")
        self.worker.send_signal(NOTICE)

    def watch(self) -> None:
        """Each new deadline is counted down on a clock that cannot be set."""
        deadline, known, due = self.ticket["join_by"], None, 0.0
        while True:
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            if deadline != known:
                known, due = deadline, now + deadline - time.time()
            if now >= due:
                break
            time.sleep(0.25)
            with contextlib.suppress(OSError, ValueError), open(f"{self.home}/deadline") as file:
                deadline = float(file.read())
        self.end(1, "its time is up")

    def watch_spot(self) -> None:
        base = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254")
        ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        life = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        while not self.has_notice:
            time.sleep(2)
            with contextlib.suppress(OSError):  # With no notice, the answer is 404.
                token = ask(
                    urllib.request.Request(f"{base}/latest/api/token", None, life, method="PUT"),
                    timeout=2,
                )
                proof = {"X-aws-ec2-metadata-token": token.read().decode()}
                ask(
                    urllib.request.Request(
                        f"{base}/latest/meta-data/spot/instance-action", None, proof
                    ),
                    timeout=2,
                )
                self.give_notice()

    def watch_parent(self) -> None:
        sys.stdin.read()
        self.end(1, "whatever started it is gone")

    def end(self, code: int, why: str) -> NoReturn:
        with contextlib.suppress(OSError):
            print(f"stoker: this machine ends: {why}.", flush=True)
        self.has_notice = True
        while children := descendants():
            for pid in children:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        shutil.rmtree(self.home, ignore_errors=True)
        os._exit(code)


def through(path: str) -> urllib.request.HTTPHandler:
    """Sends every request to a Unix socket."""

    class Connection(http.client.HTTPConnection):
        def connect(self) -> None:
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.settimeout(self.timeout)
            self.sock.connect(path)

    class Handler(urllib.request.HTTPHandler):
        def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
            return self.do_open(Connection, request)

    return Handler()


def install(python: str, venv: str, package: bytes, requirements: "list[str]") -> None:
    """The package has the server's libraries if they suit, as a node may have no internet."""
    subprocess.run([python, "-Im", "venv", "--without-pip", venv], check=True)
    [site] = glob.glob(f"{venv}/lib/python*/site-packages")
    with tarfile.open(fileobj=io.BytesIO(package)) as archive:
        archive.extractall(site)
    trial = [f"{venv}/bin/python", "-Ic", "import uvloop, stoker.daemon.tenant"]
    if subprocess.run(trial, capture_output=True).returncode:
        pip = [python, "-m", "pip", "install", "--quiet", "--upgrade", "--target", site]
        subprocess.run([*pip, *requirements], check=True)


def find_python() -> "tuple[str, str]":
    """The first that is new enough, and its ABI."""
    for name in (sys.executable, "python3", *(f"python3.{minor}" for minor in range(11, 20))):
        if path := shutil.which(name):
            said = subprocess.run([path, "-Ic", ASK_ABI], capture_output=True, text=True)
            if abi := said.stdout.strip():
                return path, abi
    raise RuntimeError("it has no Python 3.11 or newer. Install one in the pool's startup_script")


def descendants() -> "list[int]":
    parents = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(path.split("/")[2])] = int(parent)
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def main() -> None:
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # Jobs outlive a worker, but then become our children.
    pilot = Pilot(json.loads(os.environ.pop("STOKER_JOIN")))
    signal.signal(signal.SIGTERM, pilot.give_notice)
    watches = [pilot.watch, *(getattr(pilot, f"watch_{n}") for n in pilot.ticket.get("watch", ()))]
    for watch in watches:
        threading.Thread(target=watch, daemon=True).start()
    try:
        code = pilot.run()
    except Exception as error:  # noqa: BLE001 - whatever went wrong, the machine must end
        pilot.end(1, str(error)[-500:])
    pilot.end(code, "its worker has finished")


if __name__ == "__main__":
    main()
