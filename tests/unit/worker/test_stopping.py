"""A parent that passes SIGTERM on does not give its child a second one."""

import subprocess
import sys

import pytest

from stoker.supervisor.stopping import Stop

# The wake-up pipe gets a byte for each signal. Its input ends when its parent has sent one.
CHILD = """
import os, signal, sys
heard, telling = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(telling)
signal.signal(15, lambda *_: None)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [15])
print(os.getpid(), flush=True)
sys.stdin.read()
print(len(os.read(heard, 9)))
"""
PARENT = """
import signal, subprocess, sys, threading
def pass_on(*_):
    sum(range(300_000))
    child.terminate()
    child.stdin.close()
{listen}
child = subprocess.Popen([sys.executable, "-Sc", sys.argv[1]], stdin=subprocess.PIPE)
print(flush=True)
child.wait()
"""
BY_HANDLER = "signal.signal(15, pass_on)"
BY_THREAD = """
signal.pthread_sigmask(signal.SIG_BLOCK, [15])
threading.Thread(target=lambda: pass_on(signal.sigwait([15]))).start()
"""


def signals_heard(listen):
    command = [sys.executable, "-Sc", PARENT.format(listen=listen), CHILD]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline() + parent.stdout.readline())
        stop = Stop(lambda: [parent.pid, child], grace_s=30)
        stop.start()
        stop.join()
        return int(parent.stdout.read())


@pytest.mark.parametrize("listen", [BY_HANDLER, BY_THREAD], ids=["handler", "thread"])
def test_the_two_signals_merge_into_one(listen):
    assert {signals_heard(listen) for _ in range(20)} == {1}
