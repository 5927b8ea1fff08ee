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


class Source:
    """Reads a descriptor, which may be a blocking one, and no further ahead than it is asked to.

    It stays watched between reads, since each keystroke passes here.
    """

    def __init__(self, descriptor: int, most: int) -> None:
        self._descriptor, self._most = descriptor, most
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bytes | None] | None = None
        self._is_watched = False

    async def read(self) -> bytes | None:
        """Empty at the end, which a terminal gives as an error. None if it is interrupted."""
        self._waiter = self._loop.create_future()
        try:
            if not self._is_watched:
                self._watch()
        except OSError:  # A plain file cannot be watched, and is always ready.
            self._loop.call_soon(self._on_ready)
        return await self._waiter

    def interrupt(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def close(self) -> None:
        """It leaves the descriptor open."""
        if self._is_watched:
            self._is_watched = False
            self._loop.remove_reader(self._descriptor)

    def _watch(self) -> None:
        """uvloop makes it non-blocking, which would reach the shell that shares a terminal."""
        was_blocking = os.get_blocking(self._descriptor)
        self._loop.add_reader(self._descriptor, self._on_ready)
        os.set_blocking(self._descriptor, was_blocking)
        self._is_watched = True

    def _on_ready(self) -> None:
        if self._waiter is None or self._waiter.done():
            self.close()
            return
        try:
            self._waiter.set_result(os.read(self._descriptor, self._most))
        except BlockingIOError:
            pass
        except OSError:
            self._waiter.set_result(b"")


async def write_all(descriptor: int, data: bytes) -> None:
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            has_room = asyncio.Event()
            loop.add_writer(descriptor, has_room.set)
            try:
                await has_room.wait()
            finally:
                loop.remove_writer(descriptor)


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
