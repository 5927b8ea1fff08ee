"""Jobs in real containers: under Podman, and under the Docker client with Podman as its engine."""

import shutil

import httpx
import psutil
import pytest

from stoker.worker.launch.containers import gpu_arguments, inner_devices
from tests.support.box import kill_all, reason_code, until
from tests.support.components import Podman, free_port, public_folder
from tests.support.pausing import pausable
from tests.support.terminal import Terminal
from tests.support.world import gpu

MIB = 1 << 20
IMAGE = f"--image={Podman.image}"


@pytest.fixture(scope="module")
def podman():
    with public_folder() as folder:
        engine = Podman(folder)
        yield engine
        engine.close()


@pytest.fixture(params=["podman", "docker"])
def engine_env(request, podman):
    docker = {"DOCKER_HOST": podman.docker_host()} if request.param == "docker" else {}
    yield {
        **podman.env,
        **docker,
        "STOKER_CONTAINER_ENGINE": request.param,
        "STOKER_CONTAINER_ARGS": f"--cgroup-parent={podman.cgroup} --pull=never",
    }
    assert podman("ps", "--all", "--quiet") == ""


@pytest.fixture
def box(engine_env, make_box):
    box = make_box()
    box.env |= engine_env
    return box


@pytest.mark.thorough
def test_a_container_is_paused_and_resumed(box):
    gate = box.gate()
    job = box.submit(IMAGE, "--memory=50M", "-G0", f"echo up; {gate.shell}; echo done")
    until(lambda: box.logs(job))
    until(lambda: box.stoker("pause", code=None).returncode == 0, "its start to be seen")
    gate.open()
    assert {one["state"] for one in box.json("show")["processes"]} <= {"T", "Z"}
    box.stoker("resume")
    assert (box.finished(job)["state"], box.logs(job)) == ("succeeded", "up\ndone\n")


def test_a_container_gets_its_folder_variables_and_shared_memory_and_gives_its_exit_code(box):
    engine = box.env["STOKER_CONTAINER_ENGINE"]
    # Podman's stand-in for Docker's API cannot take a quote or a comma in a path.
    (folder := box.work / ('odd, "name":' if engine == "podman" else "odd name:")).mkdir()
    box.stoker("queue", "set", "default", f"image={Podman.image}")
    box.stoker("secret", "set", "KEY", input="line one\nline two")
    script = (
        'echo "$A" ${MINE-unset} $STOKER_JOB_ID "$KEY" >out; df -m /dev/shm; echo oh >&2; exit 7'
    )
    flags = ("-G0", "--memory=300M", "--cpus=1", "--env=A=a  b", "--secret=KEY")
    done = box.stoker("run", *flags, script, code=7, cwd=folder, env={"MINE": "x"})

    assert (folder / "out").read_text() == "a  b unset 1 line one\nline two\n"
    assert (done.stdout.split()[-5], "oh\n" in done.stderr) == ("300", True)
    assert box.job(1)["enforcement"] == f"memory by {engine}, CPUs by {engine}"
    assert box.stoker("run", "-G0", "printf", "%s|", "a b", "", "$x").stdout == "a b||$x|"


def test_cancel_gives_a_container_its_grace_and_then_removes_it(box):
    saving = (
        "sh -c 'trap \"sleep 1; echo saved; exit\" TERM; echo up; while :; do sleep 1; done'; :"
    )
    polite = box.submit("-G0", IMAGE, saving)
    stubborn = box.submit("-G0", IMAGE, "--grace=0.5s", "trap '' TERM; echo up; sleep 600")
    until(lambda: all("up" in box.logs(job) for job in (polite, stubborn)))
    box.stoker("cancel", polite, stubborn)
    assert [job["state"] for job in box.finished(polite, stubborn)] == ["cancelled"] * 2
    assert box.logs(polite).endswith("saved\n")


@pytest.mark.thorough
def test_a_container_is_measured_and_adopted_after_a_restart(box):
    gate = box.gate()
    hold = "x=$(head -c 50000000 /dev/zero | tr '\\0' x)"
    job = box.submit("-G0", IMAGE, f"{hold}; {gate.shell}; echo done; exit 4")
    until(lambda: (box.job(job)["load"]["memory_bytes"] or 0) > 45 * MIB)
    box.kill("server", "worker")
    box.stoker("daemon", "start")
    until(lambda: (box.job(job)["load"]["memory_bytes"] or 0) > 45 * MIB)
    gate.open()
    ended = box.finished(job)
    assert (ended["exit_code"], ended["attempts"], box.logs(job)) == (4, 1, "done\n")
    assert ended["usage"]["cpu_seconds"] > 0


