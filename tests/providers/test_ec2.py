"""EC2: against a moto server, and with botocore's Stubber for what moto does not model."""

import json

import pytest
from botocore.stub import Stubber

from stoker.errors import Refused, StokerError
from stoker.model.pools import Offer
from stoker.providers.base import Launch, LaunchRefused
from stoker.providers.ec2_prices import TABLE, from_table
from tests.providers.contract import Contract, open_provider
from tests.support.box import until
from tests.support.engines.moto import Moto

ENGINE = Moto


class TestEc2(Contract):
    pass


@pytest.fixture
def provide(engine, tmp_path, monkeypatch):
    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    return lambda **changes: open_provider(engine, tmp_path, **changes)


def test_an_instance_runs_its_user_data_joins_once_works_and_is_terminated_when_idle(pool):
    admin, moto = pool.admin, pool.engine
    stranger = moto.ec2.run_instances(ImageId=moto.ami, MinCount=1, MaxCount=1)["Instances"][0]
    said = pool.create(budget=100, disk="200G").stdout
    assert all(fact in said for fact in ("g5.xlarge", "A10G", "$1.01", "200 GiB")), said
    gate = admin.gate()
    job = admin.submit(*moto.rig.use_gpu(until=gate.path))
    admin.reach(job, "running")

    [machine] = pool.machines()
    script = (moto.folder / machine["provider_id"]).read_text()
    ticket = json.loads(script.split("STOKER_JOIN='")[1].split("'\n")[0])
    again = {"id": ticket["id"], "code": ticket["code"], "digest": "0" * 64}
    with pytest.raises(StokerError, match="has been used"):
        admin.api.request("POST", "/join", again)
    gate.open()
    assert admin.finished(job)["cost"] > 0
    until(lambda: moto.leftovers() == [stranger["InstanceId"]] and not pool.machines())
    moto.ec2.terminate_instances(InstanceIds=[stranger["InstanceId"]])


def test_a_spot_notice_stops_the_job_gracefully_and_requeues_it(pool):
    pool.create(spot=True)
    job = pool.run_sleeper()
    pool.admin.stoker("pool", "pause", "p")
    assert [one["InstanceLifecycle"] for one in pool.engine.instances("running")] == ["spot"]
    pool.engine.has_spot_notice = True
    pool.wait_for_requeue(job)
    pool.engine.has_spot_notice = False
    pool.wait_until_empty()
    assert pool.admin.logs(job).split()[:2] == ["up", "saved"]


def test_a_machine_that_cannot_join_powers_itself_off(engine, provide):
    provider = provide()
    join = {
        "id": "p-9",
        "code": "x",
        "url": "http://127.0.0.1:1",
        "certificate": None,
        "join_by": 0,
    }
    instance = provider.launch(Launch(id="p-9", offer=provider.offers()[0], join=join))
    until(lambda: not engine.leftovers())
    behaviour = engine.ec2.describe_instance_attribute(
        InstanceId=instance, Attribute="instanceInitiatedShutdownBehavior"
    )
    assert behaviour["InstanceInitiatedShutdownBehavior"]["Value"] == "terminate"


def test_the_cheapest_type_is_chosen_with_a_price_from_aws_or_else_the_table(engine, provide):
    anywhere = {"region": "us-east-1", "ami": engine.ami}
    first = provide(gpu="A10G", gpus=4, ec2=anywhere).offers()[0]
    assert (first.machine_type, first.shape.cpus, first.hourly_price) == ("g5.12xlarge", 48, 5.672)
    assert "a table" in first.price_source
    with pytest.raises(Refused, match="xlarge does not have 1 x H100"):
        provide(gpu="H100").offers()

    provider = provide()
    rate = {"priceDimensions": {"a": {"pricePerUnit": {"USD": "1.25"}}}}
    with Stubber(provider.pricing) as aws:
        aws.add_response(
            "get_products", {"PriceList": [json.dumps({"terms": {"OnDemand": {"a": rate}}})]}
        )
        offers = provider.offers()
    assert {(offer.hourly_price, offer.price_source) for offer in offers} == {(1.25, "AWS")}
    assert len({offer.zone for offer in offers}) > 1


