"""How much of a remote sweep its one GPU spends with no run on it. Exits with 1 on a miss.

Each run has a set-up of its own that takes 10 s, and keeps 200 MB.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.daemon import print_results
from tests.support.box import Box
from tests.support.components import public_folder
from tests.support.rig import Rig, compile_library
from tests.support.team import Team

SET_UP = "sleep 10; echo $STOKER_SWEEP_RUN >built"
RUN = """date +%s.%N; sleep {seconds} &
head -c 200000000 /dev/urandom >model-{{run}}
wait; date +%s.%N"""


@contextmanager
def remote_user() -> Iterator[Box]:
    with public_folder() as root, ExitStack() as stack:
        numbers, library = itertools.count(), compile_library(root)

        def make_box(gpus: int | None) -> Box:
            folder = root / str(next(numbers))
            rig = gpus and Rig(folder / "rig").create(library, gpus)
            stack.callback((box := Box(folder, root / "bookings", rig, sample_interval="1s")).close)
            return box

        stack.callback((team := Team(make_box)).close)
        team.worker("a", gpus=1)
        yield team.user("ada")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    with remote_user() as ada:
        sweep = "--sweep=run=" + ",".join(map(str, range(args.runs)))
        command = RUN.format(seconds=args.seconds)
        began = time.time()
        ids = ada.stoker("submit", sweep, "--setup", SET_UP, "--keep=m*", command).stdout.split()
        assert ada.spawn("wait", "--sweep").wait() == 0
        stamps = [began, *(float(word) for job in ids for word in ada.logs(job).split()[-2:])]
    first, *gaps = (start - end for end, start in list(itertools.pairwise(stamps))[::2])
    print(
        f"The first run waited {first:.1f} s for its set-up, and no other over {max(gaps):.2f} s."
    )
    unfed = 100 * (first + sum(gaps)) / (stamps[-1] - began)
    return print_results([("no run on the GPU", unfed, "% of the sweep", 2)])


if __name__ == "__main__":
    sys.exit(main())
