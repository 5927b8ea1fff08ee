"""A real card, as nvidia-smi shows it, and the jobs that the tests run on it."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.box import until

MIB, GIB = 1 << 20, 1 << 30
PYTHON = os.environ.get("TEST_GPU_PYTHON", sys.executable)  # one that has PyTorch and JAX
WORK = Path(__file__).with_name("work.py")


def nvidia_smi(query, *flags):
    """Rows of text. It only ever asks."""
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits", *flags]
    lines = subprocess.check_output(command, text=True, timeout=30).splitlines()
    return [line.split(", ") for line in lines if line.strip()]


@cache
def all_cards():
    """Not by Stoker's own reading, whose failure would then pass for the want of a card."""
    if not shutil.which("nvidia-smi"):
        return []
    rows = nvidia_smi("--query-gpu=uuid,memory.total")
    return [Card(uuid, int(mib) * MIB) for uuid, mib in rows if mib.isdigit()]


class Card:
    def __init__(self, uuid, total_bytes):
        self.uuid, self.total_bytes, self.gib = uuid, total_bytes, total_bytes // GIB

    def used_bytes(self):
        return int(self._ask("--query-gpu=memory.used")[0][0]) * MIB

    def bytes_by_pid(self):
        rows = self._ask("--query-compute-apps=pid,used_memory")
        return {int(pid): int(mib) * MIB if mib.isdigit() else None for pid, mib in rows}

    def is_unused(self):
        return not self.bytes_by_pid() and self.used_bytes() < GIB

    def is_at_rest(self):
        return self.is_unused() and self._ask("--query-gpu=utilization.gpu") == [["0"]]

    def _ask(self, query):
        return nvidia_smi(query, f"--id={self.uuid}")


@cache
def _has(module):
    find = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.run([PYTHON, "-c", find]).returncode == 0


def work(kind, **options):
    """The command of a job; `work.py` lists its options."""
    if not _has(module := "jax" if kind == "jax" else "torch"):
        pytest.skip(f"needs {module}: name a Python that has it in TEST_GPU_PYTHON")
    return ["--", PYTHON, WORK, kind, *(f"--{name}={value}" for name, value in options.items())]


def ready(box, job):
    """The job's pid, once it holds its memory."""

    def look():
        ended, found = box.job(job)["ended_at"], re.search(r"^ready (\d+)$", box.logs(job), re.M)
        assert found or not ended, f"job {job} ended before it was ready"
        return found

    return int(until(look, f"job {job} to be ready")[1])
