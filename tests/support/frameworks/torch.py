"""A stand-in for as much of PyTorch 2.10 as tests/gpu/work.py calls. It computes nothing."""

import math
import os
import re
from types import SimpleNamespace

from pool import Pool, compute

__version__ = "stand-in"
uint8, float32 = 1, 4

_options = os.getenv("PYTORCH_CUDA_ALLOC_CONF", os.getenv("PYTORCH_ALLOC_CONF", ""))
_fraction = re.search(r"per_process_memory_fraction:([\d.]+)", _options)
_pool = Pool(float(_fraction[1]) if _fraction else 1)


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    def __init__(self, shape, dtype):
        size = math.prod(shape) * dtype
        self.shape, self.block = shape, _pool.take(size)
        if not self.block:
            raise OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB.")

    def __del__(self):
        if self.block:
            _pool.give_back(self.block)

    def __matmul__(self, other):
        compute(self.block)
        return Tensor((self.shape[0], other.shape[1]), float32)

    def sum(self):
        """As if it were all ones. Like any work, it waits while the process is locked."""
        compute(self.block)
        return SimpleNamespace(item=lambda: float(math.prod(self.shape)))


def ones(shape, dtype=float32, device="cpu", pin_memory=False):
    return Tensor(shape, dtype) if device == "cuda" else b"\1" * (math.prod(shape) * dtype)


cuda = SimpleNamespace(
    OutOfMemoryError=OutOfMemoryError,
    empty_cache=_pool.empty,
    max_memory_allocated=lambda: _pool.most_live,
    max_memory_reserved=lambda: _pool.most_held,
)
