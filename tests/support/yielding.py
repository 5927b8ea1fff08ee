"""A `World` whose workers can pause, and answer when a test says so."""

from dataclasses import replace

from stoker.engine import queues
from stoker.model.pauses import PauseReport, Step
from stoker.model.placements import Ability
from stoker.model.reasons import Code
from stoker.model.reports import Phase
from stoker.model.usage import Load
from tests.support.world import World, machine


def pausing_machine(gpus, host="a", **fields):
    return machine(gpus, host, abilities=tuple(Ability), **fields)


class YieldingWorld(World):
    def set_queue(self, **settings):
        self.do(queues.update_queue, replace(self.state.queues[1], **settings))

    def run(self, vram_used=0, is_safe=True, **fields):
        job_id = self.submit(**fields)
        self.say(job_id, vram_used, is_safe=is_safe)
        return job_id

    def say(self, job_id, vram_used=None, **facts):
        """As its worker would, with these changes to what it said last."""
        attempt = self.job(job_id).live_attempt
        placement, now = attempt.first, self.state.now
        used = placement.vram_used_bytes if vram_used is None else vram_used
        before = placement.pause_report or PauseReport(is_safe=True)
        report = replace(before, paused_s=attempt.paused_s(now), **facts)
        load = Load(vram_bytes=(used,))
        self.report(
            job_id, Phase.RUNNING, started_ago_s=attempt.age_s(now), pause=report, load=load
        )

    def answer(self, job_id, refusal=None):
        placement = self.job(job_id).live_attempt.first
        if placement.stop:
            return self.end(job_id, Code.REQUEUED)
        assert not placement.is_away
        is_paused = (placement.pause.step is Step.PAUSING) == (refusal is None)
        facts = {"is_paused": is_paused, "refusal": refusal, "wants_back": False}
        parked = placement.pause.parked_bytes
        return self.say(job_id, order=placement.pause_orders, parked_bytes=parked, **facts)

    def ordered(self):
        """What each job has been told, and has yet to do."""
        placements = {one: self.job(one).live_attempt.first for one in self.active()}
        return {
            job_id: "requeue" if one.stop else one.pause.step.value
            for job_id, one in placements.items()
            if one.stop or (one.pause and not one.is_away)
        }

    def obey(self):
        for turn in range(200):
            if not (ordered := self.ordered()):
                return
            self.answer(sorted(ordered)[turn // 20 % len(ordered)])
        raise AssertionError(f"jobs keep displacing each other: {ordered}")
