"""A supervisor's exit record, in words."""

import re
import signal
from pathlib import Path
from typing import Literal

from stoker.logs.errors import read_last_error
from stoker.logs.signs import blames_the_gpu, read_out_of_memory, wanted_a_terminal
from stoker.model.attempts import Outcome
from stoker.model.reasons import Code, Reason
from stoker.model.units import format_duration, format_size
from stoker.model.words import printable
from stoker.supervisor.spool import Cause, Exit, Launch, Started, asks_for_more, is_in_gang

LOST = Outcome(
    reason=Reason(
        Code.WORKER_LOST,
        "Was lost: its machine was restarted, or the process that supervised it was killed.",
    )
)
_TERMINAL_HINT = (
    "\nIt wanted a terminal or input, and a job has neither unless asked. Use: stoker run --pty"
)
_ORDERED: dict[Cause | None, Reason] = {
    "machine_ending": Reason(Code.WORKER_LOST, "Was stopped, as its machine was about to end."),
    "requeue": Reason(Code.REQUEUED, "Was stopped, to be queued again."),
    "cancel": Reason(Code.CANCELLED, "Was cancelled while it ran."),
}
_OWN_FAILURES = (Code.EXIT_CODE, Code.SIGNAL)  # Other reasons already give the cause.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)
_SIGNAL_HINTS = {
    "SIGKILL": "\nStoker did not send it. If no one else did, the machine ran out of memory.",
    "SIGSEGV": "\nThat is a crash in native code; PYTHONFAULTHANDLER=1 shows where.",
}


def outcome_of(record: Exit, launch: Launch, started: Started | None) -> Outcome:
    if record["cause"] == "start_failed":
        return start_failed(record["error"], record.get("blame"))
    reason = _imposed_reason(record, launch, started)
    status = record.get("status")
    if status is None:
        return Outcome(reason=reason)
    if status and not reason and record.get("was_just_restored"):
        is_crash = -status in _CRASHES or blames_the_gpu(Path(launch["log_folder"]))
        reason = _broken_by_pause("it crashed just after it was resumed") if is_crash else None
    if (status > 0 or status == -signal.SIGABRT) and not reason:
        reason = _out_of_vram(launch)
    if not reason and asks_for_more(launch):
        message = "Asked to run again, with `scontrol requeue`.\nIf it may not, raise --continue."
        reason = Reason(Code.TIME_LIMIT, message)
    if status and not reason and record.get("was_warned"):
        reason = _ended_at_warning(status, launch)
    if status and not reason:
        reason = _own_failure(status, launch)
    is_told = is_in_gang(launch) and reason and reason.code in _OWN_FAILURES
    last = read_last_error(Path(launch["log_folder"])) if is_told else None
    if last and last.is_only_a_line and status < 0:  # A program has no last words at a kill.
        last = None
    return Outcome(
        last_error=printable(last.text) if last else None,
        is_echo=bool(last and last.is_echo and status != -signal.SIGKILL) or None,
        reason=reason,
        exit_code=status if status >= 0 else 128 - status,
        signal=None if status >= 0 else -status,
        left_running=tuple(map(printable, record.get("left_running", ()))) or None,
        shut_down=(record["cause"] == "shutdown" and record.get("scope_stopped")) or None,
    )


def start_failed(cause: str, blame: Literal["job", "machine", "folder"] | None) -> Outcome:
    message = f"Could not start: {printable(cause).rstrip('.')}."
    return Outcome(reason=Reason(Code.START_FAILED, message), blame=blame)


def _own_failure(status: int, launch: Launch) -> Reason:
    if status < 0:
        return _killed(-status)
    lacked_one = not launch.get("terminal") and wanted_a_terminal(Path(launch["log_folder"]))
    return Reason(Code.EXIT_CODE, f"Exited with code {status}.{_TERMINAL_HINT * lacked_one}")


