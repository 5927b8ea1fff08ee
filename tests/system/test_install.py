"""The package, installed outside the checkout with only its declared dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from stoker.protocol.worker import PATH
from tests.support.box import PATIENCE_S

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def call(*command, **options):
    subprocess.run(command, check=True, **options)


def as_wheel(source, folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    return next(folder.glob("*.whl"))


def as_git_url(source, _):
    call("git", "init", "-q", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", "-c", "user.name=test", "-c", "user.email=test@test", "commit", "-qm.", cwd=source)
    return f"git+file://{source}"


@pytest.mark.parametrize(
    "package", [pytest.param(as_wheel, marks=pytest.mark.thorough), as_git_url]
)
def test_an_installed_copy_runs_a_job(box, tmp_path, package):
    if package is as_git_url and not shutil.which("git"):
        pytest.skip("needs git")
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".git", ".venv", "node_modules", ".*_cache")
    )
    pins = tmp_path / "pins.txt"
    locked = (ROOT / "requirements.lock").read_text().splitlines()
    pins.write_text("\n".join(line.rstrip("\\") for line in locked if line[:1].isalpha()))
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "-q"]
    call(*pip, "--no-compile", "-c", pins, package(source, tmp_path / "dist"))
    shutil.rmtree(source)

    run = box.start([venv / "bin/stoker", "run", "-G", 2, "echo $CUDA_VISIBLE_DEVICES"])
    assert run.communicate()[0] == "0,1\n"
    assert run.returncode == 0


def uv(*arguments):
    command = [Path(sys.executable).with_name("uv"), *arguments, "--quiet"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.thorough
@pytest.mark.parametrize("other", ["vllm", "prefect", "skypilot"])
def test_it_resolves_beside_the_current_release_of(other, tmp_path):
    """That release is pinned, or the resolver would go back to one that fits."""

    def resolve(requirement, *more):
        wanted, resolved = tmp_path / "wanted.in", tmp_path / f"with-{len(more)}.txt"
        wanted.write_text(requirement)
        uv("pip", "compile", wanted, *more, "--python", sys.executable, "-o", resolved)
        return resolved.read_text().splitlines()

    (current,) = (line for line in resolve(other) if line.startswith(f"{other}=="))
    assert current in resolve(current, ROOT / "pyproject.toml")


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    """The `stoker` of an environment with the lowest version of each declared dependency."""
    venv = tmp_path_factory.mktemp("lowest")
    uv("venv", "--python", sys.executable, venv)
    options = ("--python", venv, "--resolution=lowest-direct", "--compile-bytecode")
    uv("pip", "install", *options, "-r", ROOT / "pyproject.toml")
    uv("pip", "install", *options, "--no-deps", as_wheel(ROOT, venv))
    return str(venv / "bin/stoker")


@pytest.mark.thorough
def test_at_the_lowest_versions_the_personal_daemon_runs_a_job(lowest, monkeypatch, box):
    monkeypatch.setattr("tests.support.box.STOKER", lowest)
    assert box.stoker("run", "-G", 2, "echo $CUDA_VISIBLE_DEVICES").stdout == "0,1\n"
    assert "succeeded" in box.stoker("ps", "-a").stdout
    assert [gpu["state"] for gpu in box.json("gpus")] == ["free", "free"]
    assert "stoker_" in box.stoker("metrics").stdout
    assert "submit" in box.stoker("completion", "fish").stdout


@pytest.mark.thorough
def test_at_the_lowest_versions_a_team_runs_a_snapshot_on_a_worker_and_a_pool(
    lowest, monkeypatch, make_team
):
    monkeypatch.setattr("tests.support.box.STOKER", lowest)
    team = make_team()
    team.worker("a")
    ada = team.user("ada")
    (ada.work / "input").write_text("text ")
    ada.stoker("secret", "set", "KEY", input="hush-hush")
    job = ("run", "-G0", "--secret=KEY", "cat input; echo $KEY | tee out")
    assert ada.stoker(*job).stdout == "text ***\n"
    assert ada.json("fetch")["files"] == 1
    assert "42" in ada.stoker("shell", "-G0", input="echo $((6*7))\n").stdout
    entered, data = ada.submit("-G0", "sleep 600"), "x" * (20 << 20)
    assert ada.stoker("enter", entered, "sleep 1; cat", input=data).stdout == data
    ada.stoker("cancel", entered)

    headers = {"Authorization": f"Bearer {team.token('other', 'worker')}"}
    address = f"ws://127.0.0.1:{team.port}{PATH}"
    with connect(address, additional_headers=headers, proxy=None) as link:
        link.send("garbage")
        with pytest.raises(ConnectionClosed):
            link.recv(PATIENCE_S)

    team.admin.stoker("drain", "a")
    team.admin.api.request("POST", "/pools", {"settings": {"name": "p", "provider": "local"}})
    assert ada.stoker(*job).stdout == "text ***\n"