def test_with_no_right_to_read_prices_the_cheapest_of_every_size_is_chosen(engine, provide):
    anywhere = {"region": "us-east-1", "ami": engine.ami}
    first = provide(cpus=8, ec2=anywhere).offers()[0]
    assert (first.machine_type, first.hourly_price) == ("g4dn.2xlarge", 0.752)
    with pytest.raises(Refused, match="known price"):
        provide(gpus=0, hourly_price=0.1, ec2=anywhere).offers()


def test_the_table_has_every_size_of_its_families(engine):
    families = {name.partition(".")[0] for name in TABLE}
    pages = engine.ec2.get_paginator("describe_instance_types").paginate()
    names = {kind["InstanceType"] for page in pages for kind in page["InstanceTypes"]}
    sizes = {name for name in names if name.partition(".")[0] in families}
    assert sizes - TABLE.keys() <= {"g7.metal"}  # The table's source has no price for it.


def test_the_tables_price_comes_with_a_warning_in_another_region():
    offers = [Offer(machine_type="g5.xlarge", shape=None)]
    assert from_table("us-east-1", offers)[0].price_warning is None
    assert "eu-west-1 may cost more" in from_table("eu-west-1", offers)[0].price_warning


def test_a_pools_own_price_needs_a_type_and_is_warned_of_when_it_is_low(pool):
    unnamed = {"region": "us-east-1", "ami": pool.engine.ami}
    said = pool.create(code=2, cpus=8, hourly_price=0.75, ec2=unnamed).stderr
    assert "Name that in ec2.instance_type" in said
    warning = "hourly_price is $0.75, but g5.xlarge costs $1.01"
    assert warning in pool.create(hourly_price=0.75).stderr
    assert warning in pool.admin.stoker("pool", "show", "p").stdout


def test_a_disk_is_no_smaller_than_its_image(engine, provide):
    [image] = engine.ec2.describe_images(ImageIds=[engine.ami])["Images"]
    provider = provide(disk="1G")
    offer = provider.offers()[0]
    instance = provider.launch(Launch(id="p-8", offer=offer, join={"join_by": 0}))
    [volume] = engine.ec2.describe_volumes(
        Filters=[{"Name": "attachment.instance-id", "Values": [instance]}]
    )["Volumes"]
    provider.terminate(instance)
    least = image["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"]
    assert volume["Size"] == offer.disk_bytes / 2**30 == least > 1


def test_the_current_gpu_image_is_looked_up(engine, provide):
    provider = provide(ec2={"region": "us-east-1", "instance_type": "g5.xlarge"})
    with Stubber(provider.ssm) as aws:
        aws.add_response("get_parameter", {"Parameter": {"Value": engine.ami}})
        assert provider.offers()
        aws.assert_no_pending_responses()


@pytest.mark.parametrize(
    ("code", "status", "verdict"),
    [
        ("InsufficientInstanceCapacity", 500, "shortage"),
        ("Unsupported", 400, "shortage"),
        ("VcpuLimitExceeded", 400, "refused"),
        ("UnauthorizedOperation", 403, "refused"),
        ("RequestLimitExceeded", 503, "in doubt"),
        ("InternalError", 500, "in doubt"),
        ("IdempotentParameterMismatch", 400, "in doubt"),
    ],
)
def test_each_error_of_a_launch_is_told_apart_and_the_client_token_is_its_id(
    provide, code, status, verdict
):
    provider, sent = provide(hourly_price=1), {}
    launch = Launch(id="p-7", offer=provider.offers()[0], join={})
    provider.ec2.meta.events.register(
        "provide-client-params.ec2.RunInstances", lambda params, **_: sent.update(params)
    )
    with Stubber(provider.ec2) as aws:
        aws.add_response("describe_instances", {"Reservations": []})
        aws.add_client_error("run_instances", code, "Its words.", status)
        with pytest.raises(Exception, match=f"{code}: Its words") as caught:
            provider.launch(launch)
    kinds = {True: "shortage", False: "refused", None: "in doubt"}
    assert kinds[caught.value.is_shortage if caught.type is LaunchRefused else None] == verdict
    assert (sent["ClientToken"], len(sent["UserData"].encode()) < 12_000) == ("p-7", True)
