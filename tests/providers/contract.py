"""What every provider must do, and what every engine's pool must. A test module subclasses them."""

import json
import re
import sys
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import tomli_w

from stoker.protocol.pools import PoolFile
from stoker.providers.base import Context, Launch, find_provider
from tests.support.box import until

MEET = """
import os, socket, time
rank, place = os.environ["NODE_RANK"], (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
link = socket.create_server(place).accept()[0] if rank == "0" else socket.socket()
while rank != "0" and link.connect_ex(place):
    time.sleep(0.1)
link.send(rank.encode())
print("heard", link.recv(1).decode())
"""


def open_provider(engine, folder, tag="ours-1", **changes):
    table = {"name": "p", **engine.settings, **changes}
    options, kind = table.pop(table["provider"], {}), find_provider(table["provider"])
    file = PoolFile(**table)
    context = Context(
        settings=file.settings(options), credentials=file.credentials, tag=tag, folder=folder / tag
    )
    return kind(context, kind.options_type(**options))


def pilots():
    """Those of this process namespace, which holds only the tests. A shell may wrap one."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "STOKER_JOIN" in process.environ() and process.name().startswith("python"):
                found.append(process)
    return found


class Contract:
    @pytest.fixture
    def provide(self, engine, tmp_path, monkeypatch):
        for name, value in engine.env.items():
            monkeypatch.setenv(name, value)
        with ExitStack() as stack:
            yield lambda *tag: stack.enter_context(closing(open_provider(engine, tmp_path, *tag)))

    @pytest.fixture
    def doorbell(self):
        """A server that notes who asks to join, and keeps them waiting."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.rung.add((asked["id"], asked["code"], asked["digest"]))
                self.wfile.write(b"HTTP/1.0 503 Later\r\n\r\n")

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.rung = set()
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield server
            server.shutdown()

    def test_the_contract(self, engine, provide, doorbell):
        def states(provider):
            return {one.launch_id: one.state for one in provider.machines() if one.state != "gone"}

        def launch(provider, name):
            url = f"http://127.0.0.1:{doorbell.server_port}"
            join = {"id": name, "code": "'$x\"", "url": url, "certificate": None, "join_by": 2**40}
            return provider.launch(Launch(id=name, offer=offer, join=join))

        ours, theirs = provide(), provide("theirs-1")
        offer = ours.offers()[0]
        assert (offer.shape.gpus, states(ours), engine.leftovers()) == (1, {}, [])

        first, other = launch(ours, "p-1"), launch(theirs, "p-2")
        assert launch(ours, "p-1") == first
        until(lambda: len(doorbell.rung) == 2, "both pilots to ask to join")
        ours.close()
        ours = provide()  # as after a restart
        until(lambda: states(ours) == {"p-1": "running"})
        assert launch(ours, "p-1") == first == ours.machines()[0].provider_id

        for _ in range(2):
            ours.terminate(first)
            until(lambda: not states(ours) and len(pilots()) == 1, "it to be gone")
        assert states(theirs) == {"p-2": "running"}
        theirs.terminate(other)
        until(lambda: not engine.leftovers() and not pilots(), "nothing to be left")
        assert sorted(ring[:2] for ring in doorbell.rung) == [("p-1", "'$x\""), ("p-2", "'$x\"")]


class PoolOnEngine:
    def __init__(self, team, engine):
        self.team, self.admin, self.engine = team, team.admin, engine

    def create(self, code=0, options=None, **changes):
        worker = {"bookings_dir": self.admin.env["STOKER_BOOKINGS_DIR"], "sample_interval": "0.2s"}
        table = {"name": "p", "idle_limit": "1s", "worker": worker, **self.engine.settings}
        table[table["provider"]] = table[table["provider"]] | (options or {})
        (self.admin.work / "pool.toml").write_text(tomli_w.dumps(table | changes))
        return self.admin.stoker("pool", "create", "pool.toml", code=code)

    def machines(self):
        return self.admin.api.get("/pools/p")["machines"]

    def console(self):
        return "\n".join(line["text"] for line in self.admin.api.get("/pools/p/console"))

    def run_sleeper(self, *options):
        job = self.admin.submit(*options, "trap 'echo saved; exit' TERM; echo up; sleep 600 & wait")
        until(lambda: self.admin.api.get(f"/jobs/{job}")["state"] == "running")
        until(lambda: self.admin.logs(job))
        return job

    def wait_for_requeue(self, job):
        def lost():
            first = self.admin.job(job)["history"][0]
            return first["reason"] and first["reason"]["code"]

        assert until(lost, "the first attempt to end") == "worker_lost"
        assert self.admin.job(job)["ended_at"] is None

    def wait_until_empty(self):
        until(lambda: not (self.machines() or self.engine.leftovers() or pilots()), "an empty pool")


class EngineContract(Contract):
    too_many_gpus: tuple[int, str]  # a request that never starts, and the engine's words for why

    def test_a_burst_stays_within_its_grants_through_a_restart_and_leaves_nothing(self, pool):
        admin, rig = pool.admin, pool.engine.rig
        pool.create(max_machines=3, memory="1G", idle_limit="3s")
        gate = admin.gate()
        jobs = admin.submit_array(6, *rig.use_gpu(until=gate.path))
        holders = until(lambda: len(found := rig.holders()) == 3 and found, "three jobs on GPUs")
        grants = {pilot.pid: pilot.environ()["CUDA_VISIBLE_DEVICES"] for pilot in pilots()}
        for pid, gpu, *_ in holders:
            above = {parent.pid for parent in psutil.Process(pid).parents()}
            assert [grants[pilot] for pilot in above & grants.keys()] == [str(gpu)]
        sizes = {(w["cpus"], w["memory_bytes"]) for w in admin.json("workers")}
        assert (sizes, len(admin.json("gpus"))) == ({(1, 2**30)}, 3)

        pool.team.restart()
        gate.open()
        ended = admin.finished(*jobs)
        assert [(job["state"], job["attempts"]) for job in ended] == [("succeeded", 1)] * 6
        pool.wait_until_empty()
        assert (pool.console().count("Launching"), rig.overlaps()) == (3, [])

    def test_a_job_on_two_nodes_gets_both_from_nothing_and_they_reach_each_other(self, pool):
        pool.create(gpus=2, max_machines=2, memory="1G", idle_limit="1s")
        said = pool.admin.stoker("run", "-N2", "-G2", sys.executable, "-c", MEET).stdout
        assert sorted(said.splitlines()) == ["[0] heard 1", "[1] heard 0"]
        pool.wait_until_empty()
        assert pool.console().count("Launching") == 2

    def test_why_a_request_is_pending_is_shown_and_it_is_withdrawn_at_its_deadline(self, pool):
        gpus, words = self.too_many_gpus
        with self.crowded(pool.engine):
            pool.create(gpus=gpus, cpus=1, memory="1G", start_limit="6s")
            job = pool.admin.submit("true")
            until(lambda: words in pool.admin.stoker("why", job).stdout, "the engine's reason")
            pool.admin.waits_for(job, "pool_error")
            assert re.search(f"did not join within 6s .*{words}", pool.console())
        pool.wait_until_empty()

    def crowded(self, engine):
        return ExitStack()
