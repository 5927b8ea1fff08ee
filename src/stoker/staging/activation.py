"""What a set-up adds to a job's variables."""

import glob
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# Python runs this line as it starts, when the environment's packages are last on its path.
_CODE_FINDER = (
    "import os, sys; sys.path[-1:-1] = filter(None, os.getenv('STOKER_CODE', '').split(':'))"
)


@dataclass(frozen=True, slots=True)
class Activation:
    variables: dict[str, str] = field(default_factory=dict)
    programs: tuple[str, ...] = ()  # folders that go first on PATH
    folders: tuple[str, ...] = ()  # that a container must be shown

    def apply(self, environment: dict[str, str]) -> dict[str, str]:
        if not self.programs:
            return environment
        path = ":".join([*self.programs, environment.get("PATH", os.defpath)])
        return environment | self.variables | {"PATH": path}


def activation_of(root: str, code: str | None, environment: Mapping[str, str]) -> Activation:
    """For the build in `root`. `code` is the job's folder, if the set-up ran in another."""
    env, own_venv, spare = f"{root}/env", f"{root}/source/.venv", f"{root}/spare"
    active = own_venv if code and os.path.isdir(own_venv) else env
    variables = {"STOKER_ENV": env, "VIRTUAL_ENV": active, "UV_PROJECT_ENVIRONMENT": active}
    programs = [f"{active}/bin"]
    if os.path.isdir(spare):
        programs.append(f"{spare}/bin")
        variables["CONDA_AUTO_STACK"] = "99"  # so that `conda activate` goes ahead of the spare
    if code:
        # `uv run` would otherwise install each job's code into the environment that all share.
        variables |= {"UV_NO_SYNC": "1", **_code_variables(code, environment.get("PYTHONPATH"))}
    return Activation(variables, programs=tuple(programs), folders=(root,))


def add_code_finder(root: str) -> None:
    """Makes a build's Python look in STOKER_CODE, after its own modules and before its packages."""
    for venv in ("env", "source/.venv"):
        for packages in glob.glob(f"{venv}/lib/python*/site-packages", root_dir=root):
            if Path(root, packages).resolve().is_relative_to(Path(root).resolve()):
                Path(root, packages, "0-stoker.pth").write_text(_CODE_FINDER)


def _code_variables(code: str, earlier: str | None) -> dict[str, str]:
    """An editable install points at the first job's code, so each job's own must come first."""
    folders = [folder for folder in (code, f"{code}/src") if os.path.isdir(folder)]
    if any(map(_hides_standard_module, folders)):
        return {"STOKER_CODE": ":".join(folders)}
    return {"PYTHONPATH": ":".join(filter(None, [*folders, earlier])), "STOKER_CODE": ""}


def _hides_standard_module(folder: str) -> bool:
    """On PYTHONPATH, a `tokenize.py` would break pip and most other programs."""
    return any(
        name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py")
        for name in os.listdir(folder)
        if name.removesuffix(".py") in sys.stdlib_module_names
    )
