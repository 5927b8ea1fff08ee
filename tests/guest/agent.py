"""Runs in the guest, as root: takes scripts from the second serial port, and answers with JSON."""

import json
import os
import subprocess
import tempfile
import tty

port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
tty.setraw(port)
with open(port, "rb", closefd=False) as requests, open(port, "w", closefd=False) as answers:
    print('\n{"booted": true}', file=answers, flush=True)
    for line in requests:
        with tempfile.TemporaryFile("w+", dir="/run") as output:  # A daemon may keep a pipe open.
            code = subprocess.call(["bash", "-ec", json.loads(line)], stdout=output, stderr=output)
            output.seek(0)
            print(json.dumps({"code": code, "output": output.read()}), file=answers, flush=True)
