"""A Debian guest under QEMU, with real systemd, logind, sshd, cron and cgroup v2."""

import hashlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
TREE = Path(sys.prefix, "guest").resolve()  # made by `build`
PATIENCE_S = 600  # Everything is emulated.
USERS = ("ada", "bo", "cy", "di")

_PACKAGES = "opt/stoker/lib/python3.11/site-packages"
_AGENT_UNIT = """
[Unit]
After=ssh.service systemd-user-sessions.service systemd-logind.service
[Service]
ExecStart=/usr/bin/python3 /opt/agent.py
[Install]
WantedBy=multi-user.target
"""
_WHAT_HAPPENED = "journalctl -b -n 60 --no-pager; ps -eo pid,user,stat,time,wchan,args"
_COMMAND = """#!/opt/stoker/bin/python
import sys
from stoker.cli.main import main
sys.exit(main())
"""
_SET_UP = f"""
python3 -m compileall -qq -j 0 /{_PACKAGES}/stoker
systemctl -q enable agent
systemctl -q mask serial-getty@ttyS0 getty@tty1 apt-daily.timer apt-daily-upgrade.timer e2scrub_reap
mkdir /data
echo '/dev/vdb /data ext4 defaults 0 0' >/etc/fstab
"""
ADD_ACCOUNTS = f"""
useradd --system stoker
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -D /root/.ssh/id_ed25519.pub /etc/skel/.ssh/authorized_keys
for user in {" ".join(USERS)}; do useradd -m -s /bin/bash -p '*' $user; done
printf 'StrictHostKeyChecking no\nLogLevel error\n' >/root/.ssh/config
echo 'KexAlgorithms curve25519-sha256' >>/root/.ssh/config
"""


def _call(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _dependencies():
    """A folder of Stoker's locked dependencies, for the guest's Python. It is kept between runs."""
    lock = (ROOT / "requirements.lock").read_text()
    folder = TREE / "opt" / f"packages-{hashlib.sha256(lock.encode()).hexdigest()[:8]}"
    if not folder.exists():
        draft, pins = TREE / "opt/draft", TREE / "opt/pins.txt"
        shutil.rmtree(draft, ignore_errors=True)
        pins.write_text("\n".join(x.rstrip("\\") for x in lock.splitlines() if x[:1].isalpha()))
        wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
        _call(*pip, "--python-version=3.11", f"--target={draft}", "-c", pins, *wanted)
        _call("chroot", TREE, "python3", "-m", "compileall", "-qq", "-j0", "/opt/draft")
        draft.rename(folder)
    return Path("/", folder.relative_to(TREE))


def _make_disks(folder):
    """Stoker is installed as the manual has it for a shared box, but no unit is enabled."""
    dependencies, tree = _dependencies(), folder / "tree"
    _call("cp", "-a", TREE, tree)
    _call("chroot", tree, "python3", "-m", "venv", "--without-pip", "/opt/stoker")
    (tree / _PACKAGES / "dependencies.pth").write_text(str(dependencies))
    shutil.copytree(ROOT / "src/stoker", tree / _PACKAGES / "stoker")
    (tree / "usr/local/bin/stoker").write_text(_COMMAND)
    (tree / "usr/local/bin/stoker").chmod(0o755)
    shutil.copytree(ROOT / "deploy", tree / "opt/deploy")
    shutil.copy(Path(__file__).with_name("agent.py"), tree / "opt")
    (tree / "etc/systemd/system/agent.service").write_text(_AGENT_UNIT)
    (tree / "etc/hostname").write_text("guest\n")
    _call("chroot", tree, "sh", "-ec", _SET_UP)
    _call("mkfs.ext4", "-q", "-d", tree, folder / "root.img", "4G")
    _call("mkfs.ext4", "-q", folder / "data.img", "64M")
    shutil.rmtree(tree)


class Guest:
    def __init__(self, folder):
        _make_disks(folder)
        self.console = folder / "console"
        [kernel], [initrd] = TREE.glob("boot/vmlinuz-*"), TREE.glob("boot/initrd.img-*")
        self._port, port = socket.socketpair()
        self._monitor, monitor = socket.socketpair()
        options = f"""
            -accel tcg,thread=multi -smp 2 -m 3G -nic none -display none
            -kernel {kernel} -initrd {initrd} -append 'root=/dev/vda rw console=ttyS0 quiet'
            -drive file=root.img,format=raw,if=virtio -drive file=data.img,format=raw,if=virtio
            -chardev socket,id=port,fd={port.fileno()} -serial file:console -serial chardev:port
            -chardev socket,id=monitor,fd={monitor.fileno()} -mon monitor
        """
        with port, monitor:
            self._qemu = subprocess.Popen(
                ["qemu-system-x86_64", *shlex.split(options)],
                cwd=folder,
                pass_fds=[port.fileno(), monitor.fileno()],
            )
        self._port.settimeout(PATIENCE_S)
        self._answers = self._port.makefile("rb")

    def wait_for_boot(self):
        while b'"booted"' not in (line := self._answers.readline()):
            assert line, self.console.read_text()

    def root(self, script, code=0):
        """Returns both streams, and checks the exit code unless `code` is None."""
        self._port.sendall(json.dumps(script).encode() + b"\n")
        answer = json.loads(self._answers.readline())
        assert code in (None, answer["code"]), f"{script}\n{answer['output']}"
        return answer["output"]

    def login(self, user, script, code=0):
        """A real session, through sshd, which ends with the script."""
        return self.root(f"ssh -n {user}@127.0.0.1 {shlex.quote(f'set -e; {script}')}", code)

    def write(self, path, text):
        self.root(f"mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(text)} >{path}")

    def until(self, script):
        """Its output, once it succeeds."""
        deadline = time.monotonic() + PATIENCE_S / 2
        while not (said := self.root(f"({script}) && printf ok", None)).endswith("ok"):
            is_in_time = time.monotonic() < deadline
            assert is_in_time, f"gave up waiting for {script}\n{said}\n{self.root(_WHAT_HAPPENED)}"
            time.sleep(0.5)
        return said.removesuffix("ok")

    def wait_for_logout(self, user):
        """Until logind has forgotten the user, and so has cleaned up after them."""
        self.until(f"! test -e /run/systemd/users/$(id -u {user})")

    def reboot(self):
        self._port.sendall(json.dumps("systemctl reboot").encode() + b"\n")
        self.wait_for_boot()

    def cut_power(self):
        self._monitor.sendall(b"system_reset\n")
        self.wait_for_boot()

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        for link in (self._answers, self._port, self._monitor):
            link.close()
