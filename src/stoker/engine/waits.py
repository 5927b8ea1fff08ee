"""Why each waiting job waits."""

from stoker.engine.state import State
from stoker.model.jobs import ACTIVE, WAITING, Job, JobState
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Request
from stoker.model.units import format_duration
from stoker.model.words import count, listing, numbered
from stoker.model.workers import Worker
from stoker.scheduling.explain import explain
from stoker.scheduling.matching import could_ever_fit
from stoker.scheduling.virtual_workers import imagine


class Explainer:
    """Good for one moment. It remembers answers, since a long list has few kinds of job."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._by_request: dict[tuple[Request, int, int], Reason] = {}
        self._listeners: dict[int, list[Worker]] = {}
        self._by_submission: dict[int, Reason] = {}
        self._by_pools: dict[tuple[Request, int], Reason | None] = {}

    def reason(self, job: Job) -> Reason | None:
        if job.state in ACTIVE:
            return self._out_of_touch(job)
        if job.state not in WAITING:
            return job.reason
        return self._not_ready(job) or self._no_machine(job) or self._no_room(job)

    def _out_of_touch(self, job: Job) -> Reason | None:
        worker = self._state.workers[job.live_attempt.worker]
        if not worker.lost:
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
        if blockers := state.dependencies.blockers(job.submission):
            if job.submission.id not in self._by_submission:
                self._by_submission[job.submission.id] = self._dependency(job, sorted(blockers))
            return self._by_submission[job.submission.id]
        if queue.paused:
            return Reason(
                Code.QUEUE_PAUSED,
                f"Waits in the queue {queue.name}, which is paused.\n"
                f"Open it with: stoker queue resume {queue.name}",
            )
        if obstacle := state.quotas.obstacle(job, queue):
            return Reason(Code.QUOTA, f"Waits its turn: {obstacle}.")
        return None

    def _dependency(self, job: Job, blockers: list[int]) -> Reason:
        goal = "succeed" if set(blockers) <= set(job.spec.after) else "end"
        lines = [f"Waits for {numbered('job', blockers)} to {goal}."]
        for parent in map(self._state.job, blockers[:8]):
            lines.append(f"  Job {parent.id} ({parent.spec.name}) is {parent.state}.")
        return Reason(Code.DEPENDENCY, "\n".join(lines))

    def _no_machine(self, job: Job) -> Reason | None:
        state, key = self._state, (job.request, job.queue_id)
        if lease := state.awaited.get(job.id):
            pool, age = state.pools[lease.pool_id], format_duration(state.now - lease.launched_at)
            said = f"\n  {pool.settings.provider} says: {lease.note}" if lease.note else ""
            return Reason(
                Code.MACHINE_STARTING,
                f"Waits for a machine of the pool {pool.name} to start.\n"
                f"  {lease.id} ({lease.offer.name}) was asked for {age} ago.{said}",
            )
        if key not in self._by_pools:
            obstacles = (
                state.fleets[pool.id].obstacle
                for pool in state.pools_of(job.queue_id)
                if any(could_ever_fit(imagine(pool, offer), job.request) for offer in pool.offers)
            )
            self._by_pools[key] = next(filter(None, obstacles), None)
        reason = self._by_pools[key]
        return reason and Reason(reason.code, f"{reason.message}\n{self._standing(job)}")

    def _no_room(self, job: Job) -> Reason:
        state = self._state
        reservations = [held for held in state.plan.reservations if held.job is not job]
        is_guarded = len(reservations) < len(state.plan.reservations)
        key = (job.request, job.queue_id, job.id if is_guarded else 0)
        if key not in self._by_request:
            workers = self._emptiest_first(job.queue_id)
            self._by_request[key] = explain(job.request, workers, reservations, state.now)
        reason = self._by_request[key]
        tried = job.request.not_on and f"\nIt could not start on {listing(job.request.not_on)}."
        return Reason(reason.code, f"{reason.message}{tried or ''}\n{self._standing(job)}")

    def _emptiest_first(self, queue_id: int) -> list[Worker]:
        def fullness(worker: Worker) -> tuple[bool, int]:
            held = sum(job.request.gpus for job in worker.jobs.values())
            return not worker.accepts_jobs, held - len(worker.machine.gpus)

        if queue_id not in self._listeners:
            self._listeners[queue_id] = sorted(self._state.listeners(queue_id), key=fullness)
        return self._listeners[queue_id]

    def _standing(self, job: Job) -> str:
        ahead = self._state.lines[job.queue_id].bisect_key_left(job.place)
        text = f"It is behind {count(ahead, 'job')} in line." if ahead else "It is first in line."
        own = self._state.user_lines[job.queue_id, job.user]
        if len(own) < len(self._state.lines[job.queue_id]):
            ahead, state = own.bisect_key_left(job.place), self._state
            hours = state.accounts.gpu_seconds(job.user, state.now) / 3600
            text = (
                f"It is {f'behind {ahead:,}' if ahead else 'the first'} of {job.user}'s jobs. "
                f"Users take turns by recent use; {job.user}'s is {hours:,.1f} GPU-hours."
            )
        if any(held.job is job for held in self._state.plan.reservations):
            text += " What it needs is reserved for it as it comes free."
        return text
