"""What a container engine can do for this account, and the arguments that follow from it."""

import json
import os
import re
from typing import NamedTuple

_GROUP = re.compile(r"--group-add=\d+")
_LIMITS = {"cpu": ("--cpus=",), "memory": ("--memory=", "--memory-swap=")}


class Engine(NamedTuple):
    is_podman: bool
    is_rootless: bool
    missing_controllers: tuple[str, ...] = ()

    @classmethod
    def from_info(cls, name: str, text: str) -> "Engine":
        """From the JSON of `info`. Its form tells which it is, since `docker` may be Podman."""
        try:
            info = json.loads(text)
            if host := info.get("host"):
                missing = (one for one in _LIMITS if one not in (host["cgroupControllers"] or ()))
                return cls(True, host["security"]["rootless"], tuple(missing))
            has = {"cpu": info["CpuCfsQuota"], "memory": info["MemoryLimit"]}
            is_rootless = "name=rootless" in (info["SecurityOptions"] or ())
            missing = (one for one in has if not has[one])
            return cls(False, is_rootless, tuple(missing) if info["ServerVersion"] else ())
        except (ValueError, KeyError, TypeError, AttributeError):
            return cls(name == "podman", name == "podman" and os.getuid() != 0)

    def adapt(self, arguments: list[str]) -> list[str]:
        """Without the limits that would fail the start, and with groups in the form that works."""
        unusable = tuple(flag for name in self.missing_controllers for flag in _LIMITS[name])
        kept = [argument for argument in arguments if not argument.startswith(unusable)]
        groups = [argument for argument in kept if argument.startswith("--group-add")]
        if self.is_podman and self.is_rootless and groups and all(map(_GROUP.fullmatch, groups)):
            # The host's numbers mean nothing in its namespace.
            return ["--group-add=keep-groups", *(one for one in kept if one not in groups)]
        return kept

    def unenforced(self, arguments: list[str]) -> list[str]:
        """The controllers that these arguments need, and that it lacks."""
        return [
            name
            for name in self.missing_controllers
            if any(argument.startswith(_LIMITS[name]) for argument in arguments)
        ]

    def as_this_account(self) -> list[str]:
        """In a rootless engine this account is root, unless Podman is told to keep its id."""
        user = f"--user={os.getuid()}:{os.getgid()}"
        if not self.is_rootless:
            return [user]
        return ["--userns=keep-id", user] if self.is_podman else ["--user=0:0"]
