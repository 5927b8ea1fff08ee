"""Which submissions wait for which jobs.

Edges join a record to a whole submission, so an array after an array costs one edge. A submit
splits its parents' ranges, so that it waits for all of a record or for none of it.
"""

from stoker.engine.job_table import JobTable
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED, Job, Submission


def parents_of(submission: Submission) -> Ids:
    return submission.spec.after | submission.spec.after_any


class Dependencies:
    def __init__(self, jobs: JobTable) -> None:
        self._jobs = jobs
        self._members: dict[Submission, dict[int, Job]] = {}  # its unfinished records
        self._blockers: dict[Submission, dict[int, Job]] = {}  # its unfinished parents
        self._dependants: dict[int, dict[Submission, None]] = {}  # by blocker, in a steady order

    def add(self, job: Job) -> None:
        submission = job.submission
        if not (submission.spec.after or submission.spec.after_any):
            return
        if submission not in self._members:
            self._members[submission], self._blockers[submission] = {}, {}
            self._block(submission, parents_of(submission))
        self._members[submission][job.id] = job

    def discard(self, job: Job) -> None:
        submission = job.submission
        members = self._members.get(submission, {})
        if members.pop(job.id, None) and not members:
            for parent in list(self._blockers[submission].values()):
                self.unblock(submission, parent)
            del self._members[submission], self._blockers[submission]

    def follow_split(self, head: Job, tail: Job) -> None:
        for submission in self.dependants(head):
            self._link(submission, tail)

    def block_on(self, reopened: Ids) -> list[Submission]:
        """Makes dependants wait for these jobs again. Returns those that were free until now."""
        were_free = []
        for submission, blockers in self._blockers.items():
            if parents := parents_of(submission) & reopened:
                were_free += [] if blockers else [submission]
                self._block(submission, parents)
        return were_free

    def unblock(self, submission: Submission, parent: Job) -> bool:
        """Returns whether that was the last job that it waited for."""
        blockers = self._blockers.get(submission, {})
        if blockers.pop(parent.id, None) is None:
            return False
        del self._dependants[parent.id][submission]
        if not self._dependants[parent.id]:
            del self._dependants[parent.id]
        return not blockers

    def is_blocked(self, submission: Submission) -> bool:
        return bool(self._blockers.get(submission))

    def blockers(self, submission: Submission) -> Ids:
        return Ids(parent.ids for parent in self._blockers.get(submission, {}).values())

    def dependants(self, parent: Job) -> list[Submission]:
        return list(self._dependants.get(parent.id, ()))

    def members(self, submission: Submission) -> list[Job]:
        return list(self._members.get(submission, {}).values())

    def _block(self, submission: Submission, parents: Ids) -> None:
        for parent in self._jobs.overlapping(parents):
            if parent.state not in FINISHED:
                self._link(submission, parent)

    def _link(self, submission: Submission, parent: Job) -> None:
        self._blockers[submission][parent.id] = parent
        self._dependants.setdefault(parent.id, {})[submission] = None
