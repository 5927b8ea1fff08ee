"""Another machine, as far as SSH can tell: a real sshd on loopback, and a real second account."""

import os
import pwd
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.box import kill_all, until
from tests.support.components import free_port, need, public_folder
from tests.support.engines import listens
from tests.support.relay import Relay
from tests.support.rig import Rig

_ASK_ABI = "import sysconfig; print(sysconfig.get_config_var('SOABI'))"


def find_sshd():
    found = need(os.geteuid() == 0 and shutil.which("sshd"), "sshd, and root")
    Path("/run/sshd").mkdir(exist_ok=True)
    return found


def make_key(path):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class SshHost(ExitStack):
    """It has two stand-in GPUs. `config` knows it as gpu2, by way of a network that can be cut."""

    def __init__(self, library):
        super().__init__()
        self._sshd, self._library, self._child = find_sshd(), library, None
        abi = subprocess.check_output(["/usr/bin/python3", "-c", _ASK_ABI], text=True).strip()
        need(abi == sysconfig.get_config_var("SOABI"), "to be run by the system's Python")

    def __enter__(self):
        self.folder = folder = self.enter_context(public_folder())
        self.account, self.home = f"stoker{os.getpid()}s", folder / "home"
        self.rig = Rig(folder / "rig").create(self._library, 2)
        (folder / "open").mkdir()
        subprocess.run(["chmod", "-R", "a+rwX", self.rig.root, folder / "open"], check=True)
        adding = ["useradd", "--no-log-init", "-p*", "-s/bin/bash", "-mUd", self.home]
        subprocess.run([*adding, self.account], check=True)
        self.callback(subprocess.run, ["userdel", "--force", self.account], check=True)
        self.callback(self.cut_power)
        self._uid, self.port = pwd.getpwnam(self.account).pw_uid, free_port()
        self.network = Relay(self.port)
        self.callback(self.network.close)
        self._write_keys_and_config()
        self.boot()
        return self

    def _write_keys_and_config(self):
        folder, self.config = self.folder, self.folder / "ssh_config"
        (folder / "authorized").write_text(make_key(folder / "key"))
        (folder / "known").write_text(f"far {make_key(folder / 'host_key')}")
        self.config.write_text(
            f"Host gpu2 gpu3\n  Port {self.network.url.rpartition(':')[2]}\n"
            f"Host behind\n  Port {self.port}\n  ProxyJump gpu2\n"
            f"Host *\n  HostName 127.0.0.1\n  User {self.account}\n  HostKeyAlias far\n"
            f"  IdentityFile {folder}/key\n  UserKnownHostsFile {folder}/known\n"
        )

    def boot(self, *options, **variables):
        """Logins that are open stay so."""
        self._stop_listening()
        variables = {
            "LD_LIBRARY_PATH": self.rig.root,
            "STOKER_BOOKINGS_DIR": self.folder / "open/bookings",
            "STOKER_SAMPLE_INTERVAL": "0.2s",
            "PIP_NO_INDEX": 1,
            "TEST_HOST": self.folder,
        } | variables
        options += (
            f"ListenAddress=127.0.0.1:{self.port}",
            f"HostKey={self.folder}/host_key",
            f"AuthorizedKeysFile={self.folder}/authorized",
            "SetEnv=" + " ".join(f"{name}={value}" for name, value in variables.items()),
            *("StrictModes=no", "PidFile=none", "PasswordAuthentication=no"),
        )
        command = [self._sshd, "-Df", os.devnull, *(f"-o{option}" for option in options)]
        self._child = subprocess.Popen(command)
        until(lambda: listens(self.port))

    def _stop_listening(self):
        if self._child:
            self._child.kill()
            self._child.wait()

    def processes(self, word=""):
        """The account's, and those of a login as root."""
        found = []
        for one in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = one.environ().get("TEST_HOST") == str(self.folder)
                if (is_ours or one.uids().real == self._uid) and word in " ".join(one.cmdline()):
                    found += [one] * (one.status() != psutil.STATUS_ZOMBIE)
        return found

    def cut_power(self):
        self._stop_listening()
        while processes := self.processes():
            kill_all([process.pid for process in processes])

    def files(self):
        return sorted(str(path.relative_to(self.home)) for path in self.home.rglob("*"))
