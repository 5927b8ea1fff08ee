"""The one task that changes the engine's state.

Each turn applies the waiting commands, plans, commits, and only then replies. Commands that arrive
during a commit form the next turn, so group commit needs no timer.
"""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from stoker.engine.changes import Changes
from stoker.engine.state import State
from stoker.errors import Refused, StokerError
from stoker.model.jobs import Job
from stoker.scaling.policy import schedule_and_scale
from stoker.server.monitoring.telemetry import Telemetry
from stoker.settings import Settings
from stoker.store.reading import Reader
from stoker.store.store import Store, StoreFailed

log = logging.getLogger(__name__)

_RELOAD_S = 0.5
_FEW_JOBS, _QUICK_S = 100, 0.02

T = TypeVar("T")
Recall = Callable[[Reader], list[Job]]


@dataclass(slots=True)
class _Command:
    function: Callable[[State], Any]
    recall: Recall | None
    reply: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._state = self._load()
        self.telemetry = Telemetry()
        self.turns = self.commits = 0
        self._took_s = 0.0  # the last commit
        self._waiting: list[_Command] = []
        self._outage: StokerError | None = None  # while the state cannot be loaded again
        self._work = asyncio.Event()
        self._in_turn = asyncio.Lock()
        self._commit_thread = ThreadPoolExecutor(1, "commit")
        # It is told which workers may have new orders, or None for all.
        self.on_turn: Callable[[Iterable[str] | None], None] = lambda _: None
        self.turn_ended = asyncio.Event()  # Replaced each turn. Take it inside `settled`.

    @property
    def glimpse(self) -> State:
        """The state as it is, perhaps in the middle of a turn, for checks that must not wait."""
        return self._state

    async def apply(self, function: Callable[[State], T], recall: Recall | None = None) -> T:
        """Returns once the command is on disk. `recall` fetches the finished jobs that it needs."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Command(function, recall, reply))
        self._work.set()
        return await reply

    @asynccontextmanager
    async def settled(self) -> AsyncIterator[State]:
        """The state between turns, when it agrees with the store. For reading only."""
        async with self._in_turn:
            if self._outage:
                raise StoreFailed(str(self._outage))
            self._state.now = time.time()
            yield self._state

    @asynccontextmanager
    async def whatever_is_settled(self) -> AsyncIterator[State]:
        """As `settled`, but during an outage it gives the last state instead of raising."""
        async with self._in_turn:
            yield self._state

    async def query(self, query: Callable[[Reader], T]) -> T:
        return await asyncio.to_thread(self._store.read, query)

    async def maintain(self, chore: Callable[[Store], T]) -> T:
        """For a change to the store that the state need not know of."""
        async with self.settled():
            return await self._on_commit_thread(lambda: chore(self._store))

    async def run(self) -> None:
        while True:
            await self._work.wait()
            async with self._in_turn:
                self._work.clear()
                commands, self._waiting = self._waiting, []
                await self._take_turn_or_reload(commands)
                ended, self.turn_ended = self.turn_ended, asyncio.Event()
            ended.set()
            for command in commands:
                _reply(command)
            # Lets workers' orders go out before another turn takes the lock.
            await asyncio.sleep(_RELOAD_S if self._outage else 0)

    async def _take_turn_or_reload(self, commands: list[_Command]) -> None:
        """After a failure, memory may be ahead of the store, so only the store is believed."""
        failure: Exception | None = self._outage
        if failure is None:
            try:
                return await self._take_turn(commands)
            except Exception as error:
                log.error("A turn failed: %s", error, exc_info=not isinstance(error, StokerError))
                failure = error
        for command in commands:
            command.error = failure
        self.on_turn(None)
        try:
            self._state, self._outage = await self._on_commit_thread(self._load), None
        except StoreFailed as error:
            self._outage = error
            self._work.set()

    async def _take_turn(self, commands: list[_Command]) -> None:
        state = self._state
        if recalls := [command.recall for command in commands if command.recall]:
            state.recall(await self._on_commit_thread(lambda: self._recall(recalls)))
        state.now = time.time()
        for command in commands:
            try:
                command.result = command.function(state)
            except Refused as refusal:
                command.error = refusal
        began = time.perf_counter()
        if schedule_and_scale(state):
            self.telemetry.passes.observe(time.perf_counter() - began)
        touched, state.touched = state.touched, set()
        if changes := state.end_turn():
            with self.telemetry.commits.time():
                await self._commit(changes)
            self.telemetry.count_ends(changes)
            self.commits += 1
        self.turns += 1
        self.on_turn(None if changes.tokens else touched)

    def _recall(self, recalls: list[Recall]) -> list[Job]:
        return self._store.read(lambda reader: [job for fetch in recalls for job in fetch(reader)])

    def _load(self) -> State:
        settings = self._settings
        with _collector_paused():
            snapshot = self._store.read(Reader.snapshot)
            state = State(
                snapshot, time.time(), settings.reserve_after, settings.fair_share_half_life
            )
        if settings.webhook:
            state.webhooks = dict.fromkeys(settings.webhook_events, settings.webhook)
        return state

    async def _commit(self, changes: Changes) -> None:
        """While a local disk is quick, a small commit takes less than handing it to a thread."""
        began, is_small = time.monotonic(), len(changes.jobs) < _FEW_JOBS
        if is_small and self._store.is_on_this_machine and self._took_s < _QUICK_S:
            self._store.commit(changes)
        else:
            await self._on_commit_thread(lambda: self._store.commit(changes))
        self._took_s = time.monotonic() - began

    async def _on_commit_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._commit_thread, function)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would walk a long queue many times over while that loads."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _reply(command: _Command) -> None:
    if command.reply.cancelled():
        return
    if command.error:
        command.reply.set_exception(command.error)
    else:
        command.reply.set_result(command.result)
