"""What is read from a set-up's command: where it fails, whether it is conda's, and its inputs."""

import subprocess
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.staging.setup_inputs import Inputs
from stoker.staging.setup_script import script_for, uses_conda
from tests.unit.staging.test_code_upload import fill


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pip install mamba-ssm", False),
        ("pip install anaconda-client conda-pack # not conda", False),
        ("echo 'a; conda install x'; pip install -r conda/requirements.txt", False),
        ("command -v conda || pip install x", False),
        ("cat <<EOF >notes\nconda install x\nEOF\npip install x", False),
        ("conda env create -p $STOKER_ENV", True),
        ("cd env && CONDA_SUBDIR=x nice -n 5 /opt/bin/micromamba create -p $STOKER_ENV", True),
        ('if true; then "$CONDA_EXE" create -p $STOKER_ENV; fi', True),
        ("bash -lc 'mamba create -p $STOKER_ENV'", True),
        ('eval "$(conda shell.bash hook)"', True),
        ("source ~/miniconda3/bin/activate lab", True),
    ],
)
def test_conda_is_known_by_the_program_that_is_run(command, expected):
    assert uses_conda(command, []) == expected


def test_a_script_gets_condas_empty_place_only_if_it_knows_of_it():
    assert uses_conda("bash env.sh", ["conda create -p $STOKER_ENV"])
    assert not uses_conda("bash env.sh", ["conda install cuda; pip install x"])


def run(shell, command, folder):
    """With no Python on PATH, so that no environment is made."""
    (folder / "bin").mkdir()
    for name in ("cat", "tee", "yes", "head", "sh"):
        (folder / "bin" / name).symlink_to(f"/bin/{name}")
    script, variables = script_for(command, "env", False), {"PATH": f"{folder}/bin"}
    done = subprocess.run([shell, "-c", script], cwd=folder, env=variables, capture_output=True)
    return done.returncode, done.stdout.decode().split()


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
@pytest.mark.parametrize(
    "line",
    [
        "false",
        "absent-program",
        "false && true # and why",
        "true &&\n  false &&\n  true",
        "(false; true)",
        "for n in 1 2; do [ $n = 2 ]; done",
        "if true; then false && true; fi",
        "false && cat <<EOF\nEOF",
        "x=$(false)",
        "f() { return 3; }; f",
    ],
)
def test_a_line_that_fails_ends_the_set_up(shell, line, tmp_path):
    code, said = run(shell, f"echo first\n{line}\necho last", tmp_path)
    assert (code != 0, said) == (True, ["first"])


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("false || true", ""),
        ("false && true || echo else", "else"),
        ("[ -e absent ] && echo there", ""),
        ("command -v absent >/dev/null && echo there", ""),
        ("{ false && true; echo on; } || true", "on"),
        ("if false && true; then echo a; else echo b; fi", "b"),
        ("true && case x in\nx|y) true && echo x;;\nesac", "x"),
        ("true && {\necho in\n}", "in"),
        ("true && for n in 1\ndo echo $n; done", "1"),
        ("cat <<'EOF'\na && b; c\nEOF", "a && b; c"),
        ("true && echo 'a && b; c' \\\n $((1 && 2))", "a && b; c 1"),
        ("yes | sh -c 'head -1'", "y"),
        ("false; echo $?", "1"),
        ("set +e; false", ""),
        ("set -u; echo a | tee log", "a"),
        ("! true", ""),
    ],
)
def test_a_failure_that_is_expected_does_not(shell, line, said, tmp_path):
    assert run(shell, f"{line}\necho last", tmp_path) == (0, [*said.split(), "last"])


def test_bash_sees_a_failure_before_tee_and_spares_what_is_sourced(tmp_path):
    fill(tmp_path, "activate", text="false\nconda() { false; echo $1; }")
    command = "source activate\nconda on\nsh -c 'exit 4' | tee log\necho last"
    assert run("/bin/bash", command, tmp_path) == (4, ["on"])


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
def test_a_real_environment_can_be_activated_and_left(shell, tmp_path):
    venv.create(tmp_path / "own")
    command = ". own/bin/activate\ncommand -v python\ndeactivate\necho last"
    assert run(shell, command, tmp_path) == (0, [f"{tmp_path}/own/bin/python", "last"])


@given(st.text("ab ;&|<>()$`'\"\\#{}*/.~=-\n\t", max_size=40))
def test_any_text_can_be_read_as_a_set_up(tmp_path_factory, command):
    folder = tmp_path_factory.getbasetemp() / "empty"
    folder.mkdir(exist_ok=True)
    assert not uses_conda(command, Inputs(command, str(folder), True).scripts)
    assert script_for(command, "env", False).replace("; stoker_check $?", "").endswith(command)


