"""The server's own counts and timings, since it started."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from stoker.engine.changes import Changes

_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.0075, 0.01, 0.025, 0.1, 0.5, 2.5)


class Telemetry:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.passes = self._histogram("scheduler_pass", "The time of one scheduling pass.")
        self.commits = self._histogram("store_commit", "The time of one commit, with its sync.")
        self._ends = Counter(
            "stoker_attempts_ended",
            "Attempts that have ended, by reason.",
            ["reason"],
            registry=self.registry,
        )

    def count_ends(self, changes: Changes) -> None:
        for attempt in changes.attempts.values():
            if outcome := attempt.outcome:
                self._ends.labels(outcome.reason.code if outcome.reason else "succeeded").inc()

    def _histogram(self, name: str, text: str) -> Histogram:
        return Histogram(f"stoker_{name}_seconds", text, buckets=_BUCKETS_S, registry=self.registry)
