"""Runs one attempt from its claim to its exit record."""

import json
import math
import os
import resource
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from stoker import systemd
from stoker.supervisor import launching, processes, visits
from stoker.supervisor.entering import CANNOT_RUN, Entered
from stoker.supervisor.limits import Limits
from stoker.supervisor.output import Output
from stoker.supervisor.pausing import Pauser
from stoker.supervisor.poller import Poller
from stoker.supervisor.spool import (
    ABILITIES,
    NEWS_PAUSING,
    NEWS_STARTED,
    NEWS_STOPPING,
    Cause,
    Exit,
    Launch,
    Spool,
    asks_for_more,
    container_of,
)
from stoker.supervisor.stager import (
    StagerReports,
    remove_container,
    stager_command,
    stager_environment,
)
from stoker.supervisor.stopping import Stop
from stoker.supervisor.terminal import Terminal
from stoker.supervisor.time_limit import TimeLimit
from stoker.supervisor.tree import Tree, describe_leftovers
from stoker.supervisor.warm import CHANNEL_VARIABLE, Warm
from stoker.systemd import SCOPE_STOP_SIGNAL

_READ_BYTES = 1 << 16
_HEAD_START_MS = 2
_KILL_AGAIN_S = 0.05
_LEFTOVER_S = 0.25  # for a helper such as `tee` to finish by itself once the job has
_LATE_SIGNAL_OF_GRACE = 2 / 3  # in case that the job has had no signal after all
_MOST_LEFTOVERS_NAMED = 5
_SHUTDOWN_LAG_S = 0.2  # how long after the job a shutdown's SIGTERM may reach us
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class Sequel(NamedTuple):
    is_fit: bool = False  # This process is as it was before, and may take another attempt.
    line: socket.socket | None = None  # on which that will come, if it has a warm process


def supervise(spool: Spool, warm: Warm, pulse: int, control: int, *bookings: int) -> Sequel:
    launch, line = spool.read_launch(), None
    if launch is None or not spool.claim():
        return Sequel()
    if launch.get("may_be_warm"):
        bookings, line = bookings[:-1], socket.socket(fileno=bookings[-1])
    _name_in_bookings(bookings, os.getpid())
    supervisor = Supervisor(spool, launch, pulse, control, bookings, warm)
    record = supervisor.run()
    with suppress(FileNotFoundError):  # Its whole home is gone.
        _present_place(spool, pulse).write_exit(record)
    is_fit = record["cause"] is None and bool(warm.pid or not launch.get("staging"))
    if line and warm.pid and (is_fit := is_fit and supervisor.tidy_up()):
        with suppress(OSError):  # Before the pulse ends, as the worker then looks for it.
            line.send(b"%d" % processes.resident_bytes(warm.pid))
    for descriptor in (*bookings, pulse, control):
        os.close(descriptor)
    return Sequel(is_fit, line) if warm.pid else Sequel(is_fit and supervisor.tidy_up())


def _present_place(spool: Spool, pulse: int) -> Spool:
    """The home may have been moved under the job. An open file knows where to."""
    if os.path.isdir(spool.path):
        return spool
    path = os.readlink(f"/proc/self/fd/{pulse}")
    return Spool(os.path.dirname(path)) if os.path.exists(path) else spool


def _name_in_bookings(bookings: Sequence[int], pid: int) -> None:
    """Tells every Stoker on the host whose GPU processes are whose."""
    for booking in bookings:
        with suppress(OSError):
            os.write(booking, b"%d\n" % pid)


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


