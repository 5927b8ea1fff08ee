"""The engine with pools, on a pretend clock, against a cloud that fails as a test tells it to."""

import math
import random
from dataclasses import dataclass, replace

from stoker.engine import workers
from stoker.engine.state import State
from stoker.model.attempts import Outcome
from stoker.model.placements import Ability, StartStep
from stoker.model.pools import Offer, PoolSettings, Shape, Sighting, Timing
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.units import GIB
from stoker.scaling import commands, provider_calls
from stoker.scaling.policy import schedule_and_scale
from stoker.store.reading import Reader
from tests.support.world import World, machine

TIMING = Timing(boot_s=120, wind_down_s=60, shutdown_s=60, lag_s=90, poll_s=10, least_billed_s=60)
STEP_S = 10
DECEMBER = 1_796_083_200  # its first second, in 2026


class Crash(Exception):
    pass


def offer(machine_type="small", gpus=1, price=8.0, zone=None):
    shape = Shape(
        gpus=gpus, gpu_model="NVIDIA A100", vram_bytes=40 * GIB, cpus=8, memory_bytes=64 * GIB
    )
    return Offer(
        machine_type=machine_type, zone=zone, shape=shape, hourly_price=price, timing=TIMING
    )


@dataclass
class Instance:
    """It keeps the deadline that it last heard, as a real machine does."""

    id: str
    pool_id: int
    offer: Offer
    born: float
    deadline: float
    listed_from: float
    boots_at: float
    dies_at: float = math.inf
    has_worker: bool = True