def _ended_at_warning(status: int, launch: Launch) -> Reason:
    """A program that saves at the warning has no reason to run on to the limit."""
    how = f"Exited with code {status}" if status > 0 else f"Was killed by signal {-status}"
    limit = format_duration(launch["time_limit_s"] or 0)
    return Reason(
        Code.TIME_LIMIT,
        f"{how} once warned of its time limit of {limit}, and so is unfinished.\n"
        "If it saved, raise --time or --continue. If it crashed, its log has the cause.",
    )


def _imposed_reason(record: Exit, launch: Launch, started: Started | None) -> Reason | None:
    """Why the job was stopped, if it was. It then failed, whatever it exited with."""
    match record["cause"]:
        case "time_limit":
            limit = format_duration(launch["time_limit_s"] or 0)
            return Reason(
                Code.TIME_LIMIT, f"Was stopped at its time limit of {limit}.\nRaise it with --time."
            )
        case "idle_terminal":
            terminal = launch.get("terminal")
            limit = format_duration(terminal["detached_limit_s"] if terminal else 0)
            return Reason(
                Code.IDLE_TERMINAL,
                f"Was stopped: its terminal was detached and idle for {limit}.\n"
                "Raise that with --detached-limit.",
            )
        case "memory_limit":
            return _over_memory(record, launch, started)
        case "shutdown" if record.get("scope_stopped"):
            return Reason(Code.WORKER_LOST, "Was stopped by systemd, for a shutdown or a logout.")
        case "shutdown":
            return Reason(
                Code.WORKER_LOST, "Was stopped: its supervisor got SIGTERM, as at a shutdown."
            )
        case "vram_limit" | "idle_gpu" | "gpu_fault" as cause:
            return Reason(Code(cause), record.get("message") or f"Was stopped: {cause}.")
        case "resume_failed":
            return _broken_by_pause(record.get("message") or "the driver failed")
    return _ORDERED.get(record["cause"])


def _broken_by_pause(cause: str) -> Reason:
    message = f"Was broken by a pause: {printable(cause)}.\nIt will not be paused again."
    return Reason(Code.RESUME_FAILED, message)


def _out_of_vram(launch: Launch) -> Reason | None:
    line = read_out_of_memory(Path(launch["log_folder"])) if launch["gpu_uuids"] else None
    if line is None:
        return None
    booked = launch.get("vram_bytes")
    had = f"a booking of {format_size(booked)}" if booked else "whole cards"
    advice = "Use a smaller batch, or a larger card (--min-vram)."
    if booked:
        advice = f"Raise --vram, which must also hold the CUDA context.{in_force_for_vram(launch)}"
    # Everyone sees a reason, and only its owner the log, so nothing but a size is quoted.
    size = re.search(r"allocate (?:request for )?([0-9.]{1,15} ?(?:[KMG]iB|bytes))", line)
    tried = f"\n  Tried to allocate {size[1]}." if size else ""
    return Reason(Code.CUDA_OOM, f"Ran out of GPU memory, with {had}.{tried}\n{advice}")


def in_force_for_vram(launch: Launch) -> str:
    """A sentence to end a reason with, or nothing."""
    return f" In force: {how}." if (how := launch.get("vram_enforcement")) else ""


def _over_memory(record: Exit, launch: Launch, started: Started | None) -> Reason:
    limit, peak = launch["memory_bytes"] or 0, record.get("memory_peak_bytes") or 0
    used = f"used {format_size(peak)}, over" if peak > limit * 1.01 else "needed more than"
    how = f" In force: {started['enforcement']}." if started else ""
    return Reason(
        Code.MEMORY_LIMIT,
        f"Was killed: it {used} its memory limit of {format_size(limit)}.\n"
        f"Raise it with --memory.{how}",
    )


def _killed(number: int) -> Reason:
    name = signal.Signals(number).name if number in set(signal.Signals) else "a real-time signal"
    return Reason(
        Code.SIGNAL, f"Was killed by signal {number} ({name}).{_SIGNAL_HINTS.get(name, '')}"
    )
