"""hpd's collectives on NumPy arrays, with its meshes and its layout registry.

    with hpclient.Job() as job:
        job.world.all_reduce(values)

For PyTorch, import hpclient.torch.
"""

from ._errors import Error, JobError
from ._group import Group, Op
from ._job import Job
from ._mesh import Mesh
from ._registry import Layout, Partial, Placement, Registry, Replicate, Shard
from ._work import Work

__all__ = [
    "Error",
    "Group",
    "Job",
    "JobError",
    "Layout",
    "Mesh",
    "Op",
    "Partial",
    "Placement",
    "Registry",
    "Replicate",
    "Shard",
    "Work",
]
