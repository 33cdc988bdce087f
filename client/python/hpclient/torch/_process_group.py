"""PyTorch's collectives, each as one of the library's. The names and arguments are PyTorch's."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._helpers import Pool
from .._library import OPS
from ._buffers import Buffers, op_code
from ._dynamo import with_untraced_methods
from ._group_base import join_works, only, run_in_background
from ._point_to_point import PointToPoint
from ._sparse import begin_sparse_all_reduce
from ._work import Work

Tensors = Sequence[Tensor]


def _op_in(opts: Any) -> int:
    """PyTorch's own groups also take an op in place of the options."""
    return OPS["sum"] if opts is None else op_code(getattr(opts, "reduceOp", opts))


def _root_in(opts: Any) -> int:
    return 0 if opts is None else int(getattr(opts, "rootRank", opts))


@with_untraced_methods
class ProcessGroupHP(PointToPoint):
    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None, *, op: Any = None) -> Work:
        tensor, code = only(tensors), _op_in(opts if op is None else op)
        if tensor.is_sparse:
            return self._all_reduce_sparse(tensor, code)
        buffers = Buffers(tensor.dtype, code)
        place = buffers.address(tensor)
        arguments = (place, place, buffers.count(tensor), buffers.code, code)
        return self._start(self._library.hp_comm_all_reduce, arguments, buffers, (tensor,), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return join_works([self.allreduce(tensor, opts) for tensor in tensors])

    def reduce(self, tensors: Tensors | Tensor, opts: Any) -> Work:
        tensor, root = only(tensors), _root_in(opts)
        op = _op_in(None if isinstance(opts, int) else opts)
        buffers = Buffers(tensor.dtype, op)
        place = buffers.address(tensor, is_written=root == self._main.member)
        arguments = (place, place, buffers.count(tensor), buffers.code, op, root)
        return self._start(self._library.hp_comm_reduce, arguments, buffers, (tensor,), opts)

    def broadcast(
        self, tensors: Tensors | Tensor, opts: Any = None, *, root: int | None = None
    ) -> Work:
        tensor, root = only(tensors), _root_in(opts if root is None else root)
        buffers = Buffers(tensor.dtype)
        is_root = root == self._main.member
        place = buffers.address(tensor, is_read=is_root, is_written=not is_root)
        arguments = (place, buffers.count(tensor), buffers.code, root)
        return self._start(self._library.hp_comm_broadcast, arguments, buffers, (tensor,), opts)

    def barrier(self, opts: Any = None) -> Work:
        work = self._start(self._library.hp_comm_barrier, (), None, (), opts)
        return Work([*work.calls, *self._lagging], ())

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        """Any of our barriers names all the ranks that have not come."""
        opts = dist.BarrierOptions()
        opts.timeout = timeout
        self.barrier(opts).wait()

    # Where the parts are a list of tensors.

    def allgather(
        self, output_tensors: Sequence[Tensors], input_tensors: Tensors, opts: Any = None
    ) -> Work:
        outputs = output_tensors if isinstance(input_tensors, Tensor) else only(output_tensors)
        return self._collect(
            self._library.hp_comm_all_gather, only(input_tensors), outputs, (), opts
        )

    def allgather_coalesced(
        self, output_lists: Sequence[Tensors], input_list: Tensors, opts: Any = None
    ) -> Work:
        columns = zip(input_list, *output_lists, strict=True)
        return join_works([self.allgather([outputs], [own], opts) for own, *outputs in columns])

    def gather(self, output_tensors: Sequence[Tensors], input_tensors: Tensors, opts: Any) -> Work:
        root = _root_in(opts)
        outputs = only(output_tensors) if root == self._main.member else None
        return self._collect(
            self._library.hp_comm_gather, only(input_tensors), outputs, (root,), opts
        )

    def scatter(self, output_tensors: Tensors, input_tensors: Sequence[Tensors], opts: Any) -> Work:
        root = _root_in(opts)
        inputs = only(input_tensors) if root == self._main.member else None
        output = only(output_tensors)
        buffers = Buffers(output.dtype)
        return self._scatter_with(
            self._library.hp_comm_scatter, buffers, inputs, output, root, opts
        )

    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: Sequence[Tensors], opts: Any = None
    ) -> Work:
        output = only(output_tensors)
        buffers = Buffers(output.dtype, _op_in(opts))
        return self._scatter_with(
            self._library.hp_comm_reduce_scatter,
            buffers,
            only(input_tensors),
            output,
            _op_in(opts),
            opts,
        )

    def alltoall(self, output_tensors: Tensors, input_tensors: Tensors, opts: Any = None) -> Work:
        buffers = Buffers(input_tensors[0].dtype)
        return self._start(
            self._library.hp_comm_all_to_all,
            (0, 0, 0, buffers.code),
            buffers,
            output_tensors,
            opts,
            counts=buffers.counts(input_tensors),
            receive_counts=buffers.counts(output_tensors),
            input_parts=buffers.inputs(input_tensors),
            output_parts=buffers.outputs(output_tensors),
        )

    # Where they are one tensor.

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        self._check_whole(output, input)
        buffers = Buffers(input.dtype)
        arguments = (
            *buffers.inputs([input]),
            *buffers.outputs([output]),
            buffers.count(input),
            buffers.code,
        )
        return self._start(self._library.hp_comm_all_gather, arguments, buffers, (output,), opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        self._check_whole(input, output)
        buffers = Buffers(input.dtype, _op_in(opts))
        places = (*buffers.inputs([input]), *buffers.outputs([output]))
        arguments = (*places, buffers.count(output), buffers.code, _op_in(opts))
        return self._start(
            self._library.hp_comm_reduce_scatter, arguments, buffers, (output,), opts
        )

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        buffers = Buffers(input.dtype)
        return self._start(
            self._library.hp_comm_all_to_all,
            (*buffers.inputs([input]), *buffers.outputs([output]), 0, buffers.code),
            buffers,
            (output,),
            opts,
            counts=self._split(input, input_split_sizes, buffers.scale),
            receive_counts=self._split(output, output_split_sizes, buffers.scale),
        )

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return join_works(
            [self.all_gather_single(*pair, opts) for pair in zip(outputs, inputs, strict=True)]
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return join_works(
            [self.reduce_scatter_single(*pair, opts) for pair in zip(outputs, inputs, strict=True)]
        )

    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def _check_whole(self, whole: Tensor, part: Tensor) -> None:
        if whole.numel() != self._main.size * part.numel():
            raise ValueError(
                f"{list(whole.shape)} is not {self._main.size} parts of {list(part.shape)}"
            )

    def _split(self, tensor: Tensor, rows: Sequence[int], scale: int) -> list[int]:
        height = tensor.shape[0] if tensor.dim() > 0 else 1
        rows = rows or [height // self._main.size] * self._main.size
        if sum(rows) != height:
            raise ValueError(
                f"the {height} rows of {list(tensor.shape)} cannot be split as {list(rows)}"
            )
        return [count * scale * tensor.shape[1:].numel() for count in rows]

    def _count_parts(self, buffers: Buffers, parts: Tensors, own: Tensor) -> list[int]:
        member = self._main.member
        if member < len(parts) and parts[member].numel() != own.numel():
            raise ValueError(
                f"this rank's tensor is {list(own.shape)}, "
                f"but in the list it is {list(parts[member].shape)}"
            )
        return buffers.counts(parts)

    def _collect(
        self,
        function: Callable[..., int],
        own: Tensor,
        outputs: Tensors | None,
        rest: tuple[int, ...],
        opts: Any,
    ) -> Work:
        buffers = Buffers(own.dtype)
        arguments = (*buffers.inputs([own]), 0, buffers.count(own), buffers.code, *rest)
        if outputs is None:
            return self._start(function, arguments, buffers, (), opts)
        counts = self._count_parts(buffers, outputs, own)
        return self._start(
            function,
            arguments,
            buffers,
            outputs,
            opts,
            counts=counts,
            output_parts=buffers.outputs(outputs),
        )

    def _scatter_with(
        self,
        function: Callable[..., int],
        buffers: Buffers,
        inputs: Tensors | None,
        own: Tensor,
        last: int,
        opts: Any,
    ) -> Work:
        arguments = (0, *buffers.outputs([own]), buffers.count(own), buffers.code, last)
        if inputs is None:
            return self._start(function, arguments, buffers, (own,), opts)
        counts = self._count_parts(buffers, inputs, own)
        return self._start(
            function,
            arguments,
            buffers,
            (own,),
            opts,
            counts=counts,
            input_parts=buffers.inputs(inputs),
        )

    @functools.cached_property
    def _sparse_helper(self) -> Pool:
        """One thread, so that all members make these calls in one order."""
        return Pool(most=1)

    def _all_reduce_sparse(self, tensor: Tensor, op: int) -> Work:
        if op not in (OPS["sum"], OPS["mean"]):
            raise ValueError("sparse tensors can only be summed or averaged")
        channel = self._side_channel("sparse")
        divisor = channel.size if op == OPS["mean"] else 1
        task = begin_sparse_all_reduce(self._main, channel, tensor, divisor)
        return self._note_lagging(run_in_background(self._sparse_helper, task, (tensor,)))