class CloudWorld(World):
    def __init__(self, *machines, store=None, seed=0, trouble=0.0):
        super().__init__(store=store)
        self.state.now = self.state.loaded_at = DECEMBER
        for name, one in zip("ab", machines, strict=False):
            self.connect(name, one)
        self.chance, self.trouble = random.Random(seed), trouble
        self.instances, self.durations, self.script = {}, {}, {}
        self.is_up = self.keys_work = True

    def plan(self):
        schedule_and_scale(self.state)

    def add_pool(self, name="p", offers=(), is_new=True, **settings):
        settings = PoolSettings(name=name, provider="fake", **{"max_machines": 4} | settings)
        return self.do(commands.store, settings, offers or [offer()], {}, is_new)

    def edit_pool(self, offers=(), **changes):
        pool = self.state.fleet("p").pool
        settings = replace(pool.settings, **changes)
        return self.do(commands.store, settings, offers or pool.offers, {}, False)

    def rate(self):
        return sum(one.offer.hourly_price for one in self.alive())

    def run_job(self, seconds, **fields):
        job = self.submit(**fields)
        self.durations |= dict.fromkeys(range(job, self.state.last_job_id + 1), seconds)
        return job

    def alive(self):
        return [one for one in self.instances.values() if one.dies_at > self.state.now]

    def bill(self):
        """The cloud's own account."""
        spans = (
            (min(one.dies_at, self.state.now) - one.born, one) for one in self.instances.values()
        )
        return sum(max(seconds, 60) * one.offer.hourly_price / 3600 for seconds, one in spans)

    def restart(self):
        self.state = State(self.store.read(Reader.stored_state), self.state.now)

    def live(self, seconds):
        for _ in range(seconds // STEP_S):
            self.state.now += STEP_S
            for instance in self.alive():
                self._run_machine(instance)
            if self.is_up:
                self._serve()

    def _fails(self, what):
        """A script gives the first outcomes of each kind of call. Chance gives the rest."""
        if not self.keys_work and what != "boot":
            return "lost request" if what == "launch" else "error"
        if self.script.get(what):
            return self.script[what].pop(0)
        kinds = {
            "launch": [
                "refused",
                "sold out",
                "lost request",
                "lost answer",
                "crash before",
                "crash after",
            ],
            "boot": ["never"],
        }
        if self.chance.random() < self.trouble:
            return self.chance.choice(kinds.get(what, ["error", "error", "crash after"]))
        return None

    def _run_machine(self, instance):
        if self.state.now >= instance.deadline:
            instance.dies_at = min(instance.dies_at, instance.deadline + 30)
            instance.has_worker = False

    def _serve(self):
        for instance in self.instances.values():
            self._hear_from(instance)
        self.do(workers.check_timeouts, 120)
        for pool_id in list(self.state.fleets):
            try:
                while call := self.do(provider_calls.prepare, pool_id):
                    getattr(self, f"_{call[0]}")(call[1], pool_id, self._fails(call[0]))
                    self.do(provider_calls.conclude, pool_id, lambda _: None)
            except Crash:
                self.restart()

    def _hear_from(self, instance):
        now, lease, worker = (
            self.state.now,
            self.state.lease(instance.id),
            self.state.workers.get(instance.id),
        )
        if not (lease and instance.has_worker and instance.boots_at <= now < instance.dies_at):
            if worker and worker.connected:
                self.do(workers.disconnect, instance.id)
            return
        placements = worker.live_placements() if worker else []
        if not (worker and worker.connected):
            known = [AttemptReport(id=one.id, phase=Phase.RUNNING) for _, one in placements]
            self.do(
                workers.connect,
                instance.id,
                machine(instance.offer.shape.gpus, instance.id, abilities=(Ability.NODES,)),
                known,
                instance.id,
            )
        self.state.workers[instance.id].last_seen_at = now
        instance.deadline = lease.ends_by or math.inf
        worker = self.state.workers[instance.id]
        worker.machine = replace(worker.machine, ends_by=lease.ends_by)
        for job, placement in placements:
            gang, rank = job.attempt.gang, placement.rank
            if gang and gang.step < StartStep.RUN and not placement.stop:
                self.take_steps(job.id, [rank])
            elif placement.stop and gang:
                self.end(job.id, Code.REQUEUED, rank=rank)
            elif now >= job.attempt.assigned_at + self.durations[job.id]:
                self.end(job.id, rank=rank)
            elif now >= instance.deadline - TIMING.wind_down_s:
                stopped = Outcome(reason=Reason(Code.WORKER_LOST, "Was stopped."))
                self.report(job.id, Phase.ENDED, rank, started_ago_s=0, outcome=stopped)

    def _launch(self, lease, pool_id, mishap):
        now = self.state.now
        if mishap in (None, "lost answer", "crash after") and lease.id not in self.instances:
            lag, boot = (
                self.chance.uniform(0, 80) * bool(self.trouble),
                math.inf if self._fails("boot") else 100,
            )
            self.instances[lease.id] = Instance(
                lease.id, pool_id, lease.offer, now, lease.join_by, now + lag, now + boot
            )
        if mishap is None:
            self.do(provider_calls.launched, lease.id, f"i-{lease.id}")
        elif mishap.startswith("crash"):
            raise Crash
        elif mishap.startswith("lost"):
            self.do(provider_calls.unanswered, lease.id, "launch", mishap)
        else:
            self.do(
                provider_calls.refused, lease.id, f"the cloud says {mishap}", mishap == "sold out"
            )

    def _terminate(self, lease, _, mishap):
        if mishap == "error":
            self.do(provider_calls.unanswered, lease.id, "terminate", mishap)
            return
        instance = self.instances[lease.id]
        instance.dies_at, instance.has_worker = min(instance.dies_at, self.state.now + 30), False
        if mishap:
            raise Crash
        self.do(
            provider_calls.terminated, lease.id, "its boot output" if lease.has_failed else None
        )

    def _list(self, _, pool_id, mishap):
        if mishap == "crash after":
            raise Crash
        if mishap:
            self.do(provider_calls.list_failed, pool_id, mishap)
            return
        now = self.state.now
        found = [
            Sighting(
                launch_id=one.id,
                provider_id=f"i-{one.id}",
                state="gone" if one.dies_at <= now else "running",
                launched_at=one.born,
                ended_at=one.dies_at if one.dies_at <= now else None,
            )
            for one in self.instances.values()
            if one.pool_id == pool_id and one.listed_from <= now < one.dies_at + 3600
        ]
        self.do(provider_calls.listed, pool_id, found)
