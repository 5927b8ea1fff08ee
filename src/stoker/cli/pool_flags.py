"""A pool's settings from the flags of `pool create` or `update`, for one that needs no file."""

import os
import re
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from typing import Any

from stoker.client.connection import Connection
from stoker.client.http import quote
from stoker.errors import Refused

_KEYS = ("name", "provider", "queue", "gpu", "gpus", "budget", "max_machines", "spot", "region")


def table_from_flags(args: Namespace, connection: Connection) -> dict[str, Any] | None:
    """None if it has a file. The server checks the values, as it does a file's."""
    table = {key: vars(args)[key] for key in _KEYS if key in args}
    if args.file and table:
        raise Refused("Give a file or flags such as --provider, and not both.")
    if args.file:
        return None
    if args.verb == "update":
        return _changed(table, connection)
    if "provider" not in table:
        raise Refused("Give a file, or flags such as: --provider ec2 --gpu A10G --budget 50")
    if table["provider"] == "ec2":
        table["ec2"] = {"region": table.pop("region", None) or _usual_region(), "connect": "ssh"}
    name = re.sub(r"[^a-z0-9]+", "-", f"{table['provider']} {table.get('gpu', '')}".lower())
    return {"name": name[:40].strip("-")} | table


def _changed(flags: dict[str, Any], connection: Connection) -> dict[str, Any]:
    if "name" not in flags:
        raise Refused("Give a file, or flags such as: --name ec2-a10g --budget 100")
    table: dict[str, Any] = connection.get(f"/pools/{quote(flags['name'])}")["settings"]
    if "region" in flags and "ec2" in table:
        table["ec2"]["region"] = flags.pop("region")
    return table | flags


def _usual_region() -> str:
    region = os.environ.get("AWS_REGION")
    with suppress(Exception):  # This computer need have neither boto3 nor a sound profile.
        region = region or import_module("boto3").Session().region_name
    return region or "us-east-1"
