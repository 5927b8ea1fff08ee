"""Creating, changing and deleting queues."""

import re
from dataclasses import replace

from stoker.engine.lines import Line
from stoker.engine.state import State
from stoker.errors import NotFound, Refused
from stoker.model.queues import DEFAULT_QUEUE, Queue
from stoker.model.units import format_duration
from stoker.model.words import count, listing


def create_queue(state: State, name: str) -> Queue:
    check_new_name(state, name)
    _take_over_name(state, name)
    # A deleted queue's id is used again, so that its finished jobs can be retried.
    old_ids = (queue.id for queue in state.queues.values() if queue.name == name)
    queue = Queue(id=next(old_ids, max(state.queues, default=0) + 1), name=name)
    state.lines[queue.id] = Line()
    return _save(state, queue)


def update_queue(state: State, changed: Queue) -> Queue:
    """Saves a changed copy of an existing queue."""
    if changed.name != state.queues[changed.id].name:
        check_new_name(state, changed.name)
        _take_over_name(state, changed.name)
        for pool in state.pools_of(changed.id):  # Its settings name the queue.
            pool.revision += 1
            state.changes.pools[pool.id] = pool
        former = {*changed.former_names, state.queues[changed.id].name} - {changed.name}
        changed = replace(changed, former_names=tuple(sorted(former)))
    for name in changed.projects:
        state.project(name)
    default, longest = changed.default_time_s, changed.max_time_s
    if default and longest and default > longest:
        raise Refused(
            f"The default time, {format_duration(default)}, would be over the longest, "
            f"{format_duration(longest)}. Change them together."
        )
    return _save(state, changed)


def delete_queue(state: State, name: str) -> Queue:
    queue = state.queue(name)
    if pools := [
        fleet.pool.name for fleet in state.fleets.values() if fleet.pool.queue_id == queue.id
    ]:
        raise Refused(f"The pool {pools[0]} serves the queue {name!r}. Delete or change it first.")
    jobs = len(state.lines[queue.id]) + state.tallies[queue.id].active
    if jobs:
        raise Refused(
            f"The queue {name!r} still has {count(jobs, 'unfinished job')}. "
            "Move or cancel them, or let them end."
        )
    return _save(state, replace(queue, deleted=True))


def default_queue(state: State) -> Queue:
    """The queue of jobs that name none: `default`, or what that was renamed to."""
    queues = state.open_queues()
    for queue in sorted(queues, key=lambda queue: queue.name != DEFAULT_QUEUE):
        if DEFAULT_QUEUE in (queue.name, *queue.former_names):
            return queue
    others = f"Name one with -q: {listing([one.name for one in queues])}. " if queues else ""
    raise NotFound(
        f"There is no queue named {DEFAULT_QUEUE!r}. {others}An administrator can bring it back: "
        f"stoker queue create {DEFAULT_QUEUE}"
    )


def _take_over_name(state: State, name: str) -> None:
    """The workers that found a renamed queue by this name go on serving it."""
    for queue in state.open_queues():
        if name in queue.former_names:
            queue.former_names = tuple(one for one in queue.former_names if one != name)
            state.changes.queues[queue.id] = queue
            for worker in state.workers.values():
                if name in worker.machine.queues:
                    worker.kept_queues[name] = queue.id
                    state.changes.workers[worker.name] = worker


def check_name(name: str, kind: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise Refused(
            f"{name[:80]!r} cannot be a {kind}'s name. Use up to 64 letters, digits, dots, dashes "
            "and underscores, starting with a letter or digit."
        )


def check_new_name(state: State, name: str) -> None:
    check_name(name, "queue")
    if any(queue.name == name for queue in state.open_queues()):
        raise Refused(f"There is already a queue named {name!r}.")


def _save(state: State, queue: Queue) -> Queue:
    state.queues[queue.id] = state.changes.queues[queue.id] = queue
    for worker in state.workers.values():
        state.subscribe_queues(worker)
    return queue
