"""EC2 for a server with no public address: moto, with a real sshd as each instance."""

import psutil
import pytest

from stoker.providers.ec2_firewall import Firewall
from tests.providers.contract import PoolOnEngine
from tests.support.box import kill_all, until
from tests.support.engines.moto import Moto
from tests.support.sshd import find_sshd

ENGINE = Moto
BY_SSH = {"connect": "ssh"}


@pytest.fixture
def pool(engine, make_team):
    find_sshd()
    return PoolOnEngine(make_team(env=engine.env), engine)


def own_groups(engine):
    groups = engine.ec2.describe_security_groups()["SecurityGroups"]
    return [group for group in groups if group["GroupName"].startswith("stoker-")]


def open_to_the_world(group):
    rules = group["IpPermissions"]
    return [(r["FromPort"], r["ToPort"], to["CidrIp"]) for r in rules for to in r["IpRanges"]]


def test_machines_that_dial_in_need_the_servers_address(pool):
    assert "Set public_url" in pool.create(code=2).stderr


def test_a_first_cloud_job_needs_no_file_and_no_server(engine, make_box):
    find_sshd()
    box = make_box(gpus=None)
    box.env |= engine.env | {"AWS_ENDPOINT_URL_SSM": engine.own_url, "AWS_REGION": "us-east-1"}
    box.env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    assert "--provider ec2" in box.stoker("pool", "create", code=2).stderr
    assert "not both" in box.stoker("pool", "create", "p.toml", "--spot", code=2).stderr
    flags = "pool", "create", "--provider", "ec2", "--gpu", "A10G", "--budget"
    assert "budget" in box.stoker(*flags, "lots", code=2).stderr
    said = box.stoker(*flags, 50).stdout
    assert all(fact in said for fact in ("ec2-a10g", "g5.xlarge", "$50")), said
    box.stoker("pool", "update", "--name", "ec2-a10g", "--budget", 60)
    assert box.json("pool", "show", "ec2-a10g")["budget"] == 60
    assert "A10G (1, 4, 8)" in box.stoker(*flags, 1, "--gpus=3", "--name=x", code=2).stderr

    (box.work / "train.sh").write_text("echo trained >model")
    box.stoker("run", "--keep", "model", "sh", "train.sh")
    box.stoker("fetch", 1, "--to", "back")
    assert box.lines("back/model") == ["trained"]
    [instance], [group] = engine.instances("running"), own_groups(engine)
    assert [one["GroupId"] for one in instance["SecurityGroups"]] == [group["GroupId"]]
    assert open_to_the_world(group) == [(22, 22, "0.0.0.0/0")]
    server = psutil.Process(box.json("daemon", "status")["server_pid"])
    assert [one for one in server.net_connections() if one.status == "LISTEN"] == []

    box.stoker("pool", "delete", "ec2-a10g")
    until(lambda: not (engine.leftovers() or own_groups(engine)))
    until(lambda: "ssh" not in {child.name() for child in server.children()})


def test_only_the_known_host_key_is_trusted_and_the_tunnel_mends_itself(pool):
    admin, engine = pool.admin, pool.engine
    assert 'connect = "ssh"' in pool.create(code=2).stderr
    pool.create(options=BY_SSH, idle_limit="1h")
    (engine.folder / "held").touch()
    gate = admin.gate()
    job = admin.submit(f"echo before; {gate.shell}; echo after")
    until(lambda: "Host key verification failed" in pool.console())
    (engine.folder / "held").unlink()
    until(lambda: admin.logs(job))

    kill_all([child.pid for child in psutil.Process(pool.team.server.child.pid).children()])
    until(lambda: pool.team.server.said().count("has connected") == 2)
    pool.team.restart()
    gate.open()
    assert (admin.finished(job)["attempts"], admin.logs(job)) == (1, "before\nafter\n")
    admin.stoker("pool", "delete", "p")
    until(lambda: not own_groups(engine))


@pytest.mark.thorough
def test_a_machine_whose_server_has_gone_powers_itself_off(pool):
    pool.create(options=BY_SSH, idle_limit="10s")
    pool.admin.stoker("run", "true")
    pool.team.server.kill()
    until(lambda: not pool.engine.leftovers())
    pool.team.server.start()
    pool.team.server.wait_to_say("Listening")
    pool.admin.stoker("pool", "delete", "p")
    until(lambda: not own_groups(pool.engine))


def test_the_firewall_follows_its_setting(engine):
    firewall = Firewall(engine.ec2, {"stoker-pool": "ours"})
    first = firewall.open("stoker-ours", None, ["0.0.0.0/0"])
    for _ in range(2):
        assert firewall.open("stoker-ours", None, ["192.0.2.0/24"]) == first
    [group] = own_groups(engine)
    assert open_to_the_world(group) == [(22, 22, "192.0.2.0/24")]
    firewall.delete()
    assert own_groups(engine) == []
