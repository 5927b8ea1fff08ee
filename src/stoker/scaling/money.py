"""The ledger, and the budget as a hard cap on it.

Each machine is given time that has been paid for, and ends itself when that runs out. The budget
covers what has been spent and all time that has been given, so it holds with no server. Time is
given a slice at a time and is taken back only once the machine confirms that, since it may be
out of reach.
"""

import math
from collections.abc import Iterable

from stoker.model.months import cycle_of
from stoker.model.pools import Fleet, Lease, Offer, Stage

_MOST_SLICES = 1.25


def billed_until(lease: Lease, now: float) -> float:
    """When its billing stopped. A machine ends itself at its deadline, unless seen alive since."""
    if lease.ended_at is not None:
        return lease.ended_at
    return max(min(now, lease.paid_until or math.inf), lease.seen_at or 0)


def cost(lease: Lease, since: float, until: float) -> float:
    if lease.stage is Stage.GONE and lease.provider_id is None:
        return 0.0  # It never existed.
    end = max(until, lease.began_at + lease.offer.timing.least_billed_s)
    return max(0.0, end - max(lease.began_at, since)) * lease.offer.hourly_price / 3600


def spent(fleet: Fleet, now: float) -> float:
    """What the pool's machines have cost in this billing cycle."""
    since = cycle_of(now, fleet.pool.settings.cycle_day)[0]

    def total(leases: Iterable[Lease]) -> float:
        return sum(cost(lease, since, billed_until(lease, now)) for lease in leases)

    if since not in fleet.past_cost:  # Every turn asks, and the past may hold thousands.
        fleet.past_cost[since] = total(fleet.past)
    return fleet.past_cost[since] + total(fleet.leases.values())


def forecast(fleet: Fleet, now: float) -> float:
    """What the pool will have spent by the cycle's end, at its mean rate so far.

    Its least number of machines costs something whatever the past was.
    """
    start, end = cycle_of(now, fleet.pool.settings.cycle_day)
    so_far, watched_s = spent(fleet, now), max(now - max(start, fleet.pool.created_at), 86400)
    pool = fleet.pool
    kept = 0 if pool.paused or pool.deleting else pool.settings.min_machines
    per_s = max(so_far / watched_s, kept * pool.offers[0].hourly_price / 3600)
    most = math.inf if pool.settings.budget is None else pool.settings.budget
    return min(so_far + per_s * (end - now), max(so_far, most))


def least_time_s(offer: Offer) -> float:
    """The shortest lease worth paying for: time to boot, do some work and end in good order."""
    timing = offer.timing
    return max(timing.boot_s + 2 * timing.wind_down_s + timing.shutdown_s, timing.least_billed_s)


def least_cost(offer: Offer) -> float:
    return least_time_s(offer) * offer.hourly_price / 3600


class Budget:
    """What is left of one pool's budget at one moment."""

    def __init__(self, fleet: Fleet, budget: float, now: float) -> None:
        self._now = now
        self.spent = spent(fleet, now)
        self._left = budget - self.spent
        self._slice = self._left / max(fleet.pool.settings.max_machines, len(fleet.leases))
        self._leases = [lease for lease in fleet.leases.values() if lease.offer.hourly_price]
        self.free = self._left - sum(map(self._promised, self._leases))

    @property
    def set_aside(self) -> float:
        """What has been given to machines as time, and is not spent yet."""
        return max(0.0, min(self._left, self._left - self.free))

    def can_launch(self, offer: Offer, machines: int = 1) -> bool:
        return machines * least_cost(offer) <= self.free

    def top_up(self, lease: Lease, least_s: float = 0, sharers: int = 1) -> bool:
        """Buys a machine more time, and says whether it did.

        To save commits, it waits for half a slice. It gets at most its part of what is free.
        """
        per_s, until = lease.offer.hourly_price / 3600, max(lease.paid_until or 0, self._now)
        if not per_s or lease.is_running_out(self._now):  # It may have ended itself since.
            return False
        wanted_s = max(self._slice_s(lease), least_s)
        if lease.cut_to and lease.cut_to - self._now < self._due_s(lease, wanted_s):
            lease.cut_to = None  # It was never confirmed, and must not end a job.
            return True
        more_s = min(self._now + wanted_s - until, self.free / sharers / per_s)
        is_due = until - self._now < self._due_s(lease, wanted_s)
        if not is_due or more_s < 0.01:
            return False
        lease.paid_until, self.free = until + more_s, self.free - more_s * per_s
        return True

    def take_back(self, lease: Lease) -> bool:
        """Shares out again what a machine holds beyond its slice, and says whether that changed it.

        Call it only while the machine is known to have heard its latest deadline.
        """
        if lease.paid_until is None or not lease.offer.hourly_price:
            return False
        if lease.cut_to:
            self.free += self._promised(lease)
            lease.paid_until, lease.cut_to = min(lease.paid_until, lease.cut_to), None
            self.free -= self._promised(lease)
            return True
        if lease.paid_until - self._now > _MOST_SLICES * (slice_s := self._slice_s(lease)):
            lease.cut_to = self._now + slice_s
        return lease.cut_to is not None

    def cut_back(self) -> list[Lease]:
        """Shortens leases to fit a new or lower budget, and returns those that it shortened."""
        if self.free >= -1e-6 or not self._leases:
            return []
        share_s = (
            3600 * max(self._left, 0) / sum(lease.offer.hourly_price for lease in self._leases)
        )
        cut = []
        for lease in self._leases:
            timing = lease.offer.timing
            until = self._now + max(share_s, timing.wind_down_s + timing.shutdown_s)
            if until < (lease.paid_until or math.inf):
                lease.paid_until = until
                cut.append(lease)
        self.free = self._left - sum(map(self._promised, self._leases))
        return cut

    def _slice_s(self, lease: Lease) -> float:
        return max(3600 * self._slice / lease.offer.hourly_price, least_time_s(lease.offer))

    @staticmethod
    def _due_s(lease: Lease, slice_s: float) -> float:
        """With less than this left, it is given more."""
        return max(slice_s / 2, least_time_s(lease.offer) - lease.offer.timing.boot_s / 2)

    def _promised(self, lease: Lease) -> float:
        until, billed = lease.paid_until or math.inf, billed_until(lease, self._now)
        return max(0.0, cost(lease, 0, until) - cost(lease, 0, billed))
