"""What asyncio lacks: tasks that last as long as each other, and plain descriptors."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Ends as the first of them does. Unlike a task group, it raises that one's error as it is."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


async def read_some(descriptor: int, most: int) -> bytes:
    """Empty at the end, which a terminal gives as an error. The descriptor may be blocking."""
    loop = asyncio.get_running_loop()
    while True:
        await _until_ready(descriptor, loop.add_reader, loop.remove_reader)
        try:
            return os.read(descriptor, most)
        except BlockingIOError:
            continue
        except OSError:
            return b""


async def write_all(descriptor: int, data: bytes) -> None:
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            await _until_ready(descriptor, loop.add_writer, loop.remove_writer)


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, but the process can exit while it is still under way."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # noqa: BLE001 - raised again by the caller
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(future)


async def _until_ready(
    descriptor: int, watch: Callable[[int, Callable[[], None]], None], forget: Callable[[int], bool]
) -> None:
    is_ready = asyncio.Event()
    try:
        watch(descriptor, is_ready.set)
    except OSError:  # A plain file cannot be watched, and is always ready.
        return await asyncio.sleep(0)
    try:
        await is_ready.wait()
    finally:
        forget(descriptor)
