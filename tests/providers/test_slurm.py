"""Pools on a real slurmctld and slurmd."""

from contextlib import contextmanager

from stoker.providers import slurm
from tests.providers.contract import EngineContract, open_provider
from tests.support.box import until
from tests.support.components import public_folder
from tests.support.engines.slurm import Slurm

ENGINE = Slurm


class TestSlurm(EngineContract):
    too_many_gpus = 4, "Resources"

    @contextmanager
    def crowded(self, engine):
        other = engine(
            "sbatch", "--parsable", "--gres=gpu:1", "--mem=1G", "-o/dev/null", "--wrap=sleep 600"
        )
        yield
        engine("scancel", other.strip())


def test_what_slurm_would_not_take_is_refused_with_its_words(pool):
    assert "invalid partition" in pool.create(code=2, options={"partition": "absent"}).stderr


def test_the_jobs_of_a_hidden_partition_are_listed(engine, tmp_path, monkeypatch):
    """Slurm hides nothing from root, so its commands are run as another account."""
    engine("scontrol", "create", "PartitionName=secret", "Nodes=node", "Hidden=YES")
    provider = open_provider(engine, tmp_path)
    with public_folder() as folder:
        run = engine.as_nobody(folder)
        name = f"--job-name={provider._prefix}p-1"
        job = run("sbatch", "--parsable", "-psecret", "-H", name, "--wrap=true").strip()
        assert job not in run("squeue", "--me", "--states=all")
        monkeypatch.setattr(slurm, "_run", run)
        assert [one.provider_id for one in provider.machines()] == [job]
    engine("scancel", job)


def test_a_missing_program_is_named(make_team):
    admin = make_team(env={"PATH": "/nowhere"}, public_url="http://127.0.0.1:1").admin
    (admin.work / "pool.toml").write_text('name = "p"\nprovider = "slurm"')
    assert "no sbatch" in admin.stoker("pool", "create", "pool.toml", code=2).stderr


def test_the_deadline_is_kept_to_and_a_warning_or_a_lost_node_requeues(pool):
    admin, slurm = pool.admin, pool.engine
    pool.create(options={"time": "30"}, max_machines=2)
    assert "that lasts 29m" in admin.stoker("submit", "--time=29m", "true", code=2).stderr
    job = pool.run_sleeper("--time=10m")
    slurm("scancel", "--batch", "--signal=TERM", pool.machines()[0]["provider_id"])
    pool.wait_for_requeue(job)
    until(lambda: admin.logs(job).split().count("up") == 2)
    assert "saved" in admin.logs(job)

    slurm("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
    until(lambda: admin.job(job)["history"][1]["reason"])
    assert admin.job(job)["history"][1]["reason"]["code"] == "worker_lost"
    slurm("scontrol", "update", "NodeName=node", "State=RESUME")
    admin.stoker("pool", "delete", "p")
    until(lambda: not slurm.leftovers())
