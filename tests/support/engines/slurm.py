"""slurmctld and one slurmd, with four fake GRES."""

import os
import shutil
import socket
import stat
import subprocess
import sys

from tests.support.box import until
from tests.support.components import free_port, need
from tests.support.engines import Engine

_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
MailProg=/bin/true
MpiDefault=none
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=node NodeAddr=127.0.0.1 NodeHostname={host} CPUs=16 RealMemory=64000 Gres=gpu:a100:4
PartitionName=main Nodes=node Default=YES MaxTime=600
"""


class Slurm(Engine):
    def start(self):
        need(shutil.which("slurmctld") and shutil.which("munged"), "Slurm")
        folder, ports = self.folder, (free_port(), free_port())
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(_CONF.format(host=host, ports=ports, folder=folder))
        for index in range(4):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        gres = f"Name=gpu Type=a100 Flags=nvidia_gpu_env File={folder}/gpu[0-3]\n"
        (folder / "gres.conf").write_text(gres)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        self.env = {"SLURM_CONF": f"{folder}/slurm.conf", "LD_LIBRARY_PATH": str(self.rig.root)}
        self.node_env |= self.env
        files = {
            "socket": "munge.sock",
            "key-file": "key",
            "pid-file": "m.pid",
            "seed-file": "seed",
        }
        self.spawn("munged", "-Ff", *(f"--{flag}={folder}/{name}" for flag, name in files.items()))
        until((folder / "munge.sock").exists)
        self.spawn("slurmctld", "-D")
        self.spawn("slurmd", "-D", "-N", "node")
        until(lambda: self("sinfo", "-ho", "%T").strip() == "idle", "Slurm's node")
        options = {"output_dir": f"{folder}/out", "python": sys._base_executable}
        self.settings = {"provider": "slurm", "slurm": options | {"gres_type": "a100"}}

    def __call__(self, *command):
        return subprocess.run(command, env=self.node_env, capture_output=True, text=True).stdout

    def as_nobody(self, public):
        """Returns a way to run commands as that account, with a door to munge in `public`."""
        os.link(self.folder / "munge.sock", public / "munge.sock")
        conf = (self.folder / "slurm.conf").read_text()
        (public / "slurm.conf").write_text(conf.replace(f"{self.folder}/munge", f"{public}/munge"))
        env = self.node_env | {"SLURM_CONF": f"{public}/slurm.conf"}
        return lambda *command: subprocess.check_output(
            command, env=env, user="nobody", cwd="/", text=True
        )

    def leftovers(self):
        return [*self("squeue", "-ho", "%i").split(), *self.folder.glob("out/*")]
