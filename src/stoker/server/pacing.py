"""Long reads, done a little at a time so that no submit waits for one."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from stoker.server.writer import Writer
from stoker.store.reading import Reader
from stoker.store.rows import Values

T = TypeVar("T")

_SLICE_S = 0.001
_ROWS_PER_PAGE = 200
_PASSES_BETWEEN_SLICES = 10  # of the event loop: enough for a new request to reach the writer


class Pacer:
    """All long reads take turns here, so many of them delay a submit no more than one does."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._turn, self._scanning = writer, asyncio.Lock(), asyncio.Lock()

    async def walk(self, items: Iterable[T | None]) -> AsyncIterator[list[T]]:
        """Runs a generator in slices, between the writer's turns, and gives what each yielded.

        The state changes between slices, so the generator must copy any collection that it walks.
        It should yield None for work that gives no item, or a slice could not end there.
        """
        rest, is_done = iter(items), False
        while not is_done:
            async with self._slot(), self._writer.committed_state():
                batch, is_done = _one_slice(rest)
            if batch:
                yield batch

    async def collect(self, items: Iterable[T | None]) -> list[T]:
        return [item async for batch in self.walk(items) for item in batch]

    async def query(self, query: Callable[[Reader], T]) -> T:
        """For one small page of many. Its thread competes with the event loop for the GIL."""
        async with self._slot():
            async with self._writer.last_known_state():
                pass  # A turn that is under way goes first.
            return await self._writer.query(query)

    async def scan(self, query: Callable[[Reader], T]) -> T:
        """For SQL that reads many rows and returns few. One at a time, as each fills a core."""
        async with self._scanning:
            return await self._writer.query(query)

    async def rows(
        self, ids: range, first_rows: Callable[[Reader, range, int], Sequence[Values]]
    ) -> AsyncIterator[Sequence[Values]]:
        """Pages through a span of a table. `first_rows` gives so many from the start of a span."""
        while ids and (page := await self.query(partial(_page_of, first_rows, ids))):
            yield page
            ids = range(page[-1]["id"] + 1, ids.stop)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        async with self._turn:
            for _ in range(_PASSES_BETWEEN_SLICES):
                await asyncio.sleep(0)
            yield


def _page_of(
    first_rows: Callable[[Reader, range, int], Sequence[Values]], ids: range, reader: Reader
) -> Sequence[Values]:
    return first_rows(reader, ids, _ROWS_PER_PAGE)


def _one_slice(items: Iterator[T | None]) -> tuple[list[T], bool]:
    """Returns the items, and whether they were the last."""
    batch, deadline = [], time.perf_counter() + _SLICE_S
    for item in items:
        if item is not None:
            batch.append(item)
        if time.perf_counter() > deadline:
            return batch, False
    return batch, True
