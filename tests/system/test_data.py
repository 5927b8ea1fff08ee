"""`--input`, `--mount`, and snapshots that send only what has changed."""

import os
import shutil

import pytest

from stoker.errors import Refused
from tests.support.box import reason_code

MAKE = "mkdir -p out/deep; echo weights >out/model; echo x >out/deep/x; echo no >other"


def refusal(box, *flags):
    return box.stoker("submit", *flags, "true", code=2).stderr


def test_a_later_job_waits_for_an_earlier_ones_files_on_any_worker(team):
    ada, bo = team.user("ada"), team.user("bo")
    team.worker("a"), team.worker("b")
    first = ada.submit("--hold", "--worker=a", "--keep=out", MAKE)
    flags = "--worker=b", f"--input={first}:out/model:in/m", f"--input={first}:out/deep"
    second = ada.submit(*flags, "cat in/m; ls out out/deep; touch new")
    ada.waits_for(second, "dependency")
    assert "will not keep other" in refusal(ada, f"--input={first}:other")
    assert "is ada's" in refusal(bo, f"--input={first}:out")
    late = ada.submit(f"--input={first}:out/none", "true")

    ada.stoker("release", first)
    done, failed = ada.finished(second, late)
    assert (done["state"], ada.logs(second).split()) == (
        "succeeded",
        ["weights", "out:", "deep", "out/deep:", "x"],
    )
    assert "did not keep out/none" in failed["reason"]["message"]
    assert "did not keep out/mod" in refusal(ada, f"--input={first}:out/mod")
    assert "outside" in refusal(ada, f"--input={first}:out:../up")
    ada.stoker("fetch", second, "--to=got")
    assert os.listdir(ada.work / "got") == ["new"]
    assert ada.stoker("run", "--like", second, "cat in/m").stdout == "weights\n"
    body = {"ids": [late], "changes": {"inputs": ["1:out"]}}
    with pytest.raises(Refused, match="only for a new job"):
        ada.api.request("POST", "/jobs/retry", body)


def test_in_place_an_input_never_replaces_a_users_file(box):
    box.stoker("run", "--keep=out", MAKE)
    assert box.stoker("run", "--input=1:out", "cat out/model").stdout == "weights\n"
    (box.work / "out/model").write_text("mine\n")
    assert "would replace out/model" in box.stoker("run", "--input=1:out", "true", code=1).stderr
    jobs = box.submit_array(4, "-G0", "--input=1:out:best", "grep -q weights best/model")
    assert {job["state"] for job in box.finished(*jobs)} == {"succeeded"}
    assert (box.lines("out/model"), sorted(os.listdir(box.work))) == (
        ["mine"],
        ["best", "other", "out"],
    )


def test_a_mount_goes_to_a_worker_that_allows_it_and_has_it(team, tmp_path):
    data, ada = tmp_path / "data", team.user("ada")
    (data / "set").mkdir(parents=True)
    (data / "set/rows").write_text("1 2\n")
    (data / "way-out").symlink_to(tmp_path)
    team.worker("a")
    assert "mount_paths" in refusal(ada, f"--mount={data}/set")
    team.worker("b", mount_paths=str(data))
    said = ada.stoker("run", f"--mount={data}/set:in/here", "echo $WORKER $(cat in/here/rows)")
    assert said.stdout == "b 1 2\n"
    assert "mount_paths" in refusal(ada, f"--mount={data}/../x")
    for name, words in (("none", "has no"), ("way-out", "leads out")):
        assert words in ada.stoker("run", f"--mount={data}/{name}", "true", code=1).stderr


def test_a_worker_that_lacks_the_folder_is_passed_over_and_not_blamed(team, tmp_path):
    data, ada = tmp_path / "data", team.user("ada")
    (data / "set").mkdir(parents=True)
    hide = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {data} && exec "$@"', "sh"]
    team.worker("a", mount_paths=str(data), prefix=hide, gpus=1)
    team.worker("b", mount_paths=str(data))
    for _ in range(4):
        assert ada.stoker("run", f"--mount={data}/set", "echo $WORKER").stdout == "b\n"
    assert reason_code(ada.job(4)["history"][0]) == "start_failed"
    assert ada.stoker("run", "--worker=a", "echo $WORKER").stdout == "a\n"


def test_after_an_edit_only_the_changes_are_sent(team):
    relay = team.relay()
    ada, _ = team.user("ada", url=relay.url), team.worker("a")
    (ada.work / "large").write_bytes(os.urandom(4 << 20))
    for name in ("edited", "deleted", "to-folder", "to-program"):
        (ada.work / name).write_text("echo old\n")
    show = "find . -type f | sort | xargs cksum; find . -type f -perm -100"

    def sent_by_a_run():
        before = relay.bytes_up
        assert ada.stoker("run", show).stdout == ada.start(["sh", "-c", show]).communicate()[0]
        return relay.bytes_up - before

    assert sent_by_a_run() > 4 << 20
    (ada.work / "edited").write_text("echo new\n")
    (ada.work / "deleted").unlink()
    (ada.work / "to-folder").unlink()
    (ada.work / "to-folder").mkdir()
    (ada.work / "to-folder/inner").touch()
    (ada.work / "to-program").chmod(0o755)
    assert sent_by_a_run() < 50_000
    (ada.work / "edited").write_text("echo old\n")
    assert max(sent_by_a_run(), sent_by_a_run()) < 50_000
    shutil.rmtree(f"{team.admin.home.root}/snapshots/ada")  # as when it has expired
    assert sent_by_a_run() > 4 << 20
