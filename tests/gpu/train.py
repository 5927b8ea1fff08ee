"""A small training run with data loaders, whose final loss is the same every time.

`train.py GIB UNTIL` holds so much more on the card, and trains slowly until that file exists.
"""

import ctypes
import os
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # for deterministic products

import torch

STEPS = 600


def choose_device():
    """A rehearsal computes on the CPU, with a context on the stand-in for CUDA."""
    if "TEST_GPU_REHEARSAL_PYTHON" not in os.environ:
        return "cuda"
    cuda = ctypes.CDLL("libcuda.so.1")
    assert not cuda.cuInit(0) + cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    return "cpu"


def main(gib, until):
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    device, inputs = choose_device(), torch.randn(STEPS * 16, 64)
    ballast = torch.ones(
        int(gib * 2**30) if device == "cuda" else 1, dtype=torch.uint8, device=device
    )
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(256, 1)
    model = torch.nn.Sequential(*layers).to(device)
    optimiser = torch.optim.Adam(model.parameters())
    data = torch.utils.data.TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))
    loader = torch.utils.data.DataLoader(
        data, 16, shuffle=True, num_workers=2, pin_memory=device == "cuda"
    )
    for step, (x, y) in enumerate(loader):
        loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step == 5:
            print("ready", os.getpid(), flush=True)
        time.sleep(0 if os.path.exists(until) else 0.2)
    print("loss", loss.item().hex(), "ballast", ballast.min().item())


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
