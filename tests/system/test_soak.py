"""A short soak. `make soak` runs it with 5,000 jobs."""

import os
import subprocess

import psutil
import pytest

from tests.support.components import Postgres, need, public_folder
from tests.support.soak import JOB, Soak, faults_in

SIZE = int(os.environ.get("TEST_SOAK_JOBS", 250))


@pytest.mark.thorough
@pytest.mark.timeout(240 + SIZE)
@pytest.mark.parametrize("kind", ["commands", "successors", "calls"])
def test_no_job_is_lost_started_twice_or_left_and_no_gpu_is_shared(tmp_path, make_box, kind):
    need(os.geteuid() == 0, "root, to mount small disks")
    with public_folder() as folder:
        postgres = Postgres(folder)
        postgres.start()
        try:
            with Soak(tmp_path, make_box, postgres, "a" if kind == "successors" else "abc") as soak:
                assert soak.run(SIZE, min(2, SIZE / 1000), as_calls=kind == "calls") == {}
        finally:
            postgres.stop()
    assert (tmp_path / "was-warm").exists() == (kind == "calls")
    print(dict(soak.inflicted))


def test_each_check_notices_what_a_faulty_queue_would_do(tmp_path):
    """Here one runs an attempt twice, on a GPU that is taken, drops a job, and leaves a process."""
    variables = os.environ | {"STOKER_JOB_ID": "1", "STOKER_ATTEMPT": "1"}
    script = ["sh", "-c", JOB.format(folder=tmp_path)]
    subprocess.run(script, env=variables, check=True)
    with subprocess.Popen(
        [*script[:2], f"{script[2]} echo; read _"], env=variables, stdin=-1, stdout=-1
    ) as holder:
        [holder.stdout.readline() for _ in range(2)]
        subprocess.run(script, env=variables, check=True)
        record = (tmp_path / "record").read_text().splitlines()
        jobs = [{"id": job, "state": "succeeded", "attempts": 1} for job in (1, 2)]
        assert faults_in(record, jobs, [1, 2, 3], [psutil.Process(holder.pid)]) == {
            "lost": [2, 3],
            "started twice": [("start", 1, 1)],
            "shared a GPU": [("clash", 1, 1)],
            "left running": [holder.pid],
        }
