"""Pauses and resumes the job, on a thread, since the driver may take a minute.

    pause    widen its memory limit, lock, checkpoint, suspend its processes, check that it has left
    resume   continue its CUDA processes, check for room, restore, unlock, continue the rest

Each step is recorded in the spool before it is taken. A pause that fails is undone. A resume that
fails before the restore leaves the job paused. Anything else breaks it.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stoker.supervisor import driver_calls
from stoker.supervisor.driver_calls import CallFailed, Facts
from stoker.supervisor.freezing import Freezer
from stoker.supervisor.input_watch import InputWatch, resting_place
from stoker.supervisor.limits import Limits
from stoker.supervisor.spool import Launch, PauseOrder, Pausing, Spool, container_of
from stoker.supervisor.stager import stager_environment
from stoker.supervisor.tree import Tree

_HARMLESS = (None, "state", "room")  # A failure at these has changed nothing.
_MOST_UNANSWERED = 5
_WATCH_S, _AFTERMATH_S = 0.25, 60
_SPARE_PART, _SPARE_BYTES = 0.1, 256 << 20  # of memory, beyond the size of its VRAM


class Pauser:
    """The main thread may use it only while it is not busy, but for `call_off`."""

    def __init__(
        self,
        spool: Spool,
        launch: Launch,
        limits: Limits,
        list_pids: Callable[[], list[int]],
        tell: Callable[[], None],
    ) -> None:
        """`tell` is called from either thread, whenever the record has changed."""
        self._spool, self._launch, self._limits, self._tell = spool, launch, limits, tell
        self._all_pids, self._helper = list_pids, 0
        self._freezer = Freezer(self._list_pids)
        self._record = Pausing(taken=0, done=0, is_paused=False, paused_s=0.0)
        self._order: PauseOrder  # the latest to pause
        self._sizes: dict[str, dict[str, int]] = {}
        self._watch: InputWatch | None = None
        self._is_called_off = self._is_off_the_gpu = self._is_widened = False
        self._unanswered = 0
        self.breakage: str | None = None
        # Monotonic times.
        self._watch_at, self._restored_at, self._failed_at = math.inf, -math.inf, -math.inf

    @property
    def is_busy(self) -> bool:
        return self._record["done"] < self._record["taken"]

    @property
    def is_paused(self) -> bool:
        """Or on its way in or out."""
        return self.is_busy or self._record["is_paused"]

    @property
    def has_had_orders(self) -> bool:
        return bool(self._record["taken"])

    @property
    def has_gpu_state_in_memory(self) -> bool:
        return self._is_off_the_gpu

    @property
    def next_deadline(self) -> float:
        return math.inf if self.is_busy else self._watch_at

    @property
    def was_just_restored(self) -> bool:
        return time.monotonic() < self._restored_at + _AFTERMATH_S

    @property
    def may_have_harmed_it(self) -> bool:
        """Once it is being unlocked it runs again, and may end for reasons of its own."""
        is_frozen = self._is_off_the_gpu and self._record.get("step") != "unlock"
        return is_frozen or time.monotonic() < self._failed_at + _AFTERMATH_S

    def obey(self, order: PauseOrder) -> None:
        """A new worker may repeat an order."""
        if not self.is_busy and order["number"] > self._record["taken"]:
            self._record["taken"] = order["number"]
            threading.Thread(target=self._carry_out, args=[order], daemon=True).start()

    def call_off(self) -> None:
        """The job is to be stopped, and needs its GPU in order to save."""
        self._is_called_off = True

    def thaw(self) -> None:
        self._watch_at = math.inf
        self._freezer.thaw()

    def act_on_deadlines(self, now: float) -> None:
        if now < self.next_deadline or not self._watch:
            return
        self._watch_at = now + _WATCH_S
        with suppress(PermissionError):  # A new kernel could take the card that has been lent.
            has_news = self._freezer.freeze(spare_jupyter=True) or self._watch.has_news()
            if has_news and not self._record.get("wants_back"):
                self._record["wants_back"] = True
                self._publish()

    def _carry_out(self, order: PauseOrder) -> None:
        record = self._record
        record["refusal"] = None
        try:
            if order["pause"] and not record["is_paused"]:
                self._pause(order)
            elif record["is_paused"] and not order["pause"]:
                self._resume()
        except CallFailed as failure:
            record["refusal"] = str(failure)
        finally:
            record["step"] = None
            if not self.breakage:  # The job's end is then the answer.
                self._write({**record, "done": order["number"]})
            record["done"] = order["number"]  # Only now may the main thread write.
            self._tell()

    def _pause(self, order: PauseOrder) -> None:
        self._order, self._sizes = order, {str(pid): {} for pid in order["pids"]}
        self._record["since"], self._record["wants_back"] = time.monotonic(), False
        self._note_step("start")
        try:
            self._leave_the_gpu()
        except CallFailed as failure:
            self._undo(failure)
            raise
        self._record["is_paused"] = True
        self._record["parked_bytes"] = sum(sum(one.values()) for one in self._sizes.values())

    def _leave_the_gpu(self) -> None:
        order, pids = self._order, self._order["pids"]
        if any(process.is_suspended() for process in Tree(pids)):  # The driver works through it.
            raise CallFailed("its CUDA process is suspended, as by Ctrl-Z")
        places = {pid: resting_place(pid) for pid in pids if order["lends"]}
        if pids:
            self._widen_memory()
            self._call("pause", pids=pids)
        # A cell that was sent just now has been read, and waits for the GPU.
        self._record["wants_back"] = any(resting_place(p, at) != at for p, at in places.items())
        self._freeze()
        if order["indices"]:
            self._call("check", pids=self._list_pids())
        if self._is_called_off:
            raise CallFailed("it is being stopped", "check")

    def _freeze(self) -> None:
        try:
            self._freezer.freeze(spare_jupyter=self._order["lends"])
        except PermissionError:
            raise CallFailed("one of its processes is another account's", "check") from None
        if self._order["lends"]:
            self._watch = self._watch or InputWatch([one.pid for one in self._freezer.frozen])
            self._watch_at = time.monotonic()

    def _undo(self, failure: CallFailed) -> None:
        if failure.step == "checkpoint":
            self._record["is_fragile"], self._failed_at = True, time.monotonic()
        if self._order["pids"] and (self._is_off_the_gpu or failure.step not in _HARMLESS):
            self._freezer.wake(self._order["pids"])
            try:
                self._call("resume", sizes=self._sizes)
            except CallFailed as second:
                self.breakage = f"{failure}, and then {second}"
        self._run_on()

    def _resume(self) -> None:
        if pids := self._order["pids"]:
            self._freezer.wake(pids)
            try:
                self._call("resume", sizes=self._sizes)
            except CallFailed as failure:
                self._unanswered += failure.step == "state"
                if failure.step not in _HARMLESS or self._unanswered == _MOST_UNANSWERED:
                    self.breakage = str(failure)
                else:
                    self._freeze()
                raise
            self._restored_at = time.monotonic()
        self._run_on()

    def _run_on(self) -> None:
        record = self._record
        record["paused_s"] += time.monotonic() - (record["since"] or 0)
        record["is_paused"], record["since"], record["wants_back"] = False, None, False
        self._is_off_the_gpu, self._unanswered, self._watch = False, 0, None
        self.thaw()
        if self._is_widened and self._limits.fits_again(self._list_pids()):
            with suppress(CallFailed):
                self._limit_memory(0)

    def _widen_memory(self) -> None:
        """The driver puts a process's VRAM into that process's own memory."""
        if self._launch["memory_bytes"]:
            self._limit_memory(round(self._order["vram_bytes"] * (1 + _SPARE_PART)) + _SPARE_BYTES)

    def _limit_memory(self, extra_bytes: int) -> None:
        size = (self._launch["memory_bytes"] or 0) + extra_bytes
        if container_of(self._launch):
            self._call("limit", spool=self._spool.path, bytes=size)
        try:
            self._limits.change_memory(size)
        except OSError as error:
            raise CallFailed(f"its memory limit cannot be raised ({error.strerror})") from None
        self._is_widened = bool(extra_bytes)

    def _call(self, verb: str, **request: object) -> None:
        staging = self._launch.get("staging")
        usual = {**self._order, "verb": verb, "account": staging["account"] if staging else None}
        driver_calls.call(
            usual | request, stager_environment(self._spool), self._hear, self._note_helper
        )

    def _list_pids(self) -> list[int]:
        return [pid for pid in self._all_pids() if pid != self._helper]

    def _note_helper(self, pid: int) -> None:
        self._helper = pid

    def _hear(self, facts: Facts) -> None:
        self._sizes = facts.get("sizes", self._sizes)
        if step := facts.get("step"):
            self._is_off_the_gpu |= step == "checkpoint"
            self._note_step(step)

    def _note_step(self, step: str) -> None:
        self._record["step"] = step
        self._publish()

    def _publish(self) -> None:
        self._write(self._record)
        self._tell()

    def _write(self, record: Pausing) -> None:
        with suppress(OSError):
            self._spool.write_pausing(record)
