"""Keeps Stoker's own Python processes apart from the Python settings of a user's shell."""

import os
import sys

_INSTALLED_IN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OWN_PREFIXES = tuple(f"{prefix}/lib/python" for prefix in (sys.prefix, sys.base_prefix))


def own_command(module: str, *arguments: str) -> list[str]:
    """Runs one of Stoker's modules, ignoring PYTHON* variables unless Stoker is found by them."""
    isolation = [] if _INSTALLED_IN in _python_path() else ["-E"]
    return [sys.executable, *isolation, "-P", "-m", module, *arguments]


def put_python_path_last() -> None:
    """A package on PYTHONPATH can then add a plugin, but cannot replace one that Stoker needs."""
    last = [folder for folder in _python_path() if folder != _INSTALLED_IN]
    own = [folder for folder in sys.path if folder not in last or folder.startswith(_OWN_PREFIXES)]
    sys.path[:] = own + [folder for folder in last if folder not in own]


def missing_installation() -> str | None:
    """Says what is wrong if Stoker has been removed or moved since this process started."""
    for path in (sys.executable, __file__):
        if not os.path.exists(path):
            return describe_removal(path)
    return None


def describe_removal(path: str) -> str:
    return (
        f"Stoker was removed or moved while it ran: {path} is gone. Install it again, and restart "
        "it (for the personal daemon: stoker daemon stop). Running jobs carry on."
    )


def _python_path() -> list[str]:
    value = os.environ.get("PYTHONPATH")
    try:
        return [os.path.abspath(entry) for entry in value.split(os.pathsep)] if value else []
    except FileNotFoundError:  # The current folder has been deleted.
        return []
