"""Ordinary PyTorch programs, which know nothing of hpd but the backend's name.

    torchrun --nproc-per-node N torch_programs.py FOLDER

It runs each on Gloo and then on ours, and compares what they give.
"""

import sys
import warnings
from pathlib import Path

import hpclient.torch  # noqa: F401
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def make_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(10, 36), nn.Tanh(), nn.Linear(36, 7))


def train(model, optimizer=None, data_seed=None, make_input=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.Generator().manual_seed(dist.get_rank() if data_seed is None else data_seed)
    for _ in range(4):
        batch = make_input(data) if make_input else torch.randn(5, 10, generator=data)
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return {
        name: getattr(each, "full_tensor", each.clone)()
        for name, each in model.state_dict().items()
    }


def ddp():
    model = make_model(seed=dist.get_rank())
    model.insert(1, nn.BatchNorm1d(36))
    model.register_parameter("unused", nn.Parameter(torch.ones(3)))
    return train(DistributedDataParallel(model, bucket_cap_mb=1e-4, find_unused_parameters=True))


def ddp_with_a_hook_and_a_sharded_optimizer():
    model = DistributedDataParallel(make_model(), gradient_as_bucket_view=True)
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1))


def ddp_with_sparse_gradients():
    torch.manual_seed(0)
    model = DistributedDataParallel(
        nn.Sequential(nn.EmbeddingBag(50, 10, sparse=True), make_model())
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    return train(
        model,
        optimizer,
        make_input=lambda data: torch.randint(50, (2 + dist.get_rank(), 3), generator=data),
    )


def ddp_with_uneven_inputs():
    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with model.join():
        for step in range(1 + dist.get_rank()):
            model(torch.full((2, 10), step + 1.0)).square().mean().backward()
            optimizer.step()
    return model.state_dict()


def shard_fully(model, mesh=None):
    mesh = mesh or init_device_mesh("cpu", (dist.get_world_size(),))
    for part in [model[0], model[2], model]:
        fully_shard(part, mesh=mesh)
    return model


def fsdp2():
    return train(shard_fully(make_model()))


def split_in_tensors(model, mesh):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def tensor_parallel():
    return train(
        split_in_tensors(make_model(), init_device_mesh("cpu", (dist.get_world_size(),))),
        data_seed=0,
    )


def fsdp2_over_tensor_parallel():
    shape = {2: (1, 2), 3: (3, 1), 4: (2, 2)}[dist.get_world_size()]
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
    model = shard_fully(split_in_tensors(make_model(), mesh["tp"]), mesh["dp"])
    return train(model, data_seed=mesh["dp"].get_local_rank())


def redistribution():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(dist.get_rank())
    rows = distribute_tensor(torch.randn(7, 5), mesh, [Shard(0)])
    columns = rows.redistribute(mesh, [Shard(1)])
    product = DTensor.from_local(columns.to_local() @ columns.to_local().t(), mesh, [Partial()])
    summed = product.redistribute(mesh, [Replicate()], async_op=True).to_local()
    dist.all_reduce(summed)
    return [columns.to_local(), product.redistribute(mesh, [Shard(0)]).to_local() + 0, summed + 0]


def checkpoint():
    folder = Path(sys.argv[1]) / dist.get_backend()
    model = shard_fully(make_model())
    optimizer = torch.optim.Adam(model.parameters())
    saved = train(model, optimizer)
    state = dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))
    dcp.save(state, checkpoint_id=folder / "first")
    saving = dcp.async_save(state, checkpoint_id=folder / "second", process_group=dist.new_group())
    went_on = train(model, optimizer)
    saving.result()

    resumed = []
    for name in ["first", "second"]:
        model = shard_fully(make_model(seed=1))
        optimizer = torch.optim.Adam(model.parameters())
        state = dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))
        dcp.load(state, checkpoint_id=folder / name)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        resumed.append(train(model, optimizer))
    torch.testing.assert_close(resumed, [went_on, went_on], rtol=0, atol=0)
    return [saved, went_on]


def objects():
    rank, size = dist.get_rank(), dist.get_world_size()
    own = {"rank": rank, "values": list(range(100 * rank))}
    everyones, gathered, broadcast, scattered, received = (
        [None] * size,
        [None] * size,
        [own, rank],
        [None],
        [None],
    )
    dist.all_gather_object(everyones, own)
    dist.gather_object(own, gathered if rank == 1 else None, dst=1)
    dist.broadcast_object_list(broadcast, src=size - 1)
    dist.scatter_object_list(scattered, everyones[::-1], src=0)
    if rank == 0:
        dist.recv_object_list(received, src=1)
    elif rank == 1:
        dist.send_object_list([own], dst=0)
    return [everyones, gathered, broadcast, scattered, received]


def forked_data_loader():
    data = torch.utils.data.TensorDataset(torch.arange(120.0).view(12, 10) / 100)
    sampler = torch.utils.data.DistributedSampler(data)
    loader = torch.utils.data.DataLoader(
        data, 2, sampler=sampler, num_workers=1, multiprocessing_context="fork"
    )
    batches = (batch for _ in range(2) for [batch] in loader)
    return train(DistributedDataParallel(make_model()), make_input=lambda _: next(batches))


PROGRAMS = [
    ddp,
    ddp_with_a_hook_and_a_sharded_optimizer,
    ddp_with_sparse_gradients,
    ddp_with_uneven_inputs,
    fsdp2,
    tensor_parallel,
    fsdp2_over_tensor_parallel,
    redistribution,
    checkpoint,
    objects,
    forked_data_loader,
]


def run_all(backend):
    dist.init_process_group(backend)
    results = {program.__name__: program() for program in PROGRAMS}
    dist.barrier()
    dist.destroy_process_group()
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expected = run_all("gloo")
    torch.testing.assert_close(run_all("hp"), expected, rtol=1e-5, atol=1e-6)
    print(f"{len(expected)} programs agree")
