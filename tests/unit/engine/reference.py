"""A naive scheduler, written from the documented rules and sharing no code with the real one.

It keeps no index: every pass sorts every job, and tries every moment to find the cost of a drain.
"""

import math
from collections import Counter


class NaiveScheduler:
    def __init__(self, reserve_after_s):
        self.reserve_after_s = reserve_after_s
        self.claims = {}
        self.use, self.used_at = {}, 0.0
        self._held = []

    def standing(self, user, active):
        """Recent GPU-seconds, from a tally of its own, and ten minutes for each GPU held."""
        return self.use.get(user, 0) + 600 * _gpus_held(user, active)

    def keep_accounts(self, active, now):
        """Call it before a turn's commands, with the jobs that have run since the last turn."""
        life = 86400 / math.log(2)
        kept = math.exp(-(now - self.used_at) / life)
        for user in {*self.use, *(job.user for job in active)}:
            added = _gpus_held(user, active) * life * (1 - kept)
            self.use[user] = self.use.get(user, 0) * kept + added
        self.used_at = now
        self._held = [(job.user, _gpus_held(job.user, [job]), job.attempt) for job in active]

    def _refund(self):
        """An attempt that is found to have ended earlier is charged only until then."""
        life = 86400 / math.log(2)
        for user, gpus, attempt in self._held:
            late_s = self.used_at - attempt.ended_at if attempt.outcome else 0
            self.use[user] = max(0, self.use[user] - gpus * life * (1 - math.exp(-late_s / life)))
        self._held = []

    def starts(self, state):
        """(job id, worker, GPU indices, VRAM booked on each), in order."""
        self._refund()
        jobs = list(state.jobs.values())
        active = [job for job in jobs if job.state in ("starting", "running", "stopping")]
        for job in jobs:
            if job.state == "held" or job.ended_at is not None:
                self.claims.pop((job.id, job.attempts), None)
        rooms = [Room(w, active) for w in state.workers.values() if w.connected and not w.draining]
        standing = {job.user: self.standing(job.user, active) for job in jobs}
        starts, guards, going = [], Counter(), list(active)
        self.quota_kept, self.first_under = {}, {}
        for choice in range(2):
            line, seen = [job for job in jobs if job.id not in {one.id for one in going}], set()
            while line:
                job = min(
                    line, key=lambda j: (-j.priority, round(standing[j.user] * 1000), j.rank, j.id)
                )
                line.remove(job)
                near = [room for room in rooms if _choice_of(state, room.worker, job) == choice]
                if not _is_ready(state, job, going) or not _has_route(state, job, choice):
                    continue
                full = self._full_quota(state, job, going)
                if fitting := [room for room in near if room.fits(job.request) and not full]:
                    room = min(
                        fitting,
                        key=lambda r: (
                            r.worker.name != job.last_worker,
                            r.waste(job.request, jobs),
                        ),
                    )
                    starts.append((job.id, room.worker.name, *room.take(job.request)))
                    going.append(job)
                    for kept in self.quota_kept.values():
                        kept.pop(job.id, None)
                    standing[job.user] += 600 * (job.request.gpus or 0.05)
                elif _kind(job) not in seen:
                    seen.add(_kind(job))
                    if guards[job.queue_id] < 8 and not full:
                        guards[job.queue_id] += self._guard(
                            state, job, near, active, not guards[job.queue_id]
                        )
                    self._guard_quota(state, job, near, active, full)
        return starts

    def _full_quota(self, state, job, going):
        for scope, most in _quotas(state, job):
            kept = self.quota_kept.get(scope, {})
            taken = _gpus_under(scope, going) + sum(n for i, n in kept.items() if i != job.id)
            if taken + job.request.gpus > most:
                return scope
        return None

    def _keep_quota(self, job, quotas):
        for scope, _ in quotas:
            self.quota_kept.setdefault(scope, {})[job.id] = job.request.gpus

    def _guard_quota(self, state, job, rooms, active, full):
        gpus, quotas = job.request.gpus, _quotas(state, job)
        quotas = quotas[:1] if quotas and quotas[0][0] == full else quotas
        if gpus < 2 or not quotas or any(gpus > most for _, most in quotas):
            return
        if any(self.first_under.get(scope, job.id) != job.id for scope, _ in quotas):
            return

        def could_start(still):
            return any(Room(room.worker, still).fits(job.request) for room in rooms) and all(
                _gpus_under(scope, still) + gpus <= most for scope, most in quotas
            )

        if (cost := _first_moment(active, state.now, could_start)) is None:
            return
        self.first_under |= {scope: job.id for scope, _ in quotas}
        claim = self.claims.setdefault((job.id, job.attempts), {"since": state.now, "gpus": []})
        is_overdue = state.now - claim["since"] >= (self.reserve_after_s or 1e99)
        as_first = state.now - claim.setdefault("first", state.now)
        if is_overdue or as_first > cost * min(3 + cost / 3600, 8):
            self._keep_quota(job, quotas)

    def _guard(self, state, job, rooms, active, is_first):
        """How many of its queue's eight guards it uses up."""
        costs = [(_drain_cost(room.worker, job.request, active, state.now), room) for room in rooms]
        possible = [(cost, room) for cost, room in costs if cost is not None]
        if not possible:
            return 0
        claim = self.claims.setdefault((job.id, job.attempts), {"since": state.now, "gpus": []})
        waited = state.now - claim["since"]
        as_first = state.now - claim.setdefault("first", state.now) if is_first else -1

        def is_worth(cost):
            needed = cost * min(3 + cost / 3600, 8)
            return as_first > needed or (cost < 1200 and waited > 8 * needed)

        same = [(c, room) for c, room in possible if room.worker is claim.get("on") and is_worth(c)]
        cost, room = min(same or possible, key=lambda pair: pair[0])
        if not is_worth(cost) and waited < (self.reserve_after_s or 1e99):
            return 1
        claim["on"] = room.worker
        self._keep_quota(job, _quotas(state, job))
        claim["gpus"] = room.reserve(job.request, active, state.now, claim["gpus"], is_worth)
        return 8


