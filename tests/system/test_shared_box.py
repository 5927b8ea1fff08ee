"""The system service, with real accounts."""

import gzip
import os
import pwd
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.box import PATIENCE_S, STOKER, until
from tests.support.components import need, public_folder
from tests.support.pausing import pausable
from tests.support.rig import Rig

SYSTEM_PYTHON = "/usr/bin/python3"  # The tests' own may be in a home that others cannot enter.
UNITS = Path(__file__).parents[2] / "deploy"


class Account:
    def __init__(self, root, name):
        self.name, self.home = name, root / name
        subprocess.run(["useradd", "--no-log-init", "-mUd", self.home, name], check=True)
        self.home.chmod(0o700)
        self.uid, self.gid = pwd.getpwnam(name)[2:4]
        self._env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "PYTHONPATH": str(root / "packages"),
            "STOKER_SYSTEM_SOCKET": str(root / "run/socket"),
        }

    def stoker(self, *arguments, code=0, **env):
        done = subprocess.run(
            [SYSTEM_PYTHON, "-m", "stoker", *map(str, arguments)],
            user=self.uid,
            group=self.gid,
            extra_groups=[],
            cwd=self.home,
            env=self._env | env,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == code, done.stderr
        return done


@pytest.fixture
def root():
    need(os.geteuid() == 0 and os.path.exists(SYSTEM_PYTHON), "root, and the system's Python")
    with public_folder() as folder:
        for name in ("stoker", "rich", "pathspec"):
            shutil.copytree(Path(import_module(name).__file__).parent, folder / "packages" / name)
        yield folder


@pytest.fixture
def people(root):
    accounts = [Account(root, f"stoker{os.getpid()}{letter}") for letter in "ab"]
    yield accounts
    for account in accounts:
        subprocess.run(["userdel", "--force", account.name], check=True)


@pytest.fixture
def service(root, people, make_team, make_box):
    team = make_team("--system", system_socket=str(root / "run/socket"))
    box = make_box(home=root / "worker")
    box.env["ROOTS_OWN"] = "private"
    team.local = team.run(box, "worker", f"--server=unix:{root}/run/socket", "--run-as-submitter")
    team.local.wait_to_say("Connected")
    return team


@pytest.mark.thorough
def test_a_terminal_an_entered_command_and_an_output_file_are_the_submitters(root, service, people):
    ada, bo = people
    for name in ("websockets", "uvloop"):
        shutil.copytree(Path(import_module(name).__file__).parent, root / "packages" / name)
    job = ada.stoker("submit", "--pty", "-o", "out", "stat -c %U $(tty); sleep 600").stdout.strip()
    until(lambda: (ada.home / "out").exists() and (ada.home / "out").read_text())
    assert ((ada.home / "out").read_text(), (ada.home / "out").owner()) == (
        f"{ada.name}\n",
        ada.name,
    )
    inside = "id -un >/dev/stdout; pwd; grep CapEff /proc/self/status"
    assert ada.stoker("enter", job, inside).stdout.split() == [
        ada.name,
        str(ada.home),
        "CapEff:",
        "0" * 16,
    ]
    assert service.admin.stoker("enter", job, "id -un").stdout == f"{ada.name}\n"
    assert f"is {ada.name}'s" in bo.stoker("enter", job, "true", code=2).stderr
    assert (
        "cannot be written"
        in bo.stoker("run", "-G0", "-o", ada.home / "out", "true", code=1).stderr
    )


@pytest.mark.thorough
def test_the_drivers_calls_for_a_pause_are_made_as_the_submitter(
    root, people, make_team, make_box, nvml_library
):
    team, ada = make_team("--system", system_socket=str(root / "run/socket")), people[0]
    box = pausable(make_box(home=root / "worker", rig=Rig(root / "rig").create(nvml_library, 1)))
    subprocess.run(["chmod", "-R", "a+rwX", box.rig.root], check=True)
    team.run(box, "worker", f"--server=unix:{root}/run/socket", "--run-as-submitter").wait_to_say(
        "Connected"
    )
    trainer = [SYSTEM_PYTHON, box.rig.root / "rig.py", box.rig.root, "--mib=100", "--seconds=600"]
    ada.stoker("submit", *trainer)
    until(box.rig.holders)
    until(lambda: team.admin.job(1)["load"]["vram_bytes"])
    ada.stoker("pause")
    assert [lock.owner() for lock in (box.rig.root / "locked").iterdir()] == [ada.name]
    ada.stoker("resume")
    assert len(box.rig.holders()) == 1


def test_a_job_runs_in_place_as_its_submitter_whom_the_socket_names(service, people):
    ada, bo = people
    script = "touch out; echo $(id -un) $(id -Gn) $MINE; grep -E '^(Uid|CapEff)' /proc/self/status"
    done = ada.stoker("run", script, MINE="mine", USER=bo.name, LOGNAME=bo.name)
    assert done.stdout.split() == [
        ada.name,
        ada.name,
        "mine",
        "Uid:",
        *[str(ada.uid)] * 4,
        "CapEff:",
        "0" * 16,
    ]
    assert (ada.home / "out").stat().st_uid == ada.uid

    job = ada.stoker("submit", "sleep", 600).stdout.strip()
    for command in ("cancel", "logs"):
        assert f"is {ada.name}'s" in bo.stoker(command, job, USER=ada.name, code=2).stderr
    assert "only for admin" in bo.stoker("token", "create", "x", "--admin", code=2).stderr
    assert "never as root" in service.admin.stoker("submit", "true", code=2).stderr

    service.admin.reach(int(job), "running")
    service.local.kill()
    service.restart()
    service.local.start()
    ada.stoker("cancel", job)
    assert service.admin.finished(int(job))["signal"] == 15


def test_privileges_drop_before_any_path_of_the_users_is_touched(service, people):
    ada, bo = people
    (bo.home / "open").mkdir(0o777)
    (bo.home / "open/diary").write_text("bo's own")
    remote = service.user(ada.name)
    body = {"command": ["cat", "diary"], "workspace": {"path": str(bo.home / "open")}}
    job = remote.finished(*remote.api.request("POST", "/jobs", body)["ids"])
    assert "cannot be entered (Permission denied)" in job["reason"]["message"]

    script = f"ln -s {bo.home}/open link; echo ${{ROOTS_OWN-unset}} $HOME >out; ls ../.. ../../.."
    job = remote.finished(remote.submit("--keep=link/diary", script))
    assert remote.logs(job["id"]).count("Permission denied") == 2
    remote.stoker("fetch", "--to", ".")
    assert (remote.work / "out").read_text() == f"unset {ada.home}\n"
    assert (remote.work / "link").is_symlink()
    assert not [
        path
        for path in Path(service.admin.home.root, "kept").iterdir()
        if b"diary" in gzip.decompress(path.read_bytes())
    ]

    hook = ada.home / "sitecustomize.py"
    hook.write_text(f"open('{ada.home}/ran-as', 'w')")
    ada.stoker("run", f"--env=PYTHONPATH={ada.home}", "true")
    assert not (ada.home / "ran-as").exists()

    stranger = service.user("stranger")
    assert "no account named stranger" in stranger.stoker("run", "true", code=1).stderr


def test_a_script_and_its_metrics_are_the_submitters_and_lead_root_to_no_other_file(
    root, service, people
):
    ada, secret = people[0], root / "roots-own"
    secret.write_text('{"secret": 1}\n')
    secret.chmod(0o600)
    script = """srun id -un; echo '{"loss": 1}' >>$STOKER_METRICS"""
    ada.stoker("sbatch", "--wait", "--wrap", script)
    assert (ada.home / "slurm-1.out").read_text() == f"{ada.name}\n"
    ada.stoker("run", "-G0", f"ln -sf {secret} $STOKER_METRICS")
    assert [row["metrics"] for row in service.admin.json("results", "1-2")] == [{"loss": 1}, {}]


def test_a_service_that_is_down_is_an_error(service, people):
    service.server.kill()
    assert "systemctl start" in people[0].stoker("ps", code=1).stderr
    assert not (people[0].home / ".local").exists()


def test_the_units_are_valid_and_leave_jobs_alone_at_a_restart(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    for unit in UNITS.glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/local/bin/stoker", STOKER))
    checked = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert (checked.returncode, "stoker-" in checked.stderr) == (0, False), checked.stderr
    assert "\nKillMode=process\n" in (UNITS / "stoker-worker.service").read_text()
