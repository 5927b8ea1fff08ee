"""This server's own Stoker, for a new machine to install. No package index has it."""

import hashlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from functools import cache
from importlib.metadata import Distribution, distributions, version
from pathlib import Path

from stoker import archives

# All that a worker imports.
_NEEDED = ("cloudpickle", "httpx", "nvidia-ml-py", "psutil", "pydantic", "uvloop", "websockets")


def requirements() -> list[str]:
    return [f"{name}=={version(name)}" for name in _NEEDED]


def package(abi: str) -> bytes:
    """Packs this Stoker, with its libraries for a machine with the same Python and processor."""
    return _package(abi == sysconfig.get_config_var("SOABI"))


def package_with_libraries(abi: str) -> bytes:
    """As `package`, but it tries to fetch those of another Python. Ubuntu's has no pip to do so."""
    wanted = re.fullmatch(r"cpython-(\d+)-(\w+)-linux-gnu", abi)
    if not wanted or abi == sysconfig.get_config_var("SOABI"):
        return package(abi)
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--retries=1", f"--target={folder}"]
        pip += ["--no-compile", "--only-binary=:all:", f"--python-version={wanted[1]}"]
        pip += [f"--platform=manylinux{glibc}_{wanted[2]}" for glibc in ("2014", "_2_28")]
        if subprocess.run([*pip, *requirements()], capture_output=True, check=False).returncode:
            return package(abi)
        fetched = (path for path in Path(folder).rglob("*") if path.is_file())
        return _pack({str(path.relative_to(folder)): path for path in fetched} | _own_files())


@cache
def build_id() -> str:
    """It changes with the code or a library, whatever the version number does."""
    digest = hashlib.sha256(str(requirements()).encode())
    for name, path in sorted(_own_files().items()):
        digest.update(name.encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def _own_files() -> dict[str, Path]:
    root = Path(__file__).parents[3]
    return {n: root / n for n in archives.walk(str(root), "stoker") if n.endswith(".py")}


@cache
def _package(with_libraries: bool) -> bytes:
    files = _own_files()
    for library in _libraries(_NEEDED).values() if with_libraries else ():
        inside = (file for file in library.files or () if not str(file).startswith(".."))
        files |= {
            str(f): Path(str(f.locate())) for f in inside if f.suffix not in (".pyc", ".c", ".pyx")
        }
    return _pack(files)


def _pack(files: dict[str, Path]) -> bytes:
    with archives.writing(out := io.BytesIO()) as archive:
        for name, path in files.items():
            archives.add(archive, os.path.realpath(path), name)
    return out.getvalue()


def _libraries(names: Iterable[str]) -> dict[str, Distribution]:
    """Those named, and what they require. What only another Python requires is not installed."""
    found = {}
    for name in names:
        if library := next(iter(distributions(name=name)), None):
            required = (line for line in library.requires or () if "extra ==" not in line)
            found[library.name] = library
            found |= _libraries(re.split(r"[^\w.-]", line)[0] for line in required)
    return found
