"""A naive scheduler, written from the documented rules and sharing no code with the real one.

It keeps no index: every pass sorts every job, and tries every moment to find the cost of a drain.
"""

import copy
import math
from collections import Counter
from dataclasses import replace


class NaiveScheduler:
    def __init__(self, reserve_after_s):
        self.reserve_after_s = reserve_after_s
        self.claims, self._requests = {}, {}
        self.use, self.used_at = {}, 0.0
        self._held = []

    def standing(self, user, active):
        """Recent GPU-seconds, from a tally of its own, and ten minutes for each GPU held."""
        return self.use.get(user, 0) + 600 * _gpus_held(user, active)

    def keep_accounts(self, active, now):
        """Call it before a turn's commands, with the jobs that have run since the last turn."""
        life = 86400 / math.log(2)
        kept = math.exp(-(now - self.used_at) / life)
        for user in {*self.use, *(name for job in active for name in _accounts(job))}:
            added = _gpus_held(user, active) * life * (1 - kept)
            self.use[user] = self.use.get(user, 0) * kept + added
        self.used_at = now
        self._held = [(n, _gpus_held(n, [j]), j.attempt) for j in active for n in _accounts(j)]

    def _refund(self):
        """An attempt that is found to have ended earlier is charged only until then."""
        life = 86400 / math.log(2)
        for user, gpus, attempt in self._held:
            late_s = self.used_at - attempt.ended_at if attempt.outcome else 0
            self.use[user] = max(0, self.use[user] - gpus * life * (1 - math.exp(-late_s / life)))
        self._held = []

    def starts(self, state):
        """(job id, worker, GPU indices, VRAM booked on each), in order and for each node."""
        self._refund()
        jobs = list(state.jobs.values())
        active = [job for job in jobs if job.state in ("starting", "running", "stopping")]
        self._forget_changed(jobs)
        rooms = [Room(w, active) for w in state.workers.values() if w.connected and not w.draining]
        standing = {name: self.standing(name, active) for job in jobs for name in _accounts(job)}
        starts, guards, going = [], Counter(), list(active)
        self.quota_kept, self.first_under = {}, {}
        for choice in range(2):
            line, seen = [job for job in jobs if job.id not in {one.id for one in going}], set()
            while line:
                job = min(line, key=lambda one: _turn(state, one, standing, going))
                line.remove(job)
                is_due = _is_ready(state, job, going) and _has_route(state, job, choice)
                if not (views := is_due and _views(state, job)):
                    continue
                near = _near(state, job, rooms, choice)
                job, full, chosen = self._place(state, views, near, going, jobs)
                if chosen:
                    going.append(_as_placed(state, job, chosen[0]))
                    starts += [(job.id, r.worker.name, *r.take(job.request)) for r in chosen]
                    for kept in self.quota_kept.values():
                        kept.pop(job.id, None)
                    advance = 600 * (_all_gpus(job) or 0.05)
                    standing |= {name: standing[name] + advance for name in _accounts(job)}
                elif _kind(job) not in seen:
                    seen.add(_kind(job))
                    near = _near(state, job, rooms, 1) if job.request.nodes else near
                    if guards[job.queue_id] < 8 and not full:
                        guards[job.queue_id] += self._guard(
                            state, job, near, going, not guards[job.queue_id]
                        )
                    self._guard_quota(state, job, near, going, full)
        return starts

    def _forget_changed(self, jobs):
        for job in jobs:
            is_changed = self._requests.get(job.id) != job.request
            if is_changed or job.state == "held" or job.ended_at is not None:
                self.claims.pop((job.id, job.attempts), None)
            self._requests[job.id] = job.request

    def _place(self, state, views, rooms, going, jobs):
        for job in views:
            full = self._full_quota(state, job, going)
            if chosen := not full and _choose(job, [room.seen_by(job) for room in rooms], jobs):
                break
        return job, full, chosen

    def _full_quota(self, state, job, going):
        for scope, most, asked, used in _quotas(state, job, going):
            kept = sum(n for i, n in self.quota_kept.get(scope, {}).items() if i != job.id)
            if used + kept + asked > most:
                return scope
        return None

    def _keep_quota(self, job, quotas):
        for scope, _, asked, _ in quotas:
            self.quota_kept.setdefault(scope, {})[job.id] = asked

    def _guard_quota(self, state, job, rooms, going, full):
        quotas, active = _quotas(state, job, going), [one for one in going if one.attempt]
        scopes = [scope for scope, *_ in quotas]
        scopes = scopes[: scopes.index(full) + 1] if full else scopes
        quotas = quotas[: len(scopes)]
        if _all_gpus(job) < 2 or not quotas or any(asked > most for _, most, asked, _ in quotas):
            return
        if any(self.first_under.get(scope, job.id) != job.id for scope in scopes):
            return

        def could_start(still):
            fitting = [room for room in rooms if Room(room.worker, still).fits(job.request)]
            then = (one for one in _quotas(state, job, still) if one[0] in scopes)
            return any(_gangs(job, fitting)) and all(n + more <= most for _, most, more, n in then)

        if (cost := _first_moment(active, state.now, could_start)) is None:
            return
        self.first_under |= dict.fromkeys(scopes, job.id)
        claim = self.claims.setdefault((job.id, job.attempts), {"since": state.now, "gpus": []})
        is_overdue = state.now - claim["since"] >= (self.reserve_after_s or 1e99)
        as_first = state.now - claim.setdefault("first", state.now)
        if is_overdue or as_first > cost * min(3 + cost / 3600, 8):
            self._keep_quota(job, quotas)

    def _guard(self, state, job, rooms, going, is_first):
        """How many of its queue's eight guards it uses up."""
        active = [one for one in going if one.attempt]
        costs = {room: _drain_cost(room.worker, job.request, active, state.now) for room in rooms}
        possible = _gangs(job, [room for room in rooms if costs[room] is not None])
        if not possible:
            return 0
        claim = self.claims.setdefault((job.id, job.attempts), {"since": state.now, "gpus": []})
        waited = state.now - claim["since"]
        as_first = state.now - claim.setdefault("first", state.now) if is_first else -1

        def is_worth(cost):
            needed = cost * min(3 + cost / 3600, 8)
            return as_first > needed or (cost < 1200 and waited > 8 * needed)

        def cost(chosen):
            return max(map(costs.get, chosen))

        def stays(room):
            return room.worker in claim.get("on", ()) and is_worth(costs[room])

        options = [
            sorted(group, key=lambda r: (costs[r] > 0, not stays(r), costs[r]))[
                : job.request.nodes or 1
            ]
            for group in possible
        ]
        options.sort(key=lambda chosen: chosen[0].worker.name if job.request.nodes else "")
        begun = [one for one in options if any(r.worker in claim.get("on", ()) for r in one)]
        chosen = next((one for one in begun if is_worth(cost(one))), min(options, key=cost))
        if not is_worth(cost(chosen)) and waited < (self.reserve_after_s or 1e99):
            return 1
        claim["on"], before = [room.worker for room in chosen], claim["gpus"]
        self._keep_quota(job, _quotas(state, job, going))
        claim["gpus"] = [
            uuid
            for room in chosen
            for uuid in room.reserve(job, active, state.now, before, is_worth)
        ]
        return 8


