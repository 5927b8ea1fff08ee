"""`python -m stoker.staging.checkpoints REQUEST`: a pause's driver calls, as the job's account.

It answers in lines of JSON: a `step` before each call, and at last `done` or a `problem`. Old
supervisors outlive an upgrade, so requests and answers only ever gain fields.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from stoker.devices.checkpoints import Checkpoints
from stoker.devices.plugin import DevicePlugin, DriverFailed, NoDevices, open_plugin
from stoker.interpreter import put_python_path_last
from stoker.staging.accounts import become
from stoker.staging.containers import Container
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import Spool

Request = dict[str, Any]
Say = Callable[..., None]

_TRIAL_DATA = bytes(range(256))
_LOCK_PART = 1 / 2  # of the deadline, so that the driver gives up first and leaves the job running


def pause(request: Request, say: Say) -> None:
    _pause(_open(request, say), request["pids"], request, say)


def resume(request: Request, say: Say) -> None:
    _open(request, say).bring_back(request["sizes"])


def check(request: Request, say: Say) -> None:
    _open(request, say).check_gone(request["pids"])


def limit(request: Request, _: Say) -> None:
    """Changes a container's memory limit."""
    launch = Spool(request["spool"]).read_launch()
    staging = launch and launch.get("staging")
    if not (launch and staging and staging["container"]):
        raise DriverFailed("its spool is damaged")
    become(request["account"])
    Container(staging["container"], launch, lambda **_: None).limit_memory(request["bytes"])


def trial(request: Request, say: Say) -> None:
    """Pauses and resumes a process of our own, which must then find its data as it was."""
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        ours.close()
        _be_tried(request, theirs)
    theirs.close()
    try:
        checkpoints = _open(request, say)
        _expect_ready(ours)
        sizes = _pause(checkpoints, [pid], request, say)
        checkpoints.check_gone([pid])
        checkpoints.bring_back(sizes)
        ours.send(b"\n")
        _expect_ready(ours)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _be_tried(request: Request, link: socket.socket) -> None:
    try:
        os.environ.update(request["variables"])
        read_back = _open_plugin(request).checkpointer().store(_TRIAL_DATA)
        link.send(b"\n")
        link.recv(1)
        link.send(b"\n" if read_back() == _TRIAL_DATA else b"its data came back changed")
        link.recv(1)
    except DriverFailed as failure:
        link.send(str(failure).encode())
    finally:
        os._exit(0)


def _expect_ready(link: socket.socket) -> None:
    if (answer := link.recv(4096)) != b"\n":
        raise DriverFailed(answer.decode() or "its process died")


def _pause(checkpoints: Checkpoints, pids: list[int], request: Request, say: Say) -> Any:
    say(sizes=(sizes := checkpoints.lock(pids, request["timeout_s"] * _LOCK_PART)))
    checkpoints.checkpoint(pids)
    return sizes


def _open(request: Request, say: Say) -> Checkpoints:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # The driver must see the job's cards from here.
    return Checkpoints(_open_plugin(request), request["indices"], lambda step: say(step=step))


def _open_plugin(request: Request) -> DevicePlugin:
    """Before privileges drop, since the account may not be able to read our code."""
    try:
        plugin = open_plugin(request["plugin"])
    except NoDevices:
        raise DriverFailed("the GPU driver cannot be found") from None
    become(request["account"])
    return plugin


def main(request: Request) -> None:
    put_python_path_last()
    answers = os.dup(1)
    os.dup2(2, 1)  # The driver prints warnings on stdout.

    def say(**facts: object) -> None:
        try:
            os.write(answers, json.dumps(facts).encode() + b"\n")
        except BrokenPipeError:  # No step may be taken that no one records.
            os._exit(1)

    verbs = {verb.__name__: verb for verb in (pause, resume, check, limit, trial)}
    try:
        verbs[request["verb"]](request, say)
    except (DriverFailed, StartFailed) as failure:
        say(problem=str(failure))
    else:
        say(done=True)
    os._exit(0)  # An orderly exit would wait for the driver.


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
