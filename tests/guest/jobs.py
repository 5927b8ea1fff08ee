"""What the guest's tests run, and look for."""

import json

# It saves slowly to a disk of its own, and counts the signals that it gets meanwhile.
SAVER = """
import os, signal, sys, time
name, signals = sys.argv[1], []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
if not os.path.exists(f"/data/{name}.saved"):
    open(f"/data/{name}.ready", "w").close()
    while not signals:
        time.sleep(0.1)
    time.sleep(5)
    print("saving", flush=True)
    with open(f"/data/{name}.saved", "w") as file:
        print(len(signals), file=file)
"""
BY_CGROUP = "memory by cgroup v2, CPUs by cgroup v2"
KILLING = "/usr/lib/systemd/logind.conf.d/site.conf"


def show(guest, user):
    """The user's latest job, once it has ended."""
    return json.loads(guest.login(user, "stoker wait >/dev/null 2>&1 || :; stoker show --json"))


def start_saver(guest, user, name):
    line = f"python3 /opt/saver.py {name} | cat"
    said = guest.login(user, f"stoker submit -G0 --cpus 0.5 --memory 200M '{line}'")
    guest.until(f"test -e /data/{name}.ready")
    return said
