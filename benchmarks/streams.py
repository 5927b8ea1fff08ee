"""How quick terminals and ports are, on loopback through a server with a remote worker.

It needs root, `ssh` and `sshd`. Exits with 1 if a target is missed.
"""

import os
import select
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, pairwise
from pathlib import Path

import psutil

from benchmarks.daemon import MS, print_results
from tests.support.box import STOKER, Box, until
from tests.support.components import free_port
from tests.support.rig import Rig, compile_library
from tests.support.team import Team

ECHO = "stty raw -echo; echo ready; exec cat"
FLOOD = """
import socket, threading
server, block = socket.create_server(("127.0.0.1", 0)), bytes(1 << 20)
print(server.getsockname()[1])
def serve(link):
    try:
        while link.recv(1) == b"d":
            while True: link.sendall(block)
        while link.recv(1 << 20): pass
    except OSError: pass
    link.close()
while True: threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


@contextmanager
def served(root: Path) -> Iterator[tuple[Team, Box]]:
    library, numbers = compile_library(root), count()
    with ExitStack() as stack:

        def make_box(gpus: int | None = 1, **settings: str) -> Box:
            folder = root / f"box{next(numbers)}"
            rig = Rig(folder / "rig").create(library, gpus) if gpus else None
            box = Box(folder, root / "bookings", rig, sample_interval="1s", **settings)
            stack.callback(box.close)
            return box

        team = Team(make_box, shared_paths=str(root))
        stack.callback(team.close)
        team.worker("a")
        user = team.user("ada")
        user.stoker("run", "true")
        yield team, user


@contextmanager
def ssh_command(root: Path) -> Iterator[list[str]]:
    port, key = free_port(), root / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    os.makedirs("/run/sshd", exist_ok=True)
    options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={key}.pub", "StrictModes=no"]
    options += ["PidFile=none", "LogLevel=error"]
    sshd = [shutil.which("sshd") or "sshd", "-De", "-f", "/dev/null", "-h", str(key)]
    with subprocess.Popen([*sshd, *(f"-o{option}" for option in options)]) as server:
        try:
            until(lambda: psutil.Process(server.pid).net_connections())
            own = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=error"]
            flags = ["-t", "-F", "/dev/null", "-i", str(key), "-p", str(port)]
            yield ["ssh", *flags, *(f"-o{option}" for option in own), "127.0.0.1"]
        finally:
            server.terminate()


@contextmanager
def at_a_terminal(box: Box, command: list[str], prompt: bytes) -> Iterator[int]:
    """Gives the terminal's other end, once the prompt has come."""
    master, slave = os.openpty()
    child = box.start(command, stdin=slave, stdout=slave, stderr=slave, start_new_session=True)
    shown = b""
    while prompt not in shown:
        assert select.select([master], [], [], 60)[0], shown
        shown += os.read(master, 1 << 16)
    yield master
    child.terminate()
    child.wait()
    os.close(master)
    os.close(slave)


def echo_ms(terminals: list[int], rounds: int) -> list[float]:
    """The median for each. They take turns, at a fast typist's pace."""
    times: list[list[float]] = [[] for _ in terminals]
    for _ in range(rounds):
        for terminal, own in zip(terminals, times, strict=True):
            time.sleep(0.025)
            began = time.perf_counter_ns()
            os.write(terminal, b"x")
            while b"x" not in os.read(terminal, 64):
                pass
            own.append((time.perf_counter_ns() - began) / MS)
    return [statistics.median(own) for own in times]


def prompt_s(box: Box, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        began = time.monotonic()
        with at_a_terminal(box, [STOKER, "shell", "-G1", "--env=SHELL=/bin/bash"], b"# "):
            times.append(time.monotonic() - began)
        box.finished(*box.json("cancel")["ids"])
    return statistics.median(times)


def rate_mb_s(address: tuple[str, int], way: bytes, blocks: int) -> float:
    with socket.create_connection(address) as link:
        began, block = time.monotonic(), bytearray(1 << 20)
        link.sendall(way)
        for _ in range(blocks):
            link.recv_into(block, 0, socket.MSG_WAITALL) if way == b"d" else link.sendall(block)
        if way != b"d":
            link.shutdown(socket.SHUT_WR)
            link.recv(1)
        return blocks * len(block) / 1e6 / (time.monotonic() - began)


def hand_over_ms(box: Box, rounds: int) -> float:
    (box.work / "stamps").unlink(missing_ok=True)
    script = "date +%s%N >> stamps; sleep 0.1; date +%s%N >> stamps"
    box.finished(*box.submit_array(rounds + 1, "sh", "-c", script))
    stamps = [int(line) for line in box.lines("stamps")]
    return statistics.median((start - end) / MS for end, start in list(pairwise(stamps))[1::2])


@contextmanager
def downloading(address: tuple[str, int], mb_s: float) -> Iterator[None]:
    """In another process, at this pace."""
    program = f"""
import socket, time
link, began = socket.create_connection({address!r}), time.monotonic()
link.sendall(b"d")
for block in range(10**9):
    link.recv(250_000, socket.MSG_WAITALL)
    time.sleep(max(0, began + block / 4 / {mb_s} - time.monotonic()))
"""
    with subprocess.Popen([sys.executable, "-c", program]) as reader:
        yield
        reader.kill()


def main() -> int:
    with (
        tempfile.TemporaryDirectory(prefix="stoker-bench-") as name,
        served(Path(name)) as (team, box),
        ssh_command(Path(name)) as ssh,
    ):
        with (
            at_a_terminal(box, [STOKER, "run", "-G0", "--pty", ECHO], b"ready") as ours,
            at_a_terminal(box, [*ssh, ECHO], b"ready") as theirs,
        ):
            echo, ssh_echo = echo_ms([ours, theirs], rounds=300)
        prompt = prompt_s(box, rounds=7)

        job = box.submit("-G0", sys.executable, "-c", FLOOD)
        forwarder = box.spawn("forward", job, int(until(lambda: box.logs(job))))
        address = ("127.0.0.1", int(forwarder.stdout.readline().rpartition(":")[2]))
        down, up = (rate_mb_s(address, way, blocks=1000) for way in (b"d", b"u"))
        children = (forwarder, *(process.child for process in team.processes))
        relays = [psutil.Process(child.pid) for child in children]
        alone, before = hand_over_ms(box, 40), sum(one.memory_info().rss for one in relays)
        with socket.create_connection(address) as stalled:
            stalled.sendall(b"d")
            beside_stalled = hand_over_ms(box, 40)
            growth = sum(one.memory_info().rss for one in relays) - before
        with downloading(address, mb_s=50):
            beside_flowing = hand_over_ms(box, 40)

    print(f"{'forward, down and up':<42}{down:7.0f} and {up:.0f} MB/s, at least 50")
    missed = print_results(
        [
            (f"echo, {echo:.2f} ms over ssh's {ssh_echo:.2f} ms", echo / ssh_echo, "times", 3),
            ("a shell's prompt", prompt, "s", 1),
            ("memory under a stalled reader", growth / 1e6, "MB more", 20),
            (f"hand-over beside it, over {alone:.1f} ms", beside_stalled / alone, "times", 1.2),
            ("hand-over beside 50 MB/s", beside_flowing / alone, "times", 1.2),
        ]
    )
    return int(missed or min(down, up) < 50)


if __name__ == "__main__":
    sys.exit(main())
