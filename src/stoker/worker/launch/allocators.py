"""Telling PyTorch, JAX and TensorFlow how much VRAM a job has booked."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stoker.model.sizes import allocator_limit
from stoker.model.units import MIB, format_size

# PyTorch takes a fraction from 2.10 on. Earlier releases do not read this variable for CUDA.
_TORCH = "PYTORCH_ALLOC_CONF"
# They read these, and crash on a fraction. Later ones read only the first of the three that is set.
_TORCH_OLDER = ("PYTORCH_CUDA_ALLOC_CONF",)
_TORCH_OLDER_ON_AMD = (*_TORCH_OLDER, "PYTORCH_HIP_ALLOC_CONF")
# For those, `startup/sitecustomize.py` adds this variable's option once it knows the release.
_TORCH_OPTION = "STOKER_TORCH_OPTION"
_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")
_TORCH_FRACTION = re.compile(r"(per_process_memory_fraction\s*:)([^,]*)")
# Every JAX reads the first. Newer ones read the second too, and refuse to start with both.
_JAX, _JAX_NEWER = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
_JAX_ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"
# TensorFlow compares this with each block that it takes, and has no variable for their sum.
_TENSORFLOW = "TF_PER_DEVICE_MEMORY_LIMIT_MB"

_DIGITS = 6


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocatorLimit:
    """What the frameworks may take on each of a job's cards."""

    booked_bytes: int
    card_bytes: Sequence[int]
    on_amd: bool = False
    in_container: bool = False
    unset: frozenset[str] = frozenset()  # by --unset-env, which keeps a framework from being told

    def variables(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        """The changes to a job's environment. None removes a variable."""
        changes = self._for_torch(environment) | self._for_jax(environment)
        mib = _lowest(max(1, self._limit_bytes // MIB), environment.get(_TENSORFLOW))
        changes[_TENSORFLOW] = str(math.ceil(mib))
        return {name: value for name, value in changes.items() if name not in self.unset}

    def describe(self, environment: Mapping[str, str]) -> str:
        """What holds a job that starts with these variables to its booking."""
        torch = self._read_by_torch(environment)
        torch_is_told = _TORCH_OPTION in environment or _TORCH_FRACTION.search(
            environment.get(torch, "")
        )
        jax_pools = environment.get(_JAX_ALLOCATOR, "default").lower() in ("default", "bfc")
        told = [
            *(["PyTorch 2.10+"] if torch_is_told else []),
            *(["JAX"] if jax_pools and _JAX in environment else []),
            *(["each TensorFlow block"] if _TENSORFLOW in environment else []),
        ]
        if not told:
            return "VRAM by polling"
        size = format_size(self._limit_bytes)
        least = self._limit_bytes * min(self.card_bytes) // max(self.card_bytes)
        if least < 0.99 * self._limit_bytes:
            size += f", and {format_size(least)} on its smallest card,"
        hidden = (
            f"; not PyTorch, as {torch} is set" if torch != _TORCH and not torch_is_told else ""
        )
        return f"VRAM by allocator (at most {size} for {', '.join(told)}{hidden}) and by polling"

    @property
    def _limit_bytes(self) -> int:
        return allocator_limit(self.booked_bytes)

    def _fraction(self, *own: str | None) -> str:
        """One fraction serves all of a job's cards, so it must be safe on the largest."""
        steps = max(1, self._limit_bytes * 10**_DIGITS // max(self.card_bytes))
        return f"{_lowest(steps / 10**_DIGITS, *own):.{_DIGITS}f}"

    @property
    def _older_torch_names(self) -> tuple[str, ...]:
        return _TORCH_OLDER_ON_AMD if self.on_amd else _TORCH_OLDER

    def _read_by_torch(self, environment: Mapping[str, str]) -> str:
        return next((name for name in self._older_torch_names if name in environment), _TORCH)

    def _for_torch(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        if _TORCH in self.unset:
            return {}
        changes: dict[str, str | None] = {_TORCH: self._with_fraction(environment.get(_TORCH, ""))}
        for name in filter(environment.__contains__, self._older_torch_names):
            if not environment[name].strip():
                changes[name] = None  # It holds no setting, yet would hide ours.
            elif _TORCH_FRACTION.search(environment[name]):  # so this is a release that takes one
                changes[name] = self._with_fraction(environment[name])
            elif not (self.in_container or "PYTHONPATH" in self.unset):
                folders = filter(None, [_STARTUP_FOLDER, environment.get("PYTHONPATH")])
                changes |= {"PYTHONPATH": ":".join(folders), _TORCH_OPTION: self._with_fraction("")}
        return changes

    def _with_fraction(self, options: str) -> str:
        if _TORCH_FRACTION.search(options):
            return _TORCH_FRACTION.sub(lambda own: own[1] + self._fraction(own[2]), options)
        ours = f"per_process_memory_fraction:{self._fraction()}"
        return ",".join(filter(None, [options.strip().rstrip(","), ours]))

    def _for_jax(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        if _JAX in self.unset:
            return {}
        fraction = self._fraction(environment.get(_JAX), environment.get(_JAX_NEWER))
        # An image may set the newer name. It cannot be removed, but JAX takes empty for unset.
        return {_JAX: fraction, _JAX_NEWER: "" if self.in_container else None}


def without_added_option(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables of a job's process as they were before it imported PyTorch."""
    added = f",{environment.get(_TORCH_OPTION)}"
    return {
        name: value.replace(added, "") if name in _TORCH_OLDER_ON_AMD else value
        for name, value in environment.items()
    }


def _lowest(ours: float, *own: str | None) -> float:
    """Of the user's own values, only positive numbers are limits."""
    return min([ours, *(number for number in map(_number, own) if number > 0)])


def _number(text: str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:
        return 0
