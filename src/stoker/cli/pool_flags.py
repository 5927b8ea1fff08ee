"""A pool's settings from the flags of `pool create`, for one that needs no file."""

import os
import re
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from typing import Any

from stoker.errors import Refused

_KEYS = ("name", "provider", "queue", "gpu", "gpus", "budget", "max_machines", "spot", "region")


def table_from_flags(args: Namespace) -> dict[str, Any] | None:
    """None if it has a file. The server checks the values, as it does a file's."""
    table = {key: vars(args)[key] for key in _KEYS if key in args}
    if args.file and table:
        raise Refused("Give a file or flags such as --provider, and not both.")
    if args.file:
        return None
    if "provider" not in table:
        raise Refused("Give a file, or flags such as: --provider ec2 --gpu A10G --budget 50")
    if table["provider"] == "ec2":
        table["ec2"] = {"region": table.pop("region", None) or _usual_region(), "connect": "ssh"}
    name = re.sub(r"[^a-z0-9]+", "-", f"{table['provider']} {table.get('gpu', '')}".lower())
    return {"name": name[:40].strip("-")} | table


def _usual_region() -> str:
    region = os.environ.get("AWS_REGION")
    with suppress(Exception):  # This computer need have neither boto3 nor a sound profile.
        region = region or import_module("boto3").Session().region_name
    return region or "us-east-1"
