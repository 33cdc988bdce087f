"""Agrees on a job and a daemon through PyTorch's store.

A store outlasts a restart of the workers, with all that the earlier ones have left in it. So every
message but the first goes under a key that its reader has just made up. Anyone who can reach a
store can read it, so no message holds a secret.
"""

import json
import os
import secrets
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from .._errors import Error, JobError
from .._job import Job
from ._addresses import Host, choose_address, describe_host
from ._private_daemon import make_key, start_private_daemon

Message = dict[str, Any]

_POLL_SECONDS = 0.005


def _announce_rendezvous(store: dist.Store, size: int, timeout: float) -> Message:
    """Rank 0's part. Returns the announcement once every other rank has answered it. They then
    wait under its `key` for the details of the job."""
    key = secrets.token_hex(16)
    announcement = {"key": key, "is_private": not os.environ.get("HP_DAEMON")}
    deadline = time.monotonic() + timeout
    absent = list(range(1, size))
    while absent := [rank for rank in absent if not store.check([f"{key}/{rank}"])]:
        for rank in absent:
            if store.check([f"hello/{rank}"]):
                store.set(store.get(f"hello/{rank}").decode(), json.dumps(announcement))
        if time.monotonic() > deadline:
            raise JobError(
                f"ranks {absent[:20]} have not come to init_process_group in {timeout:g} s"
            )
        time.sleep(_POLL_SECONDS)
    return announcement


def _await_rendezvous(store: dist.Store, rank: int, timeout: float) -> Message:
    reply_key = secrets.token_hex(16)
    store.set(f"hello/{rank}", reply_key)
    try:
        store.wait([reply_key], timedelta(seconds=timeout))
    except RuntimeError as cause:
        raise JobError(f"rank 0 has not come to init_process_group in {timeout:g} s") from cause
    announcement: Message = json.loads(store.get(reply_key))
    return announcement


def _host_of(store: dist.Store) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else None


def _make_answer(store: dist.Store, rank: int, is_private: bool) -> tuple[Message, str | None]:
    """What rank 0 has to know of this rank, and the secret key that stays with this rank."""
    if not is_private:
        lack = f"HP_DAEMON is set for rank 0, but not for rank {rank}"
        return {} if os.environ.get("HP_DAEMON") else {"error": lack}, None
    try:
        key = make_key()
    except (Error, OSError) as cause:
        return {"error": f"rank {rank} cannot make a key for a private hpd: {cause}"}, None
    return {"host": describe_host(_host_of(store)), "key": key.public}, key.secret


def _make_join_details(answers: Sequence[Message], is_private: bool, suffix: str) -> Message:
    """What every rank needs to join; or any rank's error, so that no rank is left waiting."""
    if refusal := next((answer for answer in answers if "error" in answer), None):
        return refusal
    script = "".join(filter(str.isprintable, Path(sys.argv[0]).stem))[:48] or "python"
    details = {"name": (os.environ.get("HP_JOB") or f"{script}-{os.getpid()}") + suffix}
    if not is_private:
        return details
    hosts = [Host(*answer["host"]) for answer in answers]
    try:
        address = choose_address(hosts[0], hosts)
        daemon = start_private_daemon(address, [answer["key"] for answer in answers])
    except (Error, OSError) as cause:
        return {"error": f"rank 0 cannot start a private hpd: {cause}"}
    return details | daemon._asdict()


def join_through_store(store: dist.Store, rank: int, size: int, timeout: float, suffix: str) -> Job:
    """`suffix` ends the job's name."""
    announcement = (
        _await_rendezvous(store, rank, timeout)
        if rank
        else _announce_rendezvous(store, size, timeout)
    )
    prefix, is_private = announcement["key"], announcement["is_private"]
    answer, secret_key = _make_answer(store, rank, is_private)
    store.set(f"{prefix}/{rank}", json.dumps(answer))
    if rank == 0:
        answers = [json.loads(store.get(f"{prefix}/{each}")) for each in range(size)]
        store.set(prefix, json.dumps(_make_join_details(answers, is_private, suffix)))
    details = json.loads(store.get(prefix))
    if "error" in details:
        raise JobError(details["error"])
    return Job(
        daemon=details.get("endpoint"),
        name=details["name"],
        rank=rank,
        world_size=size,
        timeout=timeout,
        key=secret_key,
        server_key=details.get("server_key"),
    )
