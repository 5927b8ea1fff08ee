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
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from stoker.aio import race
from stoker.engine.changes import Changes
from stoker.engine.clocks import follow_step
from stoker.engine.state import State
from stoker.errors import Refused, StokerError
from stoker.model.clocks import StepWatch
from stoker.model.jobs import Job
from stoker.model.units import format_duration
from stoker.scaling.policy import schedule_and_scale
from stoker.server.monitoring.telemetry import Telemetry
from stoker.server.watching import Watchers
from stoker.settings import Settings
from stoker.store.reading import Reader
from stoker.store.store import Store, StoreFailed

log = logging.getLogger(__name__)

_RELOAD_S = 0.5
_WATCH_S = 0.25
_STORE_IN_DOUBT_S = 10  # after a failure, since a full disk may still take a smaller commit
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
        self._state, self._steps = self._load(), StepWatch()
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
        self.watchers = Watchers()
        self.turn_ended = asyncio.Event()  # Replaced each turn. Take it inside `committed_state`.
        self._read_clock()

    @property
    def uncommitted_state(self) -> State:
        """The state as it is, perhaps in the middle of a turn, for checks that must not wait."""
        return self._state

    async def apply(self, function: Callable[[State], T], recall: Recall | None = None) -> T:
        """Returns once the command is on disk. `recall` fetches the finished jobs that it needs."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Command(function, recall, reply))
        self._work.set()
        return await reply

    @asynccontextmanager
    async def committed_state(self) -> AsyncIterator[State]:
        """The state between turns, when it agrees with the store.

        Only read it, briefly, and await nothing meanwhile. `Pacer` is for longer reads.
        """
        async with self._in_turn:
            if self._outage:
                raise StoreFailed(str(self._outage))
            self._read_clock()
            yield self._state

    @asynccontextmanager
    async def last_known_state(self) -> AsyncIterator[State]:
        """As `committed_state`, but during an outage it gives the last state instead of raising."""
        async with self._in_turn:
            yield self._state

    async def query(self, query: Callable[[Reader], T]) -> T:
        return await asyncio.to_thread(self._store.read, query)

    async def maintain(self, chore: Callable[[Store], T]) -> T:
        """Runs a change to the store that the state need not know of, between two turns."""
        async with self.committed_state():
            return await self._on_commit_thread(lambda: chore(self._store))

    async def run(self) -> None:
        await race(self._take_turns(), self._watch_store(), self.watchers.poll_logs())

    async def _watch_store(self) -> None:
        """Checks the database's files even when idle.

        A stop would lose what is only in a deleted file.
        """
        was_disturbed = False
        while True:
            await asyncio.sleep(_WATCH_S)
            is_disturbed = self._store.is_disturbed
            if is_disturbed and was_disturbed:  # Not at once: the whole home may be on its way out.
                with suppress(StoreFailed):
                    await self.maintain(Store.check_files)
            was_disturbed = is_disturbed

    async def _take_turns(self) -> None:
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
        """Takes a turn. After a failure it reloads the state, which may be ahead of the store."""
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
        self.watchers.announce(None)
        try:
            self._state, self._outage = await self._on_commit_thread(self._load), None
            self._state.store_problem = str(failure) if isinstance(failure, StoreFailed) else None
        except StoreFailed as error:
            self._outage = error
            self._work.set()

    async def _take_turn(self, commands: list[_Command]) -> None:
        state = self._state
        if recalls := [command.recall for command in commands if command.recall]:
            state.recall(await self._on_commit_thread(lambda: self._recall(recalls)))
        self._read_clock()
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
            self.watchers.announce(changes)
            self.commits += 1
            if state.now > state.loaded_at + _STORE_IN_DOUBT_S:
                state.store_problem = None
        self.turns += 1
        self.on_turn(None if changes.tokens else touched)

    def _read_clock(self) -> None:
        """Sets `now`, and follows a clock that was set.

        Sleep is not that: pools were paid for meanwhile.
        """
        self._state.now = time.time()
        if step_s := self._steps.step(self._state.now, time.clock_gettime(time.CLOCK_BOOTTIME)):
            way = "forward" if step_s > 0 else "back"
            log.warning("The clock was set %s by %s.", way, format_duration(abs(step_s)))
            follow_step(self._state, step_s)
            self._work.set()

    def _recall(self, recalls: list[Recall]) -> list[Job]:
        self._store.check_files()
        return self._store.read(lambda reader: [job for fetch in recalls for job in fetch(reader)])

    def _load(self) -> State:
        settings = self._settings
        with _collector_paused():
            stored = self._store.load()
            state = State(
                stored, time.time(), settings.reserve_after, settings.fair_share_half_life
            )
        if settings.webhook:
            state.webhooks = dict.fromkeys(settings.webhook_events, settings.webhook)
        return state

    async def _commit(self, changes: Changes) -> None:
        """Commits in a thread, unless it is a small commit to a disk that is quicker than that."""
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
    """Pauses garbage collection, which would walk a long queue many times over while it loads."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # With `unfreeze`, this makes them old without one more walk.
        gc.unfreeze()
        gc.enable()


def _reply(command: _Command) -> None:
    if command.reply.cancelled():
        return
    if command.error:
        command.reply.set_exception(command.error)
    else:
        command.reply.set_result(command.result)
