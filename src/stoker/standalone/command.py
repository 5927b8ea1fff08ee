"""Running the command of `stoker exec` in the foreground."""

import os
import signal
from contextlib import suppress

import psutil

from stoker.devices.bookings import Hold
from stoker.devices.naming import DEVICE_ORDER, selecting_variables
from stoker.errors import StokerError
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.statistics import DeviceKind
from stoker.standalone.plan import Plan

_PASSED_ON = {
    signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
}  # fmt: skip
_FOR_THE_PROGRAM = (signal.SIGUSR1, signal.SIGUSR2)  # These ask for something, not for an end.
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL
_BOOKING_CHECK_S = 1.0
_SHELLS = ("sh", "dash", "bash", "zsh", "ksh")

# Left alone, the shell would die of a signal at once and hide the program's own exit code. With a
# trap it waits for the program, and then goes no further.
_TRAPS = "trap exit HUP INT QUIT TERM; trap : USR1 USR2; "


def command_environment(plan: Plan, names: str, kind: DeviceKind | None) -> dict[str, str]:
    environment = {**os.environ, **DEVICE_ORDER}
    if kind and plan.gpu_env == VISIBLE_DEVICES:  # The default stands for the runtime's own way.
        environment |= selecting_variables(kind, names)
    else:
        # The names are the host's, and an inherited list would give them another meaning.
        environment.pop(kind.id_variable if kind else plan.gpu_env, None)
        environment[plan.gpu_env] = names
    for pair in plan.set_envs:
        name, _, value = pair.partition("=")
        environment[name] = value
    return {name: value for name, value in environment.items() if name not in plan.unset_envs}


def run_in_shell(command: str, environment: dict[str, str], hold: Hold | None) -> int:
    """The exit code. The command shares the booking, which so outlives a `kill -9` of ours."""
    awaited = {*_PASSED_ON, signal.SIGCHLD, signal.SIGALRM}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    shell = _spawn(command, environment, hold)
    signal.setitimer(signal.ITIMER_REAL, _BOOKING_CHECK_S, _BOOKING_CHECK_S)
    signalled: set[psutil.Process] = set()
    status = None
    # A script's shell dies of a signal at once, while its program may still be saving its work.
    while status is None or any(map(_is_alive, signalled)):
        received = (
            signal.sigwaitinfo(awaited) if status is None else signal.sigtimedwait(awaited, 0.05)
        )
        if hold:
            hold.show_life()
        if received and received.si_signo in _PASSED_ON:
            targets = _targets(received.si_signo) if status is None else list(signalled)
            signalled.update(() if received.si_signo in _FOR_THE_PROGRAM else targets)
            # Ctrl-C has reached the whole group already, and a second one often means "abort".
            if received.si_code != _FROM_THE_TERMINAL or received.si_signo == signal.SIGHUP:
                _pass_on(received.si_signo, targets)
        if status is None and (ended := os.waitpid(shell, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
    return 128 - status if status < 0 else status


def _spawn(command: str, environment: dict[str, str], hold: Hold | None) -> int:
    for descriptor in hold.descriptors if hold else ():
        os.set_inheritable(descriptor, True)
    try:
        pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _TRAPS + command],
            environment,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
        )
    except OSError as error:
        raise StokerError(f"The shell could not be started: {error.strerror}.") from None
    if hold:
        hold.add_pid(pid)
    return pid


def _targets(number: int) -> list[psutil.Process]:
    """Shells and what they run, but not a program's own helpers, such as its data loaders."""
    found = psutil.Process().children()
    for process in found[:1] if number in _FOR_THE_PROGRAM else found:
        with suppress(psutil.Error):
            if os.path.basename(process.exe()) in _SHELLS:
                found += process.children()
    return found


def _pass_on(number: int, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
