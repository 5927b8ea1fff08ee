"""This server's own Stoker, for a new machine to install. No package index has it."""

import io
import os
import sysconfig
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

from stoker import archives

# All that a worker imports, and then what those do.
_NEEDED = ("cloudpickle", "nvidia-ml-py", "psutil", "pydantic", "uvloop", "websockets")
_THEIRS = ("annotated-types", "pydantic-core", "typing-extensions", "typing-inspection")


def requirements() -> list[str]:
    return [f"{name}=={version(name)}" for name in _NEEDED]


def package(abi: str) -> bytes:
    """With the libraries too, for a machine with the same Python and processor."""
    return _package(abi == sysconfig.get_config_var("SOABI"))


@cache
def _package(with_libraries: bool) -> bytes:
    root, out = Path(__file__).parents[2], io.BytesIO()
    files = {
        name: root / name for name in archives.walk(str(root), "stoker") if name.endswith(".py")
    }
    for library in map(distribution, (*_NEEDED, *_THEIRS) if with_libraries else ()):
        inside = (file for file in library.files or () if not str(file).startswith(".."))
        files |= {
            str(f): Path(str(f.locate())) for f in inside if f.suffix not in (".pyc", ".c", ".pyx")
        }
    with archives.writing(out) as archive:
        for name, path in files.items():
            archives.add(archive, os.path.realpath(path), name)
    return out.getvalue()
