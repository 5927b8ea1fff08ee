"""Moving a waiting job within its queue, or to another.

Priority sorts before rank, so a job takes on the priority of the place that it is moved to.
"""

from collections import deque
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

from stoker.engine import edits
from stoker.engine.control import require_waiting
from stoker.engine.state import State
from stoker.errors import Forbidden
from stoker.model.jobs import RANK_STEP, Job
from stoker.model.limits import MAX_PRIORITY
from stoker.model.queues import Queue


def move_to_top(state: State, job_id: int) -> Job:
    job = _movable(state, job_id)
    line = state.lines[job.queue_id].records
    peers = takewhile(lambda other: other.priority == line[0].priority, line)
    is_contested = any(other.user != job.user for other in peers)
    move_before(state, job_id, line[0].id)
    if is_contested:  # Within a priority, fair share would decide.
        _place(state, job, min(job.priority + 1, MAX_PRIORITY), job.rank)
    return job


def move_to_bottom(state: State, job_id: int) -> Job:
    job = _movable(state, job_id)
    last = state.lines[job.queue_id].records[-1]
    _place(state, job, last.priority, state.next_rank())
    state.record(job, "moved to the bottom")
    return job


def move_before(state: State, job_id: int, other_id: int) -> Job:
    """Puts the job just before another, which may be in another queue."""
    job, other = _movable(state, job_id), state.take_one(other_id)
    require_waiting(other, "passed")
    if other.queue_id != job.queue_id:
        _change_queue(state, job, state.queues[other.queue_id])
    if job is not other:
        _place(state, job, other.priority, _free_rank_before(state, other))
        state.record(job, f"moved before job {other.id}")
    return job


def move_after(state: State, job_id: int, other_id: int) -> Job:
    """Puts the job just after another, which may be in another queue."""
    job, other = _movable(state, job_id), state.take_one(other_id)
    require_waiting(other, "passed")
    if other.queue_id != job.queue_id:
        _change_queue(state, job, state.queues[other.queue_id])
    line = state.lines[job.queue_id].records
    following = next(iter(line.islice(line.index(other) + 1)), None)
    if job not in (other, following) or job.priority != other.priority:
        is_peer = following and following.priority == other.priority
        rank = _free_rank_before(state, following) if following and is_peer else state.next_rank()
        _place(state, job, other.priority, rank)
        state.record(job, f"moved after job {other.id}")
    return job


def move_to_queue(state: State, job_id: int, queue_name: str) -> Job:
    job, queue = _movable(state, job_id), state.queue(queue_name)
    if queue.id != job.queue_id:
        _change_queue(state, job, queue)
        state.record(job, f"moved to the queue {queue.name}")
    return job


def move_among_own(
    state: State, job_id: int, where: int | Literal["top", "bottom"], after: bool = False
) -> Job:
    """Moves a job among its user's own, so that no one else's moves.

    An id means before that job, or with `after` behind it.
    """
    job = _movable(state, job_id)
    target = _own_target(state, job, where)
    if target is job:
        return job
    if job.priority != target.priority:
        _place(state, job, target.priority, state.next_rank())
    first, last = sorted((job.place, target.place))
    stretch = list(state.user_lines[job.queue_id, job.user].records.irange_key(first, last))
    order = [other for other in stretch if other is not job]
    after = after or where == "bottom"
    order.insert(order.index(target) + after, job)
    _deal_ranks(state, order, _joined(other.ranks for other in stretch))
    state.record(job, f"moved {'after' if after else 'before'} job {target.id}")
    return job


def _own_target(state: State, job: Job, where: int | Literal["top", "bottom"]) -> Job:
    own, most = state.user_lines[job.queue_id, job.user].records, max(job.priority, 0)
    if where == "top":
        return state.take_one(next(other.id for other in own if other.priority <= most))
    if where == "bottom":
        return state.take_one(own[-1].ids[-1])
    target = state.job(where)
    require_waiting(target, "passed")
    if (target.queue_id, target.user) != (job.queue_id, job.user) or target.priority > most:
        raise Forbidden(
            f"Job {job.id} cannot pass job {target.id}. Only an administrator moves a job past "
            "one in another queue, or with a priority above 0."
        )
    return state.take_one(where)


def _joined(ranks: Iterable[range]) -> deque[range]:
    """Joins those that adjoin, so that a range which shifts by one place need not be split."""
    joined: deque[range] = deque()
    for span in ranks:
        start = joined.pop().start if joined and joined[-1].stop == span.start else span.start
        joined.append(range(start, span.stop, RANK_STEP))
    return joined


def _deal_ranks(state: State, order: list[Job], ranks: deque[range]) -> None:
    """Gives the jobs these ranks in turn. There must be as many of each."""
    moves = []
    for ids in [record.ids for record in order]:
        left = ids
        while left:
            span = ranks.popleft()
            if rest := span[len(left) :]:
                ranks.appendleft(rest)
            moves.append((state.take(left[: len(span)])[0], span.start))
            left = left[len(span) :]
    for job, rank in moves:
        if job.rank != rank:
            _place(state, job, job.priority, rank)


def _movable(state: State, job_id: int) -> Job:
    require_waiting(state.job(job_id), "moved")
    return state.take_one(job_id)


def _place(state: State, job: Job, priority: int, rank: int) -> None:
    with state.editing(job):
        job.priority, job.rank = priority, rank


def _change_queue(state: State, job: Job, queue: Queue) -> None:
    """To the back of it, as if it had been submitted there."""
    [admission] = edits.readmit(state, [job], edits.NO_EDIT, lambda _: queue, "moved")
    edits.apply(state, job, admission, edits.NO_EDIT)


def _free_rank_before(state: State, job: Job) -> int:
    line = state.lines[job.queue_id].records
    position = line.index(job)
    if position == 0 or line[position - 1].priority != job.priority:
        return job.rank - RANK_STEP
    previous_rank = line[position - 1].ranks[-1]
    if job.rank - previous_rank < 2:
        # The gap is used up, which takes twenty moves to one spot. Send the rest to the back.
        for later in [peer for peer in line[position:] if peer.priority == job.priority]:
            _place(state, later, later.priority, state.next_rank(later.size))
    return (previous_rank + job.rank) // 2
