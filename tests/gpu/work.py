"""Jobs for a real card, in PyTorch and JAX. Each prints `ready PID` once it holds its memory."""

import argparse
import os
import random
import signal
import sys
import time

GIB = 1 << 30
SIDE = 4096


def ready():
    print("ready", os.getpid(), flush=True)


def rounds(args):
    """Until the time is over, or the file exists."""
    end = time.monotonic() + args.seconds
    while time.monotonic() < end and not os.path.exists(args.until):
        yield


class Torch:
    def __init__(self, args):
        import torch

        self.torch, self.args = torch, args
        self.weights = torch.ones((SIDE, SIDE), device=args.device)
        self.multiply(1)

    def take(self, gib, **options):
        options = {"device": self.args.device} | options
        return self.torch.ones((int(gib * GIB),), dtype=self.torch.uint8, **options)

    def multiply(self, rows):
        batch = self.torch.ones((rows, SIDE), device=self.args.device)
        return (batch @ self.weights).sum().item()

    def hold(self):
        """Works for --work seconds, rests for --rest, and so on."""
        self.held = self.take(self.args.gib)
        ready()
        for _ in rounds(self.args):
            end = time.monotonic() + self.args.work
            while time.monotonic() < end:
                self.multiply(SIDE)
            time.sleep(self.args.rest)

    def vary(self):
        """Batches of up to --gib. One that is longer than all before it fits no cached block."""
        longest, shuffler = int(self.args.gib * GIB) // (4 * SIDE), random.Random(0)
        for step in range(16, 33):
            for rows in (longest * step // 32, shuffler.randint(1, longest // 2)):
                self.multiply(rows)
        cuda = self.torch.cuda
        print(f"live {cuda.max_memory_allocated() / GIB:.1f} GiB at most")
        print(f"cached {cuda.max_memory_reserved() / GIB:.1f} GiB at most")
        self.wait()

    def refill(self):
        """Gives its memory back and takes it again, as between epochs."""
        self.held = self.take(self.args.gib)
        ready()
        for _ in rounds(self.args):
            self.held = None
            self.torch.cuda.empty_cache()
            time.sleep(0.2)
            self.held = self.take(self.args.gib)
            time.sleep(0.2)

    def spike(self):
        """Takes --gib whenever it can be had, for less than a sample. Fails if it never can."""
        for _ in rounds(self.args):
            try:
                self.held = self.take(self.args.gib)
            except self.torch.cuda.OutOfMemoryError:
                time.sleep(0.02)
                continue
            time.sleep(0.4)
            return
        self.take(self.args.gib)

    def pin(self):
        print("pinning", flush=True)
        self.held = self.take(self.args.gib, device="cpu", pin_memory=self.args.device != "cpu")
        self.wait()

    def save(self):
        """Reads its weights from the card when it is told to stop."""

        def on_stop(*_):
            print("saved", self.weights.sum().item(), flush=True)
            sys.exit()

        signal.signal(signal.SIGTERM, on_stop)
        self.wait()

    def wait(self):
        ready()
        for _ in rounds(self.args):
            time.sleep(0.1)


def hold_with_jax(args):
    os.environ["JAX_PLATFORMS"] = args.device  # or it would fall back to the CPU unnoticed
    import jax.numpy as jnp

    held = jnp.ones((int(args.gib * 1024), 1 << 20), jnp.uint8).block_until_ready()
    square = jnp.ones((1024, 1024), jnp.float32)
    (square @ square).block_until_ready()
    ready()
    for _ in rounds(args):
        time.sleep(0.1)
    del held


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["hold", "vary", "refill", "spike", "pin", "save", "jax"])
    parser.add_argument("--gib", type=float, default=0.25)
    parser.add_argument("--work", type=float, default=0)
    parser.add_argument("--rest", type=float, default=0.1)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--until", default="")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    if args.kind == "jax":
        hold_with_jax(args)
    else:
        getattr(Torch(args), args.kind)()


if __name__ == "__main__":
    main()
