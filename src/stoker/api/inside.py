"""`Job.enter` and `Job.forward`. Each has its own thread, as a notebook's has a loop running."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from stoker.client.connection import Connection
from stoker.client.entering import exit_code_of, run_inside
from stoker.client.forwarding import Forward
from stoker.client.streams import Streams
from stoker.client.waiting import until_started
from stoker.protocol.streams import BLOCK_BYTES

T = TypeVar("T")


def enter(
    connection: Connection, job_id: int, command: list[str], input_: bytes, rank: int = 0
) -> subprocess.CompletedProcess[bytes]:
    outputs = {False: bytearray(), True: bytearray()}

    async def blocks() -> AsyncIterator[bytes]:
        for start in range(0, len(input_), BLOCK_BYTES):
            yield input_[start : start + BLOCK_BYTES]

    def show(output: bytes, is_stderr: bool) -> None:
        outputs[is_stderr] += output

    until_started(connection, job_id)
    with _beside(
        run_inside(Streams(connection, job_id), command, blocks(), show, rank=rank)
    ) as running:
        ending = running.result()
    stderr = bytes(outputs[True]) + ending.get("problem", "").encode(errors="replace")
    return subprocess.CompletedProcess(command, exit_code_of(ending), bytes(outputs[False]), stderr)


@contextmanager
def forward(
    connection: Connection, job_id: int, port: int, local_port: int | None
) -> Iterator[int]:
    until_started(connection, job_id)
    forwarding = Forward(Streams(connection, job_id), port, connection.note)
    with _beside(forwarding.listen(local_port)) as listening:
        listener = listening.result()
    chosen = listener.getsockname()[1]
    with listener, _beside(forwarding.serve(listener)):
        yield chosen


@contextmanager
def _beside(work: Coroutine[Any, Any, T]) -> Iterator[Future[T]]:
    """It is cancelled if it is still under way at the end of the `with`."""
    is_left: Future[None] = Future()

    async def run() -> T:
        task = asyncio.create_task(work)
        asyncio.wrap_future(is_left).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(asyncio.run, run())
        finally:
            is_left.set_result(None)
