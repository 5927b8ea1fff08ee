"""Adds a job's VRAM limit to the user's own PYTORCH_CUDA_ALLOC_CONF, if its PyTorch takes one.

That variable hides the one that Stoker sets, and PyTorch before 2.10 crashes on a limit in it. Only
the job's own Python can tell which PyTorch it imports, so this runs there, from PYTHONPATH. It
must work on any Python 3, and imports nothing of Stoker's.
"""

import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


class TorchWatcher:
    """A finder that finds nothing, and so is told of each import before it happens."""

    def find_spec(self, name: str, *_: object) -> None:
        option = os.environ.get("STOKER_TORCH_OPTION")
        if name == "torch" and option:
            for variable in {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"} & set(os.environ):
                own = os.environ[variable].replace("," + option, "")  # A parent may have added it.
                is_wanted = own.strip() and option.partition(":")[0] not in own
                takes_it = is_wanted and _torch_release() >= (2, 10)
                os.environ[variable] = own.rstrip(", ") + "," + option if takes_it else own


def _torch_release() -> "tuple[int, ...]":
    """Empty if unknown. A nightly build counts as the release before it."""
    spec = PathFinder.find_spec("torch")
    folder = os.path.dirname((spec and spec.origin) or "")
    try:
        with open(os.path.join(folder, "version.py")) as file:
            found = re.search(r"__version__ = ['\"](\d+)\.(\d+)\.\d+(\.?[a-z])?", file.read())
    except (OSError, ValueError):
        return ()
    return (int(found.group(1)), int(found.group(2)) - bool(found.group(3))) if found else ()


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, TorchWatcher())
_run_the_one_that_this_hides()
