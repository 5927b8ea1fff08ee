"""SQL for finding jobs, any of which may lie inside a row that is a range."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    exists,
    func,
    literal_column,
    select,
    union_all,
)

from stoker.store.schema import dependencies, events, jobs, submissions

# Not a bound value, or the planner could not tell that the partial indexes apply.
_ONE: ColumnElement[int] = literal_column("1")

LAST_JOB_ID = select(jobs.c.id + jobs.c.size - 1).order_by(jobs.c.id.desc()).limit(1)


def ranges_between(first_id: int, last_id: int) -> Select[Any]:
    """The id and size of the ranges that may have any job from one to the other."""
    nearest = select(func.coalesce(func.max(jobs.c.id), 0)).where(jobs.c.id <= first_id)
    return select(jobs.c.id, jobs.c.size).where(
        jobs.c.size > _ONE, jobs.c.id.between(nearest.scalar_subquery(), last_id)
    )


def failed_descendants(submission_ids: Sequence[int]) -> Select[Any]:
    """The failed jobs of each submission that is `--after` these, at any depth."""
    parent, child = jobs.alias("parent"), jobs.alias("child")
    has_failed = exists().where(
        child.c.submission_id == dependencies.c.submission_id, child.c.state == "failed"
    )
    children = (
        select(dependencies.c.submission_id.label("id"))
        .join(parent, parent.c.id == dependencies.c.parent_id)
        .where(has_failed)
    )
    found = children.where(parent.c.submission_id.in_(submission_ids)).cte(recursive=True)
    found = found.union(children.join(found, found.c.id == parent.c.submission_id))
    failed = select(jobs).where(jobs.c.state == "failed")
    return failed.where(jobs.c.submission_id.in_(select(found.c.id)))


def newest_finished(queue_id: int | None, user: str | None, below: int, most: int) -> Select[Any]:
    size = submissions.c.size.label("submitted")
    query = select(jobs.c.id, jobs.c.size, jobs.c.submission_id, size).join(submissions)
    query = query.where(jobs.c.ended_at.is_not(None), jobs.c.id < below)
    if queue_id is not None:
        query = query.where(jobs.c.queue_id == queue_id)
    if user is not None:
        query = query.where(submissions.c.user == user)
    return query.order_by(jobs.c.id.desc()).limit(most)


def events_of(job_id: int) -> Select[Any]:
    """A job's own events, and those of each range that it was once in."""
    submission = select(func.max(submissions.c.id)).where(submissions.c.id <= job_id)
    of_ranges = select(events).where(
        events.c.size > _ONE,
        events.c.job_id.between(submission.scalar_subquery(), job_id - 1),
        events.c.job_id + events.c.size > job_id,
    )
    found = union_all(select(events).where(events.c.job_id == job_id), of_ranges).subquery()
    return select(found).order_by(found.c.id)
