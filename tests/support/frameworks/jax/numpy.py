import ctypes
import math
import os
import threading
import time

from pool import Pool, compute, cuda

uint8, float32 = 1, 4

_names = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_fractions = [float(value) for name in _names if (value := os.getenv(name))]
if len(_fractions) > 1:
    raise ValueError(f"{_names} are both set")
_pool = Pool(_fractions[0] if _fractions else 0.75)
if os.getenv("XLA_PYTHON_CLIENT_PREALLOCATE") != "false":
    _pool.take(int(_pool.limit) - (2 << 30))


def _poll_stream():
    while True:
        cuda.cuStreamQuery(None)
        time.sleep(0.02)


ctypes.CDLL("xla_cuda_plugin.so")
threading.Thread(target=_poll_stream, daemon=True).start()


class Array:
    def __init__(self, size):
        self.block = _pool.take(size)
        if not self.block:
            raise RuntimeError(
                f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {size} bytes."
            )

    def __matmul__(self, other):
        compute(self.block)
        return self

    def block_until_ready(self):
        return self


def ones(shape, dtype):
    return Array(math.prod(shape) * dtype)
