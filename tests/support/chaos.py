"""The real engine, store and orders, with pretend workers and clients on a faulty network.

Messages are delayed, repeated and dropped, and every party restarts. A connection keeps its order,
as TCP does, and orders are lost only with their connection.
"""

import random
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from stoker.engine import attempts, control, pausing, submitting, successors, workers
from stoker.engine.state import State
from stoker.engine.waits import Explainer
from stoker.errors import Refused
from stoker.model.attempts import Outcome
from stoker.model.jobs import WAITING
from stoker.model.pauses import PauseReport, Step
from stoker.model.placements import Ability, StartStep
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.server.workers.orders import OrderTracker
from stoker.store.reading import Reader
from stoker.worker.attempts.successors import Successors
from tests.support.world import draft, finished_jobs, machine

LOST_AFTER_S = 40
_ONLY_OF_ATTEMPTS = (Code.PREEMPTED, Code.RESUME_FAILED)


class Broken(AssertionError):
    pass


def promise(name, holds):
    if not holds:
        raise Broken(name)


@dataclass
class Process:
    job_id: int
    gpus: set
    ends_at: float
    phase: Phase
    outcome: Outcome | None = None
    pause: PauseReport = field(default_factory=lambda: PauseReport(is_safe=True))
    step: int = StartStep.RUN  # the last that a gang's rank has done
    ordered: int = 0
    uploads: int = 0  # steps until its files are sent, once it has succeeded
    order: object = None  # to pause or resume, which takes a while

    @property
    def is_only_booked(self):
        return self.step < StartStep.PREPARE

    @property
    def is_on_its_gpus(self):
        return not self.pause.is_paused or self.order is not None


@dataclass
class Link:
    up: deque = field(default_factory=deque)
    down: deque = field(default_factory=deque)
    tracker: OrderTracker | None = None  # once the server has had its first report
    is_answered: bool = False


@dataclass
class Host:
    name: str
    boots: int = 0
    spool: dict = field(default_factory=dict)  # outlives the worker, but perhaps not a reboot
    link: Link | None = None
    away_until: float = 0.0
    successors: Successors = field(default_factory=Successors)

    def running(self):
        return {name: one for name, one in self.spool.items() if one.phase is Phase.RUNNING}

    def report(self):
        abilities = Ability.PAUSE, Ability.NODES, Ability.SUCCESSORS
        reports = [self._report_of(name, one) for name, one in self.spool.items()]
        its_machine = machine(4, self.name, boot_id=str(self.boots), abilities=abilities)
        return its_machine, reports, self.successors.declined(self.spool)

    def _report_of(self, name, one):
        return AttemptReport(
            id=name,
            phase=Phase.RUNNING if one.uploads else one.phase,
            outcome=None if one.uploads else one.outcome,
            has_succeeded=bool(one.uploads),
            gpu_uuids=tuple(one.gpus),
            started_ago_s=None if one.phase is Phase.REFUSED or one.is_only_booked else 0,
            pid=None if one.is_only_booked else 7,
            preparing=one.step < StartStep.RUN,
            step=min(one.step, StartStep.PREPARE),
            pause=one.pause,
        )


