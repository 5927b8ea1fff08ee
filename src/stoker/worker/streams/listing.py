"""Lists a job's processes, for `stoker show`."""

import asyncio
import os
from collections.abc import Iterator
from itertools import islice

from websockets.asyncio.client import ClientConnection

from stoker.logs.masking import Masker
from stoker.protocol.streams import Message, text_of
from stoker.protocol.views import ProcessView
from stoker.supervisor import processes
from stoker.worker.attempts.runs import Run
from stoker.worker.streams.ports import listeners

_MOST_PROCESSES = 1000
_LONGEST_COMMAND = 500


async def serve(stream: ClientConnection, run: Run, _: Message) -> str:
    masker = Masker(run.launch.get("secrets", ()) if run.launch else ())
    found = islice(_describe(run.root or 0, masker), _MOST_PROCESSES)
    await stream.send(text_of(ready=True, processes=await asyncio.to_thread(list, found)))
    return text_of(end=True)


def _describe(root: int, masker: Masker) -> Iterator[ProcessView]:
    ports = {listener.inode: listener.port for listener in listeners()}
    for pid in processes.members(root):
        line = processes.read_proc(pid, "cmdline") or processes.read_proc(pid, "comm").strip()
        if fields := processes.stat(pid):
            yield ProcessView(
                pid=pid,
                parent_pid=int(fields[processes.PARENT]),
                state=fields[processes.STATE].decode(),
                command=masker.hide(os.fsdecode(line))[:_LONGEST_COMMAND].rstrip("\0").split("\0"),
                cpu_seconds=processes.cpu_seconds([pid]),
                memory_bytes=processes.resident_bytes(pid),
                ports=sorted({ports[inode] for inode in processes.sockets_of(pid) & ports.keys()}),
            )