MAKEFILE = """include tools/vars.mk
train: ; python train.py
env: .stamp
.stamp: deps/a.txt
\t@pip install -r $(MORE)
\ttouch .stamp
"""
PACKAGE = {"lib/pyproject.toml": "", "lib/pkg/m.py": "", "lib/op.cu": "", "lib/build/m.py": "-"}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("command", "files"),
    [
        (
            "pip install -r deps/a.txt | tee log",
            {
                "deps/a.txt": "-r b.txt # or train.py\n-c../pins.txt",
                "deps/b.txt": "--requirement a.txt\nwheels/x.whl\nlog",
                "pins.txt": "",
                "wheels/x.whl": "",
            },
        ),
        (
            "bash 'my setup.sh'",
            {
                "my setup.sh": '. "$(dirname "$0")/tools/lib.sh"\necho run train.py >>log',
                "tools/lib.sh": "cd deps\npip install -r a.txt; cp ${HERE}/patches/*.diff .",
                "deps/a.txt": "",
                "patches/one.diff": "",
            },
        ),
        (
            "make env",
            {
                "Makefile": MAKEFILE,
                "tools/vars.mk": "MORE := deps/b.txt",
                "deps/a.txt": "",
                "deps/b.txt": "",
                ".stamp": "-",
            },
        ),
        ("make -C ext", {"ext/Makefile": "op.so:\n\tcc $^", "ext/op.c": "", "ext/op.so": "-"}),
        ("pip install ./lib", PACKAGE),
        ("cd lib && pip install '.[dev]'", PACKAGE),
        ("uv sync", {"pyproject.toml": 'lib = { path = "lib" }', **PACKAGE}),
        ("conda env create", {"environment.yml": "- pip:\n  - -r deps/a.txt", "deps/a.txt": ""}),
        (
            "python -m tools.get",
            {"tools/get.py": "import util\nopen('urls.csv'); open('./log', 'w')", "util.py": ""}
            | {"urls.csv": ""},
        ),
        (". .venv/bin/activate", {".venv/pyvenv.cfg": "-", ".venv/bin/activate": "-"}),
    ],
)
def test_the_inputs_are_what_it_reads_and_not_the_jobs_code_or_its_own_output(
    tmp_path, command, files, in_place
):
    for name, text in {"train.py": "", "log": "", **files}.items():
        fill(tmp_path, name, text=text)
    expected = sorted(name for name, text in files.items() if text != "-")
    assert Inputs(command, str(tmp_path), in_place).paths == expected


@pytest.mark.parametrize(
    ("command", "in_place", "is_copied"),
    [("-e .", True, False), (".", True, True), ("-e .", False, False), (".", False, False)],
)
def test_a_projects_own_code_counts_only_where_the_job_would_import_a_copy(
    tmp_path, command, in_place, is_copied
):
    fill(tmp_path, "train.py", "README.md", "data/x", "pkg/__init__.py", "csrc/op.cu")
    fill(tmp_path, "pyproject.toml", text='readme = "README.md"\nexclude = ["data"]')
    found = Inputs(f"pip install {command}", str(tmp_path), in_place).paths
    assert found == ["csrc/op.cu", *["pkg/__init__.py"] * is_copied, "pyproject.toml"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_an_include_is_followed_however_its_file_was_saved(tmp_path, encoding):
    fill(tmp_path, "base.txt")
    (tmp_path / "requirements.txt").write_bytes("-r base.txt\r\n# café\r\n".encode(encoding))
    assert "base.txt" in Inputs("true", str(tmp_path), True).paths


def test_the_variables_are_those_that_it_names_but_for_secrets_and_each_jobs_own(tmp_path):
    fill(tmp_path, "a.sh", text='echo "${B:-1}" $PWD $CUDA_VISIBLE_DEVICES; python b.py; make')
    fill(tmp_path, "b.py", text="os.environ.get('C'), os.getenv('TOKEN')")
    fill(tmp_path, "Makefile", text="all: ; cc $(D)")
    fill(tmp_path, "requirements.txt", text="torch==${E}")
    inputs = Inputs("sh a.sh $A $UNSET $STOKER_ATTEMPT $STOKER_SWEEP_X", str(tmp_path), True)
    counted = dict.fromkeys([*"ABCDE", "STOKER_SWEEP_X"], "1")
    others = dict.fromkeys(["F", "PWD", "CUDA_VISIBLE_DEVICES", "STOKER_ATTEMPT"], "1")
    assert inputs.variables(counted | others | {"TOKEN": "hush"}, ["hush"]) == counted
