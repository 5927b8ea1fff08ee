"""Databases with many jobs, made without running them."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from stoker.engine import submitting
from stoker.engine.state import State
from stoker.home import Home
from stoker.model.codec import encode
from stoker.model.specs import Environment, Request, Spec, Workspace
from stoker.model.units import MIB
from stoker.store.reading import Reader
from stoker.store.store import Store
from tests.support.box import Box
from tests.support.components import public_folder
from tests.support.team import Team

USERS = 10
_MONTH_S = 30 * 86400

# Each job is a submission of its own, and one in 20 ran twice. They end evenly over a month.
_FINISHED = """
CREATE TEMP TABLE runs AS
WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {jobs})
SELECT id, 'user' || (id % {users}) AS user, {now} - {span} * (1 - 1.0 * id / {jobs}) AS ended,
    300 + id * 37 % 1200 AS took, id * 13 % 100 AS util, 1 + (id % 20 = 0) AS attempts FROM ids;
INSERT INTO workers (name, machine_json, draining, drained_gpus_json, last_seen_at, forgotten)
VALUES ('gone', '{{}}', 0, '[]', 0, 1);
INSERT INTO environments VALUES ('none', '{{}}');
INSERT INTO submissions SELECT id, 1, id, user, ended - 4000, '{spec}', 'none', 'train' FROM runs;
INSERT INTO jobs (id, submission_id, queue_id, priority, rank, state, attempt_id, attempts, offers,
    retries_used, requeues_used, cancel_requested, ended_at)
SELECT id, id, 1, 0, id, 'succeeded', id || '.' || attempts, attempts, attempts, 0, 0, 0, ended
FROM runs;
CREATE TEMP VIEW each AS SELECT *, ended - (attempts - number) * took AS until
FROM runs JOIN (SELECT 1 AS number UNION SELECT 2) ON number <= attempts;
INSERT INTO attempts (id, job_id, number, worker, gpu_uuids_json, gpu_indices_json, assigned_at,
    started_at, ended_at, outcome_json, usage_json)
SELECT id || '.' || number, id, number, 'gone', '["GPU-0"]', '[0]', until - took, until - took,
    until, '{{"exit_code": 0}}', '{{"gpu_util_mean": ' || util || '}}' FROM each;
INSERT INTO usage_records (job_id, number, user, queue_id, pool_id, assigned_at, started_at,
    ended_at, held_gpus, measured_gpus, busy_gpus)
SELECT id, number, user, 1, 0, until - took, until - took, until, 1, 1, util / 100.0 FROM each;
INSERT INTO usage_hours
SELECT CAST(until / 3600 AS INTEGER) AS hour, user, 1, 0, '', count(*), sum(number = 1), sum(took),
    sum(took), sum(took * util / 100.0), 0, 0 FROM each GROUP BY hour, user;
"""


def spec_of(number: int, differs: bool = False) -> Spec:
    """It lasts 5 to 25 minutes."""
    return Spec(
        name="train",
        command=(f"train --seconds {300 + number * 37 % 1200}",),
        request=Request(gpus=1, memory_bytes=(1024 * MIB + number) if differs else None),
        workspace=Workspace(path="/"),
    )


def fill_queue(home: Home, jobs: int, each: int, all_differ: bool = False) -> None:
    """Through the engine, as submits of `each` jobs would."""
    home.create()
    with closing(Store(home.database)) as store:
        state = State(store.read(Reader.stored_state), time.time())
        for number in range(jobs // each):
            draft = submitting.Draft(
                key=f"queued {number}",
                user=f"user{number % USERS}",
                spec=spec_of(number, all_differ),
                environment=Environment(),
                array=[range(each)] if each > 1 else None,
            )
            submitting.submit(state, draft)
        store.commit(state.end_turn())


def fill_history(home: Home, jobs: int) -> None:
    """With finished jobs, by SQL."""
    home.create()
    Store(home.database).close()
    values = {"users": USERS, "now": time.time(), "span": _MONTH_S, "spec": encode(spec_of(0))}
    with closing(sqlite3.connect(home.database)) as database:
        database.executescript(f"BEGIN; {_FINISHED.format(jobs=jobs, **values)} COMMIT;")


@contextmanager
def server(queued: int = 0, each: int = 1, finished: int = 0) -> Iterator[Team]:
    """A team server with no worker."""
    with public_folder() as root:
        box = Box(root / "server", root / "bookings", sample_interval="1s")
        if finished:
            fill_history(box.home, finished)
        fill_queue(box.home, queued, each)
        team = Team(lambda **_: box)
        try:
            team.admin.stoker("queue", "list")  # It listens before it has loaded its jobs.
            yield team
        finally:
            team.server.kill()
            box.close()