@pytest.mark.thorough
def test_a_container_does_not_outlive_its_supervisor(box):
    job = box.submit(
        "-G0", IMAGE, "--grace=1s", "[ $STOKER_ATTEMPT = 2 ] || { echo up; sleep 600; }"
    )
    until(lambda: box.logs(job))
    stager = psutil.Process(box.job(job)["pid"])
    kill_all([stager.ppid(), stager.pid])
    assert box.finished(job)["state"] == "succeeded"


def test_too_much_memory_and_a_missing_image_each_have_their_reason(box):
    greedy = box.submit("-G0", IMAGE, "--memory=40M", "tail /dev/zero")
    missing = box.submit("-G0", "--image=localhost/absent:1", "true")
    assert list(map(reason_code, box.finished(greedy, missing))) == ["memory_limit", "start_failed"]
    assert "localhost/absent" in box.job(missing)["reason"]["message"]


@pytest.mark.thorough
def test_a_snapshot_and_its_set_up_run_in_a_container_on_a_remote_worker(engine_env, team):
    team.worker("plain", container_engine="none")
    ada = team.user("ada")
    assert "with Docker or Podman" in ada.stoker("submit", IMAGE, "true", code=2).stderr
    team.worker("boxed", env=engine_env)
    (ada.work / "tool").write_text("#!/bin/sh\necho from the set-up >result")
    setup = "--setup=mkdir -p $STOKER_ENV/bin; cp tool $STOKER_ENV/bin; chmod +x $STOKER_ENV/bin/*"
    ada.stoker("run", "-G0", IMAGE, setup, "tool")
    ada.stoker("fetch", "--to", ".")
    assert (ada.work / "result").read_text() == "from the set-up\n"


@pytest.mark.thorough
def test_containers_on_two_nodes_meet_and_one_that_waits_for_the_other_can_be_cancelled(
    engine_env, team
):
    for name in "ab":
        team.worker(name, "--address=127.0.0.1", env=engine_env)
    ada = team.user("ada")
    (ada.work / "run.sh").write_text(
        "ls $PYTHONPATH; [ $NODE_RANK = 1 ] || exec nc -l -p $MASTER_PORT\n"
        "until nc $MASTER_ADDR $MASTER_PORT -e echo hello 2>/dev/null; do sleep 0.1; done"
    )
    said = ada.stoker("run", "-N2", "-G0", IMAGE, "sh", "run.sh").stdout.splitlines()
    assert sorted(said) == ["[0] hello", "[0] sitecustomize.py", "[1] sitecustomize.py"]

    job = ada.submit("-N2", "-G0", IMAGE, "--setup=[ $NODE_RANK = 0 ] || sleep 600", "echo ran")
    until(lambda: [node["state"] for node in ada.job(job)["nodes"]] == ["ready", "preparing"])
    ada.stoker("cancel", job)
    assert (ada.finished(job)["state"], "ran" in ada.logs(job).split()) == ("cancelled", False)


@pytest.mark.parametrize("engine_env", ["docker"], indirect=True)
def test_docker_is_asked_for_the_booked_gpu_and_the_containers_use_of_it_is_the_jobs(box, podman):
    """Podman's service ignores --gpus, so the argument itself is checked."""
    spy = box.work / "docker"
    spy.write_text(f'#!/bin/sh\necho "$@" >>{box.work}/calls\nexec {shutil.which("docker")} "$@"\n')
    spy.chmod(0o755)
    box.env["PATH"] = f"{box.work}:{box.env['PATH']}"
    box.stoker("daemon", "start", "--devices", 1)
    job = box.submit(IMAGE, "--env=A=hidden", "echo $CUDA_VISIBLE_DEVICES; sleep 600")
    assert until(lambda: box.logs(job)) == "0\n"
    assert f'--gpus "device={box.rig.uuid(1)}"' in (calls := (box.work / "calls").read_text())
    assert "hidden" not in calls

    first = psutil.Process(int(podman("inspect", "-l", "--format", "{{.State.Pid}}")))
    (box.rig.root / f"procs/{first.children()[0].pid}.1.-1.3000.60").touch()
    until(
        lambda: box.job(job)["load"].items() >= {"vram_bytes": 3000 * MIB, "gpu_util": 60}.items()
    )


