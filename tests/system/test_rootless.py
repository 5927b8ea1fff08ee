"""Jobs of a real account under rootless Podman, and under the Docker client with that as engine."""

import os
import pwd
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.box import PATIENCE_S, kill_all, until
from tests.support.components import need, public_folder

CONFIGURATION = """
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
# Podman's service leaves out the word by which Docker's own engine says that it is rootless.
DOCKER = """#!/bin/sh
[ "$1" = info ] || exec {docker} "$@"
{docker} "$@" | sed 's/"SecurityOptions":./&"name=rootless",/'
"""


class Account:
    """With Podman's storage in its home, and two images: one of root, and one of another user."""

    def __init__(self, root, name):
        self.home, self.uid, self.gid = root / name, *pwd.getpwnam(name)[2:4]
        self.env = {
            "PATH": f"{root}/bin:/usr/bin:/bin:/usr/sbin",
            "HOME": str(self.home),
            "PYTHONPATH": str(root / "packages"),
            "STOKER_SYSTEM_SOCKET": str(root / "run/socket"),
            "XDG_RUNTIME_DIR": str(root / "xdg"),  # Podman takes no path over 50 characters in it.
            "CONTAINERS_CONF": str(root / "containers.conf"),
            "STORAGE_DRIVER": "vfs",
            "DOCKER_HOST": f"unix://{self.home}/docker.sock",
        }

    def start(self, *command, **streams):
        ids = {"user": self.uid, "group": self.gid, "extra_groups": []}
        return subprocess.Popen(command, cwd=self.home, env=self.env, text=True, **ids, **streams)

    def run(self, *command):
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, errors = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == 0, errors
        return out, errors


def make_image(root):
    (root / "tree/bin").mkdir(parents=True)
    shutil.copy(need(shutil.which("busybox"), "a static busybox"), root / "tree/bin/busybox")
    for name in ("sh", "id"):
        (root / "tree/bin" / name).symlink_to("busybox")
    return shutil.make_archive(root / "image", "tar", root / "tree")


@pytest.fixture(scope="module")
def ada():
    programs = ("podman", "runc", "newuidmap", "docker", "/usr/bin/python3")
    need(os.geteuid() == 0 and all(map(shutil.which, programs)), "root, Podman and uidmap")
    name = f"stoker{os.getpid()}r"
    with public_folder() as root:
        for package in ("stoker", "rich", "pathspec"):
            source = Path(import_module(package).__file__).parent
            shutil.copytree(source, root / "packages" / package)
        (root / "containers.conf").write_text(CONFIGURATION)
        (root / "bin").mkdir()
        (root / "bin/docker").write_text(DOCKER.format(docker=shutil.which("docker")))
        (root / "bin/docker").chmod(0o755)
        subprocess.run(["useradd", "--no-log-init", "-mUd", root / name, name], check=True)
        account, image = Account(root, name), make_image(root)
        try:
            (root / "xdg").mkdir(0o700)
            os.chown(root / "xdg", account.uid, account.gid)
            account.run("podman", "import", "-q", image, "localhost/of-root")
            account.run("podman", "import", "-q", "-c", "USER 1234", image, "localhost/of-app")
            address = account.env["DOCKER_HOST"]
            service = account.start("podman", "system", "service", "--time=0", address)
            until((account.home / "docker.sock").exists)
            yield account
            service.terminate()
            service.wait()
        finally:
            # Podman leaves a process to hold its namespace.
            kill_all([int(path.read_text()) for path in root.glob("xdg/**/pause.pid")])
            Path(f"/dev/shm/libpod_rootless_lock_{account.uid}").unlink(missing_ok=True)
            subprocess.run(["userdel", "--force", name], check=True, capture_output=True)


@pytest.mark.parametrize("engine", ["podman", pytest.param("docker", marks=pytest.mark.thorough)])
def test_a_job_writes_as_its_account_whichever_user_its_image_has(ada, engine, make_team, make_box):
    socket = ada.env["STOKER_SYSTEM_SOCKET"]
    team = make_team("--system", system_socket=socket)
    box = make_box(home=ada.home.parent / engine, container_engine=engine)
    team.run(box, "worker", f"--server=unix:{socket}", "--run-as-submitter").wait_to_say(
        "Connected"
    )

    for image, inner_uid in {"of-root": 0, "of-app": ada.uid if engine == "podman" else 0}.items():
        flags = ("-G0", "--cpus=1", "--memory=100M", f"--image=localhost/{image}")
        output = ada.home / f"{engine}-{image}"
        _, log = ada.run("/usr/bin/python3", "-m", "stoker", "run", *flags, f"id -u >{output.name}")
        assert (output.read_text(), output.stat().st_uid) == (f"{inner_uid}\n", ada.uid)
    if engine == "podman":
        controllers, _ = ada.run("podman", "info", "--format", "{{.Host.CgroupControllers}}")
        assert ("no memory controller" in log) == ("memory" not in controllers)
