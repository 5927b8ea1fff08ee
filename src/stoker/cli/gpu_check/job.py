"""The program that the checks run as jobs. It calls the driver's own library, and nothing else."""

import argparse
import ctypes
import json
import os
import sys
import time
import uuid
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import asdict, dataclass
from pathlib import Path

BURST_S, PAUSE_S = 0.05, 2

_THREADS = 32
_KERNEL_CALLS = ("cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel")
# Each thread spins for `duration` nanoseconds, and then stores the square of its number.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 squares, .param .u64 duration)
{
    .reg .pred %spinning;
    .reg .u32 %number, %square;
    .reg .u64 %place, %offset, %length, %until, %now;
    ld.param.u64 %place, [squares];
    ld.param.u64 %length, [duration];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %now, %length;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %spinning, %now, %until;
    @%spinning bra again;
    mov.u32 %number, %tid.x;
    mul.lo.u32 %square, %number, %number;
    mul.wide.u32 %offset, %number, 4;
    cvta.to.global.u64 %place, %place;
    add.u64 %place, %place, %offset;
    st.global.u32 [%place], %square;
    ret;
}
"""


@dataclass(kw_only=True)
class Facts:
    """None is what the driver's library has no call for."""

    uuid: str | None = None
    free_bytes: int | None = None  # before the job took any
    total_bytes: int | None = None
    kernel_works: bool | None = None
    kernel_problem: str = ""


class CudaFailed(Exception):
    pass


class Cuda:
    """A context on the first visible card."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._device, self._kernel, self._squares = ctypes.c_int(), c_void_p(), c_uint64()
        context = c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)

    def examine(self) -> Facts:
        facts = Facts()
        if self._has("cuDeviceGetUuid_v2"):
            raw = ctypes.create_string_buffer(16)
            self._call("cuDeviceGetUuid_v2", raw, self._device)
            facts.uuid = str(uuid.UUID(bytes=raw.raw))
        if self._has(*_KERNEL_CALLS):
            facts.kernel_problem = self._try_kernel()
            facts.kernel_works = not facts.kernel_problem
        if self._has("cuMemGetInfo_v2"):
            free, total = c_size_t(), c_size_t()
            self._call("cuMemGetInfo_v2", byref(free), byref(total))
            facts.free_bytes, facts.total_bytes = free.value, total.value
        return facts

    def take(self, size: int) -> c_uint64:
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address

    def spin(self, seconds: float) -> None:
        duration = c_uint64(round(seconds * 1e9))
        arguments = (c_void_p * 2)(ctypes.addressof(self._squares), ctypes.addressof(duration))
        grid, block = (1, 1, 1), (_THREADS, 1, 1)
        self._call("cuLaunchKernel", self._kernel, *grid, *block, 0, None, arguments, None)
        self._call("cuCtxSynchronize")

    def _try_kernel(self) -> str:
        """What went wrong, if anything."""
        module, squares = c_void_p(), (c_uint32 * _THREADS)()
        try:
            self._call("cuModuleLoadData", byref(module), KERNEL)
            self._call("cuModuleGetFunction", byref(self._kernel), module, b"spin")
            self._squares = self.take(ctypes.sizeof(squares))
            self.spin(0)
            self._call("cuMemcpyDtoH_v2", squares, self._squares, c_size_t(ctypes.sizeof(squares)))
        except CudaFailed as failure:
            return str(failure)
        return "" if list(squares) == [n * n for n in range(_THREADS)] else "its results are wrong"

    def _has(self, *names: str) -> bool:
        return all(hasattr(self._library, name) for name in names)

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(text))
            raise CudaFailed(f"{name} gave {(text.value or b'an error').decode()} ({code})")


def facts_file(job_id: str) -> str:
    return f"{job_id}.json"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--take", type=int, default=0, help="bytes to hold")
    parser.add_argument("--work", choices=("none", "steady", "bursts"), default="none")
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    cuda = Cuda()
    facts = cuda.examine()
    if args.take:
        cuda.take(args.take)
    path = Path(facts_file(os.environ["STOKER_JOB_ID"]))
    path.with_suffix(".draft").write_text(json.dumps(asdict(facts)))
    path.with_suffix(".draft").rename(path)
    end = time.monotonic() + args.seconds
    while time.monotonic() < end:
        if args.work != "none":
            cuda.spin(BURST_S)
        if args.work != "steady":
            time.sleep(PAUSE_S)


if __name__ == "__main__":
    try:
        main()
    except (CudaFailed, OSError) as error:
        sys.exit(str(error))
