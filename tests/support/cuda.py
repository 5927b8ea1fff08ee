"""Adds the stand-in for CUDA's library to a rig."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.rig import LIBRARY


def add_cuda(rig, few_calls=False):
    source, library = Path(__file__).with_name("cuda.c"), rig.root / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-pthread", *(["-DFEW_CALLS"] if few_calls else [])]
    for name in ("checkpoints.py", "rig.py"):  # Another account may not be able to read ours.
        shutil.copy(source.with_name(name), rig.root)
    python = os.path.realpath(sys.executable)
    flags.append(f'-DCHECKPOINTS="{python} -SE {rig.root / "checkpoints.py"}"')
    subprocess.run(["cc", *flags, "-o", library, source, rig.root / LIBRARY, "-ldl"], check=True)


def add_frameworks(rig):
    """The folder of the stand-ins for PyTorch and JAX. JAX's loads a plugin by the real name."""
    shutil.copy(rig.root / LIBRARY, rig.root / "xla_cuda_plugin.so")
    return Path(__file__).with_name("frameworks")


def set_cuda_fault(rig, fault):
    """`cuda.c` lists them."""
    (rig.root / "cuda_fault").write_text(fault)


def pretend_machine(rig, python=sys.executable):
    """The variables under which the tests for a real card find a card, PyTorch and JAX."""
    add_cuda(rig)
    frameworks, programs = add_frameworks(rig), rig.root / "bin"
    programs.mkdir()
    for name, command in {
        "nvidia-smi": [sys.executable, str(frameworks / "nvidia_smi.py")],
        "gpu-python": ["env", f"PYTHONPATH={frameworks}", python],
    }.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o755)
    return {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(rig.root),
        "STOKER_BOOKINGS_DIR": str(rig.root / "bookings"),
        "TEST_GPU_PYTHON": "gpu-python",
    }