class Room:
    def __init__(self, worker, active):
        parts = [
            (job, one) for job in active for one in job.attempt.holders if one.worker == worker.name
        ]
        here = [job for job, _ in parts]
        self.worker, self.real, self.kept = worker, self, {}
        self.cards = [g for g in worker.machine.gpus if g.uuid not in worker.drained_gpus]
        self.tenants = {gpu.uuid: [] for gpu in worker.machine.gpus}  # each one's share, or None
        for _, placement in parts:
            for uuid in placement.gpu_uuids:
                self.tenants[uuid].append(placement.vram_bytes)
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
        allowed = {gpu.uuid for gpu in self.cards}.difference(request.barred)
        allowed &= {*(request.only_gpus or allowed)}
        if request.vram_bytes:
            roomy = [gpu for gpu in self.cards if self.left_on(gpu) >= request.vram_bytes]
            cards = sorted(roomy, key=self.left_on) if len(roomy) >= request.gpus else roomy
        else:
            cards = self.gpus
        return [gpu for gpu in cards if gpu.vram_total_bytes >= size and gpu.uuid in allowed]

    def fits(self, request):
        return (
            request.worker in (None, self.worker.name)
            and len(self.usable(request)) >= request.gpus
            and cpus_of(request) <= max(self.cpus, 0)
            and (request.memory_bytes or 0) <= max(self.memory, 0)
        )

    def waste(self, request, jobs):
        live = [job.request for job in jobs if job.ended_at is None and job.request.gpus]
        asked = [request for request in live for _ in range(request.nodes or 1)]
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
        self.real._book(request, chosen, request.vram_bytes)
        return tuple(gpu.index for gpu in chosen), request.vram_bytes

    def seen_by(self, job):
        """Without what is kept for it, if it is a gang that has come round again."""
        if not (job.request.nodes and job.id in self.kept):
            return self
        view = copy.copy(self)
        view.tenants, view.real = copy.deepcopy(self.tenants), self
        for gpu in self.kept[job.id]:
            view.tenants[gpu.uuid].remove(None)
        view.cpus += cpus_of(job.request)
        view.memory += job.request.memory_bytes or 0
        return view

    def reserve(self, job, active, now, before, is_worth):
        request = job.request

        def usable_in(gpu):
            return _first_moment(active, now, lambda a: gpu in Room(self.worker, a).usable(request))

        ready = self.usable(request)[: request.gpus]
        later = [gpu for gpu in self.cards if gpu not in ready and usable_in(gpu) is not None]
        later.sort(key=usable_in)
        kept = [gpu for gpu in later if gpu.uuid in before and is_worth(usable_in(gpu))]
        chosen = (ready + kept + [gpu for gpu in later if gpu not in kept])[: request.gpus]
        self._book(request, chosen, None)
        self.kept[job.id] = chosen
        return [gpu.uuid for gpu in chosen]

    def _book(self, request, gpus, share):
        for gpu in gpus:
            self.tenants[gpu.uuid].append(share)
        self.cpus -= cpus_of(request)
        self.memory -= request.memory_bytes or 0


