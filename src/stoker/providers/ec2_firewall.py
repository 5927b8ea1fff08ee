"""The security group of a pool that the server reaches over SSH."""

from collections.abc import Collection
from typing import Any

_SSH_PORT = 22


class Firewall:
    """From outside it admits only SSH. The pool's machines reach each other, for jobs with -N."""

    def __init__(self, ec2: Any, tags: dict[str, str]) -> None:
        self._ec2, self._tags = ec2, tags

    def open(self, name: str, vpc: str | None, sources: Collection[str]) -> str:
        """Makes it or mends it, in the default VPC unless one is named. Returns its id."""
        vpc = vpc or self._default_vpc()
        group = next((one for one in self._groups() if one["VpcId"] == vpc), None)
        group_id = group["GroupId"] if group else self._create(name, vpc)
        rules = group["IpPermissions"] if group else []
        open_to = {one["CidrIp"] for rule in rules for one in rule.get("IpRanges", ())}
        missing = [_ssh_from(source) for source in sources if source not in open_to]
        if not any(rule.get("UserIdGroupPairs") for rule in rules):
            missing.append({"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]})
        if missing:
            self._ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=missing)
        if extra := [_ssh_from(source) for source in open_to.difference(sources)]:
            self._ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=extra)
        return str(group_id)

    def delete(self) -> None:
        for group in self._groups():
            self._ec2.delete_security_group(GroupId=group["GroupId"])

    def _groups(self) -> list[Any]:
        filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in self._tags.items()]
        return list(self._ec2.describe_security_groups(Filters=filters)["SecurityGroups"])

    def _default_vpc(self) -> str | None:
        found = self._ec2.describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])
        return next((vpc["VpcId"] for vpc in found["Vpcs"]), None)

    def _create(self, name: str, vpc: str | None) -> str:
        tags = [{"Key": key, "Value": value} for key, value in self._tags.items()]
        made = self._ec2.create_security_group(
            GroupName=name,
            Description="SSH to the machines of a Stoker pool",
            TagSpecifications=[{"ResourceType": "security-group", "Tags": tags}],
            **({"VpcId": vpc} if vpc else {}),
        )
        return str(made["GroupId"])


def _ssh_from(source: str) -> dict[str, Any]:
    ports = {"FromPort": _SSH_PORT, "ToPort": _SSH_PORT}
    return {"IpProtocol": "tcp", **ports, "IpRanges": [{"CidrIp": source}]}
