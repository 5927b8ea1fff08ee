"""Seeded histories of everything that can happen, checked after every step."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from stoker.engine import control, ordering, projects, queues, reservations, reserving, workers
from stoker.engine.edits import Edit
from stoker.engine.state import State
from stoker.engine.tally import Tally
from stoker.engine.updating import update
from stoker.errors import Refused
from stoker.model.machines import OutsideUse
from stoker.model.placements import Ability, StartStep
from stoker.model.projects import Project
from stoker.model.reasons import Code
from stoker.model.reports import Phase
from stoker.model.reservations import Reservation
from stoker.model.units import GIB
from stoker.store import rows
from stoker.store.reading import Reader
from stoker.store.store import Store
from tests.support.world import World, finished_jobs, gpu, machine
from tests.unit.engine.reference import NaiveScheduler, cpus_of


class CheckedWorld(World):
    def __init__(self, chance, store=None, with_gangs=False):
        self.chance, self.started, self.with_gangs = chance, 0, with_gangs
        self.reserve_after_s = chance.choice([None, None, 300])
        self.naive = NaiveScheduler(self.reserve_after_s)
        hosts = "abcdef"[: chance.randint(4, 6)] if with_gangs else "abc"[: chance.randint(1, 3)]
        machines = list(map(self._machine, hosts))
        super().__init__(*machines, reserve_after_s=self.reserve_after_s, store=store)
        self.do(queues.create_queue, "other")

    def do(self, command, *arguments):
        self.naive.keep_accounts(list(map(self.job, self.active())), self.state.now)
        return super().do(command, *arguments)

    def plan(self):
        reservations.advance(self.state)
        expected = self.naive.starts(self.state)
        super().plan()
        starts = self.state.plan.starts
        assert [
            (one.job.id, s.worker.name, tuple(g.index for g in s.gpus), s.vram_bytes)
            for one in starts
            for s in one.spots
        ] == expected
        self.started += len(starts)

    def step(self):
        moves = {
            self._submit: 5,
            self._report: 8,
            self._control: 2,
            self._move: 1,
            self._update: 1,
            self._disturb: 2,
            lambda: self.pass_time(self.chance.choice([1, 30, 200])): 4,
        }
        with suppress(Refused):
            self.chance.choices(list(moves), list(moves.values()))[0]()

    def _machine(self, host):
        sizes = [self.chance.choice([16, 40]) * GIB for _ in range(self.chance.choice([2, 4, 8]))]
        model, labels = "NVIDIA A100", {}
        if self.with_gangs:
            model = self.chance.choice([model] * 5 + ["NVIDIA H100"])
            labels = self.chance.choice([{}, {}, {}, {"rack": "2"}])
        cards = [gpu(n, host, vram_total_bytes=size, model=model) for n, size in enumerate(sizes)]
        orders = [("*",), ("*",), ("default", "other"), ("other", "default"), ("default",)]
        return machine(
            cards,
            host,
            queues=self.chance.choice(orders),
            labels=labels,
            abilities=(Ability.NODES,),
        )

    def _any_job(self):
        return self.chance.randint(max(1, self.state.last_job_id - 25), self.state.last_job_id + 1)

    def _submit(self):
        pick = self.chance.choice
        gpus = pick([0, 1, 1, 1, 1, 2, 2, 4, 8])
        self.submit(
            gpus=gpus,
            nodes=pick([None, None, 2, 2, 3]) if self.with_gangs else None,
            user=pick(["ada", "ada", "bo", "cy"]),
            vram_bytes=pick([None, None, 3 * GIB, 7 * GIB, 20 * GIB]) if gpus else None,
            cpus=pick([None, None, 0.5, 2.0, 6.0]),
            memory_bytes=pick([None, None, 8 * GIB, 48 * GIB]),
            min_vram_bytes=pick([None, None, None, 40 * GIB]),
            worker=pick([None] * 6 + ["a", "b"]),
            priority=pick([0, 0, 0, 1, -1]),
            queue=pick(["default", "default", "other"]),
            array=pick([None, None, None, range(4), [9, 6, 3, 0, 1, 1]]),
            array_limit=pick([None, None, 2]),
            time_limit_s=pick([None, None, 100.0]),
            retries=pick([0, 0, 1]),
            held=pick([False] * 9 + [True]),
            after=pick([()] * 4 + [(self._any_job(),), (self._any_job(), self._any_job())]),
            after_any=pick([()] * 6 + [(self._any_job(),)]),
        )

    def _report(self):
        reachable = [job for w in self.state.workers.values() if w.connected for job in w.jobs]
        if not reachable:
            return
        job, roll = self.chance.choice(sorted(reachable)), self.chance.random()
        if self.job(job).attempt.gang:
            self._report_rank(self.job(job), roll)
        elif roll < 0.1 and self.job(job).attempt.started_at is None:
            self.report(job, Phase.REFUSED)
        elif roll < 0.4:
            self.report(job, self.chance.choice([Phase.RUNNING, Phase.STOPPING]), started_ago_s=0)
        else:
            self.end(
                job,
                self.chance.choice(
                    [None, None, None, Code.EXIT_CODE, Code.WORKER_LOST, Code.CUDA_OOM]
                ),
            )

    def _report_rank(self, job, roll):
        attempt, workers = job.attempt, self.state.workers
        live = [one for one in attempt.holders if not attempt.has_ended_on(one)]
        if not (ranks := [one.rank for one in live if workers[one.worker].connected]):
            return
        if roll < 0.1:
            self.report(job.id, Phase.REFUSED, rank=self.chance.choice(ranks))
        elif (
            attempt.gang.step < StartStep.RUN
            and not attempt.stop_cause
            and live[len(attempt.placements) - 1 :]
        ):
            self.take_steps(job.id, ranks)
        else:
            for rank in ranks[: self.chance.choice([1, 3, 3])]:
                self.end(job.id, self.chance.choice([None] * 5 + [Code.EXIT_CODE]), rank=rank)

    def _control(self):
        verbs = [control.cancel, control.hold, control.release, control.release, control.retry]
        verbs.append(control.requeue)
        first = self._any_job()
        ids = self.chance.choice([[first], [first, self._any_job()], range(first, first + 3)])
        self.do(self.chance.choice(verbs), ids)

    def _update(self):
        changes = [{"time_limit_s": 50.0}, {"time_limit_s": None}, {"cpus": 2.0, "retries": 1}]
        changes += [{"after": [self._any_job()]}, {"after_any": [self._any_job()]}, {"after": []}]
        changes += [{"gpus": 2}, {"gpus": 0}, {"begin_at": self.state.now + 30}, {}]
        edit = Edit(
            overrides=self.chance.choice(changes),
            priority=self.chance.choice([None, None, 0, 1]),
            queue=self.chance.choice([None, None, None, "other"]),
        )
        first = self._any_job()
        ids = self.chance.choice([[first], range(first, first + 2)])
        self.do(self.chance.choice([update, update, control.retry]), ids, edit)

    def _move(self):
        verb, *where = self.chance.choice(
            [
                [ordering.move_to_top],
                [ordering.move_to_bottom],
                [ordering.move_before, self._any_job()],
                [ordering.move_to_queue, "other"],
                [ordering.move_among_own, "top"],
                [ordering.move_among_own, "bottom"],
                [ordering.move_among_own, self._any_job()],
            ]
        )
        self.do(verb, self._any_job(), *where)

    def _disturb(self):
        worker = self.chance.choice(list(self.state.workers.values()))
        trouble, kind = self.chance.random() < 0.3, self.chance.randrange(5)
        if kind == 0:
            self.do(workers.set_drained, worker.name, self.chance.choice([None, "0", "1"]), trouble)
        elif kind == 1:
            quotas = {
                q: self.chance.choice([None, 2, 5]) for q in ("max_gpus", "max_gpus_per_user")
            }
            quotas["default_time_s"] = self.chance.choice([None, 400.0])
            self.do(queues.update_queue, replace(self.state.queues[2], paused=trouble, **quotas))
        elif kind == 2 and trouble:
            self.do(workers.disconnect, worker.name)
        elif not worker.connected:
            rebooted = replace(worker.machine, boot_id=str(self.chance.random()))
            self.do(workers.connect, worker.name, rebooted, [])
        else:
            in_use = {"outside": OutsideUse(processes=()), "vram_taken_bytes": 8 * GIB}
            free = {"outside": None, "vram_taken_bytes": 0}
            cards = [
                replace(card, **(in_use if self.chance.random() < 0.1 else free))
                for card in worker.machine.gpus
            ]
            self.do(workers.report, worker.name, replace(worker.machine, gpus=tuple(cards)), [])


class LabWorld(CheckedWorld):
    """Its workers never say that a job is safe to pause, so jobs borrow and are not displaced."""

    def step(self):
        if self.chance.random() < 0.08:
            with suppress(Refused):
                change_the_lab(self)
        super().step()

    def submit(self, **fields):
        return super().submit(
            **fields, **lab_options(self), preempt=self.chance.choice([None, "pause"])
        )


def lab_options(world):
    pick, state = world.chance.choice, world.state
    return {
        "project": pick([None, *state.projects, *state.projects]),
        "reservation": pick([None] * 6 + [*state.reservations]),
    }


def change_the_lab(world):
    pick, now = world.chance.choice, world.state.now
    if pick([True, False]):
        project = replace(
            world.state.projects.get(name := pick("pqr")) or Project(name=name),
            max_gpus=pick([None, None, 3]),
            guaranteed_gpus=pick([None, 1, 2]),
            weight=pick([1.0, 1.0, 4.0]),
            gpu_hours=pick([None, None, None, 0.2]),
        )
        world.do(projects.save_project, project)
    elif (name := pick("xyz")) in world.state.reservations:
        world.do(reserving.delete_reservation, name)
    else:
        start, holder = now + pick([0, 60, 150, 900]), pick([{"user": "bo"}, {"project": "p"}, {}])
        times = {
            "starts_at": start,
            "ends_at": start + pick([100, 900]),
            "lapse_s": pick([None, 99]),
        }
        draft = Reservation(name=name, maker="lead", **holder, **times)
        world.do(reserving.reserve, draft, reserving.Wanted(pick([1, 2, 4])))


def check_nothing_is_overbooked(world):
    active = [job for job in world.state.jobs.values() if job.attempt]
    parts = [(job, one) for job in active for one in job.attempt.holders]
    assert sorted(job.id for job in active) == world.active()
    assert all(len(one.gpu_uuids) == job.request.gpus for job, one in parts)
    assert all(
        len({one.worker for one in j.attempt.placements}) == j.request.node_count for j in active
    )
    for name, worker in world.state.workers.items():
        for card in worker.machine.gpus:
            shares = [one.vram_bytes for _, one in parts if card.uuid in one.gpu_uuids]
            assert shares == [None] or sum(shares) <= card.vram_bookable_bytes
        requests = [job.request for job, one in parts if one.worker == name]
        assert sum(map(cpus_of, requests)) <= worker.machine.cpus
        assert sum(r.memory_bytes or 0 for r in requests) <= worker.machine.memory_bytes


def finished(world):
    return {job.id: job for record in world.archive.values() for job in record.members()}


def check_every_job_is_accounted_for(world):
    ids = sorted([*world.state.jobs, *finished(world)])
    assert ids == list(range(1, world.state.last_job_id + 1))
    for job in world.state.jobs.values():
        if job.state in ("queued", "held"):
            # That code is for a job that fits but lies beyond a pass, and no line here is so long.
            assert world.why(job.id).code is not Code.BEHIND_OTHERS


STARTS_BESIDE_EARMARKS = {123, 177}  # Seeds in which the very next pass can start more.
SEEDS = sorted({*range(int(os.environ.get("TEST_SEEDS", 28))), *STARTS_BESIDE_EARMARKS})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [CheckedWorld, LabWorld])
def test_the_scheduler_agrees_with_a_naive_one_and_never_overbooks(kind, seed):
    world = kind(random.Random(seed), with_gangs=seed % 2)
    for step in range(250):
        world.step()
        check_nothing_is_overbooked(world)
        if step % 5 == 0:
            check_every_job_is_accounted_for(world)
    for name in list(world.state.workers):  # Or one drained at the first step would start nothing.
        world.do(workers.set_drained, name, None, False)
    assert world.started


def summary(state):
    return (
        {job.id: (rows.job_row(job), job.spec, job.attempt) for job in state.jobs.records()},
        {queue_id: [job.id for job in line] for queue_id, line in state.lines.items()},
        sorted(job.id for job in state.backlog),
        (
            state.queues,
            state.projects,
            [replace(r, used_at=0) for _, r in sorted(state.reservations.items())],
        ),
        [state.holdings[user] for user in ("ada", "bo", "cy")],
        [state.accounts.of(user) for user in ("ada", "bo", "cy")],
        {name: (w.draining, w.drained_gpus, set(w.jobs)) for name, w in state.workers.items()},
        (state.last_job_id, state.quotas, state.mix, sum(state.tallies.values(), Tally())),
    )


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_restart_at_any_step_finds_the_same_state(seed, database):
    store = Store(database)
    world = (LabWorld if seed > 101 else CheckedWorld)(
        random.Random(seed), store, with_gangs=seed % 2
    )
    for _ in range(150):
        world.step()
        assert summary(State(store.read(Reader.stored_state), 0)) == summary(world.state)
    stored = finished_jobs(store)
    assert {job.id: rows.job_row(job) for job in stored} == {
        job.id: rows.job_row(job) for job in finished(world).values()
    }