class Chaos:
    def __init__(self, store, seed):
        self.store, self.chance, self.now, self.trouble = store, random.Random(seed), 0.0, 1.0
        self.hosts = [Host(name) for name in "abc"]
        self.unanswered, self.answered, self.cancelled = [], {}, set()
        self.starts, self.successes, self.excused, self.ends = Counter(), set(), set(), Counter()
        self.prepared, self.ranks, self.followed = set(), {}, 0
        self.restart_server()

    def play(self, steps):
        for _ in range(steps):
            self.step()
        self.trouble = 0
        for _ in range(2000):
            self.step()
            if not (self.unanswered or self.state.jobs or any(h.spool for h in self.hosts)):
                return self.check_the_end()
        promise("runs again", not any(job.pause for job in self.state.jobs.values()))
        raise Broken("never lost")

    def happens(self, odds):
        return self.chance.random() < odds * self.trouble

    def step(self):
        self.now += 1
        self.unanswered += self.new_drafts()
        for one in list(self.unanswered):
            self.submit(one)
        if self.state.jobs and self.happens(0.03):
            self.cancelled.add(job_id := self.chance.choice(list(self.state.jobs)))
            self.turn(lambda state: control.cancel(state, [job_id]))
        self.pause_and_resume()
        for host in self.hosts:
            self.run_host(host)
            self.carry(host)
        self.turn(lambda state: workers.check_timeouts(state, LOST_AFTER_S))
        if self.happens(0.01):
            self.restart_server()

    def new_drafts(self):
        if not self.happens(0.3):
            return []
        pick = self.chance.choice
        return [
            draft(
                gpus=pick([0, 1, 1, 2, 4]),
                nodes=pick([None, None, None, None, 2, 3]),
                on_lost=pick(["wait", "requeue"]),
                retries=pick([0, 1]),
                priority=pick([0, 0, 1]),
                preempt=pick([None, "pause", "pause", "requeue", "any"]),
            )
        ]

    def pause_and_resume(self):
        live = [job.id for job in self.state.jobs.values() if job.attempt]
        if live and self.happens(0.1):
            self.turn(lambda state: pausing.pause(state, [self.chance.choice(live)], force=True))
        elif not self.happens(0.9):
            self.turn(lambda state: pausing.resume(state, live))

    def submit(self, one):
        if self.happens(0.2):
            return
        self.state.recall(self.store.read(lambda reader: reader.jobs_for_submit(one.key, ())))
        if (
            submission := self.turn(lambda state: submitting.submit(state, one))
        ) and not self.happens(0.2):
            self.unanswered.remove(one)
            self.answered[submission.id] = one.key

    # The server

    def restart_server(self):
        self.state = State(self.store.read(Reader.stored_state), self.now)
        for host in self.hosts:
            host.link = None
            host.successors.decline_all()

    def turn(self, command):
        """None if the server died, before its commit or after."""
        state, result = self.state, None
        state.now = self.now
        with suppress(Refused):
            result = command(state)
        attempts.schedule(state)
        self.check_turn()
        changes = state.end_turn()
        dies = changes and self.happens(0.02)
        if changes and not (dies and self.chance.random() < 0.5):
            self.store.commit(changes)
            self.ends.update(job.id for job in changes.jobs.values() if job.ended_at is not None)
        if dies:
            return self.restart_server()
        for host in self.hosts:
            if (
                host.link
                and host.link.tracker
                and (orders := host.link.tracker.next_orders(state, assign))
            ):
                host.link.down += [orders] * (1 + self.happens(0.1))
        return result

    def hear(self, host, link, report):
        if link.tracker:
            self.turn(lambda state: workers.report(state, host.name, *report))
            return
        stale = self.turn(lambda state: workers.connect(state, host.name, *report[:2]))
        known = {one.id for one in report[1]}
        ended = self.store.read(lambda reader: reader.ended_attempts(known))
        link.tracker = OrderTracker(host.name, known, 1, stale=(*(stale or ()), *ended))

    # The network

    def carry(self, host):
        if host.link and self.happens(0.02):
            self.cut(host)
        while (link := host.link) and link.up and not self.happens(0.5):
            report = link.up.popleft()
            for _ in range(self.chance.choice([0, 2]) if link.tracker and self.happens(0.2) else 1):
                if host.link is link:
                    self.hear(host, link, report)
        while (link := host.link) and link.down and not self.happens(0.5):
            link.is_answered = True
            self.obey(host, link.down.popleft())

    def cut(self, host):
        """Also what a worker's restart comes to, which loses only the bookings of gangs."""
        if self.happens(0.5):
            host.spool = {name: one for name, one in host.spool.items() if not one.is_only_booked}
        host.successors.decline_all()
        host.link, host.away_until = None, self.now + self.chance.choice([0, 5, 2 * LOST_AFTER_S])
        self.turn(lambda state: workers.disconnect(state, host.name))

    # The workers

    def run_host(self, host):
        if self.happens(0.006):
            self.excused |= host.spool.keys()
            worker = self.state.workers.get(host.name)
            self.excused |= {one.id for _, one in worker.placements()} if worker else set()
            host.boots += 1
            host.spool = {
                name: one
                for name, one in host.spool.items()
                if one.outcome and self.chance.random() < 0.5
            }
            self.cut(host)
        for process in host.spool.values():
            process.uploads = max(0, process.uploads - 1)
        for name, process in host.running().items():
            if process.step < StartStep.RUN:
                self.take_step(name, process)
            elif process.order and not self.happens(0.5):
                self.switch(process)
            elif process.pause.is_paused:
                process.ends_at += 1
            elif self.now >= process.ends_at:
                failure = Reason(Code.EXIT_CODE, "Failed.") if self.chance.random() < 0.2 else None
                process.phase, process.outcome = Phase.ENDED, Outcome(reason=failure)
                self.note_end(host, name, process)
        if not host.link and self.now >= host.away_until:
            host.link = Link(up=deque([host.report()]))
        elif host.link and host.link.is_answered:
            host.link.up.append(host.report())

    def note_end(self, host, name, process):
        if process.outcome.reason:
            return host.successors.decline_all()
        self.successes.add(name)
        process.uploads = self.chance.choice([0, 0, 3])
        if successor := host.successors.take_after(name):
            self.followed += 1
            return self.start(host, SimpleNamespace(**vars(successor) | {"gpus": process.gpus}))
        return host.successors.decline_all()

    def take_step(self, name, process):
        if process.ordered <= process.step or self.happens(0.3):
            return
        process.step, process.ends_at = process.step + 1, self.now + self.chance.randint(1, 12)
        if process.step == StartStep.PREPARE and self.happens(0.05):
            process.phase, process.step = Phase.REFUSED, StartStep.CHECK
        elif process.step == StartStep.PREPARE:
            self.prepared.add(name)
            self.note_start(name)
        elif process.step == StartStep.RUN:
            promise("all or none", self.prepared.issuperset(self.ranks[name]))

    def note_start(self, name):
        self.starts[name] += 1
        promise("started at most once", self.starts[name] == 1)

    def switch(self, process):
        order, process.order = process.order, None
        is_paused = (order.step == Step.PAUSING) != self.happens(0.1)
        process.pause = replace(process.pause, order=order.number, is_paused=is_paused)
        if self.happens(0.05):
            broken = Outcome(reason=Reason(Code.RESUME_FAILED, "Broken."))
            process.phase, process.outcome = Phase.ENDED, broken

    def is_taken(self, host, gpus):
        return any(one.gpus & gpus and one.is_on_its_gpus for one in host.running().values())

    def obey(self, host, orders):
        for order in orders.pauses:
            process = host.running().get(order.id)
            if process and not process.order and order.number > process.pause.order:
                if order.step == Step.RESUMING and self.is_taken(host, process.gpus):
                    process.pause = replace(process.pause, order=order.number)
                else:
                    process.order = order
        for name, one in host.running().items():
            if one.is_only_booked and (name not in orders.live or name in orders.stop):
                one.phase = Phase.REFUSED
        for new in orders.new:
            if new.id not in host.spool:
                self.start(host, new)
        for order in (order for order in orders.steps if order.id in host.spool):
            host.spool[order.id].ordered = max(order.step, host.spool[order.id].ordered)
        unwanted = host.successors.obey(orders, host.spool)
        for name in host.running().keys() & {*orders.stop, *unwanted}:
            stopped = Outcome(reason=Reason(Code.CANCELLED, "Stopped."))
            host.spool[name].phase, host.spool[name].outcome = Phase.ENDED, stopped
        host.spool = {
            name: one
            for name, one in host.spool.items()
            if one.phase is Phase.RUNNING or name in (*orders.live, *orders.pledged)
        }

    def start(self, host, new):
        is_taken = self.is_taken(host, new.gpus)
        phase = Phase.REFUSED if is_taken or self.happens(0.05) else Phase.RUNNING
        step = 0 if new.ranks[1:] else StartStep.RUN
        if phase is Phase.RUNNING and step:
            self.note_start(new.id)
        self.ranks[new.id], ends_at = new.ranks, self.now + self.chance.randint(1, 12)
        host.spool[new.id] = Process(new.job_id, new.gpus, ends_at, phase, step=step)

    # The promises

    def check_turn(self):
        state = self.state
        held = [
            uuid
            for w in state.workers.values()
            for _, one in w.placements()
            if not one.is_away
            for uuid in one.gpu_uuids
        ]
        promise("never promised twice", len(held) == len(set(held)))
        for name in state.changes.withdrawn_attempts:
            begun = (rank for rank in self.prepared if self.ranks[rank][0] == name)
            promise("all or none", not any(begun))
        for job in state.changes.jobs.values():
            if job.state in (*WAITING, "paused", "failed", "cancelled"):
                reason = Explainer(state).reason(job)
                is_brief = any(w.successors and not w.followed for w in state.workers.values())
                is_told = reason and (reason.code is not Code.BEHIND_OTHERS or is_brief)
                promise("always a reason", is_told)
        for attempt in state.changes.attempts.values():
            reason, job = attempt.outcome and attempt.outcome.reason, state.jobs[attempt.job_id]
            if (
                reason
                and reason.code is Code.WORKER_LOST
                and job.spec.on_lost == "wait"
                and not attempt.gang
            ):
                was_only_offered = attempt.id not in self.starts
                promise("outlives restarts", attempt.id in self.excused or was_only_offered)

    def check_the_end(self):
        jobs = {job.id: job for job in finished_jobs(self.store)}
        promise(
            "never lost", {job.id: job.submission.key for job in jobs.values()} == self.answered
        )
        for job in jobs.values():
            promise("one result", self.ends[job.id] == 1)
            ranks = job.attempt.placements if job.state == "succeeded" else ()
            promise("one result", all(one.id in self.successes for one in ranks))
            promise("never lost", job.reason is None or job.reason.code not in _ONLY_OF_ATTEMPTS)
            promise("outlives restarts", job.state != "cancelled" or job.id in self.cancelled)
        return jobs


class Chains(Chaos):
    """One worker and a stream of jobs that are alike, so that most starts are of successors."""

    def __init__(self, store, seed):
        super().__init__(store, seed)
        del self.hosts[1:]

    def new_drafts(self):
        priority = self.chance.choice([0] * 9 + [1])
        return [draft(priority=priority, retries=1)] if self.happens(0.6) else []

    def pause_and_resume(self):
        if self.happens(0.02):
            self.turn(successors.bar)

    def check_the_end(self):
        certain = (name for name in self.successes if name not in self.excused)
        times = Counter(name.partition(".")[0] for name in certain)
        promise("succeeds once", max(times.values()) == 1)
        return super().check_the_end()


def assign(_, job, placement):
    ranks = [one.id for one in (job.attempt.placements if job.attempt else [placement])]
    known = {"id": placement.id, "job_id": job.id, "gpus": set(placement.gpu_uuids), "ranks": ranks}
    return SimpleNamespace(**known, environment=object(), repeats_environment=False)
