"""Seeded histories with pauses and pre-emption, among shares, quotas, arrays and edits."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from stoker.engine import control, pausing, projects, workers
from stoker.engine.edits import Edit
from stoker.engine.state import State
from stoker.engine.updating import update
from stoker.errors import Refused
from stoker.model.reasons import Code
from stoker.model.units import GIB
from stoker.store.reading import Reader
from tests.support.yielding import YieldingWorld, pausing_machine
from tests.unit.engine.test_histories import change_the_lab, lab_options, summary


class History(YieldingWorld):
    def __init__(self, seed):
        self.chance, self.seen = random.Random(seed), set()
        super().__init__(pausing_machine(4), pausing_machine(2, "b"))
        self.set_queue(short_time_s=600, max_gpus=self.chance.choice([None, None, 4]))

    def plan(self):
        super().plan()
        plan = self.state.plan
        for order in plan.displacements:
            self.seen.add(order.way)
            urgent, spec = self.job(order.for_job), order.job.spec
            allowed = {"PAUSE": ("pause", "any"), "REQUEUE": ("requeue", "any")}.get(order.way.name)
            assert not allowed or spec.preempt in allowed
            assert order.way.name != "LEND" or (
                spec.on_idle == "pause" and urgent.preempt != "never"
            )
            assert urgent.pause or urgent.id in plan.promises

    def step(self):
        moves = {self._submit: 4, self._report: 9, self._answer: 6, self._command: 2}
        moves[lambda: self.pass_time(self.chance.choice([1, 1, 20, 900]))] = 3
        with suppress(Refused):
            self.chance.choices(list(moves), list(moves.values()))[0]()

    def _submit(self):
        pick = self.chance.choice
        gpus = pick([0, 1, 1, 1, 1, 2, 4])
        self.submit(
            gpus=gpus,
            user=pick(["ada", "bo"]),
            vram_bytes=pick([None, None, 10 * GIB, 25 * GIB]) if gpus else None,
            cpus=pick([None, None, 3.0]),
            memory_bytes=pick([None, None, 20 * GIB]),
            priority=pick([0, 0, 1, -1]),
            array=pick([None, None, None, range(3)]),
            time_limit_s=pick([None, None, 300.0]),
            preempt=pick([None, "pause", "pause", "requeue", "any"]),
            on_idle=pick(["stop", "stop", "pause"]),
        )

    def _report(self):
        job = self.job(self.chance.choice(self.active())) if self.active() else None
        if job and job.pause:
            self.say(job.id, wants_back=job.state == "paused" and self.chance.random() < 0.3)
        elif job and job.state == "running" and self.chance.random() < 0.3:
            self.end(job.id)
        elif job:
            is_idle = job.spec.on_idle == "pause" and self.chance.random() < 0.7
            self.say(job.id, 8 * GIB, is_safe=self.chance.random() < 0.9, is_idle=is_idle)

    def _answer(self):
        if ordered := self.ordered():
            self.answer(self.chance.choice(list(ordered)), self.chance.choice([None] * 6 + ["no"]))

    def _command(self):
        ids = [self.chance.choice([*self.state.jobs, 1])]
        for worker in self.state.workers.values():
            self.do(workers.report, worker.name, worker.machine, [])
        edit = Edit(
            overrides={"preempt": self.chance.choice(["never", "any"])},
            priority=self.chance.choice([None, 1]),
        )
        commands = [[pausing.pause, ids, True], [pausing.resume, ids], [update, ids, edit]]
        commands += [[one, ids] for one in (control.cancel, control.requeue, pausing.pause)]
        self.do(*self.chance.choice(commands))

    def check(self):
        for worker in self.state.workers.values():
            placements = [one for _, one in worker.placements()]
            present = [one for one in placements if not one.is_away]
            for card in worker.machine.gpus:
                shares = [one.vram_bytes for one in present if card.uuid in one.gpu_uuids]
                assert shares == [None] or sum(shares) <= card.vram_bookable_bytes
            assert sum(one.millicpus for one in present) <= worker.machine.millicpus
        for job in self.state.jobs.values():
            if job.state in ("queued", "paused"):
                assert self.why(job.id).code is not Code.BEHIND_OTHERS

    def wind_down(self):
        """With no more trouble, every job must come to its end."""
        self.do(pausing.resume, [one for one in self.active() if self.job(one).pause])
        while self.state.jobs:
            self.pass_time(11)
            self.obey()
            running = [one for one in self.active() if self.job(one).state != "paused"]
            assert running, [(job.id, self.why(job.id)) for job in self.state.jobs.values()]
            self.end(running[0])
            self.check()


class LabHistory(History):
    def step(self):
        if self.chance.random() < 0.06:
            with suppress(Refused):
                change_the_lab(self)
        super().step()

    def submit(self, **fields):
        return super().submit(**fields, **lab_options(self))

    def plan(self):
        super().plan()
        now, plan = self.state.now, self.state.plan
        for job in [*(start.job for start in plan.starts), *plan.resumes]:
            for one in self.state.reservations.values():
                if one.is_active(now) and not one.admits(job):
                    assert set(job.attempt.first.gpu_uuids).isdisjoint(one.uuids)

    def wind_down(self):
        for project in list(self.state.projects):
            self.do(projects.save_project, replace(self.state.projects[project], **NO_TERMS))
        self.pass_time(2000)
        super().wind_down()


NO_TERMS = dict.fromkeys(("max_gpus", "guaranteed_gpus", "gpu_hours"))


@pytest.mark.parametrize("kind", [History, LabHistory])
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 12))))
def test_nothing_is_promised_twice_a_restart_changes_nothing_and_every_job_ends(kind, seed):
    world = kind(seed)
    for step in range(300):
        world.step()
        world.check()
        if step % 10 == 0:
            stored = State(world.store.read(Reader.stored_state), 0)
            assert without_readings(summary(stored)) == without_readings(summary(world.state))
    world.wind_down()
    assert world.seen


def without_readings(summed):
    def lasting(attempt):
        placements = attempt and tuple(replace(one, load=None) for one in attempt.placements)
        return attempt and replace(attempt, placements=placements, seen_at=None)

    return {name: (*job[:2], lasting(job[2])) for name, job in summed[0].items()}, summed[1:]