class Room:
    def __init__(self, worker, active):
        here = [job for job in active if job.attempt.first.worker == worker.name]
        self.worker = worker
        self.cards = [g for g in worker.machine.gpus if g.uuid not in worker.drained_gpus]
        self.tenants = {gpu.uuid: [] for gpu in worker.machine.gpus}  # each one's share, or None
        for job in here:
            for uuid in job.attempt.first.gpu_uuids:
                self.tenants[uuid].append(job.attempt.first.vram_bytes)
        self.cpus = worker.machine.cpus - sum(cpus_of(job.request) for job in here)
        self.memory = worker.machine.memory_bytes - sum(j.request.memory_bytes or 0 for j in here)

    @property
    def gpus(self):
        return [gpu for gpu in self.cards if not (self.tenants[gpu.uuid] or gpu.outside)]

    def left_on(self, gpu):
        shares = self.tenants[gpu.uuid]
        return 0 if None in shares else gpu.vram_bookable_bytes - gpu.vram_taken_bytes - sum(shares)

    def usable(self, request):
        """The cards that would do now, best first."""
        size = max(request.min_vram_bytes or 0, request.vram_bytes or 0)
        if request.vram_bytes:
            roomy = [gpu for gpu in self.cards if self.left_on(gpu) >= request.vram_bytes]
            cards = sorted(roomy, key=self.left_on) if len(roomy) >= request.gpus else roomy
        else:
            cards = self.gpus
        return [gpu for gpu in cards if gpu.vram_total_bytes >= size]

    def fits(self, request):
        return (
            request.worker in (None, self.worker.name)
            and len(self.usable(request)) >= request.gpus
            and cpus_of(request) <= max(self.cpus, 0)
            and (request.memory_bytes or 0) <= max(self.memory, 0)
        )

    def waste(self, request, jobs):
        asked = [job.request for job in jobs if job.ended_at is None and job.request.gpus]
        card = self.cards[0].vram_bookable_bytes if self.cards else 1
        cards = sum(r.gpus * ((r.vram_bytes or card) / card) for r in asked)
        needs = sum(map(cpus_of, asked)), sum(r.memory_bytes or 0 for r in asked)

        def stranded(free, *left):
            fed = [
                cards * max(0, have) / need for have, need in zip(left, needs, strict=True) if need
            ]
            return free - min([free, *fed])

        free = sum(
            1 if gpu in self.gpus else max(0, self.left_on(gpu)) / card for gpu in self.cards
        )
        taken = request.gpus * (request.vram_bytes or card) / card
        tightest = min(map(self.left_on, self.usable(request))) if request.vram_bytes else 0
        after = stranded(
            free - taken, self.cpus - cpus_of(request), self.memory - (request.memory_bytes or 0)
        )
        before = stranded(free, self.cpus, self.memory)
        return round(after - before + 0.1 * tightest / card + 0.001 * len(self.gpus), 9)

    def take(self, request):
        chosen = self.usable(request)[: request.gpus]
        self._book(request, chosen, request.vram_bytes)
        return tuple(gpu.index for gpu in chosen), request.vram_bytes

    def reserve(self, request, active, now, before, is_worth):
        def usable_in(gpu):
            return _first_moment(active, now, lambda a: gpu in Room(self.worker, a).usable(request))

        ready = self.usable(request)[: request.gpus]
        later = [gpu for gpu in self.cards if gpu not in ready and usable_in(gpu) is not None]
        later.sort(key=usable_in)
        kept = [gpu for gpu in later if gpu.uuid in before and is_worth(usable_in(gpu))]
        chosen = (ready + kept + [gpu for gpu in later if gpu not in kept])[: request.gpus]
        self._book(request, chosen, None)
        return [gpu.uuid for gpu in chosen]

    def _book(self, request, gpus, share):
        for gpu in gpus:
            self.tenants[gpu.uuid].append(share)
        self.cpus -= cpus_of(request)
        self.memory -= request.memory_bytes or 0


