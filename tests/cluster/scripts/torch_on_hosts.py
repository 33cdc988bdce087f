"""Groups whose ranks are on several hosts: rank N runs in the network namespace N.

torch_on_hosts.py FOLDER NAMESPACE,NAMESPACE,NAMESPACE CASE...
"""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from forked_ranks import BACKENDS, FOLDER, finish, start

NAMESPACES = sys.argv[2].split(",")
ETH_P_ALL = 3


def move_to_host(rank):
    with Path("/run/netns", NAMESPACES[rank.number]).open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    if rank.backend == "gloo":
        os.environ["GLOO_SOCKET_IFNAME"] = "eth0"


def open_store(rank, host, name_at_home=None):
    """It is served by the rank `host`, which may know it by another name than the others do."""
    move_to_host(rank)
    address = f"10.77.0.{host + 1}"
    is_server = rank.number == host
    name = name_at_home if is_server and name_at_home else address
    port = 7000 + 2 * sys.argv.index(rank.case) + BACKENDS.index(rank.backend)
    if not is_server:
        rank.await_file("served")
    store = dist.TCPStore(name, port, is_master=is_server, wait_for_workers=False)
    rank.path("served").touch()
    return store


def add_up(rank, group=None):
    dist.all_reduce(values := torch.full((2,), rank.number + 1), group=group)
    return values


def group_without_the_stores_host(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    rank.join(open_store(rank, 0), "gloo")
    if rank.backend == "hp":
        del os.environ["GLOO_SOCKET_IFNAME"]
    group = dist.new_group([1, 2], backend=rank.backend)
    values = add_up(rank, group) if rank.number else "no member"
    dist.barrier()
    return values


def store_on_a_third_host(rank):
    store = open_store(rank, 2)
    if rank.number == 2:
        rank.await_file(0)
        rank.await_file(1)
        return "no member"
    rank._replace(size=2).join(store)
    return add_up(rank)


def store_on_rank_1s_loopback(rank):
    rank.join(open_store(rank, 1, "127.0.0.1"))
    return add_up(rank)


def store_on_rank_0s_loopback(rank):
    rank.join(open_store(rank, 0, "127.0.1.1"))  # which a host's own name stands for on Debian
    return add_up(rank)


def store_in_a_file(rank):
    move_to_host(rank)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    rank.join()
    return add_up(rank)


def interface_by_ipv6_address(rank):
    os.environ["HP_INTERFACE"] = f"fd00::{rank.number + 1}"
    rank.join(open_store(rank, 0))
    return add_up(rank)


def unreachable_interface(rank):
    os.environ["HP_INTERFACE"] = "lo"
    store = open_store(rank, 0)
    try:
        rank.join(store)
    finally:
        rank.path(f"tried{rank.number}").touch()
        for number in range(rank.size):
            rank.await_file(f"tried{number}")


def crosses_in_the_clear(words):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)) as tap:
        dist.broadcast(torch.tensor(list(10 * words), dtype=torch.uint8), 0)
        dist.barrier()
        with contextlib.suppress(BlockingIOError):
            while words not in tap.recv(1 << 16, socket.MSG_DONTWAIT):
                pass
            return True
    return False


def find_secrets(store):
    places = {f"the store's {key}": store.get(key) for key in store.list_keys()}
    files = [path for path in FOLDER.rglob("*") if path.is_file()]
    for child in Path("/proc/thread-self/children").read_text().split():
        files += [Path("/proc", child, "cmdline"), Path("/proc", child, "environ")]
    for path in files:
        places[str(path)] = path.read_bytes()
    return [place for place, content in places.items() if b"hpd1-secret" in content]


def what_strangers_can_see(rank):
    os.environ["HP_INTERFACE"] = "eth0"
    rank.join(store := open_store(rank, 0))
    is_clear = crosses_in_the_clear(b"the weights")
    listeners = subprocess.check_output(["ss", "-Hltn", "sport", "gt", ":8000"], text=True)
    seen = {
        "listens_on": sorted(
            {line.split()[3].rpartition(":")[0] for line in listeners.splitlines()}
        ),
        "is_clear": is_clear,
        "secrets": find_secrets(store),
    }
    dist.barrier()
    return seen


for name in sys.argv[3:]:
    for backend in BACKENDS:
        finish(start(globals()[name], backend, 3))
