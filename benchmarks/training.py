"""One short run of a small network, which notes when its first and last kernels had ended."""

import sys
import time


def train(device: str, steps: str, stamps: str) -> None:
    import torch
    from torch import nn

    inputs = torch.randn(256, 512, device=device)
    inputs.sum().item()
    first = time.time()
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512)).to(device)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(int(steps)):
        optimiser.zero_grad()
        (loss := nn.functional.mse_loss(model(inputs), inputs)).backward()
        optimiser.step()
    loss.item()
    with open(stamps, "a") as file:
        print(first, time.time(), file=file)


if __name__ == "__main__":
    train(*sys.argv[1:])
