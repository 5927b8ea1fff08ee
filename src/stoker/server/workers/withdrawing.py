"""Taking back all successors, so that a command finds each waiting job really waiting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stoker.engine import successors
from stoker.engine.state import State
from stoker.server.writer import Writer

_PATIENCE_S = 2.0  # for a worker that is frozen


@asynccontextmanager
async def without_successors(writer: Writer) -> AsyncIterator[None]:
    state = writer.uncommitted_state
    state.chain_bars += 1
    try:
        if _has_successors(state):
            await writer.apply(successors.bar)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while _has_successors(writer.uncommitted_state):
                    await writer.turn_ended.wait()
        yield
    finally:
        state.chain_bars -= 1


def _has_successors(state: State) -> bool:
    workers = (state.workers[name] for name in state.chains)
    return any(worker.successors and worker.connected for worker in workers)
