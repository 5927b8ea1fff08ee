"""Workers in network namespaces of their own, on a switch that leads nowhere else.

They reach the server through its Unix socket, so nothing is added to the host's network.
"""

import os
import shutil
import subprocess

from tests.support.components import need


class Network:
    def __init__(self, team):
        need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2, for network namespaces")
        self._team, self._holders = team, []
        self._switch = self._namespace()
        _ip(self._switch, "link add switch type bridge", "link set switch up")

    def worker(self, name, *flags, address=None, **options):
        """Its `address` is 10.9.0.N, unless it is told to give another."""
        own, pid = f"10.9.0.{len(self._holders)}", self._namespace()
        _ip(
            self._switch,
            f"link add name to-{name} type veth peer name eth0 netns {pid}",
            f"link set to-{name} master switch up",
        )
        _ip(pid, "link set lo up", f"address add {own}/24 dev eth0", "link set eth0 up")
        url = f"unix:{self._team.admin.home.socket_address()}"
        flags = (*flags, "--address", address or "eth0")
        worker = self._team.worker(name, *flags, url=url, prefix=_inside(pid), **options)
        worker.address = own
        return worker

    def unplug(self, name):
        _ip(self._switch, f"link set to-{name} nomaster")

    def close(self):
        for holder in self._holders:
            holder.communicate()

    def _namespace(self):
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holders.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert self._holders[-1].stdout.readline()
        return self._holders[-1].pid


def _inside(pid):
    return ["nsenter", f"--target={pid}", "--net"]


def _ip(pid, *commands):
    subprocess.run(
        [*_inside(pid), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
    )
