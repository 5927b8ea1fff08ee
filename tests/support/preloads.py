"""Small C libraries that change what a real process sees of its machine."""

import subprocess
from pathlib import Path


def preloading(source, folder):
    """The environment with which a process loads that file of this folder."""
    library = (folder / source).with_suffix(".so")
    command = ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name(source)]
    subprocess.run(command, check=True)
    return {"LD_PRELOAD": str(library)}
