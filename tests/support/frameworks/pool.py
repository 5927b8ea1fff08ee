"""What the stand-ins for PyTorch and JAX share: memory and work on the stand-in for CUDA."""

import ctypes

cuda = ctypes.CDLL("libcuda.so.1")


class Pool:
    """Keeps each freed block, for any later request that it is large enough for."""

    def __init__(self, fraction):
        context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        assert cuda.cuInit(0) == 0
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        self.limit, self.cached = fraction * total.value, []
        self.held = self.live = self.most_held = self.most_live = 0

    def take(self, size):
        """A size and an address, or None."""
        if fitting := [
            block for block in self.cached if size <= block[0] <= max(4 * size, 1 << 20)
        ]:
            self.cached.remove(block := min(fitting))
        elif not (block := self._new_block(size)):
            self.empty()
            block = self._new_block(size)
        self.live += block[0] if block else 0
        self.most_held, self.most_live = (
            max(self.most_held, self.held),
            max(self.most_live, self.live),
        )
        return block

    def give_back(self, block):
        self.live -= block[0]
        self.cached.append(block)

    def empty(self):
        while self.cached:
            size, address = self.cached.pop()
            cuda.cuMemFree_v2(ctypes.c_uint64(address))
            self.held -= size

    def _new_block(self, size):
        address = ctypes.c_uint64()
        if self.held + size > self.limit:
            return None
        if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
            return None
        self.held += size
        return size, address.value


def compute(block):
    values = ctypes.c_uint64(block[1]), ctypes.c_uint64(3_000_000)
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
