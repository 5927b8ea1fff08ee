"""attach, enter and forward."""

import asyncio
import os
import socket
import sys
from argparse import Namespace
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext, suppress

from stoker.aio import in_daemon_thread, race
from stoker.cli.commands.naming import job_id
from stoker.cli.console import Console
from stoker.cli.foreground import conclude
from stoker.cli.relay import Relay, write_all
from stoker.cli.streams import note, say, say_json, terminal_size
from stoker.cli.terminals import follow_terminal
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.client.entering import exit_code_of, run_inside
from stoker.client.forwarding import Forward
from stoker.client.streams import Streams
from stoker.client.waiting import endings, until_started
from stoker.errors import Refused, StokerError
from stoker.model.shells import OWN_SHELL


def attach(args: Namespace) -> int:
    connection = connect(note)
    job = connection.get(f"/jobs/{_terminal_job(connection) if args.id is None else args.id}")
    connection.get(f"/jobs/{job['id']}/log/tail", lines=0)  # Another user is refused first.
    if not job["request"].get("pty"):
        raise Refused(
            f"Job {job['id']} has no terminal: it was submitted without --pty. See its output with "
            f"`stoker logs -f {job['id']}`, or get a shell in it with `stoker enter {job['id']}`."
        )
    relay = Relay(keep_streams_apart=False, announce_starts=True)
    if job["ended_at"]:
        note(f"Job {job['id']} has ended. See what it showed with: stoker logs {job['id']}")
    ended = job if job["ended_at"] else follow_terminal(connection, relay, job["id"], seen=job)
    return conclude(ended, relay) if ended else 0


def enter(args: Namespace) -> int:
    connection, console = connect(note), Console()
    until_started(connection, args.id)
    has_terminal = console.is_terminal and os.isatty(1)
    request = {"size": terminal_size(), "term": os.environ.get("TERM")} if has_terminal else {}

    def show(output: bytes, is_stderr: bool) -> None:
        if has_terminal:
            console.show(output)
        else:
            write_all(2 if is_stderr else 1, output)

    async def run() -> int:
        async with aclosing(_input(console, has_terminal)) as input_:
            streams, command = Streams(connection, args.id), args.words or OWN_SHELL
            ending = await run_inside(streams, command, input_, show, rank=args.rank, **request)
        if problem := ending.get("problem"):
            raise _CannotRun(f"The command could not start: {problem}.")
        return exit_code_of(ending)

    with console.raw() if has_terminal else nullcontext():
        code = asyncio.run(run())
    if code > 128 and connection.get(f"/jobs/{args.id}")["state"] != "running":
        console.note(f"Job {args.id} has stopped running, which ended this too.")
    return code


def forward(args: Namespace) -> int:
    connection, (local_port, port) = connect(note), args.ports
    until_started(connection, args.id)

    def announce(listener: socket.socket) -> None:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        if args.json:
            say_json({"id": args.id, "port": port, "address": address, "url": f"http://{address}"})
        else:
            say(f"http://{address}")
        sys.stdout.flush()
        note(f"Forwarding to port {port} of job {args.id} until Ctrl-C. The job then carries on.")

    def until_it_ends() -> None:
        for _ in endings(connection, [args.id], None):
            pass

    asyncio.run(keep_forwarding(connection, args.id, local_port, port, announce, until_it_ends))
    note(f"Job {args.id} has ended.")
    return 0


async def keep_forwarding(
    connection: Connection,
    job: int,
    local_port: int | None,
    port: int,
    announce: Callable[[socket.socket], None],
    until: Callable[[], object],
) -> None:
    """`until` runs in a thread, and the port closes when it returns."""
    forwarding = Forward(Streams(connection, job), port, note)
    with await forwarding.listen(local_port) as listener:
        announce(listener)
        await race(forwarding.serve(listener), in_daemon_thread(until))


class _CannotRun(StokerError):
    exit_code = 127


async def _input(console: Console, has_terminal: bool) -> AsyncGenerator[bytes | str, None]:
    """A terminal that is not ours to read, as under `&`, would suspend us."""
    with suppress(OSError):
        if console.is_terminal and not has_terminal and os.tcgetpgrp(0) != os.getpgrp():
            return
    async with aclosing(console.events()) as events:
        async for event in events:
            if has_terminal or isinstance(event, bytes):
                yield event


def _terminal_job(connection: Connection) -> int:
    """The caller's latest job that has a terminal and has not ended."""
    own = connection.items("/jobs", user=connection.get("/me")["name"], brief=True, limit=1000)
    found = [job["id"] for job in own if job["request"].get("pty")]
    return max(found) if found else job_id(connection, None)
