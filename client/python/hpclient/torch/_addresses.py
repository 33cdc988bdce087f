"""Chooses the one address at which a private hpd listens, so that every rank can reach it."""

import contextlib
import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._errors import Error

_SIOCGIFADDR = 0x8915
_IFREQ = struct.Struct("16s4x4s16x")  # an interface's name and its IPv4 address


class Host(NamedTuple):
    """Where a rank runs."""

    namespace: str  # equal for ranks that share a loopback interface
    name: str
    address: str | None  # the one from which it reaches the store, unless that is loopback


def _is_for_others(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_loopback or parsed.is_unspecified or "%" in address)


def _address_toward(host: str) -> str | None:
    """This host's own end of the route to another. Connecting a datagram socket sends nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, target in sorted(socket.getaddrinfo(host, 1, 0, socket.SOCK_DGRAM)):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(target)
                own, _ = socket.getnameinfo(probe.getsockname(), socket.NI_NUMERICHOST)
                if _is_for_others(own):
                    return own
    return None


def _addresses_of(interface: str) -> Iterator[str]:
    """`interface` is a name, or else an address. IPv4 comes first, as for a worker's links."""
    with contextlib.suppress(ValueError):
        yield str(ipaddress.ip_address(interface))
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        answer = fcntl.ioctl(probe, _SIOCGIFADDR, _IFREQ.pack(os.fsencode(interface), b""))
        yield socket.inet_ntoa(_IFREQ.unpack(answer)[1])
    with contextlib.suppress(OSError):
        for digits, *_, name in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
            address = ipaddress.IPv6Address(int(digits, 16))
            if name == interface and not address.is_link_local:
                yield str(address)


def _address_of(interface: str) -> str | None:
    return next((each for each in _addresses_of(interface) if _is_for_others(each)), None)


def describe_host(store_host: str | None) -> Host:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Host(
        namespace=f"{boot} {os.readlink('/proc/self/ns/net')}",
        name=socket.gethostname(),
        address=_address_toward(store_host) if store_host else None,
    )


def choose_address(own: Host, everyones: Sequence[Host]) -> str:
    """An address of `own`, which is this process's host."""
    remote = [host for host in everyones if host.namespace != own.namespace]
    if not remote:
        return "127.0.0.1"
    if interface := os.environ.get("HP_INTERFACE"):
        if address := _address_of(interface):
            return address
        names = ", ".join(name for _, name in socket.if_nameindex())
        raise Error(
            f'HP_INTERFACE is "{interface}", which has no address that other hosts can reach; '
            f"{own.name} has the interfaces {names}"
        )
    peer = next((host for host in remote if host.address), remote[0])
    found = (
        _address_of(os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0])
        or own.address
        or (peer.address and _address_toward(peer.address))
        or _address_toward(own.name)
        or _address_toward(peer.name)
    )
    if not found:
        raise Error(
            f"neither the store's address nor the hosts' names tell how {peer.name} can reach "
            f"{own.name}; set HP_INTERFACE to the interface that joins them"
        )
    return found
