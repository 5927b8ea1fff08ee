"""A machine to test on: a home, a working folder, and the real `stoker` command."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.client import launcher
from stoker.client.personal import PersonalConnection
from stoker.client.transfers import get_page
from stoker.home import Home
from stoker.pidlock import holder
from tests.support.rig import is_alive

STOKER = str(Path(sys.executable).with_name("stoker"))
PATIENCE_S = float(os.environ.get("TEST_PATIENCE_S", 90))
_MARK = "TEST_BOX"  # in the environment of every process that a box starts, at any depth


def until(condition, what=None):
    """The condition's first true value."""
    deadline, pause_s = time.monotonic() + PATIENCE_S, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause_s := min(1.5 * pause_s, 0.1))  # What it waits for needs the CPU too.
    return value


def remove_in_use(folder):
    """Tries again if a live process puts a file back before the folder is gone."""

    def attempt():
        try:
            shutil.rmtree(folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                raise
            return not os.path.exists(folder)
        return True

    assert os.path.isdir(folder)
    until(attempt)


def reason_code(job):
    return job["reason"] and job["reason"]["code"]


class Gate:
    """Keeps a job running until the test lets it go."""

    def __init__(self, path):
        self.path = path
        self.shell = f"until [ -e '{path}' ]; do sleep 0.1; done"

    def open(self):
        self.path.touch()


class Box:
    def __init__(self, root, bookings, rig=None, home=None, release=None, **settings):
        self.release = release  # the `bin` of another installed Stoker, to run in place of this one
        self.rig, self.work = rig, root / "work"
        self.work.mkdir(parents=True)
        self.home = Home(str(home or root / "home"))
        self._children, self._gates = [], 0
        self.prefix = []  # for what it spawns, to put that in a namespace
        settings = {"sample_interval": "0.1s", "quiet_period": "0.5s"} | settings
        hidden = ("STOKER_", "CUDA_", "PYTHONUNBUFFERED", "COLUMNS", "LINES", "NO_COLOR", "OMP_")
        hidden += ("VIRTUAL_ENV", "CONDA_PREFIX")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(hidden)} | {
            _MARK: str(root),
            "STOKER_HOME": self.home.root,
            "STOKER_BOOKINGS_DIR": str(bookings),
            **{f"STOKER_{name.upper()}": value for name, value in settings.items()},
            **({"LD_LIBRARY_PATH": str(rig.root)} if rig else {}),
        }

    # Commands

    @property
    def _program(self):
        return str(self.release / "stoker") if self.release else STOKER

    def stoker(self, *arguments, code=0, env=None, **options):
        """Runs a command to its end, and checks its exit code unless `code` is None."""
        options = {"capture_output": True, "text": True, "cwd": self.work} | options
        done = subprocess.run(
            [self._program, *map(_word, arguments)],
            env=self.env | (env or {}),
            timeout=PATIENCE_S,
            **options,
        )
        assert "Traceback (most" not in str(done.stderr) or arguments[0] == "run", done.stderr
        assert code in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def spawn(self, *arguments, **options):
        return self.start([*self.prefix, self._program, *arguments], **options)

    def start(self, command, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        child = subprocess.Popen(
            list(map(_word, command)), env=self.env | (env or {}), cwd=self.work, **pipes | options
        )
        self._children.append(child)
        return child

    def json(self, *arguments):
        return json.loads(self.stoker(*arguments, "--json").stdout)

    def submit(self, *arguments, **options):
        return int(self.stoker("submit", *arguments, **options).stdout)

    def submit_array(self, size, *arguments):
        printed = self.stoker("submit", "--array", f"1-{size}", *arguments).stdout
        return [int(line) for line in printed.splitlines()]

    def logs(self, job_id):
        return self.stoker("logs", job_id).stdout

    def script(self, source):
        path = self.work / f"script{len(list(self.work.glob('script*.py')))}.py"
        path.write_text(source)
        return [self.release / "python" if self.release else sys.executable, path]

    def page(self, target):
        return get_page(self.api, target)

    def gate(self):
        self._gates += 1
        return Gate(self.work / f"gate{self._gates}")

    def lines(self, name):
        path = self.work / name
        return path.read_text().splitlines() if path.exists() else []

    def outsider(self, gpu, **options):
        """Someone using a GPU without Stoker. Returns once the memory is held."""
        command = self.rig.use_gpu(**{"mib": 30000, "seconds": 600} | options)
        child = self.start(command, env={"CUDA_VISIBLE_DEVICES": str(gpu)})
        assert "holding" in child.stdout.readline()
        return child

    # The API, which is quicker to poll

    @property
    def api(self):
        return self.connect()

    def connect(self):
        """Only for a daemon that a command has started, or it would get the test's environment."""
        assert holder(self.home.server_lock), "the daemon is not running"
        return PersonalConnection(self.home)

    def job(self, job_id):
        return self.api.get(f"/jobs/{job_id}")

    def reach(self, job_id, *states):
        return self._poll(job_id, lambda job: job["state"] in states, states)

    def waits_for(self, job_id, code):
        def waits(job):
            return job["state"] in ("queued", "held") and reason_code(job) == code

        return self._poll(job_id, waits, code)

    def finished(self, *job_ids):
        body = {"ids": job_ids, "timeout_s": PATIENCE_S}
        jobs = self.api.request("POST", "/jobs/wait", body, repeatable=True)
        assert all(job["ended_at"] for job in jobs), jobs
        return jobs[0] if len(jobs) == 1 else jobs

    def _poll(self, job_id, condition, what):
        def look():
            job = self.job(job_id)
            assert condition(job) or not job["ended_at"], f"it ended before {what}: {job}"
            return condition(job) and job

        return until(look, f"job {job_id}: {what}")

    # Processes

    def kill(self, *roles):
        """`kill -9` the daemon's "server", its "worker", or both."""
        pids = [until(lambda r=role: holder(getattr(self.home, f"{r}_lock"))) for role in roles]
        kill_all(pids)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_MARK) == self.env[_MARK]:
                    found.append(process)
        return found

    def cut_power(self):
        """A job that is starting may fork between the listing and the kill, so it looks again."""
        while processes := self.processes():
            kill_all([process.pid for process in processes])

    def close(self):
        """Ends everything in good order, and fails the test if that leaves a process behind."""
        try:
            for child in self._children:
                if child.poll() is None:
                    kill_all([child.pid, *(p.pid for p in _descendants(child.pid))])
                child.wait()
            if os.path.isdir(self.home.spool) and os.listdir(self.home.spool):
                self.stoker("daemon", "start")
            if holder(self.home.server_lock):
                ids = [job["id"] for job in self.api.get("/jobs")]
                self.api.request("POST", "/jobs/cancel", {"ids": ids})
                self.finished(*ids)
            launcher.stop(self.home)
            until(lambda: not self.processes(), "every process to end")
            log = Path(self.home.daemon_log)
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
        finally:
            self.cut_power()


def kill_all(pids):
    """Freezes them first, so that none sees another die, as in a power cut."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not any(map(is_alive, pids)))


def _descendants(pid):
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _word(argument):
    return argument if isinstance(argument, bytes) else str(argument)
