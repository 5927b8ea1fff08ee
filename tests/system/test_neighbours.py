"""Several personal daemons on one host."""

import pytest

from stoker.devices.bookings import Bookings
from tests.support.box import kill_all, remove_in_use, until


def neighbours(make_box, gpus):
    first = make_box(gpus, quiet_period="1h")
    second = make_box(rig=first.rig, quiet_period="1h")
    for box in (first, second):
        box.stoker("daemon", "start")
    return first, second


def waiters(box):
    folder = box.env["STOKER_BOOKINGS_DIR"]
    return Bookings(folder).read().waiters


@pytest.mark.thorough
def test_a_daemon_with_one_job_takes_the_next_gpu_from_one_with_a_hundred(make_box):
    busy, other = neighbours(make_box, gpus=1)
    gate = busy.gate()
    busy.submit_array(100, *busy.rig.use_gpu(tag="sweep", until=gate.path))
    until(busy.rig.holders)
    job = other.submit(*other.rig.use_gpu(tag="single"))

    assert "another Stoker" in other.waits_for(job, "gpus_busy")["reason"]["message"]
    until(lambda: len(waiters(busy)) == 2)
    gate.open()

    assert other.finished(job)["state"] == "succeeded"
    assert [row["tag"] for row in busy.rig.ledger("start")[:2]] == ["sweep", "single"]
    busy.finished(3)


def test_two_daemons_never_take_the_same_gpu(make_box):
    boxes = neighbours(make_box, gpus=3)
    command = boxes[0].rig.use_gpu(mib=30000, delay=0.05)
    submitted = [
        box.submit_array(12, *command) + box.submit_array(3, "-G", 2, *command) for box in boxes
    ]

    for box, jobs in zip(boxes, submitted, strict=True):
        assert {job["state"] for job in box.finished(*jobs)} == {"succeeded"}
    assert len(boxes[0].rig.ledger("end")) == 30
    assert boxes[0].rig.overlaps() == []


@pytest.mark.thorough
def test_a_neighbours_sweep_does_not_starve_a_large_job_of_someone_who_holds_a_gpu(make_box):
    busy, other = neighbours(make_box, gpus=3)
    other.reach(other.submit("sleep", 600), "running")
    sweep = busy.submit_array(5000, "sleep 0.$((STOKER_ARRAY_INDEX % 3 + 2))")
    busy.finished(sweep[0])

    assert other.finished(other.submit("-G", 2, "true"))["state"] == "succeeded"
    assert busy.job(sweep[-1])["state"] == "queued"


@pytest.mark.thorough
def test_a_booking_outlives_its_daemon_and_dies_with_its_job(make_box):
    first, second = neighbours(make_box, gpus=1)
    gate = first.gate()
    first.reach(first.submit(gate.shell), "running")
    first.kill("server", "worker")
    job = second.submit("true")

    second.waits_for(job, "gpus_busy")
    assert second.json("gpus")[0]["state"] == "outside"
    gate.open()
    assert second.finished(job)["state"] == "succeeded"


def test_a_dead_waiter_keeps_no_gpu_idle(make_box):
    busy, other = neighbours(make_box, gpus=1)
    gate = busy.gate()
    jobs = busy.submit_array(2, gate.shell)
    busy.reach(jobs[0], "running")
    other.submit("true")
    until(lambda: len(waiters(busy)) == 2)
    other.kill("server", "worker")
    gate.open()

    assert busy.finished(jobs[1])["state"] == "succeeded"


def posted(box):
    return [booking.what for booking in Bookings(box.env["STOKER_BOOKINGS_DIR"]).read().bookings]


@pytest.mark.thorough
def test_a_gpu_stays_booked_when_the_folder_is_removed_with_or_without_its_daemon(make_box):
    first, second = neighbours(make_box, gpus=1)
    folder, gate = first.env["STOKER_BOOKINGS_DIR"], first.gate()
    first.reach(first.submit("--name=quiet", gate.shell), "running")
    remove_in_use(folder)
    assert until(lambda: posted(first)) == ["job 1 (quiet)"]

    first.stoker("daemon", "stop")
    remove_in_use(folder)
    job = second.submit("true")
    until(lambda: "booking was deleted" in second.waits_for(job, "gpus_busy")["reason"]["message"])
    first.stoker("daemon", "start")
    assert (until(lambda: posted(first)), second.job(job)["attempts"]) == (["job 1"], 0)
    gate.open()
    assert second.finished(job)["state"] == "succeeded"


def test_the_booking_of_exec_survives_its_folder_and_exec_itself(make_box):
    box = make_box(gpus=1)
    folder, gate = box.env["STOKER_BOOKINGS_DIR"], box.gate()
    command = box.spawn("exec", f"echo began; {gate.shell}")
    assert command.stdout.readline() == "began\n"
    remove_in_use(folder)
    assert until(lambda: posted(box)) == [f"stoker exec (pid {command.pid})"]

    kill_all([command.pid])
    remove_in_use(folder)
    job = box.submit("true")
    box.waits_for(job, "gpus_busy")
    gate.open()
    assert box.finished(job)["state"] == "succeeded"
