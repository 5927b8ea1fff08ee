"""Why each waiting job waits."""

from dataclasses import replace
from itertools import islice

from stoker.engine.dependencies import Dependants
from stoker.engine.gang_ends import describe_failure, first_failure
from stoker.engine.pause_waits import why_none_gives_way, why_paused, why_promised
from stoker.engine.preempting import name_of
from stoker.engine.reservation_waits import why_reserved
from stoker.engine.state import State
from stoker.model.jobs import ACTIVE, WAITING, Job, JobState
from stoker.model.months import cycle_of
from stoker.model.placements import StopCause
from stoker.model.projects import Project, account_of
from stoker.model.queues import Queue
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Request
from stoker.model.units import format_duration
from stoker.model.words import count, listing, numbered
from stoker.scheduling.explain import BEHIND_OTHERS, explain, reserved_for
from stoker.scheduling.explain_gangs import explain_gang
from stoker.scheduling.quotas import Limit, quota_too_small
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.virtual_workers import virtual_worker


class Explainer:
    """Explains jobs, and remembers its answers. Make a new one when the state has changed."""

    def __init__(self, state: State) -> None:
        self._state, self._calendar = state, state.calendar
        self._by_calendar: dict[object, Reason | None] = {}
        self._by_request: dict[tuple[Request, int, int], Reason] = {}
        self._by_parents: dict[Dependants, Reason] = {}
        self._by_tenants: dict[object, list[str]] = {}
        self._by_pools: dict[tuple[Request, int], Reason | None] = {}

    def reason(self, job: Job) -> Reason | None:
        if job.state is JobState.PAUSED and job.pause:
            return self._out_of_touch(job) or why_paused(self._state, job, job.pause)
        if job.state in ACTIVE:
            return self._failing(job) or self._out_of_touch(job)
        if job.state not in WAITING:
            return job.reason
        views = self._calendar.views(job)
        seen = views[-1] if views else job
        if reason := why_promised(self._state, job) or self._not_ready(seen):
            return reason
        reason = self._no_machine(seen) or self._reserved(job, views) or self._no_room(seen)
        return self._after_giving_way(job, reason)

    def _reserved(self, job: Job, views: list[Job]) -> Reason | None:
        if views and not views[-1].request.barred:
            return None
        key = (views[-1].request if views else job.spec.reservation, job.queue_id)
        if key not in self._by_calendar:
            self._by_calendar[key] = why_reserved(self._state, job, views)
        return self._by_calendar[key]

    def _after_giving_way(self, job: Job, reason: Reason) -> Reason:
        if not (job.yielded.to_job and self._state.is_unfinished(job.yielded.to_job)):
            return reason
        head = f"Gave way to {name_of(self._state, job.yielded.to_job)}, and will start again."
        return Reason(Code.PREEMPTED, f"{head}\nIt w{reason.message[1:]}")

    def _failing(self, job: Job) -> Reason | None:
        """For a gang whose other ranks are being stopped."""
        attempt = job.live_attempt
        if not (attempt.gang and attempt.stop_cause is StopCause.FAILURE):
            return None
        rank = first_failure(attempt.gang)
        if rank is None or (outcome := attempt.gang.nodes[rank].outcome) is None:
            return None
        reason = describe_failure(attempt.placements[rank], outcome)
        return replace(reason, message=f"{reason.message}\nIts other ranks are being stopped.")

    def _out_of_touch(self, job: Job) -> Reason | None:
        workers = (self._state.workers[one.worker] for one in job.live_attempt.live_placements)
        if (worker := next((one for one in workers if one.lost), None)) is None:
            return None
        silence = format_duration(self._state.now - worker.last_seen_at)
        return Reason(
            Code.NO_WORKER,
            f"Waits for word from {worker.name}, which has been silent for {silence}.\n"
            f"It may well be running. If that machine is gone: stoker forget {worker.name}",
        )

    def _not_ready(self, job: Job) -> Reason | None:
        state = self._state
        queue = state.queues[job.queue_id]
        if job.state is JobState.HELD:
            return Reason(Code.HELD, f"Is held.\nQueue it with: stoker release {job.id}")
        if job.is_in_doubt:
            return Reason(
                Code.NO_WORKER,
                f"Waits for word from {job.pledged_to}, where it was next, and may have started.\n"
                f"If that machine is gone: stoker forget {job.pledged_to}",
            )
        if (group := Dependants.of(job)) and state.dependencies.is_blocked(job):
            if group not in self._by_parents:
                self._by_parents[group] = self._dependency(group)
            return self._by_parents[group]
        if state.is_deferred(job):
            wait = format_duration((job.spec.begin_at or 0) - state.now)
            advice = f"To let it start now: stoker update {job.id} --begin now"
            return Reason(Code.BEGIN, f"Waits for its --begin time.\nThat is in {wait}. {advice}")
        if queue.paused:
            return Reason(
                Code.QUEUE_PAUSED,
                f"Waits in the queue {queue.name}, which is paused.\n"
                f"Open it with: stoker queue resume {queue.name}",
            )
        if limit := state.quotas.obstacle(job, queue):
            return self._over_quota(job, queue, limit)
        if state.store_problem and not any(w.connected for w in state.workers.values()):
            return Reason(Code.UNHEALTHY, f"Waits for the server.\n  {state.store_problem}")
        return None

    def _over_quota(self, job: Job, queue: Queue, limit: Limit) -> Reason:
        asked = count(job.request.total_gpus, "GPU")
        if quota := quota_too_small(queue, job.request):
            return Reason(
                Code.QUOTA,
                f"Cannot start: it asks for {asked}, and the queue {queue.name} now has a quota "
                f"of {quota}.\nHave that raised, or: stoker move {job.id} -q OTHER",
            )
        if limit.scope.kind == "project" and 0 < limit.most < limit.asked:
            return Reason(
                Code.QUOTA,
                f"Cannot start: it asks for {asked}, and the project {job.project} now has a quota "
                f"of {limit.most}.\nHave that raised, or: stoker update {job.id} -G N",
            )
        text = f"Waits its turn: {self._state.quotas.describe(limit, queue)}."
        if limit.scope.kind != "array" and job.request.total_gpus > 1:
            text += f" It asks for {asked}."
        if limit.scope.kind in ("firm", "spare"):
            text += (
                f"\nIt may borrow those if it can give way: stoker update {job.id} --preempt any"
            )
        elif not limit.most:
            left = format_duration(cycle_of(self._state.now, 1)[1] - self._state.now)
            text += f"\nThe next month starts in {left}, by UTC. An administrator can allow more."
        if job.id in self._state.plan.quota_earmarks:
            text += "\nRoom in that quota is reserved for it as it comes free."
        return Reason(Code.QUOTA, text)

    def _dependency(self, group: Dependants) -> Reason:
        blockers = self._state.dependencies.blockers(group)
        goal = "end" if blockers - group.after else "succeed"
        lines = [f"Waits for {numbered('job', blockers)} to {goal}."]
        for parent in map(self._state.job, islice(blockers, 8)):
            lines.append(f"  Job {parent.id} ({parent.name}) is {parent.state}.")
        return Reason(Code.DEPENDENCY, "\n".join(lines))

    def _no_machine(self, job: Job) -> Reason | None:
        state, key = self._state, (job.request, job.queue_id)
        if lease := state.awaited.get(job.id):
            pool, age = state.pools[lease.pool_id], format_duration(state.now - lease.launched_at)
            said = f"\n  {pool.settings.provider} says: {lease.note}" if lease.note else ""
            what = f"{job.request.nodes} machines" if job.request.is_gang else "a machine"
            return Reason(
                Code.MACHINE_STARTING,
                f"Waits for {what} of the pool {pool.name} to start.\n"
                f"  {lease.id} ({lease.offer.name}) was asked for {age} ago.{said}",
            )
        if key not in self._by_pools:
            obstacles = (
                state.fleets[pool.id].obstacle
                for pool in state.pools_of(job.queue_id)
                if any(
                    could_ever_fit(virtual_worker(pool, offer), job.request)
                    for offer in pool.offers
                )
            )
            self._by_pools[key] = next(filter(None, obstacles), None)
        reason = state.lacking.get(job.id) or self._by_pools[key]
        return reason and Reason(reason.code, f"{reason.message}\n{self._standing(job)}")

    def _no_room(self, job: Job) -> Reason:
        state = self._state
        earmarks = [held for held in state.plan.earmarks if held.job.id != job.id]
        is_guarded = len(earmarks) < len(state.plan.earmarks)
        key = (job.request, job.queue_id, job.id if is_guarded else 0)
        if key not in self._by_request:
            listeners = state.planner.listeners(job.queue_id)
            explainer = explain_gang if job.request.is_gang else explain
            self._by_request[key] = explainer(job.request, listeners, earmarks, state.now)
        reason = self._by_request[key]
        if reason is BEHIND_OTHERS and job.pledged_to:
            text = f"Starts once {job.pledged_to} has said that it has not begun it already."
            reason = replace(reason, message=text)
        elif reason is BEHIND_OTHERS:
            reason = self._quota_is_reserved(job) or self._quota_is_promised(job) or reason
        tried = job.request.not_on and f"\nIt could not start on {listing(job.request.not_on)}."
        lines = [reason.message + (tried or ""), *self._unwilling(job), self._standing(job)]
        return Reason(reason.code, "\n".join(lines))

    def _unwilling(self, job: Job) -> list[str]:
        key = (job.request, job.queue_id, job.priority, job.spec.preempt, job.yielded)
        if key not in self._by_tenants:
            self._by_tenants[key] = why_none_gives_way(self._state, job)
        return self._by_tenants[key]

    def _quota_is_reserved(self, job: Job) -> Reason | None:
        state, queue = self._state, self._state.queues[job.queue_id]
        limit, holder = state.plan.quota_earmarks.obstacle(job, queue, state.quotas) or (None, None)
        if not (limit and holder):
            return None
        whose = {"user": f"{job.user}'s", "queue": "the queue's"}.get(limit.scope.kind, "a project")
        return reserved_for(holder, f"{count(holder.request.total_gpus, 'GPU')} of {whose} quota")

    def _quota_is_promised(self, job: Job) -> Reason | None:
        state, quotas = self._state, self._state.quotas.for_a_pass()
        for promised in dict.fromkeys(one.job for one in state.plan.earmarks if one.is_promise):
            quotas.charge(promised)
            if state.plan.quota_earmarks.obstacle(job, state.queues[job.queue_id], quotas):
                return reserved_for(promised, "room in a quota", is_promise=True)
        return None

    def _standing_of(self, project: Project) -> str:
        state = self._state
        hours = state.accounts.gpu_seconds(account_of(project.name), state.now) / 3600
        text = f"The recent use of its project, {project.name}, is {hours:,.1f} GPU-hours"
        text += f", at a weight of {project.weight:g}." if project.weight != 1 else "."
        if project.guaranteed_gpus:
            text += (
                f" That holds {project.milligpus / 1000:g} of {project.guaranteed_gpus} guaranteed."
            )
        return text

    def _standing(self, job: Job) -> str:
        ahead = self._state.lines[job.queue_id].ahead_of(job.place)
        text = f"It is behind {count(ahead, 'job')} in line." if ahead else "It is first in line."
        own = self._state.user_lines[job.queue_id, job.user]
        if len(own) < len(self._state.lines[job.queue_id]):
            ahead, state = own.ahead_of(job.place), self._state
            hours = state.accounts.gpu_seconds(job.user, state.now) / 3600
            text = (
                f"It is {f'behind {ahead:,}' if ahead else 'the first'} of {job.user}'s jobs. "
                f"Users take turns by recent use; {job.user}'s is {hours:,.1f} GPU-hours."
            )
        if project := self._state.projects.get(job.project):
            text += f" {self._standing_of(project)}"
        if any(held.job.id == job.id for held in self._state.plan.earmarks):
            text += " What it needs is reserved for it as it comes free."
        return text
