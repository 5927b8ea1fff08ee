"""NVIDIA's checkpoint calls, which are in CUDA's own library from driver 570 on."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from stoker.devices.plugin import Checkpointer, DriverFailed, ProcessState

_ARGUMENT_BYTES = 64  # They are all reserved, but for the time-out with which those of Lock begin.


class CudaCheckpointer(Checkpointer):
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise DriverFailed("the driver's libcuda.so.1 cannot be loaded") from None
        if not hasattr(self._library, "cuCheckpointProcessLock"):
            raise DriverFailed("the driver has no checkpoint calls, which came with version 570")
        self._call("cuInit", 0)  # Without it, a restore needs persistence mode.

    def state(self, pid: int) -> ProcessState:
        state = c_int()
        self._call("cuCheckpointProcessGetState", pid, byref(state))
        return ProcessState(min(state.value, ProcessState.FAILED))

    def lock(self, pid: int, timeout_s: float) -> None:
        self._act("Lock", pid, struct.pack("I", max(1, round(timeout_s * 1000))))

    def checkpoint(self, pid: int) -> None:
        self._act("Checkpoint", pid)

    def restore(self, pid: int) -> None:
        self._act("Restore", pid)

    def unlock(self, pid: int) -> None:
        self._act("Unlock", pid)

    def store(self, data: bytes) -> Callable[[], bytes]:
        device, context, address, size = c_int(), c_void_p(), c_uint64(), c_size_t(len(data))
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", byref(address), size)
        self._call("cuMemcpyHtoD_v2", address, data, size)

        def read() -> bytes:
            copy = ctypes.create_string_buffer(len(data))
            self._call("cuMemcpyDtoH_v2", copy, address, size)
            return copy.raw

        return read

    def _act(self, verb: str, pid: int, first_arguments: bytes = b"") -> None:
        arguments = ctypes.create_string_buffer(first_arguments, _ARGUMENT_BYTES)
        self._call(f"cuCheckpointProcess{verb}", pid, arguments)

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(text))
            raise DriverFailed(f"{name} gave {(text.value or b'an error').decode()} ({code})")
