"""Under systemd, jobs run in a scope of their own, apart from their worker.

A restart of the worker's unit then spares them, and they have a cgroup to be limited in. At
shutdown systemd tells only the supervisors, and waits for them before it unmounts any disk.
"""

import os

from stoker import systemd

_LONGEST_SHUTDOWN_S = 300


def jobs_scope_command() -> list[str]:
    """A prefix for the fork server's command. Empty if jobs are to stay where the worker is."""
    uid, own = os.geteuid(), systemd.cgroup_of()
    options = [
        f"--unit={systemd.JOBS_SCOPE}{os.urandom(4).hex()}",
        "--description=Stoker's jobs",
        f"--property=KillSignal={systemd.SCOPE_STOP_SIGNAL.name}",
        f"--property=TimeoutStopSec={_LONGEST_SHUTDOWN_S}",
        "--property=TasksMax=infinity",
    ]
    if uid != 0:
        # The user's systemd ends at their last logout, unless we keep a session open or it lingers.
        is_kept = f"user-{uid}.slice" in own.parts or systemd.lingers(uid)
        return systemd.scope_command(*options, for_user=True) if is_kept else []
    options.append("--property=After=network-online.target remote-fs.target local-fs.target")
    options.append("--property=After=systemd-user-sessions.service docker.service")
    if own.suffix == ".service" and "user.slice" not in own.parts:
        # The worker then stops first, and starts no job during a shutdown.
        options += [f"--property=Before={own.name}", f"--slice={own.parent.name or '-.slice'}"]
    return systemd.scope_command(*options, for_user=False)
