"""Installs and starts the worker, and stays for as long as it and the tunnel last."""

import json
import select
import sys
import sysconfig
from typing import Any

from stoker.errors import Refused, StokerError
from stoker.landing import MARK
from stoker.landing.lodging import Lodging

_LOOK_S = 1


def main(order: dict[str, Any]) -> None:
    _say(has_landed=True)
    lodging = Lodging(order)
    with lodging.alone():
        lodging.check_unclaimed()
        if order["remove"]:
            lodging.remove()
            _say(is_removed=True)
            return
        lodging.install(_ask_for_package)
        worker = lodging.start_worker()
        _say(socket=lodging.clear_socket(), folder=lodging.home.root)
    while not select.select([sys.stdin], [], [], _LOOK_S)[0]:
        if not ((worker and worker.poll() is None) or lodging.worker_pid()):
            raise Refused(f"Its worker has stopped. {lodging.last_words()}")
        lodging.remove_unused_builds()


def _ask_for_package() -> bytes:
    _say(abi=sysconfig.get_config_var("SOABI"))
    return sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))


def _say(**fields: object) -> None:
    print(f"\n{MARK}{json.dumps(fields)}", flush=True)


if __name__ == "__main__":
    try:
        main(json.loads(sys.stdin.buffer.readline()))
    except (StokerError, OSError) as error:
        _say(error=str(error))
