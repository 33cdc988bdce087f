"""Makes the process groups that torch.distributed asks for."""

import contextlib
import os
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .._errors import Error
from .._job import Job
from ._dynamo import untraced
from ._group_base import NAME
from ._process_group import ProcessGroupHP
from ._rendezvous import join_through_store

__all__ = ["NAME", "create_group", "current_job"]


def _default_job() -> Job | None:
    world = dist.group.WORLD
    return world.job if isinstance(world, ProcessGroupHP) else None


@untraced
def current_job() -> Job:
    """The job behind the default group, with its meshes and its registry."""
    job = _default_job()
    if not job:
        raise Error(f'this needs dist.init_process_group("{NAME}") first')
    return job


def _chosen_seconds(timeout: timedelta) -> float:
    """HP_TIMEOUT counts only in place of PyTorch's default."""
    setting = os.environ.get("HP_TIMEOUT")
    if not setting or timeout != dist.constants.default_pg_timeout:
        return timeout.total_seconds()
    with contextlib.suppress(ValueError):
        if float(setting) > 0:
            return float(setting)
    raise ValueError(f'HP_TIMEOUT must be a positive number of seconds, not "{setting}"')


@untraced
def create_group(asked: Any, _options: Any) -> ProcessGroupHP:
    """Under a default group of another backend, each of ours is a job of its own."""
    seconds = _chosen_seconds(asked.timeout)
    shared = _default_job()
    if shared:
        return ProcessGroupHP(
            shared, asked.global_ranks_in_group, asked.group_id, seconds, owns_job=False
        )
    suffix = f"-{asked.group_id}" if asked.global_ranks_in_group else ""
    job = join_through_store(asked.store, asked.group_rank, asked.group_size, seconds, suffix)
    return ProcessGroupHP(job, range(job.size), asked.group_id, seconds, owns_job=True)
