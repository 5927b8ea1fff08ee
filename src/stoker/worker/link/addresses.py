"""The address at which a job's other nodes reach this worker."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.errors import Refused
from stoker.model.words import listing

LOOPBACK = "127.0.0.1"


def own_address(chosen: str | None, towards_server: str | None) -> str:
    """`chosen` is an address, a host's name or an interface's. A loopback link says nothing."""
    if chosen:
        return _address_of(chosen) or chosen
    if towards_server and not ipaddress.ip_address(towards_server).is_loopback:
        return towards_server
    return _address_of(_default_interface()) or LOOPBACK


def check_exists(chosen: str) -> None:
    try:
        socket.getaddrinfo(_address_of(chosen) or chosen, None)
    except (OSError, UnicodeError):
        interfaces = listing([name for name in psutil.net_if_addrs() if _address_of(name)])
        raise Refused(
            f"The address {chosen!r} is neither a known host nor an interface with an IPv4 "
            f"address. This machine's are: {interfaces or 'none'}."
        ) from None


def interface_of(address: str) -> str | None:
    """None if it is not this machine's own, as behind NAT."""
    with suppress(OSError, UnicodeError):
        found = {info[4][0] for info in socket.getaddrinfo(address, None)}
        for name, entries in psutil.net_if_addrs().items():
            if any(entry.address in found for entry in entries):
                return name
        if any(ipaddress.ip_address(one).is_loopback for one in found):
            return "lo"
    return None


def _address_of(interface: str | None) -> str | None:
    entries = psutil.net_if_addrs().get(interface or "", [])
    return next((entry.address for entry in entries if entry.family == socket.AF_INET), None)


def _default_interface() -> str | None:
    with suppress(OSError):
        routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
        return next((route[0] for route in routes if route[1] == "00000000"), None)
    return None
