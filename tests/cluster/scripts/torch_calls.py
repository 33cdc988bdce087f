"""Each call of the backend, against Gloo's where Gloo has it and otherwise against arithmetic."""

import itertools
import threading
import time
from datetime import timedelta

import hpclient.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.utils._python_dispatch import TorchDispatchMode

dist.init_process_group("hp")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
RANKS = range(SIZE)
GLOO = dist.new_group(backend="gloo")
LAST = SIZE - 1

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def values(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that every order of summing gives the same."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def strided(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def refuses(kind, text, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        said = str(error)
    else:
        said = "nothing was raised"
    assert text in said, said


def check_reductions():
    ordinary = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    bitwise = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    cases = [
        *itertools.product(FLOATS + INTEGERS, ordinary),
        *itertools.product([*INTEGERS, torch.bool], bitwise),
    ]
    for dtype, op in [*cases, (torch.complex128, ReduceOp.SUM), (torch.bool, ReduceOp.MAX)]:
        ours, theirs = values(RANK, 9, 7, dtype=dtype), values(RANK, 9, 7, dtype=dtype)
        dist.all_reduce(ours, op)
        dist.all_reduce(theirs, op, GLOO)
        same(ours, theirs)
    pairs = torch.ones(2, dtype=torch.complex128)
    refuses(ValueError, "only to a sum", dist.reduce, pairs, 0, ReduceOp.PRODUCT)
    mean = torch.tensor(float(SIZE * RANK))
    dist.all_reduce(mean, ReduceOp.AVG)
    same(mean, torch.tensor(float(sum(RANKS))))


def exercise(shape, dtype, arrange, async_op):
    def of(rank):
        return arrange(values(rank, *shape, dtype=dtype))

    def blank(count=None):
        return [blank() for _ in RANKS] if count else arrange(torch.ones(shape, dtype=dtype))

    def call(collective, *arguments, **options):
        work = collective(*arguments, **options, async_op=async_op)
        assert work.wait() if async_op else work is None

    total = sum(values(rank, *shape, dtype=dtype) for rank in RANKS)
    call(dist.all_reduce, result := of(RANK))
    same(result, total)
    call(dist.reduce, result := of(RANK), dst=LAST)
    same(result, total if RANK == LAST else of(RANK))
    call(dist.broadcast, result := of(RANK), src=LAST)
    same(result, of(LAST))
    call(dist.all_gather, results := blank(SIZE), of(RANK))
    same(results, [of(rank) for rank in RANKS])
    call(dist.gather, of(RANK), results := blank(SIZE) if RANK == 0 else None, dst=0)
    same(results, [of(rank) for rank in RANKS] if RANK == 0 else None)
    call(
        dist.scatter,
        result := blank(),
        [of(rank + 5) for rank in RANKS] if RANK == LAST else None,
        src=LAST,
    )
    same(result, of(RANK + 5))
    parts = [of(10 * RANK + rank) for rank in RANKS]
    received = [of(10 * rank + RANK) for rank in RANKS]
    call(dist.reduce_scatter, result := blank(), parts)
    same(result, sum(received))
    call(dist.all_to_all, results := blank(SIZE), parts)
    same(results, received)
    call(dist.all_gather_into_tensor, result := arrange(torch.stack(blank(SIZE))), of(RANK))
    same(result, torch.stack([of(rank) for rank in RANKS]))
    call(dist.reduce_scatter_tensor, result := blank(), arrange(torch.stack(parts)))
    same(result, sum(received))
    call(
        dist.all_to_all_single,
        result := arrange(torch.stack(blank(SIZE))),
        arrange(torch.stack(parts)),
    )
    same(result, torch.stack(received))


def check_every_collective():
    for shape, dtype in [
        ((), torch.int64),
        ((0, 2), torch.float32),
        ((3, 5), torch.int16),
        ((300, 701), torch.float32),
    ]:
        for arrange, async_op in itertools.product([torch.clone, strided], [False, True]):
            exercise(shape, dtype, arrange, async_op)


def check_uneven_parts():
    def part(sender, receiver):
        return values(10 * sender + receiver, 30000 * ((sender + receiver) % 3), 2)

    sent, expected = [part(RANK, rank) for rank in RANKS], [part(rank, RANK) for rank in RANKS]
    result = torch.zeros_like(torch.cat(expected))
    dist.all_to_all_single(
        result, torch.cat(sent), [len(each) for each in expected], [len(each) for each in sent]
    )
    same(result, torch.cat(expected))
    dist.all_to_all(results := [torch.zeros_like(each) for each in expected], sent)
    same(results, expected)
    dist.all_gather(results := [torch.zeros_like(part(rank, 0)) for rank in RANKS], part(RANK, 0))
    same(results, [part(rank, 0) for rank in RANKS])
    dist.reduce_scatter(
        result := torch.zeros_like(part(0, RANK)), [part(0, rank) for rank in RANKS]
    )
    same(result, SIZE * part(0, RANK))


def check_coalesced_and_sparse():
    results = {}
    for group in [GLOO, dist.group.WORLD]:
        summed = [values(RANK, 3), values(RANK, 2, 2)]
        gathered = [[torch.zeros(3), torch.zeros(2, 2)] for _ in RANKS]
        group.allgather_coalesced(gathered, summed).wait()
        group.allreduce_coalesced(summed).wait()
        sparse = (values(RANK, 6, 4, 2) * RANK).to_sparse(2)
        dist.all_reduce(sparse, group=group)
        results[group] = [summed, gathered, sparse.to_dense()]
    same(results[dist.group.WORLD], results[GLOO])


def check_sub_groups():
    groups = [(ranks, dist.new_group(ranks)) for ranks in [[0, LAST], [0, LAST], [1]]]
    works = []
    for ranks, group in groups[:: 1 if RANK else -1]:  # in another order on rank 0
        if RANK in ranks:
            works.append(
                (
                    ranks,
                    result := torch.tensor(RANK + 1),
                    dist.all_reduce(result, group=group, async_op=True),
                )
            )
    for ranks, result, work in works:
        work.wait()
        assert result == sum(ranks) + len(ranks)
    for _, group in groups:
        dist.destroy_process_group(group)


def check_sends():
    ring = [
        dist.P2POp(dist.isend, strided(values(RANK, 100000)), (RANK + 1) % SIZE),
        dist.P2POp(dist.irecv, result := strided(torch.zeros(100000)), (RANK - 1) % SIZE),
    ]
    assert all(work.wait() for work in dist.batch_isend_irecv(ring))
    same(result, values((RANK - 1) % SIZE, 100000))
    result = torch.zeros(())
    if RANK > 0:
        sends = [dist.isend(torch.tensor(RANK + tag / 10), 0, tag=tag) for tag in [5, 0, 2]]
        assert all(work.wait() for work in sends)
        return
    for tag in [2, 0, 5]:
        senders = [(dist.recv(result, tag=tag), result.item()) for _ in range(1, SIZE)]
        assert sorted(senders) == [
            (rank, torch.tensor(rank + tag / 10).item()) for rank in range(1, SIZE)
        ]


def check_that_a_send_goes_to_the_earliest_receive():
    results = torch.zeros(4, 2)
    sources = [None, LAST, None, None] if RANK == 0 else []
    works = [dist.irecv(row, source) for row, source in zip(results, sources, strict=False)]
    dist.barrier()
    for number in range(4 if RANK == LAST else 0):
        dist.send(torch.full((2,), float(number)), 0)
    dist.barrier()  # so they have been received although nobody has waited
    assert all(work.wait() for work in works[::-1])
    assert RANK > 0 or results[:, 0].tolist() == [0, 1, 2, 3]


def check_that_a_barrier_covers_earlier_calls():
    for _ in range(20):
        tensors = [torch.ones(300, 300).t(), torch.ones(90000, dtype=torch.int8)]
        sparse = torch.eye(30).to_sparse()
        for tensor in [*tensors, sparse]:
            dist.all_reduce(tensor, async_op=True)
        dist.barrier()
        assert [sparse.values()[-1], tensors[0][-1, -1], tensors[1][-1]] == [SIZE] * 3


def check_short_forms_and_that_autograd_sees_no_copy():
    group, weight = dist.group.WORLD, strided(torch.full((2,), float(RANK)))
    group.broadcast(weight, root=LAST).wait()
    assert (weight.tolist(), weight._version) == ([LAST] * 2, 0)
    group.allreduce(largest := torch.tensor(RANK), op=ReduceOp.MAX).wait()
    group.allgather(parts := [torch.tensor(0) for _ in RANKS], torch.tensor(RANK)).wait()
    assert (largest, parts) == (LAST, list(RANKS))


def check_that_calls_are_asynchronous():
    """The others begin only once rank 0 has seen its calls open."""
    dense, sparse, forgotten = torch.ones(3), torch.eye(2).to_sparse(), strided(torch.ones(3))
    if RANK > 0:
        dist.barrier(GLOO)
    works = [dist.all_reduce(each, async_op=True) for each in [dense, sparse]]
    dist.all_reduce(forgotten, async_op=True)
    again = (
        works[0]
        .get_future()
        .then(lambda done: dist.all_reduce(done.value()[0], async_op=True).get_future().wait())
    )
    if RANK == 0:
        assert not any([*(work.is_completed() for work in works), again.done()])
        for work in works:
            refuses(
                dist.DistBackendError,
                "has not ended in 0.01 s",
                work.wait,
                timedelta(milliseconds=10),
            )
        dist.barrier(GLOO)
    same(again.wait(), [torch.full((3,), float(SIZE**2))])
    same(works[1].get_future().wait()[0].to_dense(), SIZE * torch.eye(2))
    while forgotten[2] != SIZE:
        time.sleep(0.001)


def check_that_a_blocked_thread_holds_up_no_other():
    """Each rank's main thread waits for the others' second thread, for longer than a deadlock
    takes to be found."""
    groups = [dist.new_group(), dist.new_group()]
    first, second = groups if RANK == 0 else groups[::-1]
    late = threading.Timer(0.8, dist.barrier, [second])
    late.start()
    dist.barrier(first)
    late.join()


def check_that_contiguous_tensors_are_not_copied():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            seen.append(op)
            return op(*arguments, **options or {})

    seen = []
    one, whole, awkward = torch.ones(4), torch.ones(4 * SIZE), strided(torch.ones(4))
    several, more = ([torch.ones(4) for _ in RANKS] for _ in range(2))
    with Watch():
        dist.all_reduce(one)
        dist.all_gather(several, one)
        dist.all_gather_into_tensor(whole, one)
        dist.reduce_scatter(one, several)
        dist.all_to_all(more, several)
        assert seen == []
        dist.all_reduce(awkward)
    assert torch.ops.aten.copy_.default in seen


def check_that_bad_arguments_harm_nothing():
    one = torch.ones(4)
    refuses(ValueError, "float32 has no op", dist.all_reduce, one, ReduceOp.BAND)
    refuses(ValueError, "(shape [2, 4], strides [0, 1])", dist.all_reduce, one.expand(2, 4))
    refuses(
        ValueError, f"is not {SIZE} parts of [4]", dist.all_gather_into_tensor, torch.ones(5), one
    )
    refuses(
        ValueError,
        "torch.float32 and torch.int64",
        dist.all_gather_into_tensor,
        torch.ones(4 * SIZE).long(),
        one,
    )
    refuses(
        ValueError,
        f"{SIZE + 1} parts for a group of {SIZE}",
        dist.all_gather,
        [one] * (SIZE + 1),
        one,
    )
    refuses(
        ValueError,
        "cannot be split",
        dist.all_to_all_single,
        one,
        torch.ones(4),
        [9] * SIZE,
        [9] * SIZE,
    )
    refuses(ValueError, "on meta", dist.all_reduce, one.to("meta"))
    refuses(ValueError, "cannot reduce", dist.all_reduce, one.to(torch.float8_e4m3fn))
    dist.all_gather_into_tensor(whole := torch.zeros(2 * SIZE, 4), one.expand(2, 4))
    same(whole, torch.ones(2 * SIZE, 4))
    dist.all_reduce(one)
    same(one, torch.full((4,), float(SIZE)))


checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
for check in checks:
    check()
print(f"{len(checks)} checks pass by {hpclient.torch.current_job().world.route}")
dist.destroy_process_group()
