"""Real jobs on real workers, while everything around them is broken again and again.

Each job writes its own record, and locks a file for its GPU, so the verdict owes nothing to Stoker.
It needs root, for PostgreSQL and for disks that are small enough to fill.
"""

import random
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import psycopg

from stoker.errors import StokerError
from tests.support.box import until
from tests.support.team import Team

JOB = """
worker=$(grep -z ^WORKER= /proc/$PPID/environ | tr -d '\\0')
exec 9>>{folder}/lock-$worker-$CUDA_VISIBLE_DEVICES
flock -n 9 || echo clash $STOKER_JOB_ID $STOKER_ATTEMPT >>{folder}/record
echo start $STOKER_JOB_ID $STOKER_ATTEMPT >>{folder}/record
echo output; sleep 0.$((STOKER_JOB_ID % 4))
echo end $STOKER_JOB_ID $STOKER_ATTEMPT >>{folder}/record
"""
CALLS = """
import gc, os, stoker
def call(_):
    assert os.system({script!r}.replace("$PPID", str(os.getppid()))) == 0
    if gc.get_freeze_count():  # Only a warm process freezes its objects.
        open("{folder}/was-warm", "w").close()
print(*(one.id for one in stoker.task(call, workspace="path", hold=True).map(range({size}))))
"""


def faults_in(record, jobs, ids, processes):
    """The record has lines of `start|end|clash JOB ATTEMPT`."""
    lines = Counter((word, int(job), int(attempt)) for word, job, attempt in map(str.split, record))
    done = {
        job["id"]
        for job in jobs
        if job["state"] == "succeeded" and lines["end", job["id"], job["attempts"]]
    }
    found = {
        "lost": sorted(set(ids) - done),
        "started twice": [
            line for line, times in lines.items() if line[0] == "start" and times > 1
        ],
        "shared a GPU": [line for line in lines if line[0] == "clash"],
        "left running": [p.pid for p in processes if "STOKER_JOB_ID" in _environment(p)],
    }
    return {name: culprits for name, culprits in found.items() if culprits}


def _environment(process):
    with suppress(psutil.Error):
        return {} if process.name() == "stoker-warm" else process.environ()
    return {}


class Soak(ExitStack):
    def __init__(self, folder, make_box, postgres, names="abc", seed=0):
        super().__init__()
        self.names = names
        self.folder, self.make_box, self.postgres = folder, make_box, postgres
        self.chance, self.inflicted = random.Random(seed), Counter()

    def run(self, size, pause_s, as_calls=False):
        """Returns the faults that it found."""
        self._start()
        ids = self._submit(size, as_calls)
        mishaps = [
            self.kill_the_server,
            self.kill_a_worker,
            self.cut_a_link,
            self.fill_a_disk,
            self.restart_postgres,
            self.fail_a_gpu,
        ]
        self._insist("POST", "/jobs/release", {"ids": ids})
        if len(self.workers) == 1:  # Only a sole worker is given successors.
            until(self._has_successors)
        while len(self.inflicted) < len(mishaps) or self._unfinished():
            for mishap in self.chance.sample(mishaps, len(mishaps)):
                self._let_jobs_run(pause_s)
                mishap(self.chance.choice(self.workers))
                self.inflicted[mishap.__name__] += 1
        jobs = self._insist("POST", "/jobs/wait", {"ids": ids})
        until(lambda: not any(list(w.disk.glob("home/*/spool/*")) for w in self.workers))
        processes = [process for worker in self.workers for process in worker.box.processes()]
        return faults_in((self.folder / "record").read_text().splitlines(), jobs, ids, processes)

    def _submit(self, size, as_calls):
        script = JOB.format(folder=self.folder)
        if not as_calls:
            return self.admin.submit_array(size, "--workspace=path", "--hold", "sh", "-c", script)
        source = CALLS.format(script=script, folder=self.folder, size=size)
        out, err = self.admin.start(self.admin.script(source)).communicate()
        assert out, err
        return list(map(int, out.split()))

    def kill_the_server(self, _):
        self.team.restart()

    def kill_a_worker(self, worker):
        worker.kill()
        worker.start()

    def cut_a_link(self, worker):
        worker.relay.cut()
        time.sleep(self.chance.uniform(0.1, 2))
        worker.relay.mend()

    def fill_a_disk(self, worker):
        fillers = [disk / "filler" for disk in (worker.disk, self.disk)]
        for filler in fillers:
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass
        time.sleep(self.chance.uniform(0.5, 2))
        for filler in fillers:
            filler.unlink()

    def restart_postgres(self, _):
        self.postgres.stop()
        self.postgres.start()

    def fail_a_gpu(self, worker):
        gpu = self.chance.randrange(4)
        worker.wait_to_say("Connected")  # The driver keeps no event from before its first reading.
        worker.box.rig.raise_xid(gpu, 79)

        def is_faulty():
            found = self._insist("GET", "/gpus")
            return any(
                (g["worker"], g["index"], g["state"]) == (worker.name, gpu, "faulty") for g in found
            )

        until(is_faulty, "the fault to be seen")
        self._insist("POST", f"/workers/{worker.name}/drain", {"drained": False})

    def _start(self):
        self.disk, self.database = self._small_disk("server", "200m"), self.postgres.new_database()
        self.team = Team(
            self.make_box,
            home=self.disk / "home",
            database_url=self.database,
            lost_after="6s",
            sample_interval="1s",
        )
        self.callback(self._stop_everything)
        self.admin, self.workers = self.team.admin, []
        for name in self.names:
            relay, disk = self.team.relay(), self._small_disk(name, "8m")
            worker = self.team.worker(
                name,
                url=relay.url,
                gpus=4,
                home=disk / "home",
                lost_after="6s",
                sample_interval="1s",
            )
            worker.name, worker.relay, worker.disk = name, relay, disk
            self.workers.append(worker)

    def _stop_everything(self):
        self.team.close()
        for process in self.team.processes:
            process.kill()

    def _small_disk(self, name, size):
        (path := self.folder / f"disk-{name}").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
        self.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        return path

    def _insist(self, *request):
        """A server that has lost its database exits, for its service manager to start it again."""

        def attempt():
            if self.team.server.child.poll() is not None:
                self.team.restart()
            with suppress(StokerError):
                connection = self.admin.api
                connection.deadline = time.monotonic()
                return [connection.request(*request)]

        return until(attempt, request[1])[0]

    def _has_successors(self):
        with psycopg.connect(self.database) as link:
            return link.execute("SELECT count(pledged_to) FROM jobs").fetchone()[0]

    def _unfinished(self):
        return sum(queue["queued"] + queue["running"] for queue in self._insist("GET", "/queues"))

    def _let_jobs_run(self, seconds):
        before = self._unfinished()
        until(lambda: self._unfinished() < before or not before, "a job to end")
        time.sleep(seconds if before else 0)
