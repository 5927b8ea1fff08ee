"""Learning which libraries a call imports, and loading them in the process of a later one.

Only installed ones count. The user's own modules are loaded by each call, so an edit reaches it.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import stat
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from os.path import isfile
from typing import Any, NoReturn

_STANDARD = os.path.dirname(os.__file__)
OURS = ("stoker", "cloudpickle")  # which may come from the call's own folder
_ENTRIES = ("__main__", "__mp_main__")


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def _may_share(name: str, path: str) -> bool:
    return is_installed(path) or name.partition(".")[0] in OURS


def files_by_module() -> dict[str, str]:
    """A lazy module is not asked for its attributes, since that would load it."""
    specs = {name: _own(module, "__spec__") for name, module in list(sys.modules.items())}
    return {
        name: spec.origin
        for name, spec in specs.items()
        if spec and spec.name == name and spec.has_location and name not in _ENTRIES
    }


def _own(module: object, name: str) -> Any:
    try:
        return object.__getattribute__(module, "__dict__").get(name)
    except AttributeError:
        return None


class Learner:
    """It stops when the call sets a variable, as that may be meant for a library yet to load."""

    def __init__(self) -> None:
        self._learned: list[str] | None = None
        self.variables: set[str] = set()
        _watch_variables(self._note_variable)

    def libraries(self) -> list[str]:
        if self._learned is None:
            found = files_by_module().items()
            self._learned = [name for name, path in found if _may_share(name, path)]
        return self._learned

    def _note_variable(self, name: str) -> None:
        self.variables.add(name)
        self.libraries()


class Surprises:
    """What a call does that the first did not, and that its libraries are loaded too early for."""

    def __init__(self, usual_variables: Collection[str]) -> None:
        self._usual, self._variables = usual_variables, set[str]()
        self._paths, self._loaded = set(sys.path), set(sys.modules)
        _watch_variables(self._variables.add)

    def first(self) -> str | None:
        for name in sorted(self._variables.difference(self._usual)):
            return f"set {name}"
        added = [path for path in sys.path if path not in self._paths and not is_installed(path)]
        for module in pkgutil.iter_modules(added):
            if module.name in self._loaded and module.name not in _ENTRIES:
                return f"put another {module.name} on its path"
        return None


def _watch_variables(note: Callable[[str], object]) -> None:
    """For those that are set by the user's code, and not by a library as it loads."""
    put_variable = os.putenv

    def put_and_note(name: bytes, value: bytes) -> None:
        codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        if not any(one.co_name == "<module>" and is_installed(one.co_filename) for one in codes):
            note(os.fsdecode(name))
        put_variable(name, value)

    os.putenv = put_and_note  # type: ignore[assignment]


def load(names: list[str]) -> str | None:
    """Returns why this process may not be forked for other calls afterwards, if so."""
    before, files = files_by_module(), _open_files()
    for name in names:
        try:
            importlib.import_module(name)
        except Exception:  # noqa: BLE001 - the call itself will meet it, if it needs that module
            continue
    for name, path in files_by_module().items():
        if not (name in before or _may_share(name, path)):
            return f"a library imports {name}, which is not installed"
    for target in _open_files() - files - {"/dev/null", "/dev/urandom"}:
        return f"its imports leave {target} open"  # as a GPU's driver does, once it is started
    return "its imports start a thread" if _threads_after_a_fork() > 1 else None


def _open_files() -> set[str]:
    """Without plain files that are only read, such as the archives on its path."""
    links = filter(os.path.islink, (f"/proc/self/fd/{n}" for n in os.listdir("/proc/self/fd")))
    shared = (one for one in links if os.lstat(one).st_mode & stat.S_IWUSR or not isfile(one))
    return set(map(os.readlink, shared))


def _threads_after_a_fork() -> int:
    """OpenBLAS ends its own for a fork, and starts them again when it needs them."""
    if not (pid := os.fork()):
        exit_fork(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task"))


def exit_fork(code: int) -> NoReturn:
    """LLVM's OpenMP makes a file at each fork, and removes it only at an ordinary exit."""
    with suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")
    os._exit(code)
