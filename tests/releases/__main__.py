"""`python -m tests.releases` keeps a home and the API's description as this version makes them."""

import json
import os
import sys
import tarfile
from pathlib import Path
from unittest import mock

import stoker
from tests.support.box import Box, until
from tests.support.components import public_folder

POOL = 'name = "p"\nprovider = "local"\nqueue = "rented"\nbudget = 9\nhourly_price = 36\n'
# They would hold this machine's paths, and no later version needs them.
LEFT_OUT = ("run", "daemon.log", "snapshots", "calls", "pools")


def fill(box):
    def submit(*arguments):
        return box.submit(*arguments, cwd="/")

    box.home.create()
    Path(box.home.config).write_text('lost_after = "3m"\nkeep_logs = "forever"\n')
    box.stoker("daemon", "start", "--simulate-gpus=2")
    box.stoker("secret", "set", "KEY", input="a secret")
    box.stoker("queue", "set", "default", "time=1h")
    box.finished(submit("echo one; echo two >&2"), submit("--retries=1", "--vram=4G", "exit 3"))
    os.chdir("/")
    with (
        mock.patch.dict(os.environ, box.env, clear=True),
        mock.patch.object(sys, "executable", "python3"),
    ):
        assert stoker.task(sorted).submit({3, 1}).result() == [1, 3]
    held = submit("--hold", "--secret=KEY", "echo ${#KEY}")
    box.stoker("submit", f"--after={held}", "--sweep=x=a b,c", "echo", "{x}", cwd="/")
    box.stoker("queue", "create", "rented")
    (box.work / "pool.toml").write_text(POOL)
    box.stoker("pool", "create", "pool.toml")
    own = box.json("workers")[0]["name"]
    box.stoker("drain", own)
    box.finished(box.submit("-q", "rented", "true"))
    box.stoker("undrain", own)
    box.stoker("pool", "delete", "p")
    until(lambda: not box.json("pool", "list"))
    box.stoker("pool", "create", "pool.toml")
    box.stoker("history")
    box.stoker("project", "create", "vision", "guaranteed_gpus=1", "gpu_hours=4000")
    box.stoker("reserve", "paper", "-G1", "--from=2099-01-01T00:00", "--for=2d", "--project=vision")
    box.finished(submit("--project=vision", """echo '{"loss": 0.25}' >>$STOKER_METRICS"""))


def keep(box, folder):
    """The last job ends while the daemon is down, so that its end is only in the spool."""
    gate = box.gate()
    box.reach(box.submit(f"{gate.shell}; echo late; exit 7", cwd="/"), "running")
    said = {
        "jobs": box.json("ps", "-a"),
        "pools": box.json("pool", "list"),
        "queues": box.json("queue", "list"),
        "projects": box.json("project", "list"),
        "reservations": box.json("reserve", "list"),
        "results": box.json("results", 8),
    }
    folder.mkdir(exist_ok=True)
    for name, content in (("said", said), ("openapi", json.loads(box.page("/openapi.json")))):
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")
    (folder / "pool.toml").write_text(box.stoker("pool", "export", "p").stdout)
    box.stoker("daemon", "stop")
    gate.open()
    until(lambda: not box.processes())
    with tarfile.open(folder / "home.tar.gz", "w:gz") as archive:
        for path in sorted(Path(box.home.root).iterdir()):
            if path.name not in LEFT_OUT:
                archive.add(path, path.name)


if __name__ == "__main__":
    release = Path(__file__).resolve().with_name(stoker.__version__)
    with public_folder() as root:
        box = Box(root, root / "bookings")
        own = {
            name: value for name, value in box.env.items() if name.startswith(("STOKER_", "TEST_"))
        }
        box.env = own | {"PATH": "/usr/bin:/bin"}
        try:
            fill(box)
            keep(box, release)
        finally:
            box.close()
