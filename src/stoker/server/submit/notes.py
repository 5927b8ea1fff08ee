"""What a submitter should know about a job that is accepted all the same."""

import re
from collections.abc import Sequence

from stoker.engine.state import State
from stoker.engine.submitting import Draft
from stoker.model import sweeps
from stoker.model.specs import DEFAULT_DETACHED_LIMIT_S, Spec

_SIMULATED_NOTE = "The GPUs here are simulated."
_BACKGROUND_NOTE = (
    "Warning: {command} {fault}, so the job ends early, and its work is stopped with it. "
    "Leave out the `&`, or end with `wait`: a job needs neither `&` nor nohup to outlive your "
    "terminal."
)
_LOGOUT_NOTE = (
    "Warning: on this machine, systemd stops your jobs when you log out. To keep them running: "
    "loginctl enable-linger && stoker daemon stop"
)
_NO_TERMINAL_NOTE = (
    "Warning: {program} reads a terminal, and a job has none unless asked, so it will end at once. "
    "Use `stoker shell`, or add --pty."
)
_INTERACTIVE = re.compile(r"(ba|da|z|k|c|tc|fi)?sh|i?python[0-9.]*|julia|R|node|gdb|vim?|nano")
_LATE_S = 60
_LONGEST_SHOWN = 80
# A last `&`, perhaps with the usual words after it.
_IN_BACKGROUND = re.compile(r"(?<![&\\<>|])&[\s)]*((disown|echo|exit)\b[^;&\n]*;?)?$")


def notes_for(state: State, draft: Draft) -> list[str]:
    spec, notes = draft.spec, []
    if spec.request.gpus:
        notes += _gpu_notes(state) + _sharing_notes(state, spec) + _idleness_notes(state, spec)
    lines = [row[sweeps.LINE] for row in draft.parameters or () if spec.sweep == "lines"]
    if line := next((line for line in lines if _ends_in_background([line])), None):
        shown = line if len(line) <= _LONGEST_SHOWN else f"{line[:_LONGEST_SHOWN]}…"
        notes.append(_background_note(f"the command {shown!r}", line))
    elif _ends_in_background(spec.command):
        notes.append(_background_note("the command", spec.command[-1]))
    if not spec.pty and _only_reads_input(spec.command):
        notes.append(_NO_TERMINAL_NOTE.format(program=spec.command[0].strip()))
    if not spec.pty and spec.detached_limit_s != DEFAULT_DETACHED_LIMIT_S:
        notes.append("Warning: --detached-limit is for a terminal, and does nothing without --pty.")
    if spec.output and spec.workspace.kind != "path" and not spec.output.startswith("/"):
        notes.append("Its --output is written on its worker. Get it with: stoker fetch")
    if spec.begin_at and spec.begin_at < state.now - _LATE_S:
        notes.append("Warning: its --begin time has passed, so it may start at once.")
    own_workers = (state.workers[name] for name in spec.request.among or ())
    if any(worker.machine.jobs_end_at_logout for worker in own_workers):
        notes.append(_LOGOUT_NOTE)
    return notes


def _only_reads_input(command: Sequence[str]) -> bool:
    program, *flags = command[0].split() if len(command) == 1 else command
    is_known = _INTERACTIVE.fullmatch(program.rpartition("/")[2])
    return bool(is_known) and set(flags) <= {"-i", "-l", "--login"}


def _background_note(command: str, script: str) -> str:
    is_last = script.rstrip().endswith("&")
    fault = "ends with `&`" if is_last else "starts work with `&` and does not wait for it"
    return _BACKGROUND_NOTE.format(command=command, fault=fault)


def _ends_in_background(command: Sequence[str]) -> bool:
    is_script = len(command) == 1 or re.fullmatch(r"-\w*c", command[-2])
    return bool(is_script and _IN_BACKGROUND.search(command[-1].rstrip()[-200:]))


def _gpu_notes(state: State) -> list[str]:
    workers = () if state.fleets else state.workers.values()
    if workers and all(worker.machine.driver_problem for worker in workers):
        problem = next(iter(workers)).machine.driver_problem
        return [f"The GPU driver is failing, so this will wait. {problem}"]
    return [_SIMULATED_NOTE] if workers and all(w.machine.simulated for w in workers) else []


def _idleness_notes(state: State, spec: Spec) -> list[str]:
    workers = state.workers.values() if spec.idle_limit_s else ()
    gpus = [gpu for worker in workers if worker.connected for gpu in worker.machine.gpus]
    if gpus and not any(gpu.util is not None or gpu.problem for gpu in gpus):
        return ["No GPU here reports its utilisation, so the idle limit may never apply."]
    return []


def _sharing_notes(state: State, spec: Spec) -> list[str]:
    workers = state.workers.values() if spec.request.vram_bytes or spec.vram_auto else ()
    obstacles = (gpu.unshareable for worker in workers for gpu in worker.machine.gpus)
    if (first := next(obstacles, None)) and all(obstacles):
        return [f"This job gets whole cards. No GPU here can be shared, as {first}."]
    return []
