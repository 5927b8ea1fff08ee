"""Amazon EC2, through boto3 (the `aws` extra)."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from ipaddress import IPv4Network
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from pydantic import Field

from stoker.errors import Refused
from stoker.model.machines import model_matches
from stoker.model.pools import Offer, Shape, Sighting, Timing
from stoker.model.units import GIB, MIB
from stoker.providers import ec2_prices
from stoker.providers.base import (
    OUTPUT_BYTES,
    Context,
    Launch,
    LaunchRefused,
    Options,
    Provider,
    import_extra,
)
from stoker.providers.ec2_firewall import Firewall

_TIMING = Timing(
    boot_s=300, wind_down_s=100, shutdown_s=120, lag_s=300, poll_s=10, least_billed_s=60
)
_POOL_TAG, _LAUNCH_TAG = "stoker-pool", "stoker-launch"
_GPU_IMAGE = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
_TYPES_OFFERED, _TYPES_PRICED = 3, 12
_DEAREST = 1.5  # times the cheapest, for a type to stand in for one that is sold out
_USABLE_MEMORY = 0.9  # The kernel and the drivers take the rest.
_MAX_USER_DATA = 16384
_SHORTAGES = (
    "InsufficientInstanceCapacity",
    "Unsupported",
    "UnfulfillableCapacity",
    "InsufficientFreeAddressesInSubnet",
    "SpotMaxPriceTooLow",
)
_QUOTAS = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded")
_IN_DOUBT = ("RequestLimitExceeded", "IdempotentParameterMismatch")
_STATES: dict[str, Literal["pending", "running", "ended", "gone"]] = {
    "pending": "running",
    "running": "running",
    "terminated": "gone",
}


class Ec2Options(Options):
    region: str
    instance_type: str | None = None
    ami: str | None = None
    zones: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    key_name: str | None = None
    instance_profile: str | None = None  # a name or an ARN
    volume_type: str = "gp3"
    tags: dict[str, str] = Field(default_factory=dict)
    python: str = "python3"
    connect: Literal["url", "ssh"] = "url"
    ssh_from: tuple[IPv4Network, ...] = (IPv4Network("0.0.0.0/0"),)  # A laptop's address changes.


class Ec2(Provider[Ec2Options]):
    options_type = Ec2Options
    type_option = "instance_type"
    list_prices = ec2_prices.TABLE

    def __init__(self, context: Context, options: Ec2Options) -> None:
        super().__init__(context, options)
        self._errors = import_extra("botocore.exceptions", "aws")
        known = {"access_key_id", "secret_access_key", "session_token"}
        if unknown := context.credentials.keys() - known:
            raise Refused(
                f"credentials.{min(unknown)} is unknown. There are: {', '.join(sorted(known))}."
            )
        keys = {f"aws_{name}": value for name, value in context.credentials.items()}
        self._session = import_extra("boto3", "aws").Session(region_name=options.region, **keys)

    @cached_property
    def ec2(self) -> Any:
        return self._client("ec2")

    @cached_property
    def pricing(self) -> Any:
        return self._client("pricing", region_name="us-east-1", attempts=1)

    @cached_property
    def ssm(self) -> Any:
        return self._client("ssm")

    def offers(self) -> list[Offer]:
        by_ssh = self.options.connect == "ssh"
        try:
            offers = [offer for kind in self._suitable_types() for offer in self._offers_of(kind)]
            offers = self._cheapest(offers)
            offers = [
                replace(offer, disk_bytes=self._disk_bytes, has_door=by_ssh) for offer in offers
            ]
            self._try_out(offers[0])
        except self._errors.NoCredentialsError:
            raise Refused(
                "The server has no AWS credentials. Run `aws configure`, or export them and "
                "restart it (stoker daemon restart), or put them under [credentials]."
            ) from None
        except (self._errors.BotoCoreError, self._errors.ClientError) as error:
            raise Refused(
                f"EC2 cannot be used with these settings and credentials: {error}"
            ) from None
        return offers

    def launch(self, launch: Launch) -> str:
        for machine in self._describe(**{_LAUNCH_TAG: launch.id}):
            return machine.provider_id
        script = (
            "#!/bin/bash\n"
            "trap poweroff EXIT\n"  # which terminates it
            f"{launch.door.shell() if launch.door else ''}"
            f"(\n{launch.shell(self.options.python, watch=['spot'] * self.settings.spot)})\n"
        )
        if len(script.encode()) > _MAX_USER_DATA:
            raise LaunchRefused(
                "The user data is over 16 KB. Is the server's certificate very long?"
            )
        try:
            request = self._request(launch.offer, launch.id)
            if launch.door and not self.options.security_groups:
                request["SecurityGroupIds"] = [self._own_group]
            answer = self.ec2.run_instances(**request, ClientToken=launch.id, UserData=script)
        except self._errors.ClientError as error:
            raise _verdict(error) from None
        return str(answer["Instances"][0]["InstanceId"])

    def machines(self) -> list[Sighting]:
        return self._describe()

    def terminate(self, provider_id: str) -> None:
        try:
            self.ec2.terminate_instances(InstanceIds=[provider_id])
        except self._errors.ClientError as error:
            if _code(error) != "InvalidInstanceID.NotFound":  # Its lists will show which it is.
                raise

    def output(self, provider_id: str) -> str | None:
        return str(
            self.ec2.get_console_output(InstanceId=provider_id, Latest=True).get("Output", "")
        )[-OUTPUT_BYTES:]

    def clean_up(self) -> None:
        with suppress(self._errors.ClientError):  # It costs nothing, and we may lack the right.
            self._firewall.delete()

    @cached_property
    def _firewall(self) -> Firewall:
        return Firewall(self.ec2, {_POOL_TAG: self.context.tag})

    @cached_property
    def _own_group(self) -> str:
        vpc = next((subnet["VpcId"] for subnet in self._subnets.values()), None)
        sources = list(map(str, self.options.ssh_from))
        return self._firewall.open(f"stoker-{self.context.tag}", vpc, sources)

    def _client(self, service: str, attempts: int = 3, **more: str) -> Any:
        config = import_extra("botocore.config", "aws").Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": attempts},
        )
        return self._session.client(service, config=config, **more)

    def _pages(self, call: str, key: str, **arguments: object) -> list[Any]:
        return [
            item
            for page in self.ec2.get_paginator(call).paginate(**arguments)
            for item in page[key]
        ]

    def _describe(self, **tags: str) -> list[Sighting]:
        wanted = {_POOL_TAG: self.context.tag, **tags}
        filters = [{"Name": f"tag:{name}", "Values": [value]} for name, value in wanted.items()]
        groups = self._pages("describe_instances", "Reservations", Filters=filters)
        return [_sighting(instance) for group in groups for instance in group["Instances"]]

    def _suitable_types(self) -> list[Offer]:
        settings, named = self.settings, self.options.instance_type
        only = {"InstanceTypes": [named]} if named else {}
        kinds = [
            kind
            for kind in self._pages("describe_instance_types", "InstanceTypes", **only)
            if named or _is_ordinary(kind)
        ]
        offers = [
            Offer(machine_type=kind["InstanceType"], shape=shape, timing=_TIMING)
            for kind in kinds
            if (shape := _shape(kind)).cpus >= (settings.cpus or 0)
            and kind["MemoryInfo"]["SizeInMiB"] * MIB >= (settings.memory_bytes or 0)
            and (shape.gpus >= settings.gpus if named else shape.gpus == settings.gpus)
            and (not settings.gpu or model_matches(settings.gpu, shape.gpu_model or ""))
        ]
        if not offers:
            raise Refused(self._why_none_suits(list(map(_shape, kinds))))
        offers.sort(
            key=lambda o: (
                ec2_prices.TABLE.get(o.machine_type, math.inf),
                o.shape.cpus,
                o.shape.memory_bytes,
            )
        )
        return offers[:_TYPES_PRICED]

    def _why_none_suits(self, shapes: list[Shape]) -> str:
        settings, named = self.settings, self.options.instance_type
        what = (
            f"{named} does not have" if named else f"No machine type in {self.options.region} has"
        )
        more = ", and the CPUs and memory asked for" * bool(settings.cpus or settings.memory_bytes)
        sizes = sorted({(shape.gpu_model, shape.gpus) for shape in shapes if shape.gpu_model})
        known = "; ".join(
            f"{model} ({', '.join(str(gpus) for _, gpus in same)})"
            for model, same in groupby(sizes, itemgetter(0))
        )
        choices = f" The models, with their counts: {known}." if known else ""
        return f"{what} {settings.gpus} x {settings.gpu or 'GPU'}{more}.{choices}"

    def _offers_of(self, kind: Offer) -> list[Offer]:
        """One for each zone in which its price is known, or the pool has one for this type."""
        offers = [replace(kind, zone=zone) for zone in self._zones_of(kind)]
        is_named = self.options.instance_type is not None
        if not (is_named and self.settings.hourly_price is not None):
            return self._priced(offers)
        with suppress(self._errors.BotoCoreError, self._errors.ClientError):
            return self._priced(offers) or offers
        return offers

    def _zones_of(self, kind: Offer) -> list[str]:
        filters = [{"Name": "instance-type", "Values": [kind.machine_type]}]
        found = self._pages(
            "describe_instance_type_offerings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            Filters=filters,
        )
        allowed = self._subnets or self.options.zones
        return sorted(one["Location"] for one in found if not allowed or one["Location"] in allowed)

    def _priced(self, offers: list[Offer]) -> list[Offer]:
        """Takes the offers of one type, and leaves out those whose price is unknown."""
        if not offers:
            return []
        if self.settings.spot:
            return ec2_prices.spot(self.ec2, offers)
        region = self.options.region
        with suppress(self._errors.BotoCoreError, self._errors.ClientError):
            if priced := ec2_prices.on_demand(self.pricing, region, offers):
                return priced
        return ec2_prices.from_table(region, offers)

    def _cheapest(self, offers: list[Offer]) -> list[Offer]:
        if not offers:
            raise Refused(
                "No suitable machine type has both a zone and a known price. Check the zones. Then "
                "allow pricing:GetProducts, or set ec2.instance_type and hourly_price."
            )
        offers.sort(key=lambda offer: offer.hourly_price)
        types = list(dict.fromkeys(offer.machine_type for offer in offers))[:_TYPES_OFFERED]
        return [
            o
            for o in offers
            if o.machine_type in types and o.hourly_price <= _DEAREST * offers[0].hourly_price
        ]

    def _try_out(self, offer: Offer) -> None:
        try:
            self.ec2.run_instances(**self._request(offer, "trial"), DryRun=True)
        except self._errors.ClientError as error:
            if _code(error) != "DryRunOperation":
                raise

    @cached_property
    def _subnets(self) -> dict[str, Any]:
        """By zone."""
        ids = list(self.options.subnets)
        found = self.ec2.describe_subnets(SubnetIds=ids)["Subnets"] if ids else []
        return {subnet["AvailabilityZone"]: subnet for subnet in found}

    @cached_property
    def _image(self) -> dict[str, Any]:
        try:
            ami = self.options.ami or self.ssm.get_parameter(Name=_GPU_IMAGE)["Parameter"]["Value"]
        except self._errors.ClientError as error:
            raise Refused(
                f"The current GPU image cannot be looked up: {error}. Name one in ec2.ami."
            ) from None
        for image in self.ec2.describe_images(ImageIds=[ami])["Images"]:
            return dict(image)
        raise Refused(f"There is no image {ami} in {self.options.region}.")

    @cached_property
    def _disk_bytes(self) -> int:
        """EC2 refuses a root volume that is smaller than its image."""
        sizes = (
            device.get("Ebs", {}).get("VolumeSize", 0) * GIB
            for device in self._image.get("BlockDeviceMappings", ())
            if device["DeviceName"] == self._image["RootDeviceName"]
        )
        return int(max([self.settings.disk_bytes or 100 * GIB, *sizes]))

    def _request(self, offer: Offer, launch_id: str) -> dict[str, Any]:
        options, profile = self.options, self.options.instance_profile
        tags = {
            **options.tags,
            "Name": launch_id,
            _POOL_TAG: self.context.tag,
            _LAUNCH_TAG: launch_id,
        }
        volume = {
            "VolumeSize": math.ceil(self._disk_bytes / GIB),
            "VolumeType": options.volume_type,
            "DeleteOnTermination": True,
        }
        subnet = self._subnets.get(offer.zone or "", {}).get("SubnetId")
        optional = {
            "SubnetId": subnet,
            "Placement": None if subnet else {"AvailabilityZone": offer.zone},
            "SecurityGroupIds": list(options.security_groups),
            "KeyName": options.key_name,
            "IamInstanceProfile": profile
            and {"Arn" if profile.startswith("arn:") else "Name": profile},
            "InstanceMarketOptions": self.settings.spot and {"MarketType": "spot"},
        }
        return {
            "ImageId": self._image["ImageId"],
            "InstanceType": offer.machine_type,
            "MinCount": 1,
            "MaxCount": 1,
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"HttpTokens": "required"},
            "BlockDeviceMappings": [{"DeviceName": self._image["RootDeviceName"], "Ebs": volume}],
            "TagSpecifications": [
                {
                    "ResourceType": "instance",
                    "Tags": [{"Key": k, "Value": v} for k, v in tags.items()],
                }
            ],
            **{name: value for name, value in optional.items() if value},
        }


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _verdict(error: Any) -> Exception:
    """A shortage comes with a status of 500 too, so its code is looked at first."""
    code, answer = _code(error), error.response.get("ResponseMetadata", {})
    message = f"{code}: {error.response.get('Error', {}).get('Message')}"
    if code in _SHORTAGES:
        return LaunchRefused(message, is_shortage=True)
    if code in _IN_DOUBT or answer.get("HTTPStatusCode", 400) >= 500 or answer.get("RetryAttempts"):
        return RuntimeError(message)
    return LaunchRefused(message + (" Ask AWS to raise the quota." if code in _QUOTAS else ""))


def _is_ordinary(kind: dict[str, Any]) -> bool:
    """One that the default image can run on, with whole NVIDIA GPUs or none."""
    gpus = kind.get("GpuInfo", {}).get("Gpus", [])
    is_nvidia = all(gpu["Manufacturer"] == "NVIDIA" and gpu.get("Count") for gpu in gpus)
    is_x86 = "x86_64" in kind["ProcessorInfo"]["SupportedArchitectures"]
    return (
        is_nvidia
        and is_x86
        and bool(gpus or kind.get("CurrentGeneration", True))  # A10G types count as past.
        and kind["MemoryInfo"]["SizeInMiB"] >= 4096
    )


def _shape(kind: dict[str, Any]) -> Shape:
    gpu = next(iter(kind.get("GpuInfo", {}).get("Gpus", [])), None)
    return Shape(
        gpus=gpu.get("Count", 0) if gpu else 0,
        gpu_model=gpu and gpu["Name"],
        vram_bytes=gpu and gpu["MemoryInfo"]["SizeInMiB"] * MIB,
        cpus=kind["VCpuInfo"]["DefaultVCpus"],
        memory_bytes=round(kind["MemoryInfo"]["SizeInMiB"] * MIB * _USABLE_MEMORY),
    )


def _sighting(instance: dict[str, Any]) -> Sighting:
    tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
    state = _STATES.get(instance["State"]["Name"], "ended")
    stamp = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", instance.get("StateTransitionReason", ""))
    return Sighting(
        launch_id=tags.get(_LAUNCH_TAG, instance["InstanceId"]),
        provider_id=instance["InstanceId"],
        state=state,
        note=instance.get("StateReason", {}).get("Message") or None,
        address=instance.get("PublicIpAddress") or instance.get("PrivateIpAddress"),
        launched_at=instance["LaunchTime"].timestamp(),
        ended_at=datetime.datetime.fromisoformat(f"{stamp[0]}Z").timestamp()
        if stamp and state == "gone"
        else None,
    )
