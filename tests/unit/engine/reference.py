"""A naive scheduler, written from the documented rules and sharing no code with the real one.

It keeps no index: every pass sorts every job, and tries every moment to find the cost of a drain.
"""

from collections import Counter


class NaiveScheduler:
    def __init__(self, reserve_after_s):
        self.reserve_after_s = reserve_after_s
        self.claims = {}

    def starts(self, state):
        """(job id, worker, GPU indices, VRAM booked on each), in order."""
        jobs = list(state.jobs.values())
        active = [job for job in jobs if job.state in ("starting", "running", "stopping")]
        for job in jobs:
            if job.state == "held" or job.ended_at is not None:
                self.claims.pop((job.id, job.attempts), None)
        rooms = [Room(w, active) for w in state.workers.values() if w.connected and not w.draining]
        standing = {job.user: state.accounts.standing(job.user, state.now) for job in jobs}
        starts, guards, going = [], Counter(), list(active)
        for choice in range(2):
            line, seen = [job for job in jobs if job not in going], set()
            while line:
                job = min(
                    line, key=lambda j: (-j.priority, round(standing[j.user] * 1000), j.rank, j.id)
                )
                line.remove(job)
                near = [room for room in rooms if _choice_of(state, room.worker, job) == choice]
                if not _is_ready(state, job, going):
                    continue
                if fitting := [room for room in near if room.fits(job.request)]:
                    room = min(
                        fitting,
                        key=lambda r: (
                            r.worker.name != job.last_worker,
                            r.waste(job.request, jobs),
                        ),
                    )
                    starts.append((job.id, room.worker.name, *room.take(job.request)))
                    going.append(job)
                    standing[job.user] += 600 * (job.request.gpus or 0.05)
                elif _kind(job) not in seen:
                    seen.add(_kind(job))
                    if guards[job.queue_id] < 8:
                        guards[job.queue_id] += self._guard(
                            state, job, near, active, not guards[job.queue_id]
                        )
        return starts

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
        claim["gpus"] = room.reserve(job.request, active, state.now, claim["gpus"], is_worth)
        return 8


class Room:
    def __init__(self, worker, active):
        here = [job for job in active if job.attempt.worker == worker.name]
        self.worker = worker
        self.cards = [g for g in worker.machine.gpus if g.uuid not in worker.drained_gpus]
        self.tenants = {gpu.uuid: [] for gpu in worker.machine.gpus}  # each one's share, or None
        for job in here:
            for uuid in job.attempt.gpu_uuids:
                self.tenants[uuid].append(job.attempt.vram_bytes)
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


def _is_ready(state, job, going):
    parents = [state.jobs.get(parent) for parent in job.spec.after + job.spec.after_any]
    siblings = sum(other.submission.id == job.submission.id for other in going)
    queue, gpus = state.queues[job.queue_id], job.request.gpus
    beside = [other for other in going if other.queue_id == queue.id and gpus]
    own = sum(other.request.gpus for other in beside if other.user == job.user)
    return (
        job.state == "queued"
        and gpus + sum(other.request.gpus for other in beside) <= (queue.max_gpus or 1e99)
        and gpus + own <= (queue.max_gpus_per_user or 1e99)
        and not state.queues[job.queue_id].paused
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
