"""Agrees on a job and a daemon through PyTorch's store.

A store outlasts a restart of the workers, with all that the earlier ones have left in it. So every
message but the first goes under a key that its reader has just made up.
"""

import json
import os
import secrets
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from .._errors import Error, JobError
from .._job import Job
from ._private_daemon import start_private_daemon

_POLL_SECONDS = 0.005


def _describe_place() -> str:
    """Equal for processes that share a loopback interface."""
    return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/net")


def _call_the_roll(store: dist.Store, size: int, timeout: float) -> str:
    """Returns the key under which all now wait for the invitation."""
    meeting = secrets.token_hex(16)
    deadline = time.monotonic() + timeout
    absent = list(range(1, size))
    while absent := [rank for rank in absent if not store.check([f"{meeting}/{rank}"])]:
        for rank in absent:
            if store.check([f"hello/{rank}"]):
                store.set(store.get(f"hello/{rank}").decode(), meeting)
        if time.monotonic() > deadline:
            raise JobError(
                f"ranks {absent[:20]} have not come to init_process_group in {timeout:g} s"
            )
        time.sleep(_POLL_SECONDS)
    return meeting


def _answer_the_roll(store: dist.Store, rank: int, timeout: float) -> str:
    mailbox = secrets.token_hex(16)
    store.set(f"hello/{rank}", mailbox)
    try:
        store.wait([mailbox], timedelta(seconds=timeout))
    except RuntimeError as cause:
        raise JobError(f"rank 0 has not come to init_process_group in {timeout:g} s") from cause
    meeting: str = store.get(mailbox).decode()
    store.set(f"{meeting}/{rank}", _describe_place())
    return meeting


def _host_of_rank_0(store: dist.Store) -> str | None:
    """As this rank has reached it, if it has."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else None


def _make_invitation(store: dist.Store, meeting: str, size: int, suffix: str) -> dict[str, str]:
    script = "".join(filter(str.isprintable, Path(sys.argv[0]).stem))[:48] or "python"
    invitation = {"name": (os.environ.get("HP_JOB") or f"{script}-{os.getpid()}") + suffix}
    if os.environ.get("HP_DAEMON"):
        return invitation
    host = _host_of_rank_0(store)
    everywhere = "[::]" if host and ":" in host else "*"
    places = {store.get(f"{meeting}/{rank}").decode() for rank in range(1, size)}
    interface = "127.0.0.1" if places <= {_describe_place()} else everywhere
    try:
        daemon = start_private_daemon(interface)
    except (Error, OSError) as cause:
        return {"error": f"rank 0 cannot start a private hpd: {cause}"}
    return (
        invitation
        | daemon._asdict()
        | {"interface": interface, "host": socket.getfqdn() if not host else ""}
    )


def _private_endpoint(store: dist.Store, invitation: dict[str, str], rank: int) -> str:
    is_local = rank == 0 or invitation["interface"] == "127.0.0.1"
    host = "127.0.0.1" if is_local else _host_of_rank_0(store) or invitation["host"]
    return f"tcp://{f'[{host}]' if ':' in host else host}:{invitation['port']}"


def join_through_store(store: dist.Store, rank: int, size: int, timeout: float, suffix: str) -> Job:
    """`suffix` ends the job's name."""
    if rank == 0:
        meeting = _call_the_roll(store, size, timeout)
        store.set(meeting, json.dumps(_make_invitation(store, meeting, size, suffix)))
    else:
        meeting = _answer_the_roll(store, rank, timeout)
    invitation = json.loads(store.get(meeting))
    if "error" in invitation:
        raise JobError(invitation["error"])
    is_private = "port" in invitation
    if not is_private and not os.environ.get("HP_DAEMON"):
        raise JobError(f"HP_DAEMON is set for rank 0, but not for rank {rank}")
    return Job(
        daemon=_private_endpoint(store, invitation, rank) if is_private else None,
        name=invitation["name"],
        rank=rank,
        world_size=size,
        timeout=timeout,
        key=invitation.get("key"),
        server_key=invitation.get("server_key"),
    )
