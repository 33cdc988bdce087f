"""The package on NumPy arrays, as one of four workers. The expected values are NumPy's own."""

import ctypes
import os
import sys

import hpclient
import numpy as np
import pytest
from hpclient import Partial, Replicate, Shard


def values(seed, count=50000, dtype=np.float32):
    return np.random.default_rng(seed).integers(0, 4, count).astype(dtype)


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def check_collectives(group, background):
    me, members, last = group.member, range(group.size), group.size - 1
    options = {"background": background}
    ops = {"sum": np.add, "product": np.multiply, "min": np.minimum, "xor": np.bitwise_xor}
    for op, function in ops.items():
        group.all_reduce(result := values(me, dtype=np.int64), op, **options).wait()
        same(result, function.reduce([values(member, dtype=np.int64) for member in members]))
    group.reduce(result := values(me), last, "max", **options).wait()
    same(
        result, np.max([values(member) for member in members], axis=0) if me == last else values(me)
    )
    group.broadcast(result := values(me), last, **options).wait()
    same(result, values(last))

    for counts in [None, [1000 * member for member in members]]:
        parts = [values(member, counts[member] if counts else 7) for member in members]
        whole = np.concatenate(parts)
        group.all_gather(parts[me], result := np.empty_like(whole), counts=counts, **options).wait()
        same(result, whole)
        group.gather(
            parts[me],
            result := np.empty_like(whole) if me == 0 else None,
            0,
            counts=counts,
            **options,
        ).wait()
        same(result, whole if me == 0 else None)
        group.scatter(
            whole if me == 0 else None,
            result := np.empty_like(parts[me]),
            0,
            counts=counts,
            **options,
        ).wait()
        same(result, parts[me])
        group.reduce_scatter(
            whole, result := np.empty_like(parts[me]), counts=counts, **options
        ).wait()
        same(result, group.size * parts[me])
    group.all_to_all(
        np.arange(group.size) + 10 * me, result := np.zeros(group.size, int), **options
    ).wait()
    same(result, 10 * np.arange(group.size) + me)

    sending = group.send(values(me), (me + 1) % group.size, background=True)
    group.receive(result := values(99), (me - 1) % group.size, **options).wait()
    same(result, values((me - 1) % group.size))
    sending.wait()
    assert sending.is_done()


def check_refusals(group):
    frozen = np.ones(4)
    frozen.flags.writeable = False
    for message, call in [
        ("contiguous", lambda: group.all_reduce(np.ones((4, 4))[:, 0])),
        ("contiguous NumPy arrays", lambda: group.all_reduce([1.0])),
        ("read-only", lambda: group.all_reduce(frozen)),
        (">f4 is not one of", lambda: group.all_reduce(np.ones(4, ">f4"))),
        ("'avg' is not one of the ops", lambda: group.all_reduce(np.ones(4), "avg")),
        (
            "the parts make 16 float64, but the array has 15",
            lambda: group.all_gather(np.ones(4), np.ones(15)),
        ),
        ("but the array has 5", lambda: group.all_to_all(np.ones(5), np.ones(5))),
        ("the output is NULL", lambda: group.gather(np.ones(4), None, group.member)),
        ("there is no member 9", lambda: group.broadcast(np.ones(4), 9)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def check_meshes_and_layouts(job):
    mesh = job.mesh("dp=2,tp=2")
    assert (mesh.axes, mesh.coordinate("tp"), mesh.rank_at(1, 0)) == (
        {"dp": 2, "tp": 2},
        job.rank % 2,
        2,
    )
    assert mesh.select("all=dp*tp").coordinate("all") == job.rank
    mesh.group("dp").all_reduce(total := np.array([job.rank]))
    assert total == [2, 4][job.rank % 2]
    backwards = job.mesh("x=4", name="backwards", ranks=[3, 2, 1, 0])
    assert backwards.coordinate() == 3 - job.rank
    with pytest.raises(ValueError, match="each of the job's 4 ranks once"):
        job.mesh("x=4", name="wrong", ranks=[0, 1, 2, 2])

    if job.rank == 0:
        job.registry.publish(
            "table", (10**9, 6), "float32", mesh, [Replicate(), Shard(1, blocks=3)]
        )
        job.registry.publish("sums", (8,), "int64", mesh, [Partial("max"), Shard(0)])
    job.world.barrier()
    found = job.registry.find("table")
    assert (found.shape, found.dtype, found.placements) == (
        (10**9, 6),
        "float32",
        (Replicate(), Shard(1, 3)),
    )
    assert job.registry.find("sums").placements == (Partial("max"), Shard(0))
    assert job.registry.holders("table", [0, 3], [5, 4]) == [1, 3]
    assert job.registry.find("nothing") is None


def check_fork(job):
    if (child := os.fork()) == 0:
        with pytest.raises(hpclient.Error, match="a forked process cannot use"):
            job.world.barrier()
        sys.exit(0)  # with all that Python does at its exit
    assert os.waitpid(child, 0)[1] == 0
    job.world.barrier()


def check_forgotten_calls(job):
    for _ in range(200):
        job.world.all_reduce(np.ones(1000), background=True)
        job.world.barrier()
    assert len(job._context.open_calls) < 40


def describe_host():
    blas = ctypes.CDLL("libopenblas.so.0")
    return (
        blas.openblas_get_num_threads(),
        np.float32(1e-40) * 2 > 0,
        ctypes.CDLL("libm.so.6").fegetround(),
    )


ctypes.CDLL("libopenblas.so.0").openblas_set_num_threads(3)
ctypes.CDLL("libm.so.6").fesetround(
    0x400 if os.uname().machine == "x86_64" else 0x800000
)  # downward
before = describe_host()
job = hpclient.Job()
for background in [False, True]:
    check_collectives(job.world, background)
if job.rank > 0:
    check_collectives(job.group([3, 1, 2]), False)
check_refusals(job.world)
check_meshes_and_layouts(job)
check_fork(job)
check_forgotten_calls(job)
assert describe_host() == before
assert before[:2] == (3, True)
assert before[2] != 0
assert "torch" not in sys.modules
print("every check passes by", job.world.route)