class Supervisor:
    def __init__(
        self,
        spool: Spool,
        launch: Launch,
        pulse: int,
        control: int,
        bookings: Sequence[int],
        warm: Warm,
    ) -> None:
        self._spool, self._launch, self._pulse, self._control = spool, launch, pulse, control
        self._limits = Limits(launch)
        self._bookings, self._warm = bookings, warm
        self._streams: list[int] = []  # the job's ends, until it is known who is to have them
        self._stager = StagerReports() if launch.get("staging") else None
        self._is_prepared = False
        self._poller = Poller()
        self._output = Output(launch, self._poller)
        self._time_limit = TimeLimit(launch, self._output, self._own_pids)
        self._entered = Entered(spool, launch, self._limits, self._poller)
        self._pauser = Pauser(spool, launch, self._limits, self._all_pids, self._tell_of_pause)
        self._terminal: Terminal | None = None
        self._signals, self._signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._cpu_before = _cpu_of_children()
        self._pid = 0
        self._status: int | None = None
        self._cause: Cause | None = None
        self._message: str | None = None
        self._shutdown_signals: set[int] = set()
        self._stopping: Stop | None = None
        self._left_running: list[str] = []
        self._has_killed = False
        # Monotonic times.
        self._check_at = self._terminate_at = self._kill_at = math.inf

    def run(self) -> Exit:
        """Returns only when every process of the job is gone."""
        self._listen()
        self._began = time.time(), time.monotonic()
        try:
            job = self._start()
        except (launching.StartFailed, OSError, subprocess.SubprocessError) as error:
            self._limits.release()
            return Exit(
                at=time.time(),
                cause="start_failed",
                error=str(error)[:600],
                blame=getattr(error, "blame", "machine"),
            )
        self._give_head_start()
        with closing(visits.Visits(self._spool, self._poller, self._host)):
            self._announce_start()
            while self._reap() or self._pauser.is_busy:
                self._act_on_deadlines()
                self._wait()
        if self._stopping:
            self._stopping.join()
        if job:
            job.returncode = self._status  # Or Popen would try to reap it again.
        return self._finish()

    def tidy_up(self) -> bool:
        """After a plain end. False if the machine is shutting down."""
        signal.set_wakeup_fd(-1)
        for number, handler in self._former_handlers.items():
            signal.signal(number, handler)
        for descriptor in (self._signals, self._signals_in):
            os.close(descriptor)
        self._poller.close()
        if self._stager:
            self._stager.close()
        os.chdir("/")
        return not (self._shutdown_signals or self._pauser.has_had_orders)

    def _give_head_start(self) -> None:
        """A new process often shares our core, and would wait while its start is recorded."""
        (signals := select.poll()).register(self._signals, select.POLLIN)
        signals.poll(_HEAD_START_MS)

    def _listen(self) -> None:
        processes.become_subreaper()
        signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        numbers = [*_SHUTDOWN_SIGNALS, signal.SIGINT]
        if callable(signal.getsignal(SCOPE_STOP_SIGNAL)):  # The fork server is in such a scope.
            numbers.append(SCOPE_STOP_SIGNAL)
        self._former_handlers = {n: signal.signal(n, self._note_shutdown) for n in numbers}
        self._poller.watch(self._signals, partial(os.read, self._signals, _READ_BYTES))
        self._poller.watch(self._control, self._obey)

    def _note_shutdown(self, number: int, _: object) -> None:
        self._shutdown_signals.add(number)

    def _shut_down(self) -> None:
        """Outside the jobs' own scope, systemd has sent SIGTERM to the job's processes as well."""
        is_broadcast = SCOPE_STOP_SIGNAL not in self._former_handlers and systemd.is_running()
        if is_broadcast and self._is_running:
            now, grace_s = time.monotonic(), self._launch["grace_s"]
            self._cause = "shutdown"
            self._kill_at = min(self._kill_at, now + grace_s)
            self._terminate_at = now + grace_s * _LATE_SIGNAL_OF_GRACE
        self._stop("shutdown")

    def _start(self) -> subprocess.Popen[Any] | None:
        """None for a call that was forked."""
        launch, limits = self._launch, self._limits
        stdin, *self._streams = self._open_streams()
        spawn = launching.spawner(launch, limits, stdin, *self._streams)
        job = None
        if self._stager or not self._fork(launch["environment"], launch["folder"]):
            job = self._spawn(spawn, [self._warm.invite()] if launch.get("may_be_warm") else [])
            self._pid = job.pid
        if not (self._stager and launch.get("may_be_warm")):
            self._close_streams()
        self._time_limit.start(launch["time_limit_s"])
        if limits.memory_bytes:
            self._check_at = time.monotonic() + limits.check_interval_s
        return job

    def _spawn(
        self, spawn: Callable[..., subprocess.Popen[Any]], invitation: list[int]
    ) -> subprocess.Popen[Any]:
        launch, extra = self._launch, {CHANNEL_VARIABLE: str(invitation[0])} if invitation else {}
        if stager := self._stager:
            command = stager_command("run", self._spool.path, str(stager.their_end))
            variables = stager_environment(self._spool) | extra
            job = spawn(command, env=variables, pass_fds=[stager.their_end, *invitation])
            os.close(stager.their_end)
            self._poller.watch(stager.descriptor, partial(self._hear, stager))
        else:
            variables = launch["environment"]
            variables |= extra
            job = launching.start(launch, partial(spawn, env=variables, pass_fds=invitation))
        for descriptor in invitation:
            os.close(descriptor)
        return job

    def _fork(self, variables: dict[str, str], folder: str) -> bool:
        """Starts a call from the warm process, if there is one that suits it."""
        if not self._launch.get("may_be_warm"):
            return False
        if not os.path.isdir(folder):  # A fresh start will say so.
            self._warm.end()
        pid = self._warm.start(dict(variables), folder, self._streams, self._limits)
        self._pid = pid or self._pid
        return bool(pid)

    def _close_streams(self) -> None:
        streams, self._streams = self._streams, []
        for descriptor in () if self._terminal else set(streams):
            os.close(descriptor)

    def _job_pids(self) -> list[int]:
        return [pid for pid in processes.descendants(os.getpid()) if pid != self._warm.pid]

    def _open_streams(self) -> tuple[int, int, int]:
        if spec := self._launch.get("terminal"):
            self._terminal = Terminal(spec, self._output, self._poller, self._all_pids)
            return (self._terminal.slave,) * 3
        stdout = self._output.open_pipe(stderr=False)
        stderr = self._output.open_pipe(stderr=True) if self._launch["split_streams"] else stdout
        return subprocess.DEVNULL, stdout, stderr

    @property
    def _is_running(self) -> bool:
        """It has neither exited nor been told to stop."""
        return self._cause is None and self._status is None

    @property
    def _root(self) -> int:
        return (self._stager and self._stager.facts.get("container_pid")) or os.getpid()

    def _all_pids(self) -> list[int]:
        return processes.members(self._root) if self._root != os.getpid() else self._job_pids()

    def _own_pids(self) -> list[int]:
        """Without what was entered, or a container engine's own processes."""
        is_in_set_up = self._stager and not self._is_prepared
        return (
            [] if is_in_set_up else self._entered.without_these(processes.descendants(self._root))
        )

    def _host(self, link: socket.socket, request: visits.Message, streams: list[int]) -> None:
        if "command" in request and self._pauser.is_paused:
            visits.tell(link, status=CANNOT_RUN, problem="the job is paused")
            link.close()
        elif "command" in request and self._is_running:
            activation = self._stager.facts.get("activation") if self._stager else None
            self._entered.start(link, request, streams, activation)
        elif "command" not in request and self._terminal:
            self._terminal.attach(link, request)
        else:
            link.close()
        for descriptor in streams:
            os.close(descriptor)

    def _announce_start(self) -> None:
        at, monotonic = self._began
        with suppress(OSError):  # The job is running, and must be watched whatever happens.
            self._spool.write_started(
                {
                    "at": at,
                    "monotonic": monotonic,
                    "boot_id": processes.boot_id(),
                    "supervisor": os.getpid(),
                    "pid": self._pid,
                    "start_ticks": processes.start_ticks(self._pid),
                    "abilities": ABILITIES,
                    "enforcement": self._limits.describe(),
                }
            )
            os.write(self._pulse, NEWS_STARTED)

    def _reap(self) -> bool:
        """Whether any process is left. As a subreaper, we have a child as long as one is."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return self._status is None or not self._warm.pid or bool(self._job_pids())
            self._warm.note_exit(pid)
            self._entered.note_exit(pid, os.waitstatus_to_exitcode(status))
            if pid == self._pid:
                self._status = os.waitstatus_to_exitcode(status)
                self._time_limit.lift()
                self._blame_pause()
                self._entered.hang_up()
                if self._cause is None or container_of(self._launch):
                    self._terminate_at = time.monotonic() + _LEFTOVER_S

    def _act_on_deadlines(self) -> None:
        now = time.monotonic()
        if self._shutdown_signals:
            self._shut_down()
        self._follow_pause(now)
        if self._time_limit.is_over(now):
            self._stop("time_limit")
        if self._terminal:
            self._terminal.act_on_deadlines(now)
            if self._terminal.is_abandoned and not self._pauser.is_paused:
                self._stop("idle_terminal")
        if now >= self._check_at:
            self._check_memory()
        if now >= self._terminate_at:
            self._terminate()
        if now >= self._kill_at:
            self._note_end_of_grace()
            processes.send_signal(self._job_pids(), signal.SIGKILL)
            self._kill_at = now + _KILL_AGAIN_S  # It may have forked while we listed it.

    def _tell_of_pause(self) -> None:
        with suppress(OSError):
            os.write(self._pulse, NEWS_PAUSING)
            os.write(self._signals_in, b"\0")  # It wakes the main thread.

    def _follow_pause(self, now: float) -> None:
        pauser = self._pauser
        pauser.act_on_deadlines(now)
        if pauser.is_paused:
            self._time_limit.hold()
        elif (paused_s := self._time_limit.release()) and self._terminal:
            self._terminal.postpone(paused_s)
        if pauser.breakage and not pauser.is_busy:
            pauser.breakage, cause = None, pauser.breakage
            self._kill_at = 0  # It cannot save, and may be holding its GPU.
            self._has_killed = True
            self._stop("resume_failed", cause)

    def _blame_pause(self) -> None:
        if self._status and self._cause is None and self._pauser.may_have_harmed_it:
            self._cause, self._message = (
                "resume_failed",
                "it died while it was off its GPU, or just after",
            )
            self._terminate_at = time.monotonic()

    def _note_end_of_grace(self) -> None:
        if not self._has_killed and self._cause not in ("memory_limit", "vram_limit"):
            self._output.note(
                "the job was still running at the end of its grace, and is killed. "
                "If it was saving, raise --grace."
            )
        self._has_killed = True

    def _check_memory(self) -> None:
        if self._limits.memory_is_exceeded():
            self._cause = self._cause or "memory_limit"
            self._check_at, self._kill_at = math.inf, 0  # No grace: it would only grow further.
        else:
            self._check_at = time.monotonic() + self._limits.check_interval_s

    def _stop(self, cause: Cause, message: str | None = None) -> None:
        self._time_limit.lift()
        if self._is_running:
            self._cause, self._message = cause, message
            self._terminate()

    def _terminate(self) -> None:
        if self._pauser.is_busy:  # A driver call that is cut short would leave the job broken.
            self._pauser.call_off()
            self._terminate_at = time.monotonic() + _KILL_AGAIN_S
            return
        if (
            self._pauser.has_gpu_state_in_memory
            and self._cause != "resume_failed"
            and not self._stopping
        ):
            self._output.note(
                "the job is stopped while it is paused, so it has no GPU to save from."
            )
        self._pauser.thaw()
        self._terminate_at = math.inf
        self._kill_at = min(self._kill_at, time.monotonic() + self._launch["grace_s"])
        if container_of(self._launch) and self._status is None:
            # A container's stager passes the signal on, and spares the engine's own processes.
            processes.send_signal([self._pid], signal.SIGTERM)
        elif self._stopping is None:
            if self._cause is None and not container_of(self._launch):
                self._note_leftovers()
            self._stopping = Stop(self._job_pids, self._kill_at - time.monotonic())
            self._stopping.start()
        os.write(self._pulse, NEWS_STOPPING)

    def _note_leftovers(self) -> None:
        names = describe_leftovers(Tree(self._entered.without_these(self._job_pids())))
        if more := len(names[_MOST_LEFTOVERS_NAMED:]):
            names[_MOST_LEFTOVERS_NAMED:] = [f"{more} more"]
        self._left_running = list(map(self._output.mask, names))
        if self._left_running:
            self._output.note(
                "the job's command has exited, so what it left running is being ended: "
                f"{', '.join(self._left_running)}."
            )

    def _wait(self) -> None:
        deadlines = [self._time_limit.next_deadline, self._check_at, self._terminate_at]
        deadlines += [self._kill_at, self._terminal.next_deadline if self._terminal else math.inf]
        self._poller.wait(min(*deadlines, self._pauser.next_deadline) - time.monotonic())

    def _hear(self, stager: StagerReports) -> None:
        stager.read()
        while stager.files:
            self._output.take_file(stager.files.pop(0))
        if stager.is_closed:
            self._poller.forget(stager.descriptor)
        if variables := stager.facts.pop("variables", None):  # of a call that is ready to start
            if self._is_running and self._fork(variables, self._launch["folder"]):
                stager.dismiss()
                self._announce_start()
            stager.let_run()
            self._close_streams()
        if stager.facts.pop("is_ready", False):
            with suppress(OSError):
                self._spool.write_ready()
                os.write(self._pulse, NEWS_STARTED)
        if stager.has_launched and not self._is_prepared:
            self._is_prepared, pid = True, stager.facts.get("container_pid")
            _name_in_bookings(self._bookings if pid else (), pid or 0)
            with suppress(OSError):
                self._spool.write_prepared({"container_pid": pid})
                os.write(self._pulse, NEWS_STARTED)

    def _obey(self) -> None:
        for line in os.read(self._control, _READ_BYTES).splitlines():
            order = json.loads(line)
            if "note" in order:
                self._output.note(order["note"])
            if "time_limit_s" in order and self._is_running:
                self._time_limit.change(order["time_limit_s"])
            if "pausing" in order and self._is_running:
                self._pauser.obey(order["pausing"])
            if "run" in order and self._stager and self._cause is None:
                self._stager.let_run()
            if "stop" in order:
                # Over its VRAM, it has no grace: its neighbours' memory is at stake.
                within_s = 0 if order["stop"] == "vram_limit" else order.get("within_s") or math.inf
                self._kill_at = min(self._kill_at, time.monotonic() + within_s)
                self._stop(order["stop"], order.get("message"))

    def _finish(self) -> Exit:
        assert self._status is not None
        self._close_streams()
        if self._stager and not self._stager.is_closed:
            self._hear(self._stager)
        facts = self._stager.facts if self._stager else {}
        if container_of(self._launch) and not facts.get("removed"):
            remove_container(self._spool)
        ended_at, monotonic = time.time(), time.monotonic()
        if self._terminal:
            self._terminal.close()
        if self._status == 0 and self._cause is None and not asks_for_more(self._launch):
            self._time_limit.note_clean_exit()
        self._output.finish()
        record = Exit(
            at=ended_at,
            monotonic=monotonic,
            cause=self._cause or self._late_cause(self._status),
            status=self._status,
            message=self._message,
            left_running=self._left_running,
            scope_stopped=SCOPE_STOP_SIGNAL in self._shutdown_signals,
            was_just_restored=self._pauser.was_just_restored,
            was_warned=self._time_limit.has_warned,
            cpu_seconds=round(_cpu_of_children() - self._cpu_before, 3),
            memory_peak_bytes=self._limits.memory_peak_bytes(),
        )
        self._warm.settle(self._limits)
        if facts.get("out_of_memory") and not record["cause"]:
            record["cause"] = "memory_limit"
        if "error" in facts and not record["cause"]:
            del record["status"]
            record |= {"cause": "start_failed", "error": facts["error"], "blame": facts["blame"]}
        return record

    def _late_cause(self, status: int) -> Cause | None:
        """The kernel or a shutdown may end the job before we hear of it."""
        if self._limits.memory_is_exceeded():
            return "memory_limit"
        if any(status in (-number, 128 + number) for number in _SHUTDOWN_SIGNALS):
            time.sleep(0 if self._shutdown_signals else _SHUTDOWN_LAG_S)
        return "shutdown" if self._shutdown_signals else None
