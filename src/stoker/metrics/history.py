"""Roll-ups of sum, count and maximum at three resolutions, each kept for a fixed time.

No raw sample is stored, so the size depends only on how many things are measured. Gaps stay gaps.
"""

import logging
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stoker.home import is_on_network
from stoker.model.statistics import Statistic

log = logging.getLogger(__name__)

HOUR, DAY = 3600, 86400
PERIODS = {
    "3h": 3 * HOUR,
    "6h": 6 * HOUR,
    "12h": 12 * HOUR,
    "1d": DAY,
    "1w": 7 * DAY,
    "1mo": 31 * DAY,
}


class Tier(NamedTuple):
    step_s: int
    kept_s: int


TIERS = (Tier(60, 12 * HOUR), Tier(600, 7 * DAY), Tier(HOUR, 31 * DAY))

# Every job adds series, however brief it is, so only the latest jobs' are kept.
MAX_JOB_SERIES = 100_000

_FORMAT = 1
_SCHEMA = f"""
CREATE TABLE series (
    id INTEGER PRIMARY KEY, scope TEXT NOT NULL, subject TEXT NOT NULL, name TEXT NOT NULL,
    unit TEXT NOT NULL, maximum REAL, role TEXT, UNIQUE (scope, subject, name)
);
CREATE TABLE points (
    series_id INTEGER, tier INTEGER, bucket INTEGER, total REAL, count INTEGER, peak REAL,
    PRIMARY KEY (series_id, tier, bucket)
) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT};
"""
_DESCRIBE = """
INSERT INTO series (scope, subject, name, unit, maximum, role) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (scope, subject, name) DO UPDATE SET
    unit = excluded.unit, maximum = excluded.maximum, role = excluded.role
"""
_DROP_OLDEST_JOBS = f"""
DELETE FROM points WHERE series_id IN (
    SELECT id FROM series WHERE scope = 'job' ORDER BY
        (SELECT max(bucket) FROM points WHERE series_id = id AND tier = {len(TIERS) - 1}) DESC,
        id DESC
    LIMIT -1 OFFSET ?
)
"""
_ADD_POINT = """
INSERT INTO points VALUES (?, {tier}, ? / {step_s}, ?, ?, ?)
ON CONFLICT (series_id, tier, bucket) DO UPDATE SET
    total = total + excluded.total, count = count + excluded.count, peak = max(peak, excluded.peak)
"""


class Series(NamedTuple):
    scope: str  # cluster, queue, worker, gpu, job or pool
    subject: str
    statistic: Statistic


@dataclass(slots=True)
class Rollup:
    total: float
    count: int
    peak: float


Batch = dict[tuple[Series, int], Rollup]  # by series and minute since 1970


class Point(NamedTuple):
    at: float
    mean: float
    peak: float


def add_sample(batch: Batch, series: Series, at: float, value: float) -> None:
    key = series, int(at // TIERS[0].step_s)
    if rollup := batch.get(key):
        rollup.total += value
        rollup.count += 1
        rollup.peak = max(rollup.peak, value)
    else:
        batch[key] = Rollup(value, 1, value)


def tier_for(period_s: int) -> Tier:
    return next(tier for tier in TIERS if period_s <= tier.kept_s)


class History:
    """For one thread at a time. It never raises: see `_give_up`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._ids: dict[Series, int] = {}
        self._connection: sqlite3.Connection | None = None

    def add(self, batch: Batch) -> None:
        try:
            with self._open() as database:
                rows = list(self._rows(batch))
                for number, tier in enumerate(TIERS):
                    database.executemany(_ADD_POINT.format(tier=number, step_s=tier.step_s), rows)
        except sqlite3.Error as error:
            self._give_up(error)

    def read(
        self, scope: str, subject: str, period_s: int, now: float
    ) -> dict[Statistic, list[Point]]:
        tier = tier_for(period_s)
        try:
            described = self._open().execute(
                "SELECT id, name, unit, maximum, role FROM series "
                "WHERE scope = ? AND subject = ? ORDER BY id",
                (scope, subject),
            )
            return {
                Statistic(*description): self._points(series_id, tier, now - period_s)
                for series_id, *description in described.fetchall()
            }
        except sqlite3.Error as error:
            self._give_up(error)
            return {}

    def first_reading(self, scope: str, subject: str) -> float | None:
        """The start of the hour of the first that is still kept."""
        try:
            [[bucket]] = self._open().execute(
                "SELECT min(bucket) FROM series JOIN points ON series_id = id "
                "WHERE scope = ? AND subject = ? AND tier = ?",
                (scope, subject, len(TIERS) - 1),
            )
        except sqlite3.Error as error:
            self._give_up(error)
            return None
        return None if bucket is None else float(bucket * TIERS[-1].step_s)

    def expire(self, now: float) -> None:
        """SQLite uses the freed pages again, so the file stops growing."""
        try:
            with self._open() as database:
                database.executemany(
                    "DELETE FROM points "
                    "WHERE series_id IN (SELECT id FROM series) AND tier = ? AND bucket < ?",
                    [(n, (now - tier.kept_s) // tier.step_s) for n, tier in enumerate(TIERS)],
                )
                database.execute(_DROP_OLDEST_JOBS, (MAX_JOB_SERIES,))
                database.execute(
                    "DELETE FROM series "
                    "WHERE NOT EXISTS (SELECT 1 FROM points WHERE series_id = id)"
                )
        except sqlite3.Error as error:
            self._give_up(error)
        self._ids.clear()

    def series_id(self, series: Series) -> int:
        if series not in self._ids:
            scope, subject, about = series
            key = scope, subject, about.name
            self._open().execute(_DESCRIBE, (*key, about.unit, about.maximum, about.role))
            query = "SELECT id FROM series WHERE scope = ? AND subject = ? AND name = ?"
            self._ids[series] = self._open().execute(query, key).fetchone()[0]
        return self._ids[series]

    def _rows(self, batch: Batch) -> Iterable[tuple[int, int, float, int, float]]:
        for (series, minute), rollup in batch.items():
            known, at = self._ids.get(series) or self.series_id(series), minute * TIERS[0].step_s
            yield known, at, rollup.total, rollup.count, rollup.peak

    def _points(self, series_id: int, tier: Tier, since: float) -> list[Point]:
        rows = self._open().execute(
            "SELECT bucket * ?, total / count, peak FROM points "
            "WHERE series_id = ? AND tier = ? AND bucket >= ? ORDER BY bucket",
            (tier.step_s, series_id, TIERS.index(tier), since // tier.step_s),
        )
        return list(map(Point._make, rows))

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = database = sqlite3.connect(self._path, check_same_thread=False)
            database.execute(
                f"PRAGMA journal_mode = {'TRUNCATE' if is_on_network(self._path) else 'WAL'}"
            )
            database.execute("PRAGMA synchronous = NORMAL")
            if database.execute("PRAGMA user_version").fetchone()[0] == 0:
                database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        return self._connection

    def _give_up(self, error: sqlite3.Error) -> None:
        """History is never worth a job. What failed is dropped, and a damaged file with it."""
        log.warning("The history in %s is not being kept: %s", self._path, error)
        if self._connection:
            self._connection.close()
        self._connection = None
        self._ids.clear()
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            for suffix in ("", "-wal", "-shm"):
                Path(self._path + suffix).unlink(missing_ok=True)
