"""`worker add` and `worker remove`, against a real sshd and a real second account."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import stoker
from stoker.client.addresses import Address
from stoker.client.team import TeamConnection
from stoker.errors import Forbidden, Unauthorised
from stoker.pidlock import holder
from tests.support.box import Gate, kill_all, until
from tests.support.components import need
from tests.support.sshd import SshHost, make_key


@pytest.fixture
def far(nvml_library):
    with SshHost(nvml_library) as host:
        host.gate = Gate(host.folder / "open/gate")
        yield host


@pytest.fixture
def team(far, make_team):
    """It is closed before the host is."""
    return make_team(env={"PIP_NO_INDEX": "1"})


@pytest.fixture
def admin(team):
    return team.admin


def add(box, far, *flags, target="gpu2", **options):
    return box.stoker("worker", "add", target, "--ssh-config", far.config, *flags, **options)


def worker_of(box, name="gpu2"):
    return next((w for w in box.api.get("/workers", fresh=False) if w["name"] == name), None)


def start_job(box, far, *flags):
    job = box.submit(*flags, f"echo before; {far.gate.shell}; echo after")
    until(lambda: box.logs(job))
    return job


def finish_job(box, far, job):
    far.gate.open()
    done = box.finished(job)
    assert (done["state"], done["attempts"], box.logs(job)) == ("succeeded", 1, "before\nafter\n")


def test_a_personal_daemon_adds_a_host_runs_there_and_leaves_nothing(far, make_box):
    box = make_box(gpus=None, home=far.folder / ("deep" * 30))
    (far.home / ".bashrc").write_text("printf 'Welcome, with no new line'")
    before = far.files()
    said = add(box, far, "--label", "room=4", "--cpus", 3)
    assert "Added the worker gpu2, with 2 x NVIDIA A100" in said.stdout
    assert "takes a snapshot" in said.stderr
    assert {"ssh": "gpu2", "cpus": 3, "labels": {"room": "4"}}.items() <= worker_of(box).items()
    listening = [c for p in far.processes() for c in p.net_connections() if c.status == "LISTEN"]
    assert listening == []

    (box.work / "train.sh").write_text("id -un; echo $CUDA_VISIBLE_DEVICES $OWN; mkdir -m500 out")
    ran = box.stoker("run", "-G2", "sh", "train.sh", env={"OWN": "private"})
    assert ran.stdout.split()[0] == far.account
    assert (ran.stdout.count(","), "private" in ran.stdout) == (1, False)
    [own] = (one["name"] for one in box.json("workers") if not one["ssh"])
    assert box.stoker("run", "-G0", "--worker", own, "pwd").stdout == f"{box.work}\n"

    job = start_job(box, far, "-G1")
    assert " gpu2:gpu" in box.stoker("ps").stdout
    assert box.stoker("enter", job, "id -un").stdout == f"{far.account}\n"
    removing = box.spawn("worker", "remove", "gpu2", stdin=subprocess.DEVNULL)
    assert f"after job {job}" in removing.stderr.readline()
    finish_job(box, far, job)
    assert (removing.wait(), worker_of(box), box.api.get("/tokens")) == (0, None, [])
    until(lambda: not far.processes())
    assert far.files() == before


def test_jobs_outlive_a_cut_a_dead_ssh_a_dead_worker_and_a_restart(far, team, admin):
    add(admin, far, "--name=gpu2", target="behind")
    job = start_job(admin, far)

    def comes_back(break_it):
        before = team.server.said().count("gpu2 has connected")
        break_it()
        until(lambda: team.server.said().count("gpu2 has connected") > before)

    def own_ssh():
        return psutil.Process(team.server.child.pid).children(recursive=True)

    comes_back(lambda: (far.network.cut(), far.network.mend()))
    comes_back(lambda: kill_all([process.pid for process in own_ssh()]))
    comes_back(lambda: kill_all([process.pid for process in far.processes("daemon lodger")]))
    last = own_ssh()
    comes_back(team.restart)
    until(lambda: not any(one.is_running() and one.status() != "zombie" for one in last))
    finish_job(admin, far, job)


@pytest.mark.thorough
def test_a_job_outlives_a_laptop_that_sleeps_and_wakes_on_another_network(far, make_box):
    box = make_box(gpus=None, lost_after="10s")
    add(box, far)
    job = start_job(box, far, "-G1", "--on-lost=requeue")
    [stale] = far.processes("sshd")
    server = psutil.Process(holder(box.home.server_lock))
    far.network.cut()
    laptop = [server, *server.children(recursive=True)]
    for process in laptop:
        process.suspend()
    log = next(far.home.rglob("daemon.log"))
    until(lambda: "Jobs carry on" in log.read_text(), "the worker to notice the silence")
    for process in laptop:
        process.send_signal(signal.SIGKILL if process.name() == "ssh" else signal.SIGCONT)
    until(lambda: worker_of(box)["problem"])
    far.network.reroute()
    finish_job(box, far, job)
    until(lambda: not stale.is_running())


def test_a_rebooted_host_gets_its_worker_back_and_says_meanwhile_why_it_is_away(far, admin):
    add(admin, far)
    far.cut_power()
    until(lambda: "gpu2: ssh failed" in admin.stoker("workers").stdout)
    far.boot()
    assert admin.stoker("run", "echo", "back").stdout == "back\n"
    assert worker_of(admin)["problem"] is None


def test_an_upgraded_server_upgrades_its_worker_under_a_running_job(far, team, admin):
    add(admin, far)
    job = start_job(admin, far)
    newer = far.folder / "newer/stoker"
    shutil.copytree(Path(stoker.__file__).parent, newer)
    admin.env["PYTHONPATH"] = str(newer.parent)
    with (newer / "daemon/lodger.py").open("a") as source:
        source.write("print('the newer build', flush=True)\n")
    team.restart()
    until(lambda: worker_of(admin)["state"] == "online")
    assert "the newer build" in next(far.home.rglob("daemon.log")).read_text()
    builds = next(far.home.rglob("builds"))
    assert len(os.listdir(builds)) == 2
    finish_job(admin, far, job)
    until(lambda: len(os.listdir(builds)) == 1)
    admin.stoker("run", "true")


def test_adding_again_changes_its_flags_and_a_bad_change_is_undone(far, admin):
    add(admin, far)
    job = start_job(admin, far)
    [first] = far.processes("daemon lodger")
    assert "Updated" in add(admin, far).stdout
    assert far.processes("daemon lodger") == [first]
    mounting = "run", "--mount", f"{far.folder}/open:data", "ls", "-d", "data"
    assert "mount_paths" in admin.stoker(*mounting, code=2).stderr
    folder = next(far.home.rglob("grant.json")).parent
    (folder / "config.toml").write_text(f'mount_paths = ["{far.folder}"]')
    add(admin, far)
    assert admin.stoker(*mounting).stdout == "data\n"
    add(admin, far, "--cpus", 5)
    said = add(admin, far, "--devices", 7, code=2).stderr
    assert ("was not changed" in said, "7" in said) == (True, True)
    assert (worker_of(admin)["cpus"], worker_of(admin)["state"]) == (5, "online")
    assert "is at gpu2 already" in add(admin, far, "--name=gpu2", target="gpu3", code=2).stderr
    assert "worker remove" in admin.stoker("forget", "gpu2", code=2).stderr

    admin.stoker("token", "revoke", "gpu2")
    until(lambda: "token" in (worker_of(admin)["problem"] or ""))
    add(admin, far)
    removing = admin.spawn("worker", "remove", "gpu2", "--yes")
    removing.stderr.readline()
    admin.stoker("undrain", "gpu2")
    assert (removing.wait(), "so it stays" in removing.stderr.read()) == (1, True)
    finish_job(admin, far, job)
    admin.stoker("run", "true")


def test_a_tunnel_admits_only_its_own_workers_token(far, team, admin):
    add(admin, far)
    add(admin, far, "--home", "~/" + "long" * 25, target="gpu3")
    socket = next(far.home.glob(".local/**/run/socket"))
    own = next(far.home.glob(".local/**/grant.json")).read_text().split('"token": "')[1][:71]
    others = next(far.home.glob("long*/*/grant.json")).read_text().split('"token": "')[1][:71]

    def ask(token):
        return TeamConnection([Address(f"unix:{socket}")], token).get("/me")

    assert ask(own)["role"] == "worker"
    with pytest.raises(Unauthorised):
        ask(None)
    for token in (others, team.token("root", "admin"), team.token("gpu2", "user")):
        with pytest.raises(Forbidden, match="only its own"):
            ask(token)
    posing = admin.stoker(
        "worker", "--server", team.url, "--name=x", env={"STOKER_TOKEN": own}, code=2
    )
    assert "own token and name" in posing.stderr


def test_each_failure_is_named_with_its_fix_and_leaves_nothing(far, admin):
    before = far.files()

    def refusal(*flags, **options):
        said = add(admin, far, *flags, code=2, **options).stderr
        assert (admin.json("workers"), admin.json("token", "list")) == ([], [])
        assert far.files() == before
        return said

    assert "is not [USER@]HOST" in refusal(target="gpu2:22")
    assert "has no file" in refusal("--ssh-config=missing")
    assert "/no/python: not found), and a worker needs" in refusal("--python=/no/python")
    assert "needs a login as root" in refusal("--run-as-submitter")
    assert "Permission denied. Name another with --home" in refusal(f"--home={far.folder}/shut")
    assert "neither a known host nor an interface" in refusal("--address=no..where")
    assert f"ssh-copy-id -F {far.config} stranger@gpu2" in refusal(target="stranger@gpu2")
    assert "Its login ended early" in refusal(target="nobody@gpu2")
    far.boot("AllowStreamLocalForwarding=no")
    assert "AllowStreamLocalForwarding" in refusal()
    (far.folder / "known").write_text(f"far {make_key(far.folder / 'another')}")
    assert "host key has changed" in refusal()
    (far.folder / "known").write_text("")
    assert f"accept it once, on the server: ssh -F {far.config} gpu2" in refusal()
    far.cut_power()
    assert "ssh failed" in refusal()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("environment", "words"),
    [("python3.10", "has Python 3.10."), ("torch", "No matching distribution")],
)
def test_a_python_that_is_too_old_or_has_no_index_is_named(far, admin, environment, words):
    python = Path(sys.prefix, environment, "bin/python")
    need(python.exists(), f".venv/{environment}, from `make test-all`")
    flags = "--python", python.resolve(), "--home", far.folder / "open"
    assert words in add(admin, far, *flags, target="root@gpu2", code=2).stderr
    assert os.listdir(far.folder / "open") == []


@pytest.mark.thorough
def test_a_restored_copy_takes_no_worker_from_its_original_and_ends_none_of_its_jobs(far, make_box):
    original, copy = make_box(gpus=None), make_box(gpus=None)
    add(original, far)
    original.stoker("backup", far.folder / "backup")
    job = start_job(original, far, "-G1")
    copy.stoker("restore", far.folder / "backup")
    until(lambda: "Another server keeps this worker" in copy.stoker("workers").stdout)
    copy.stoker("daemon", "stop")
    original.stoker("daemon", "stop")
    assert f"still runs job {job}" in copy.stoker("worker", "remove", "gpu2", code=1).stderr
    copy.stoker("forget", "gpu2")
    original.stoker("daemon", "start")
    finish_job(original, far, job)


def test_a_key_in_the_agent_of_whoever_adds_it_is_used(far, admin):
    agent = {"SSH_AUTH_SOCK": str(far.folder / "agent")}
    admin.start(["ssh-agent", "-Da", agent["SSH_AUTH_SOCK"]]).stdout.readline()
    assert admin.start(["ssh-add", far.folder / "key"], env=agent).wait() == 0
    (far.folder / "key").unlink()
    assert "ssh-add" in add(admin, far, code=2).stderr
    add(admin, far, env=agent)


def test_as_root_it_can_run_jobs_as_their_submitters(far, team, admin):
    add(admin, far, "--run-as-submitter", "--home", far.folder / "roots", target="root@gpu2")
    assert team.user(far.account).stoker("run", "id", "-un").stdout == f"{far.account}\n"
    admin.stoker("worker", "remove", "gpu2", "--yes")
    assert os.listdir(far.folder / "roots") == []


@pytest.mark.thorough
def test_a_host_that_is_gone_for_good_can_be_forgotten(far, team, admin):
    add(admin, far)
    team.worker("plain")
    assert "not added over SSH" in admin.stoker("worker", "remove", "plain", code=2).stderr
    far.cut_power()
    assert "stoker forget gpu2" in admin.stoker("worker", "remove", "gpu2", "--yes", code=1).stderr
    assert "stay on gpu2" in admin.stoker("forget", "gpu2").stderr
    team.restart()
    assert [token["name"] for token in admin.json("token", "list")] == ["plain"]
    assert worker_of(admin) is None
