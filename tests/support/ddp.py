"""Fits a line with DistributedDataParallel, and gives the same loss for any number of ranks.

With GATE set, it saves at step 10 and waits there, in collectives, until that file exists.
With DEVICE=cuda it uses NCCL.
"""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

device = os.environ.get("DEVICE", "cpu")
dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=timedelta(seconds=90))
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
inputs, targets, model = torch.randn(120, 4), torch.randn(120, 1), torch.nn.Linear(4, 1)
inputs, targets, model = inputs.to(device), targets.to(device), model.to(device)
first, warned = 0, []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(1))
if os.path.exists("checkpoint.pt"):
    first, weights = torch.load("checkpoint.pt")
    model.load_state_dict(weights)
print(f"rank {rank} of {size} starts at step {first} as pid {os.getpid()}")
shared = torch.nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.SGD(shared.parameters(), lr=0.05)


def wait_at_the_gate():
    if rank == 0:
        torch.save((10, model.state_dict()), "checkpoint.pt")
    dist.barrier()
    print("at the gate")
    while True:
        flags = torch.tensor([Path(os.environ["GATE"]).exists(), bool(warned)], dtype=torch.int32)
        flags = flags.to(device)
        patience = timedelta(seconds=float(os.environ.get("GATE_TIMEOUT", 90)))
        dist.all_reduce(flags, async_op=True).wait(patience)
        if flags[1]:
            sys.exit("warned")
        if flags[0]:
            return
        time.sleep(0.05)


for step in range(first, 20):
    if step == 10 and not first and "GATE" in os.environ:
        wait_at_the_gate()
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(shared(inputs[rank::size]), targets[rank::size]).backward()
    optimiser.step()
print(f"loss {torch.nn.functional.mse_loss(model(inputs), targets).item():.9f}", flush=True)
dist.destroy_process_group()
os._exit(0)  # A thread of gloo's that frees a tensor while Python shuts down aborts the process.
