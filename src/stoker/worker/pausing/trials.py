"""When a worker tries its machine: only once a job might be paused, and then as early as it can."""

import asyncio
import math
import time
from collections.abc import Sequence

from stoker.devices.readings import Reading
from stoker.settings import Settings
from stoker.worker.host import Host
from stoker.worker.pausing.trial import Trial, has_room_for_trial

_TRY_AGAIN_S, _LOOK_AGAIN_S = 600, 10
_NO_ROOM = "this machine's trial of pausing waits for a card with 2 GiB free"


class Trials:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._host, self._settings, self._lock = host, settings, asyncio.Lock()
        self._passed: set[Trial] = set()
        self._doubts: dict[Trial, tuple[str, float]] = {}  # with when to try again

    def doubt(self, account: str | None) -> str | None:
        """Why the latest trial did not pass."""
        cause, _ = self._doubts.get(self._trial(account), (None, 0))
        return cause

    def is_due(self, account: str | None) -> bool:
        trial = self._trial(account)
        _, again_at = self._doubts.get(trial, (None, -math.inf))
        return trial not in self._passed and time.monotonic() >= again_at

    async def ensure(
        self, account: str | None, own_uuids: Sequence[str], now: bool = False
    ) -> None:
        """On a free card or on the job's own. With `now`, it repeats even a recent failure."""
        async with self._lock:
            trial = self._trial(account)
            if self._host.gpus.are_simulated or trial in self._passed:
                return
            if trial.has_passed:  # under an earlier worker, or in `stoker doctor`
                self._note(trial, None)
            elif now or self.is_due(account) or self.doubt(account) == _NO_ROOM:
                self._note(trial, await self._run(trial, own_uuids))

    async def _run(self, trial: Trial, own_uuids: Sequence[str]) -> str | None:
        gpus = self._host.gpus
        await gpus.sample()
        if (card := self._card_for(own_uuids)) is None:
            return _NO_ROOM
        variables = gpus.job_variables([card.uuid or ""])
        problem = await asyncio.to_thread(trial.run, card, variables, self._settings)
        await gpus.sample()
        return problem and f"this machine failed its trial of pausing: {problem}"

    def _card_for(self, own_uuids: Sequence[str]) -> Reading | None:
        gpus = self._host.gpus
        usable = {*own_uuids, *(gpu.uuid for gpu in gpus.describe(ours=()) if gpu.available)}
        cards = (one for one in gpus.survey.readings if one.uuid in usable)
        return max(
            filter(has_room_for_trial, cards),
            key=lambda card: (not card.processes, card.uuid in own_uuids),
            default=None,
        )

    def _note(self, trial: Trial, doubt: str | None) -> None:
        if doubt:
            wait_s = _LOOK_AGAIN_S if doubt == _NO_ROOM else _TRY_AGAIN_S
            self._doubts[trial] = doubt, time.monotonic() + wait_s
        else:
            self._passed.add(trial)
            self._doubts.pop(trial, None)

    def _trial(self, account: str | None) -> Trial:
        return Trial(self._host.folder, self._host.gpus.survey.driver_version, account)