@pytest.mark.thorough
@pytest.mark.parametrize("engine_env", ["docker"], indirect=True)
def test_a_containers_memory_limit_is_raised_for_its_vram_or_it_is_not_paused(box, podman):
    """Podman's service has no `update` for Docker's client, so Podman's own is called for it."""
    spy = box.work / "docker"
    spy.write_text(
        f'#!/bin/sh\n[ $1 = update ] || exec {shutil.which("docker")} "$@"\n'
        f'echo $2 >>{box.work}/updates; [ -e {box.work}/works ] && exec podman "$@"\n'
    )
    spy.chmod(0o755)
    pausable(box).env["PATH"] = f"{box.work}:{box.env['PATH']}"
    job = box.submit(IMAGE, "--memory=50M", "echo up; exec sleep 600")
    until(lambda: box.logs(job))
    first = psutil.Process(int(podman("inspect", "-l", "--format", "{{.State.Pid}}")))
    (box.rig.root / f"procs/{first.children()[0].pid}.{box.job(job)['gpus'][0]}.-1.100.60").touch()
    until(lambda: box.job(job)["load"]["vram_bytes"])
    assert "could not change its memory limit" in box.stoker("pause", code=2).stderr

    (box.work / "works").touch()
    box.stoker("pause")
    assert (box.rig.holders(), first.status()) == ([], psutil.STATUS_STOPPED)
    box.stoker("resume")
    assert box.lines("updates")[1:] == [f"--memory={mib * MIB}" for mib in (50 + 110 + 256, 50)]


def test_podman_is_given_gpus_by_their_cdi_names_and_a_cpu_job_none():
    arguments = gpu_arguments("podman", "nvidia", [gpu(2), gpu(3, mig_slice=1)])
    assert arguments[:2] == ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=3:1"]
    assert inner_devices("nvidia", {}, 0) == {"NVIDIA_VISIBLE_DEVICES": "void"}


@pytest.mark.thorough
def test_a_container_has_a_terminal_and_can_be_entered_and_reached(engine_env, team):
    team.worker("a", env=engine_env)
    ada, port = team.user("ada"), free_port()
    terminal = Terminal(ada, "shell", "-G0", IMAGE, "--env=A=b", "--grace=1h", rows=31)
    terminal.wait_for("#")
    terminal.run("until [ \"$(stty size)\" = '31 80' ]; do sleep .1; done; echo $A-$((1+1))", "b-2")
    terminal.run(f"echo page >index.html; httpd -p 127.0.0.1:{port}; echo $((1+2))up", "3up")
    terminal.type("\x1d")
    assert terminal.exit_code() == 0

    inside = ada.stoker("enter", 1, "cat index.html -; ls /usr; exit 5", input="x", code=5)
    assert (inside.stdout, "No such file" in inside.stderr) == ("page\nx", True)
    forwarder = ada.spawn("forward", 1, port)
    assert httpx.get(forwarder.stdout.readline().strip(), trust_env=False).text == "page\n"
    entered = Terminal(ada, "enter", 1)
    entered.wait_for("#")
    entered.run("echo $A-$((2+2)); while :; do :; done", "b-4")
    until(lambda: (ada.job(1)["load"]["cpus"] or 0) > 0.1)
    assert sum(one["command"] == ["sh"] for one in ada.json("show", 1)["processes"]) == 2

    again = Terminal(ada, "attach", 1)
    again.wait_for("3up")
    ada.stoker("cancel", 1)
    assert (again.exit_code() != 0, entered.exit_code() != 0) == (True, True)


def test_a_container_has_its_mounts_and_can_report_metrics(box, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "point").write_text('{"loss": 2}\n')
    mounts = f"--mount={data}", f"--mount={data}:/inner/place"
    box.stoker("run", IMAGE, "-G0", *mounts, "cat data/point /inner/place/point >>$STOKER_METRICS")
    assert box.json("history", "--metric=loss")[0]["points"] == [[0, 2], [1, 2]]
