"""Set-ups, with the real pip and packages that need no index."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.box import until

SHOW = "python -c 'import mamba_ssm as m; print(m.__file__)'"
INSTALL = "pip install -q --no-index --find-links . mamba-ssm"


@pytest.fixture
def box(shared_box, tmp_path):
    """In a new folder that holds a wheel, with Stoker's own environment active."""
    own, earlier = Path(sys.executable).parent, (shared_box.work, shared_box.env)
    shared_box.work = tmp_path
    shared_box.env = shared_box.env | {"PATH": f"{own}:/usr/bin:/bin"}
    with zipfile.ZipFile(tmp_path / "mamba_ssm-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mamba_ssm.py", "")
        wheel.writestr("mamba_ssm-1.dist-info/RECORD", "")
        wheel.writestr("mamba_ssm-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        metadata = "Metadata-Version: 2.1\nName: mamba-ssm\nVersion: 1"
        wheel.writestr("mamba_ssm-1.dist-info/METADATA", metadata)
    yield shared_box
    shared_box.work, shared_box.env = earlier
    assert not list(Path(sys.prefix).glob("lib/*/site-packages/mamba_ssm*"))


def program(box, name, script):
    """Returns variables with it first on PATH."""
    (path := box.work / "bin" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{box.env['PATH']}"}


def quick_python(box):
    """One with no ensurepip, as Debian's is, whose environments take no time to make."""
    lacks = 'case "$*" in *--without-pip*) ;; *"-m venv"*) exit 1;; esac'
    return program(box, "python3", f'{lacks}\nexec {sys.executable} "$@"')


@pytest.mark.thorough
def test_pip_installs_into_a_new_environment_whatever_the_folder_and_variables_hold(box):
    (box.work / "tokenize.py").write_text("raise SystemExit('mine')")
    (box.work / "own.py").touch()
    job = f"pip --version && mkdir sub && cd sub && python -c 'import own' && {SHOW}"
    variables = {"PIP_USER": "1", "PIP_TARGET": str(box.work / "elsewhere")}
    done = box.stoker("run", "--workspace=snapshot", "--setup", INSTALL, job, env=variables)
    assert done.stdout.count(f"{box.home.root}/environments/") == 2


def test_without_ensurepip_the_machines_pip_installs_into_the_new_environment(box):
    done = box.stoker("run", "--setup", INSTALL, SHOW, env=quick_python(box))
    assert done.stdout.startswith(f"{box.home.root}/environments/")


def test_with_conda_its_place_is_empty_and_a_pip_that_it_lacks_is_not_stokers(box):
    variables = quick_python(box) | program(box, "conda", 'mkdir "$3"')
    setup = f"conda create -p $STOKER_ENV && {INSTALL}"
    done = box.stoker("run", "--setup", setup, SHOW, env=variables)
    assert done.stdout.startswith(f"{box.home.root}/environments/")
    plain = box.stoker("run", "--setup=conda create -p $STOKER_ENV", "type python", env=variables)
    assert "/environments/" not in plain.stdout


def test_a_python_that_cannot_make_an_environment_fails_it_but_no_python_does_not(box):
    broken = program(box, "python3", "echo the disk is full >&2; exit 1")
    done = box.stoker("run", "--setup=touch ran", "true", env=broken, code=1)
    assert "the disk is full" in done.stderr
    assert "its set-up could not make a virtual environment" in done.stderr
    assert not (box.work / "ran").exists()
    box.stoker("run", "--setup=: >ran", "--env=PATH=/absent", "/bin/ls", "ran")


def test_a_failing_first_line_is_not_remembered_and_an_included_file_is_watched(box):
    def run(code=0):
        done = box.stoker("run", f"--setup={setup}", "true", code=code, env=variables)
        return done.stdout.split()

    setup, variables = "sh install.sh\necho built", quick_python(box)
    (box.work / "install.sh").write_text(". ./base.sh; [ $STOKER_JOB_ID != $BAD ]")
    (box.work / "base.sh").write_text("BAD=${BAD:-0}")
    variables["BAD"] = str(box.submit("true") + 1)
    assert [run(code=1), run(), run()] == [[], ["built"], []]
    (box.work / "base.sh").write_text("BAD=0")
    assert run() == ["built"]


def test_a_rebuild_happens_once_for_an_array_and_spares_a_running_job(box):
    variables, gate = quick_python(box), box.gate()
    setup = "--setup=echo >>builds; wc -l <builds >$STOKER_ENV/number"
    show = "cat $STOKER_ENV/number"
    running = box.submit(setup, f"{show}; {gate.shell}; {show}", env=variables)
    until(lambda: box.logs(running).endswith("1\n"))
    flags = ("-G0", "--array=1-3", "--rebuild", setup, show)
    array = json.loads(box.stoker("submit", "--json", *flags, env=variables).stdout)["ids"]
    box.finished(*array)
    box.stoker("run", "--rebuild", setup, "true", env=variables | {"PATH": "/absent"}, code=1)
    gate.open()
    box.finished(running)
    assert [box.logs(job).split()[-1] for job in (running, *array)] == ["1", "2", "2", "2"]
    assert box.stoker("run", setup, show, env=variables).stdout == "2\n"
    assert "Add --setup" in box.stoker("submit", "--rebuild", "true", code=2).stderr


def test_a_package_of_the_system_that_the_jobs_python_lacks_is_installed_beside_conda(box):
    """The user's own packages stand in for the system's: a virtual environment sees neither."""
    variables = quick_python(box) | {"PYTHONUSERBASE": str(box.work / "user")}
    packages = box.work / "user/lib/python{}.{}/site-packages".format(*sys.version_info)
    zipfile.ZipFile(next(box.work.glob("*.whl"))).extractall(packages)
    setup = f"if command -v micromamba-absent; then conda env create; else {INSTALL}; fi"
    done = box.stoker("run", "--setup", setup, f"$STOKER_ENV/bin/{SHOW} && {SHOW}", env=variables)
    assert done.stdout.count(f"{box.home.root}/environments/") == 2


def test_a_variable_that_it_names_calls_for_another_build(box):
    def run(*values):
        flags = (f"--env={value}" for value in values)
        return box.stoker("run", setup, *flags, "cat $STOKER_ENV/cu", env=variables).stdout.split()

    setup = "--setup=echo $CU >$STOKER_ENV/cu; echo built; : $STOKER_JOB_ID $MASTER_PORT"
    variables = quick_python(box)
    assert [run("CU=118"), run("CU=121")] == [["built", "118"], ["built", "121"]]
    assert run("CU=118", "OTHER=1") == ["118"]


def test_its_edits_reach_each_job_once_and_a_different_copy_is_built_for(box):
    def run(text):
        (box.work / "conf").write_text(f"{text}\n")
        return box.stoker("run", *flags, "cat conf; ./tool; ls old", env=variables, code=2).stdout

    flags = ("--workspace=snapshot", "--setup=echo b >>conf; chmod +x tool; rm -r old; echo built")
    variables = quick_python(box)
    (box.work / "tool").write_text("echo ran")
    (box.work / "old").mkdir()
    said = [" ".join(run(text).split()) for text in "aazza"]
    assert said == ["built a b ran", "a b ran", "built z b ran", "z b ran", "a b ran"]
    job = box.submit(*flags, "--retries=1", "cat conf; [ $STOKER_ATTEMPT = 2 ]", env=variables)
    assert box.finished(job)["attempts"] == 2
    assert box.logs(job).split()[-2:] == ["a", "b"]
    assert "built" not in box.logs(job)