def _near(state, job, rooms, choice):
    choices = range(choice + 1) if job.request.nodes else [choice]
    return [room for n in choices for room in rooms if _choice_of(state, room.worker, job) == n]


def _all_gpus(job):
    return job.request.gpus * (job.request.nodes or 1)


def _gangs(job, rooms):
    """Each set of rooms that has enough for the job, and may be used together."""
    if not job.request.nodes:
        return [[room] for room in rooms]

    def sort_of(room):
        machine = room.worker.machine
        return machine.labels.get("rack"), job.request.gpus and machine.gpus[0].model

    alike = (
        [r for r in rooms if sort_of(r) == sort] for sort in dict.fromkeys(map(sort_of, rooms))
    )
    return [group for group in alike if len(group) >= job.request.nodes]


def _choose(job, rooms, jobs):
    def cost(*chosen):
        names = [room.worker.name for room in chosen]
        waste = round(sum(room.waste(job.request, jobs) for room in chosen), 6 if chosen[1:] else 9)
        return job.request.avoid in names, job.last_worker not in names, waste

    options = []
    for group in _gangs(job, [room for room in rooms if room.fits(job.request)]):
        chosen = sorted(group, key=cost)[: job.request.nodes or 1]
        options.append(
            ((*cost(*chosen), len(group), chosen[0].worker.name * len(chosen[1:])), chosen)
        )
    return min(options, key=lambda option: option[0])[1] if options else None


def _kind(job):
    spec = job.spec
    rights = spec.project, spec.reservation, _is_firm(job)
    return job.queue_id, job.user, job.request, spec.array_limit and job.submission.id, rights


def _accounts(job):
    return [job.user, ("project", job.spec.project)] if job.spec.project else [job.user]


def _turn(state, job, standing, going):
    project, own = state.projects.get(job.spec.project), standing[job.user]
    shared = standing[_accounts(job)[-1]] / project.weight if project else own
    held = sum(_thousandths(state, one) for one in going if one.spec.project == job.spec.project)
    has_enough = held >= _guarantees(state).get(job.spec.project, 0)
    return has_enough, -job.priority, round(shared * 1000), round(own * 1000), job.rank, job.id


