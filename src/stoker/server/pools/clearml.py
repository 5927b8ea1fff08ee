"""Reading the file of ClearML's AWS autoscaler as pools."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from stoker.errors import Refused
from stoker.protocol.pools import ImportedView

Table = dict[str, Any]

_AGENTS_FOLDER = "/clearml_agent_venv"
# Where each of ClearML's settings goes, as it is.
_SHARED = {
    "git_user": "git.user",
    "git_pass": "git.password",
    "cloud_credentials_key": "credentials.access_key_id",
    "cloud_credentials_secret": "credentials.secret_access_key",
    "cloud_credentials_token": "credentials.session_token",
    "cloud_credentials_region": "ec2.region",
    "iam_name": "ec2.instance_profile",
    "iam_arn": "ec2.instance_profile",
}
_OF_A_RESOURCE = {
    "instance_type": "ec2.instance_type",
    "ami_id": "ec2.ami",
    "is_spot": "spot",
    "key_name": "ec2.key_name",
    "security_group_ids": "ec2.security_groups",
    "ebs_volume_type": "ec2.volume_type",
}


class _Loader(yaml.SafeLoader):
    """Reads YAML without turning a password such as 012345, 1_000 or 12:30 into a number."""

    def construct_number(self, node: yaml.ScalarNode) -> object:
        number = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return number if str(number) == node.value else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


def read_clearml(text: str) -> ImportedView:
    try:
        file = yaml.load(text, _Loader)
        shared = {**file.pop("hyper_params", {}), **file.pop("configurations"), **file}
        resources, queues = shared.pop("resource_configurations"), shared.pop("queues")
        left_out: set[str] = set()
        pools = [
            _pool(queue, name, most, dict(shared), dict(resources[name]), left_out)
            for queue, choices in queues.items()
            for name, most in choices
        ]
        json.dumps(pools, allow_nan=False)
    except yaml.MarkedYAMLError as error:  # Its own message quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Refused(f"Line {line} of the file is not valid YAML: {error.problem}.") from None
    except (
        yaml.YAMLError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise Refused(f"This is not the file of ClearML's AWS autoscaler{lack}.") from None
    names = [pool["name"] for pool in pools]
    for pool in pools:
        if names.count(pool["name"]) > 1:
            pool["name"] = _pool_name(f"{pool['queue']}-{pool['name']}")
    return ImportedView(pools=pools, left_out=sorted(left_out))


def _pool(
    queue: str, name: str, most: int, shared: Table, resource: Table, left_out: set[str]
) -> Table:
    pool: Table = {
        "name": _pool_name(name),
        "provider": "ec2",
        "queue": queue,
        "max_machines": most,
    }
    for path, value in [*_translate(shared, resource, left_out)]:
        table, _, key = path.rpartition(".")
        if value not in (None, "", [], {}):
            (pool.setdefault(table, {}) if table else pool)[key] = value
    left_out |= {str(key) for key, value in (shared | resource).items() if value}
    return pool


def _translate(shared: Table, resource: Table, left_out: set[str]) -> Iterator[tuple[str, object]]:
    """Takes out of the tables whatever has a counterpart."""
    has_gpus = str(resource.get("instance_type", "g")).startswith(("g", "p"))  # EC2's families
    for table, paths in ((shared, _SHARED), (resource, _OF_A_RESOURCE)):
        yield from ((path, table.pop(key, None)) for key, path in paths.items())
    for key, ours in (("max_idle_time_min", "idle_limit"), ("max_spin_up_time_min", "start_limit")):
        yield ours, None if (minutes := shared.pop(key, None)) is None else f"{minutes}m"
    for key, ours in (("availability_zone", "ec2.zones"), ("subnet_id", "ec2.subnets")):
        yield ours, (one := resource.pop(key, None)) and [one]
    yield "startup_script", _script(str(shared.pop("extra_vm_bash_script", None) or ""), left_out)
    yield "disk", (size := resource.pop("ebs_volume_size", None)) and f"{size}G"
    is_cpu_only = str(resource.pop("cpu_only", "")).lower() in (
        "true",
        "yes",
        "1",
    )  # It may be text.
    yield "gpus", int(has_gpus and not is_cpu_only)
    image, _, arguments = (shared.pop("default_docker_image", None) or "").strip().partition(" ")
    left_out |= {"the arguments in default_docker_image"} if arguments else set()
    yield "image", image
    tags = ",".join(filter(None, (shared.pop("tags", None), resource.pop("tags", None))))
    yield (
        "ec2.tags",
        {
            k.strip(): v.strip()
            for k, _, v in (tag.partition("=") for tag in tags.split(",") if tag.strip())
        },
    )


def _script(text: str, left_out: set[str]) -> str:
    """ClearML goes on past a line that fails, and its agent's environment is not ours."""
    if _AGENTS_FOLDER in text:
        left_out.add(f"{_AGENTS_FOLDER} in extra_vm_bash_script")
    return text.strip() and f"set +e\n{text.strip()}\ntrue\n"


def _pool_name(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", str(text).lower())[:40].strip("-")
