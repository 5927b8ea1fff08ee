"""Real programs for tests to start: PostgreSQL, Podman and a git server. All stay on loopback."""

import base64
import glob
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.box import until


def need(found, what):
    if not found:
        pytest.skip(f"needs {what}")
    return found


def own_program(name):
    """One that is installed beside the tests' Python."""
    return Path(need(shutil.which(name, path=Path(sys.prefix, "bin")), name))


def torch_program(name):
    """One from the environment that has PyTorch's CPU build, transformers and conda."""
    found = shutil.which(name, path=Path(sys.prefix, "torch/bin"))
    return Path(need(found, f"{name} in .venv/torch, from `make test-all`"))


def jupyter_program(name):
    """One from the environment that has JupyterLab and py-spy."""
    found = shutil.which(name, path=Path(sys.prefix, "jupyter/bin"))
    return Path(need(found, f"{name} in .venv/jupyter, from `make test-all`"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def public_folder():
    """One that other accounts can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="stoker-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


class Postgres:
    def __init__(self, folder):
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
        self._bin = Path(need([path for path in found if path], "PostgreSQL")[-1]).parent
        self._folder, self.port, self._databases = folder, free_port(), 0
        self._as = {"cwd": "/", "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        self._call("initdb", "--no-sync", "-A", "trust", "-U", "stoker", "-E", "UTF8")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._call("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._call("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self):
        import psycopg

        self._databases += 1
        server = f"postgresql://stoker:hunter2@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{self._databases}")
        return f"{server}/test{self._databases}"

    def _call(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, **self._as)


class Podman:
    """With storage of its own, and one image made from busybox."""

    image = "localhost/stoker-test:1"

    def __init__(self, folder):
        need(
            shutil.which("podman") and shutil.which("runc") and os.geteuid() == 0, "Podman, as root"
        )
        busybox = need(shutil.which("busybox"), "a static busybox")
        (folder / "containers.conf").write_text(
            f"""
            [containers]
            default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
            [engine]
            runtime = "runc"
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            exit_command_delay = 1
            tmp_dir = "{folder}/tmp"
            """
        )
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\nrunroot = "{folder}/run"\ngraphroot = "{folder}/graph"\n'
        )
        self.env = {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }
        self._folder, self._service = folder, None
        own = dict(
            line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
        )
        self.cgroup = os.path.join(own.get("memory") or own[""], folder.name)
        for name in ("bin", "tmp"):
            (folder / "tree" / name).mkdir(parents=True)
        shutil.copy(busybox, folder / "tree/bin/busybox")
        for name in subprocess.check_output([busybox, "--list"], text=True).split():
            if name != "busybox":
                (folder / "tree/bin" / name).symlink_to("busybox")
        self(
            "import",
            "-q",
            shutil.make_archive(folder / "image", "tar", folder / "tree"),
            self.image,
        )

    def __call__(self, *arguments):
        return subprocess.check_output(["podman", *arguments], env=os.environ | self.env, text=True)

    def docker_host(self):
        """For the real Docker client. Its containers are then no children of the job's."""
        need(shutil.which("docker"), "the Docker client")
        path = self._folder / "docker.sock"
        if not self._service:
            command = ["podman", "system", "service", "--time=0", f"unix://{path}"]
            self._service = subprocess.Popen(command, env=os.environ | self.env, cwd=self._folder)
            until(path.exists)
        return f"unix://{path}"

    def close(self):
        self("rm", "--all", "--force", "--time=0")
        if self._service:
            self._service.terminate()
            self._service.wait()
        until(self._remove_cgroups, "Podman's cgroups to empty")

    def _remove_cgroups(self):
        tops = glob.glob(f"/sys/fs/cgroup/*{self.cgroup}") + glob.glob(
            f"/sys/fs/cgroup{self.cgroup}"
        )
        try:
            for top in {os.path.realpath(top) for top in tops}:
                for folder, _, _ in os.walk(top, topdown=False):
                    os.rmdir(folder)
        except OSError:
            return False
        return True


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@test"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


@contextmanager
def git_server(root, user, password):
    """`git http-backend` behind basic authentication. Yields its URL."""
    expected = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Authorization") != expected:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            answer = subprocess.check_output(
                ["git", "http-backend"], input=body, env=os.environ | variables
            )
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_GET = do_POST = serve  # noqa: N815 - named by http.server

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
