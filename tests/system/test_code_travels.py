"""Snapshots, git, set-ups, environments and results."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.box import reason_code, until
from tests.support.components import git, git_server
from tests.support.terminal import Terminal
from tests.system.test_identity import files_holding


@pytest.fixture
def ada(lab):
    """With an empty folder."""
    shutil.rmtree(lab.ada.work)
    lab.ada.work.mkdir()
    return lab.ada


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_job_gets_its_folder_as_it_was_at_submit_and_an_equal_folder_is_stored_once(lab, ada):
    for name, text in (
        (".gitignore", "*.pt"),
        ("big.pt", ""),
        ("run.sh", "#!/bin/sh\nls; echo first"),
    ):
        (ada.work / name).write_text(text)
    (ada.work / "run.sh").chmod(0o755)
    jobs = [ada.submit("--hold", "./run.sh") for _ in range(2)]
    (ada.work / "run.sh").write_text("edited")
    ada.stoker("release", *jobs)

    first, second = ada.finished(*jobs)
    assert ada.logs(jobs[0]) == "run.sh\nfirst\n"
    assert first["workspace"] == second["workspace"]
    assert not lab.bo.api.get(f"/snapshots/{first['workspace']['digest']}")["stored"]


def test_a_folder_over_the_limit_is_refused_naming_its_largest_files(ada):
    (ada.work / "model.pt").write_bytes(bytes(3 << 20))
    (ada.work / "train.py").touch()
    refusal = ada.stoker("submit", "true", code=2).stderr
    assert "the limit is 2 MiB. The largest files are model.pt (3 MiB)" in refusal
    assert "could never start" in ada.stoker("submit", "-G9", "true", code=2).stderr
    assert "a snapshot" in ada.stoker("submit", "--dry-run", "true").stdout
    assert ada.stoker("run", "--workspace=path", "pwd").stdout == f"{ada.work}\n"


def test_a_terminal_is_shown_a_progress_bar(ada):
    (ada.work / "data").write_bytes(os.urandom(1 << 20))
    terminal = Terminal(ada, "submit", "true")
    terminal.finish()
    assert b"Sending" in terminal.raw


def test_the_environment_stays_behind_unless_asked_for_and_a_venv_gets_a_warning(ada):
    mine = {"MINE": "private", "VIRTUAL_ENV": "/home/ada/venv", "CUDA_VISIBLE_DEVICES": "7"}
    done = ada.stoker("run", "echo ${MINE-unset} $WORKER", env=mine)
    assert (done.stdout, "/home/ada/venv, does not go with" in done.stderr) == ("unset a\n", True)
    for flag in ("--env=MINE", "--copy-env"):
        assert ada.stoker("run", flag, "echo $MINE", env=mine).stdout == "private\n"


def test_on_the_servers_own_machine_a_job_runs_in_place_until_it_could_land_elsewhere(
    make_team, tmp_path
):
    team = make_team(shared_paths=str(tmp_path / "nfs"))
    team.worker("here")
    admin, show = team.admin, "echo $PWD ${MINE-unset}"
    in_place = admin.stoker("run", show, env={"MINE": "private"}).stdout
    assert in_place == f"{admin.work} private\n"
    stays = admin.submit("--hold", "true")

    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'far'")
    team.worker("far", gpus=1, env={"PYTHONPATH": str(tmp_path)})
    folder, mine = admin.stoker("run", show, env={"MINE": "private"}).stdout.split()
    assert ("workspaces" in folder, mine) == (True, "unset")
    admin.stoker("release", stays)
    assert admin.finished(stays)["worker"] == "here"

    (shared := tmp_path / "nfs/project").mkdir(parents=True)
    assert team.user("ada").stoker("run", show, cwd=shared).stdout == f"{shared} unset\n"


@pytest.mark.thorough
def test_a_commit_is_pinned_and_cloned_with_a_login_that_is_written_nowhere(lab, ada, tmp_path):
    password, repository, calls = "pa55 w@rd'$x", tmp_path / "repo", tmp_path / "calls"
    repository.mkdir()
    git(repository, "init", "-qb", "main")

    def commit(text):
        (repository / "version").write_text(text)
        git(repository, "add", ".")
        git(repository, "commit", "-qm", text)
        return git(repository, "rev-parse", "HEAD")

    pinned = commit("one")
    git(repository, "tag", "-am", "first", "v1")
    with git_server(tmp_path, "ada", password) as url:
        source = f"--git={url}/repo"
        assert "secret set GIT_USER" in ada.stoker("submit", source, "true", code=2).stderr
        ada.stoker("secret", "set", "GIT_USER", input="ada")
        ada.stoker("secret", "set", "GIT_PASSWORD", input="not this")
        assert "Authentication failed" in ada.stoker("submit", source, "true", code=2).stderr
        ada.stoker("secret", "set", "GIT_PASSWORD", input=password)
        assert "no branch or tag" in ada.stoker("submit", f"{source}@mian", "true", code=2).stderr

        job = ada.submit("--hold", f"--env=GIT_TRACE={calls}", f"{source}@main", "cat version; env")
        commit("two")
        ada.stoker("release", job)
        assert ada.finished(job)["workspace"]["git_commit"] == pinned
        assert (ada.logs(job)[:3], "***" in ada.logs(job)) == ("one", False)
        for ref, version in (("", "two"), ("@v1", "one"), (f"@{pinned[:8]}", "one")):
            assert ada.stoker("run", source + ref, "cat version").stdout == version
        unknown = lab.bo.finished(lab.bo.submit(f"{source}@{pinned}", "true"))
        assert "store GIT_PASSWORD" in unknown["reason"]["message"]

    until(lambda: not list(lab.a.box.work.parent.glob("home/*/spool/*")))
    assert ("git fetch" in calls.read_text(), "pa55" in calls.read_text()) == (True, False)
    assert files_holding("pa55", lab.admin, lab.a.box) == []


@pytest.mark.thorough
def test_a_set_up_runs_once_for_each_lock_file_and_each_job_runs_its_own_code(ada, tmp_path):
    builds = tmp_path / "builds"
    install = (
        'cp requirements.txt "$(python -c "import site; print(site.getsitepackages()[0])")/dep.py"'
    )
    setup = f"--setup=echo >>{builds}; {install}; mkdir built; touch pkg/ext.so"

    def run(lock, code):
        (ada.work / "requirements.txt").write_text(f"version = {lock}")
        (ada.work / "own.py").write_text(f"import dep; print(dep.version, {code})")
        (ada.work / "pkg").mkdir(exist_ok=True)
        jobs = ada.submit_array(2, setup, "ls pkg/ext.so && mkdir built/mine && python own.py")
        ada.stoker("wait", *jobs)
        return ada.logs(jobs[1]).splitlines()[-1], len(builds.read_text())

    assert [run(1, 1), run(1, 2), run(2, 2)] == [("1 1", 1), ("1 2", 1), ("2 2", 2)]


def test_a_set_up_that_fails_or_hangs_is_the_jobs_own_and_is_not_remembered(ada):
    script = "echo $WORD; [ $WORD = ok ] || { [ $WORD = hang ] && /bin/sleep 600; }"
    setup = (f"--setup={script}", "--env=PATH=/absent")  # With no Python, it starts sooner.
    failed = ada.finished(ada.submit(*setup, "--env=WORD=bad", "true"))
    assert "set-up exited with code 1" in failed["reason"]["message"]
    hung = ada.submit(*setup, "--env=WORD=hang", "true")
    until(lambda: ada.logs(hung).endswith("hang\n"))
    ada.stoker("cancel", hung)
    assert reason_code(ada.finished(hung)) == "cancelled"
    assert ada.stoker("run", *setup, "--env=WORD=ok", "echo ran").stdout == "ok\nran\n"


@pytest.mark.thorough
def test_a_retry_goes_back_to_its_worker_and_finds_its_checkpoint(team):
    team.worker("a", gpus=2)
    ada = team.user("ada")
    job = ada.submit(
        "--retries=1", "echo $STOKER_ATTEMPT >>checkpoint; [ $(wc -l <checkpoint) = 3 ]"
    )
    assert ada.finished(job)["state"] == "failed"
    team.worker("b", gpus=1)  # which any other job would go to, as the fuller
    ada.stoker("retry", job)
    assert (ada.finished(job)["state"], ada.job(job)["worker"]) == ("succeeded", "a")


def test_fetch_brings_what_was_written_from_the_worker_and_what_was_kept_from_the_server(
    team, tmp_path
):
    worker, ada = team.worker("a"), team.user("ada")
    for name in ("same", "changed"):
        (ada.work / name).write_text("old")
    script = "mkdir out; echo model >out/m.pt; echo tmp >scratch; echo new >changed; exit 1"
    job, bare = ada.submit("--keep=out", "--keep=absent", script), ada.submit(script)
    ada.finished(job, bare)
    assert "--keep absent matches no file" in ada.logs(job)

    ada.stoker("fetch", job, "--to", tmp_path / "all")
    assert contents(tmp_path / "all") == {
        "out/m.pt": "model\n",
        "scratch": "tmp\n",
        "changed": "new\n",
    }
    worker.kill()
    until(lambda: team.state_of("a") == "unreachable")
    assert ada.json("fetch", job)["source"] == "server"
    assert contents(ada.work / f"job-{job}") == {"out/m.pt": "model\n"}
    assert "a, which is not connected" in ada.stoker("fetch", bare, code=2).stderr


def test_what_is_over_the_limit_is_not_kept_but_can_be_fetched_from_the_worker(ada):
    job = ada.finished(ada.submit("--keep=big", "head -c 30000000 /dev/urandom >big"))
    assert job["state"] == "succeeded"
    assert "the limit is 1 MiB. The largest files are big" in ada.logs(job["id"])
    ada.stoker("fetch", "--to", ".")
    assert (ada.work / "big").stat().st_size == 30_000_000
    assert "outside the job's folder" in ada.stoker("submit", "--keep=../x", "true", code=2).stderr


def test_an_ephemeral_worker_uploads_what_was_written_and_workspaces_expire(team):
    worker, ada = team.worker("a", "--ephemeral", keep_workspaces="1s"), team.user("ada")
    ada.stoker("run", "echo result >out")
    until(lambda: not list(Path(worker.box.home.root).glob("*/*s/*")), "the worker's files to go")
    assert ada.json("fetch")["source"] == "server"
    assert contents(ada.work / "job-1") == {"out": "result\n"}


def test_the_personal_daemon_takes_the_same_options(box):
    box.stoker("secret", "set", "KEY", input="hush-hush")
    (box.work / "input").write_text("text ")
    flags = ("--workspace=snapshot", "--secret=KEY", "--keep=out")
    assert box.stoker("run", *flags, "cat input; echo $KEY; touch out").stdout == "text ***\n"
    assert not (box.work / "out").exists()
    box.stoker("fetch", "--to", ".")
    assert (box.work / "out").exists()


def test_a_submit_names_what_stays_behind_and_a_dry_run_lists_what_travels(ada):
    (ada.work / "data").mkdir()
    for name, text in {".gitignore": "data/", "data/x": "", "train.py": "pass"}.items():
        (ada.work / name).write_text(text)
    (ada.work / "configs").symlink_to("../common")
    done, dry = ada.stoker("run", "ls"), ada.stoker("submit", "--dry-run", "ls")
    assert done.stdout == "configs\ntrain.py\n"
    for said in (done.stderr, dry.stderr):
        assert ("data/ (ignored by git)" in said, "configs -> ../common" in said) == (True, True)
    listed = dry.stdout.partition("Sends: 3 files, 9 B\n")[2].splitlines()
    assert [line.split()[-1] for line in listed] == [".gitignore", "configs", "train.py"]
    snapshot = json.loads(ada.stoker("submit", "--dry-run", "--json", "ls").stdout)["snapshot"]
    assert (snapshot["files"]["train.py"], snapshot["left_out"]) == (4, {"data/": "git"})


@pytest.mark.thorough
def test_fetched_files_do_not_travel_until_they_are_edited_or_asked_for(ada):
    def sent():
        return ada.stoker("run", "find . -mindepth 1 | sort").stdout.replace("./", "").split()

    (ada.work / "own").touch()
    job = ada.finished(ada.submit("mkdir -p out/empty; touch out/m.pt new; echo x >own"))["id"]
    for flags in ((), ("--to", "runs/first"), ("--to", "."), ("--to", ".")):
        ada.stoker("fetch", job, *flags)
    assert sent() == ["own"]
    assert f"job-{job}/, out/, runs/, new (fetched)" in ada.stoker("run", "true").stderr
    (ada.work / "new").write_text("mine now")
    (ada.work / ".stokerignore").write_text("!runs/first/out/m.pt")
    expected = ".stokerignore new own runs runs/first runs/first/out runs/first/out/m.pt"
    assert sent() == expected.split()


@pytest.mark.thorough
@pytest.mark.parametrize("is_default", [False, True])
def test_on_a_shared_disk_the_environment_goes_along_if_asked_or_so_set(
    make_team, tmp_path, is_default
):
    (shared := tmp_path / "nfs/project").mkdir(parents=True)
    team = make_team(shared_paths=str(shared.parent), copy_env_on_shared_paths=str(is_default))
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'far'")
    team.worker("far", env={"PYTHONPATH": str(tmp_path)})
    mine, show = {"VIRTUAL_ENV": f"{shared}/.venv"}, "echo ${VIRTUAL_ENV-unset}"
    for user in (team.user("ada"), team.admin):
        done = user.stoker("run", show, cwd=shared, env=mine)
        assert done.stdout == (f"{shared}/.venv\n" if is_default else "unset\n")
        assert ("add --copy-env" in done.stderr) != is_default
        assert user.stoker("run", show, env=mine).stdout == "unset\n"


def test_fetch_keeps_a_file_of_the_users_that_it_would_overwrite(ada):
    def fetch(job):
        said = ada.stoker("fetch", job, "--to", ".").stderr
        return said, {path.name: path.read_text().strip() for path in ada.work.iterdir()}

    first, second = (ada.finished(ada.submit(f"echo {n} | tee conf out"))["id"] for n in (1, 2))
    (ada.work / "conf").write_text("edited")
    said, files = fetch(first)
    assert files == {"conf": "1", "out": "1", "conf.mine": "edited"}
    assert ("kept as conf.mine" in said, "into this folder." in said) == (True, True)
    said, files = fetch(second)
    assert (files, "kept" in said) == ({"conf": "2", "out": "2", "conf.mine": "edited"}, False)
    (ada.work / "conf").write_text("again")
    (ada.work / "out").write_text("1\n")
    assert fetch(first)[1] == {
        "conf": "1",
        "out": "1",
        "conf.mine": "edited",
        "conf.mine2": "again",
    }
