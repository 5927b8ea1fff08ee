"""Running a command under Docker or Podman, and staying beside it until it is gone."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from stoker.staging.activation import Activation
from stoker.staging.engines import Engine
from stoker.supervisor import processes
from stoker.supervisor.launching import StartFailed, needs_shell
from stoker.supervisor.spool import ContainerSpec, Launch
from stoker.supervisor.stopping import Stop

_STATE = "{{.State.Status}} {{.State.Pid}} {{.State.ExitCode}} {{.State.OOMKilled}}"
_KILLED = 128 + signal.SIGKILL
# A container ends with its first process, so a shell must outwait a program that is saving.
_TRAP = "trap exit TERM; "
_PYTHON_PATH_FIRST = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'
# Docker cannot do without some, and its own would swallow each Ctrl-P.
_NO_DETACH_KEYS = "--detach-keys=ctrl-^,ctrl-@"


class _State(NamedTuple):
    status: str
    pid: int
    exit_code: int
    out_of_memory: bool


class Container:
    def __init__(self, spec: ContainerSpec, launch: Launch, report: Callable[..., None]) -> None:
        self._spec, self._launch, self._report = spec, launch, report
        self._name, self._pid = spec["name"], 0

    def run_job(self, activation: Activation, before_start: Callable[[], None]) -> int:
        command = self._launch["command"]
        if needs_shell(command):
            command = ["/bin/sh", "-c", _TRAP + command[0]]
        if folder := self._spec.get("python_path"):
            command = ["/bin/sh", "-c", _PYTHON_PATH_FIRST, folder, *command]
        for controller in self._engine.unenforced(self._spec["arguments"]):
            print(
                f"stoker: {self._spec['engine']} has no {controller} controller for this account, "
                "so it runs the job without that limit. Delegate one with cgroup v2.",
                file=sys.stderr,
                flush=True,
            )
        return self.run(command, self._launch["folder"], activation, before_start)

    def enter(self, command: list[str], activation: Activation, variables: dict[str, str]) -> None:
        """Replaces this process with the engine's client, which runs the command inside."""
        arguments = [
            *(self._spec["engine"], "exec", "--interactive", _NO_DETACH_KEYS),
            *(["--tty"] if os.isatty(0) else []),
            *(f"--env={name}={value}" for name, value in variables.items()),
            self._name,
            *_activated(
                ["/bin/sh", "-c", *command] if needs_shell(command) else command, activation
            ),
        ]
        os.chdir("/")
        os.execvpe(arguments[0], arguments, self._launch["environment"])

    def run(
        self,
        command: list[str],
        folder: str,
        activation: Activation,
        before_start: Callable[[], None] | None = None,
    ) -> int:
        """Not with `run --rm`, which can lose the exit code. Only the job has a `before_start`."""
        is_the_job = before_start is not None
        self._report(removed=False)
        signal.signal(signal.SIGTERM, self._terminate)
        has_terminal = is_the_job and bool(self._launch.get("terminal"))
        streams = ["--interactive", "--tty"] if has_terminal else []
        try:
            self._create(command, folder, activation, streams + self._identity())
            if self._has_another_user():  # The image's user is known only once it is pulled.
                self._ask("rm", "--force", "--volumes", self._name)
                self._create(command, folder, activation, streams + self._as_this_account())
            if before_start:
                before_start()
            state = self._attach(is_the_job, has_terminal)
        finally:
            self._pid = 0
            self.remove()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # Podman does not always say so, and nothing else here sends SIGKILL to a container.
        is_limited = (
            self._launch["memory_bytes"] and "memory" not in self._engine.missing_controllers
        )
        if state.exit_code and is_limited:
            self._report(out_of_memory=state.out_of_memory or state.exit_code == _KILLED)
        return state.exit_code

    def pull(self) -> None:
        if not self._ask("image", "inspect", "--format", "{{.Id}}", self._spec["image"]):
            self._client(["pull", "--", self._spec["image"]]).wait()

    def limit_memory(self, size: int) -> None:
        if "memory" in self._engine.missing_controllers:
            return
        arguments = ["update", f"--memory={size}", f"--memory-swap={size}", self._name]
        if self._client(arguments).wait():
            raise StartFailed(f"{self._spec['engine']} could not change its memory limit")

    def remove(self) -> None:
        with suppress(StartFailed):
            self._ask("rm", "--force", "--volumes", self._name)
            self._report(removed=self._state() is None)

    @cached_property
    def _engine(self) -> Engine:
        return Engine.from_info(self._spec["engine"], self._ask("info", "--format", "{{json .}}"))

    def _create(
        self, command: list[str], folder: str, activation: Activation, options: list[str]
    ) -> None:
        """Values go through a file in memory, or the client's environment: never a command line."""
        variables = self._spec["variables"] | activation.variables
        multiline = {name: value for name, value in variables.items() if "\n" in value}
        lines = (f"{name}={value}\n" for name, value in variables.items() if name not in multiline)
        listing = os.memfd_create("variables")
        os.write(listing, os.fsencode("".join(lines)))
        os.fchmod(listing, 0o600)
        arguments = [
            *("create", "--name", self._name, "--workdir", folder),
            f"--env-file=/proc/self/fd/{listing}",
            *(f"--env={name}" for name in multiline),
            *map(mount, sorted({folder, *activation.folders})),
            *options,
            *self._engine.adapt(self._spec["arguments"]),
            *("--", self._spec["image"], *_activated(command, activation)),
        ]
        client = self._client(arguments, multiline, stderr=subprocess.PIPE, pass_fds=[listing])
        assert client.stderr
        last = b""
        for line in client.stderr:  # the progress of a pull
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
            last = line.strip() or last
        if client.wait():
            cause = last.decode(errors="replace")[-300:].rstrip(".")
            raise StartFailed(f"{self._spec['engine']} could not make its container: {cause}")

    def _identity(self) -> list[str]:
        """So that what it writes is the submitter's. A rootless engine's root is that already."""
        return [] if os.getuid() == 0 or self._engine.is_rootless else self._as_this_account()

    def _as_this_account(self) -> list[str]:
        home = [] if "HOME" in self._spec["variables"] else ["--env=HOME=/tmp"]
        return [*self._engine.as_this_account(), *home]

    def _has_another_user(self) -> bool:
        """In a rootless engine, any user but root is a stranger to the job's folder."""
        is_chosen = any(one.startswith(("--user", "-u")) for one in self._spec["arguments"])
        if is_chosen or not self._engine.is_rootless:
            return False
        user = self._ask("container", "inspect", "--format", "{{.Config.User}}", self._name)
        return user.strip().partition(":")[0] not in ("", "0", "root")

    def _attach(self, is_the_job: bool, has_terminal: bool) -> _State:
        typing = ["--interactive", _NO_DETACH_KEYS] if has_terminal else []
        client = self._client(["start", "--attach", *typing, self._name], stdout=None)
        while client.poll() is None and not self._pid:
            self._pid = state.pid if (state := self._state()) else 0
            time.sleep(0 if self._pid else 0.02)
        if is_the_job and self._pid:
            self._report(container_pid=self._pid)
        client.wait()
        state = self._state()
        while state.status == "running" if state else self._pid and processes.stat(self._pid):
            time.sleep(1)  # The engine was restarted, and the container lives on.
            state = self._state()
        if state is None or state.status in ("created", "configured", "initialized"):
            raise StartFailed(f"{self._spec['engine']} could not run its container. See its log")
        return state

    def _terminate(self, *_: object) -> None:
        if not self._pid:
            sys.exit(128 + signal.SIGTERM)
        try:
            os.kill(self._pid, 0)
        except ProcessLookupError:
            return
        except PermissionError:
            self._ask("kill", "--signal=TERM", self._name)
        else:
            Stop(partial(processes.descendants, self._pid), self._launch["grace_s"]).start()

    def _state(self) -> _State | None:
        words = self._ask("container", "inspect", "--format", _STATE, self._name).split()
        return _State(words[0], int(words[1]), int(words[2]), words[3] == "true") if words else None

    def _ask(self, *arguments: str) -> str:
        client = self._client(list(arguments), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        return client.communicate()[0].decode()

    def _client(
        self,
        arguments: list[str],
        variables: dict[str, str] | None = None,
        stdout: int | None = subprocess.DEVNULL,
        stderr: int | None = None,
        pass_fds: list[int] | None = None,
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self._spec["engine"], *arguments],
                env=self._launch["environment"] | (variables or {}),
                cwd="/",
                stdout=stdout,
                stderr=stderr,
                pass_fds=pass_fds or (),
            )
        except OSError as error:
            cause = f"{self._spec['engine']} cannot be run ({error.strerror})"
            raise StartFailed(cause, "machine") from None


def _activated(command: list[str], activation: Activation) -> list[str]:
    """The image's own PATH is known only inside."""
    if not activation.programs:
        return command
    return ["/bin/sh", "-c", 'PATH=$0:$PATH; exec "$@"', ":".join(activation.programs), *command]


def mount(path: str, place: str = "") -> str:
    """At the same path inside, unless the place is absolute. The option is parsed as CSV."""
    paths = path, place if place.startswith("/") else path
    source, target = (one.replace('"', '""') for one in paths)
    return f'--mount=type=bind,"source={source}","target={target}"'
