"""What only the job's own Python can do, and so runs there, from PYTHONPATH.

It must work on any Python 3, and imports nothing of Stoker's.
"""

import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


class TorchWatcher:
    """Adds a job's VRAM limit to the user's own PYTORCH_CUDA_ALLOC_CONF, if its PyTorch takes one.

    That variable hides the one that Stoker sets, and PyTorch before 2.10 crashes on a limit in it.
    As a finder that finds nothing, this is told of each import before it happens.
    """

    def find_spec(self, name: str, *_: object) -> None:
        option = os.environ.get("STOKER_TORCH_OPTION")
        if name == "torch" and option:
            for variable in {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"} & set(os.environ):
                own = os.environ[variable].replace("," + option, "")  # A parent may have added it.
                is_wanted = own.strip() and option.partition(":")[0] not in own
                takes_it = is_wanted and _torch_release() >= (2, 10)
                os.environ[variable] = own.rstrip(", ") + "," + option if takes_it else own


class AccelerateWatcher:
    """Gives `accelerate launch` the job's port and nodes. The user's own flags win."""

    def find_spec(self, name: str, *_: object) -> None:
        if name != "accelerate.commands.launch" or "MASTER_PORT" not in os.environ:
            return
        if sys.argv[1:2] == ["launch"]:
            sys.argv[2:2] = _prepare_accelerate()
        elif _is_the_program(name):
            sys.argv[1:1] = _prepare_accelerate()


def _is_the_program(module: str) -> bool:
    is_run_as_module = sys.argv[0] == "-m" and module in getattr(sys, "orig_argv", [module])
    return is_run_as_module or sys.argv[0].endswith("accelerate-launch")


def _prepare_accelerate() -> "list[str]":
    variables = os.environ
    flags = {"main_process_port": variables["MASTER_PORT"]}
    nodes = int(variables.get("STOKER_NODE_COUNT", "1"))
    if nodes > 1:
        flags["main_process_ip"], flags["num_machines"] = variables["MASTER_ADDR"], str(nodes)
        flags["machine_rank"] = variables["NODE_RANK"]
        flags["num_processes"] = str(nodes * int(variables["PET_NPROC_PER_NODE"]))
        # With one GPU or none it starts the script itself, and tells it no rank.
        variables.update(RANK=variables["NODE_RANK"], WORLD_SIZE=str(nodes), LOCAL_RANK="0")
    return ["--" + name + "=" + value for name, value in flags.items()]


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


sys.meta_path[:0] = [TorchWatcher(), AccelerateWatcher()]
_run_the_one_that_this_hides()
