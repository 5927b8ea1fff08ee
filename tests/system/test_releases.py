"""What each release stored still opens, and what it served is still served."""

import copy
import json
import subprocess
from pathlib import Path

import pytest

from tests.support.releases import missing

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("releases/*/said.json"))
LISTS = {
    "projects": ("project", "list"),
    "reservations": ("reserve", "list"),
    "results": ("results", 8),
}
# They go by the month, or by simulated GPUs, which are others in another folder.
NOT_STORED = {"gpu_hours_used", "places", "warnings"}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@each_release
def test_its_home_opens_whole_and_its_jobs_carry_on(make_box, release):
    box, said = make_box(gpus=None), json.loads((release / "said.json").read_text())
    box.home.create()
    subprocess.run(
        ["tar", "--no-same-owner", "-xf", release / "home.tar.gz", "-C", box.home.root], check=True
    )
    late = next(job["id"] for job in said["jobs"] if job["state"] == "running")
    box.stoker("wait", late, code=1)
    assert (box.job(late)["exit_code"], box.logs(late), box.logs(1)) == (7, "late\n", "one\ntwo\n")
    for job in said["jobs"]:
        assert job["id"] == late or missing(job, box.job(job["id"])) == []
    assert missing(said["pools"][0]["settings"], box.json("pool", "list")[0]["settings"]) == []
    assert box.json("usage", "--by=pool")[0]["cost"] == said["pools"][0]["spent"] > 0
    for kind in said.keys() & LISTS:
        kept = [{k: v for k, v in one.items() if k not in NOT_STORED} for one in said[kind]]
        assert kept
        assert missing(kept, box.json(*LISTS[kind])) == []
    box.stoker("pool", "update", release / "pool.toml")
    reader = box.start(box.script("import stoker; print(stoker.job(3).result())"))
    assert reader.stdout.read() == "[1, 3]\n"

    box.stoker("release", 4)
    box.stoker("wait", "4-6")
    assert [box.logs(job) for job in (4, 5, 6)] == ["8\n", "a b\n", "c\n"]


@each_release
def test_its_routes_and_fields_are_all_there(shared_box, release):
    old = json.loads((release / "openapi.json").read_text())
    assert missing(old, json.loads(shared_box.page("/openapi.json"))) == []

    broken = copy.deepcopy(old)
    del (
        broken["paths"]["/healthz"],
        broken["components"]["schemas"]["JobView"]["properties"]["name"],
    )
    broken["components"]["schemas"]["SubmitBody"]["required"].append("queue")
    assert len(missing(old, broken)) == 3
