"""Deleting old jobs."""

from sqlalchemy import Connection, delete, exists, select, update

from stoker.store.job_queries import LAST_JOB_ID
from stoker.store.schema import (
    attempts,
    dependencies,
    deployment,
    environments,
    events,
    jobs,
    submissions,
)
from stoker.store.usage import delete_usage

_SUBMISSIONS_AT_ONCE = 500  # Scheduling waits for each batch.


def delete_old_jobs(connection: Connection, ended_before: float) -> int:
    """Deletes a batch of whole submissions, but none that a job which is kept depended on."""
    own = jobs.c.submission_id == submissions.c.id
    is_recent = exists().where(own, jobs.c.ended_at.is_(None) | (jobs.c.ended_at > ended_before))
    is_a_parent = exists().where(own, dependencies.c.parent_id == jobs.c.id)
    candidates = select(submissions.c.id).where(~is_recent, ~is_a_parent)
    old = list(connection.scalars(candidates.limit(_SUBMISSIONS_AT_ONCE)))
    if not old:
        return 0
    last = LAST_JOB_ID.scalar_subquery()
    connection.execute(
        update(deployment)
        .where(deployment.c.last_expired_job_id < last)
        .values(last_expired_job_id=last)
    )
    their_jobs = select(jobs.c.id).where(jobs.c.submission_id.in_(old))
    delete_usage(connection, their_jobs)
    unused = environments.c.digest.not_in(select(submissions.c.environment_digest))
    for statement in (
        delete(events).where(events.c.job_id.in_(their_jobs)),
        delete(attempts).where(attempts.c.job_id.in_(their_jobs)),
        delete(dependencies).where(dependencies.c.submission_id.in_(old)),
        delete(jobs).where(jobs.c.submission_id.in_(old)),
        delete(submissions).where(submissions.c.id.in_(old)),
        delete(environments).where(unused),
    ):
        connection.execute(statement)
    return len(old)
