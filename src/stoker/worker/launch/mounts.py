"""Finding the folders that a job asks to have mounted."""

import os
from collections.abc import Collection

from stoker.model.data import Mount, is_under
from stoker.model.specs import Spec
from stoker.supervisor.launching import StartFailed


def find_mounts(spec: Spec, allowed: Collection[str]) -> list[Mount]:
    """By their real paths, since a link could lead out of what is allowed."""
    found = []
    for asked in map(Mount.read, spec.request.mounts):
        path = os.path.realpath(asked.path)
        if not is_under(path, map(os.path.realpath, allowed)):
            raise StartFailed(f"{asked.path} leads out of its worker's mount_paths", "folder")
        if not os.path.exists(path):
            raise StartFailed(f"its worker has no {asked.path}", "folder")
        if asked.place.startswith("/") and asked.place != asked.path and not spec.runtime.image:
            raise StartFailed(f"only in a container can {asked.path} be at {asked.place}", "job")
        found.append(Mount(path, asked.place))
    return found