def _kind(job):
    return job.queue_id, job.user, job.request, job.spec.array_limit and job.submission.id


def _choice_of(state, worker, job):
    names = ("*", state.queues[job.queue_id].name)
    return next((n for n, name in enumerate(worker.machine.queues) if name in names), None)


def cpus_of(request):
    return request.cpus or (0 if request.gpus else 1)


def _has_route(state, job, choice):
    return any(_choice_of(state, worker, job) == choice for worker in state.workers.values())


def _quotas(state, job):
    queue = state.queues[job.queue_id]
    both = [((queue.id, job.user), queue.max_gpus_per_user), ((queue.id, None), queue.max_gpus)]
    return [(scope, most) for scope, most in both if most and job.request.gpus]


def _gpus_under(scope, jobs):
    return sum(j.request.gpus for j in jobs if scope in ((j.queue_id, j.user), (j.queue_id, None)))


def _gpus_held(user, active):
    def part(attempt):
        share = (
            attempt.first.vram_bytes / attempt.first.card_bytes if attempt.first.vram_bytes else 1
        )
        return round(len(attempt.first.gpu_uuids) * share, 3) or 0.05

    return sum(part(job.attempt) for job in active if job.user == user)


def _is_ready(state, job, going):
    parents = [state.jobs.get(parent) for parent in job.spec.after | job.spec.after_any]
    siblings = sum(other.submission.id == job.submission.id for other in going)
    return (
        job.state == "queued"
        and not state.queues[job.queue_id].paused
        and (job.spec.begin_at or 0) <= state.now
        and all(parent is None or parent.ended_at is not None for parent in parents)
        and siblings < (job.spec.array_limit or 1e99)
    )


def _drain_cost(worker, request, active, now):
    return _first_moment(active, now, lambda still: Room(worker, still).fits(request))


def _first_moment(active, now, is_enough):
    def left(job):
        age = now - job.attempt.assigned_at
        return max(0, min(age, (job.spec.time_limit_s or 1e99) - age))

    if is_enough(active):
        return 0
    moments = sorted(set(map(left, active)))
    return next((m for m in moments if is_enough([job for job in active if left(job) > m])), None)
