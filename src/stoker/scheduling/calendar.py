"""Which GPUs reservations keep a job off, or keep it to.

The rest of the scheduler knows nothing of them. It is given a copy of the job, whose request suits
only the GPUs that it may have.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stoker.model.jobs import Job
from stoker.model.reservations import Reservation
from stoker.scheduling.preemption.consent import can_be_displaced


class Calendar:
    def __init__(self, reservations: Iterable[Reservation], now: float) -> None:
        self._now = now
        self._coming = [one for one in reservations if one.overlaps(now, math.inf)]

    def views(self, job: Job) -> list[Job]:
        """The job as it is to be placed, best first. None while its reservation is yet to begin."""
        if not self._coming:
            return [job]
        named = self.named_by(job)
        if named and not named.is_active(self._now):
            return []
        if not job.request.gpus:
            return [job]
        barred = tuple(uuid for one in self.in_the_way(job) for uuid in one.uuids)
        anywhere = replace(job, request=replace(job.request, barred=barred)) if barred else job
        own = [named] if named else list(self._active_for(job))
        uuids = tuple(uuid for one in own for uuid in one.uuids)
        within = replace(job, request=replace(anywhere.request, only_gpus=uuids)) if own else None
        return [view for view in (within, None if named else anywhere) if view]

    def named_by(self, job: Job) -> Reservation | None:
        """Once that is over, the job goes where any other would."""
        name = job.spec.reservation
        return next((one for one in self._coming if one.name == name and one.admits(job)), None)

    def in_the_way(self, job: Job) -> list[Reservation]:
        """Those of others that are on now, or that the job would run into."""
        ran_s = job.attempt.ran_s(self._now) if job.attempt else 0.0
        left_s = 0.0 if can_be_displaced(job) else (job.spec.time_limit_s or math.inf) - ran_s
        met = (
            o for o in self._coming if o.starts_at <= self._now or o.starts_at < self._now + left_s
        )
        return [one for one in met if not one.admits(job)]

    def on_its_gpus(self, job: Job) -> list[Reservation]:
        """Those in the way of a live job."""
        if not self._coming:
            return []
        own = {uuid for placement in job.live_attempt.holders for uuid in placement.gpu_uuids}
        return [one for one in self.in_the_way(job) if not own.isdisjoint(one.uuids)]

    def has_claim(self, job: Job, tenant: Job) -> bool:
        """Whether the tenant is on GPUs that are now reserved for the job."""
        reserved = self.on_its_gpus(tenant)
        return any(one.is_active(self._now) and one.admits(job) for one in reserved)

    def holder_of(self, gpu_uuid: str) -> Reservation | None:
        active = (one for one in self._coming if one.is_active(self._now))
        return next((one for one in active if gpu_uuid in one.uuids), None)

    def is_active_for(self, job: Job) -> bool:
        return any(self._active_for(job))

    def _active_for(self, job: Job) -> Iterator[Reservation]:
        return (one for one in self._coming if one.is_active(self._now) and one.admits(job))
