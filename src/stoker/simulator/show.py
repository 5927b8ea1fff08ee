"""`stoker demo --ui`: a real server in a folder that is deleted afterwards, with a pretend lab."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from websockets.asyncio.client import unix_connect
from websockets.exceptions import ConnectionClosed

from stoker.aio import race
from stoker.client.addresses import Address
from stoker.client.connection import Connection
from stoker.client.launcher import is_listening
from stoker.client.team import TeamConnection
from stoker.errors import Refused, StokerError, Unreachable
from stoker.home import Home
from stoker.protocol.worker import PATH
from stoker.simulator import lab
from stoker.simulator.fake_worker import FakeWorker

_SUBMIT_S = 3
_LONGEST_LINE = 12


def run_show(invite: Callable[[Connection], None]) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="stoker-demo-") as folder:
        home, fakes, chance = Home(folder), lab.machines(), random.Random(7)
        home.create()
        lab.play_the_past(home, fakes, chance, time.time())
        with _server(home):
            try:
                asyncio.run(_show(home, fakes, chance, invite))
            except (ConnectionClosed, Unreachable):
                raise StokerError("The demo's server has stopped.") from None
    return 0


async def attend(home: Home, fake: FakeWorker, every_s: float, with_logs: bool) -> None:
    link = unix_connect(
        home.socket_address(),
        f"ws://stoker{PATH}",
        compression=None,
        ping_interval=None,
        open_timeout=None,
        proxy=None,
    )
    async with link as opened:
        await fake.perform(opened, every_s, with_logs)


@contextmanager
def _server(home: Home) -> Iterator[None]:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("STOKER_")
    }
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "stoker", "server", "--port", "0"],
        env=environment | {"STOKER_HOME": home.root},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while not is_listening(home):
            if server.poll() is not None:
                raise StokerError("The demo's server did not start. `stoker doctor` may say why.")
            time.sleep(0.05)
        yield
    finally:
        server.kill()
        server.wait()


async def _show(
    home: Home, fakes: list[FakeWorker], chance: random.Random, invite: Callable[[Connection], None]
) -> None:
    await race(
        _keep_submitting(home, chance, invite),
        *(attend(home, p, 1, with_logs=True) for p in fakes),
    )


async def _keep_submitting(
    home: Home, chance: random.Random, invite: Callable[[Connection], None]
) -> None:
    address = [Address(f"unix:{home.socket_address()}")]
    admin, users = TeamConnection(address, None), {}
    for name in lab.USERS:
        made = await asyncio.to_thread(admin.request, "POST", "/tokens", {"name": name})
        users[name] = TeamConnection(address, made["token"])
    await asyncio.to_thread(invite, admin)
    while True:
        await asyncio.sleep(_SUBMIT_S)
        user, body = lab.invent_job(chance, seconds=chance.randint(15, 60))
        if (await asyncio.to_thread(admin.get, "/overview"))["queued"] < _LONGEST_LINE:
            with suppress(Refused):  # A visitor may have changed the queues.
                fields = body.model_dump(exclude_unset=True)
                await asyncio.to_thread(users[user].request, "POST", "/jobs", fields)
