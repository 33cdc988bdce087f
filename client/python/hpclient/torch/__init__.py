"""Importing this gives torch.distributed the backend "hp".

import hpclient.torch
dist.init_process_group("hp")
"""

import torch.distributed as dist

from ._backend import NAME, create_group, current_job
from ._layouts import publish_layouts
from ._process_group import ProcessGroupHP
from ._work import adapt_reducer

__all__ = ["ProcessGroupHP", "current_job", "publish_layouts"]

dist.Backend.register_backend(NAME, create_group, extended_api=True, devices=["cpu"])
adapt_reducer()