def _views(state, job):
    """The job, kept to its own reservations and then not, and always off those of others."""
    live = [one for one in state.reservations.values() if one.lapsed_at is None]
    own = [
        one
        for one in live
        if job.user == one.user or (one.project and job.spec.project == one.project)
    ]
    named = [one for one in own if one.name == job.spec.reservation]
    if named and named[0].starts_at > state.now:
        return []
    ends_at = state.now + ((job.spec.time_limit_s or 1e99) if _is_firm(job) else 1e-6)
    barred = [
        uuid for one in live if one not in own and one.starts_at < ends_at for uuid in one.uuids
    ]
    within = [uuid for one in named or own if one.starts_at <= state.now for uuid in one.uuids]
    choices = [tuple(within)] * bool(within) + [None] * (not named)
    requests = [replace(job.request, barred=tuple(barred), only_gpus=only) for only in choices]
    return [replace(job, request=one) for one in requests] if job.request.gpus else [job]


def _choice_of(state, worker, job):
    names = ("*", state.queues[job.queue_id].name)
    return next((n for n, name in enumerate(worker.machine.queues) if name in names), None)


def cpus_of(request):
    return request.cpus or (0 if request.gpus else 1)


def _has_route(state, job, choice):
    return any(_choice_of(state, worker, job) == choice for worker in state.workers.values())


def _is_firm(job):
    return not (job.spec.preempt == "pause" and _all_gpus(job) <= 1 and not job.request.nodes)


def _guarantees(state):
    projects = (one for one in state.projects.values() if not one.is_spent(state.now))
    return {one.name: 1000 * one.guaranteed_gpus for one in projects if one.guaranteed_gpus}


def _cards(state):
    workers = [w for w in state.workers.values() if w.connected and not w.draining]
    return [gpu for w in workers for gpu in w.machine.gpus if gpu.uuid not in w.drained_gpus]


def _as_placed(state, job, room):
    """With a share that is the same part of the smallest card as it is of those that it gets."""
    if not (share := job.request.vram_bytes):
        return job
    card = min(gpu.vram_total_bytes for gpu in room.usable(job.request)[: job.request.gpus])
    smallest = min(gpu.vram_total_bytes for gpu in _cards(state))
    return replace(job, request=replace(job.request, vram_bytes=share * smallest / card))


def _thousandths(state, job):
    first = job.attempt and job.attempt.first
    share = first.vram_bytes if first else job.request.vram_bytes
    card = (
        first.card_bytes if first else min((g.vram_total_bytes for g in _cards(state)), default=1)
    )
    return round(1000 * _all_gpus(job) * (min(1, share / card) if share else 1))


def _quotas(state, job, going):
    """Each as its scope, its limit, what the job asks of it, and what is used."""
    queue, name = state.queues[job.queue_id], job.spec.project
    project = state.projects.get(name)
    found = []
    for scope, most, is_in in (
        ((queue.id, job.user), queue.max_gpus_per_user, lambda j: (j.queue_id, j.user)),
        (name, project and (0 if project.is_spent(state.now) else project.max_gpus), _project),
        (queue.id, queue.max_gpus, lambda j: j.queue_id),
    ):
        if most is not None:
            used = sum(_all_gpus(one) for one in going if is_in(one) == scope)
            found.append((scope, most, _all_gpus(job), used))
    if _guarantees(state) and _is_firm(job) and not job.request.only_gpus:
        found += _firm_quotas(state, job, list(filter(_is_firm, going)))
    return found if job.request.gpus else []


def _project(job):
    return job.spec.project


def _firm_quotas(state, job, firm):
    guarantees, name = _guarantees(state), job.spec.project

    def held(project, jobs):
        return sum(_thousandths(state, one) for one in jobs if one.spec.project == project)

    def beyond(jobs):
        return sum(max(0, held(p, jobs) - guarantees.get(p, 0)) for p in {*map(_project, jobs)})

    spare = max(0, 1000 * len(_cards(state)) - sum(guarantees.values()))
    yield (
        ("firm", name),
        guarantees.get(name, 0) + spare,
        _thousandths(state, job),
        held(name, firm),
    )
    if more := beyond([*firm, job]) - beyond(firm):
        yield "spare", spare, more, beyond(firm)


def _gpus_held(user, active):
    def part(attempt):
        share = (
            attempt.first.vram_bytes / attempt.first.card_bytes if attempt.first.vram_bytes else 1
        )
        return round(len(attempt.first.gpu_uuids) * len(attempt.placements) * share, 3) or 0.05

    return sum(part(job.attempt) for job in active if user in _accounts(job))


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
