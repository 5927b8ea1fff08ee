"""stoker doctor --gpu."""

import signal
import sys
from argparse import Namespace
from contextlib import closing

from stoker.cli.findings import report
from stoker.cli.gpu_check.examining import examine_gpu
from stoker.home import Home


def doctor_gpu(args: Namespace) -> int:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # Left alone, they would skip the clearing up.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with closing(examine_gpu(Home.find())) as findings:
        return report(findings, args.json)
