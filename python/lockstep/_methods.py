"""The methods that torch calls on a ProcessGroup or a Backend, in terms of the library's calls."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceCoalescedOptions,
    AllreduceOptions,
    AllToAllOptions,
    BarrierOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
)

from lockstep._call import Call
from lockstep._dynamo import hide_methods
from lockstep._group import Group
from lockstep._library import ANY_SOURCE, Counter, Kind, lib
from lockstep._sparse import plan_sparse_all_reduce
from lockstep._work import JointWork, Work

_Options = TypeVar("_Options")
Tensors = Tensor | Sequence[Tensor] | Sequence[Sequence[Tensor]]


def _options(cls: type[_Options], rest: tuple[Any, ...], named: dict[str, Any]) -> _Options:
    """Takes an options object, or the root, op and timeout of torch's shorter overloads."""
    if rest and type(rest[0]) is cls:
        return rest[0]
    options: Any = named.pop("opts", None) or cls()
    for value in (*rest, *named.values()):
        if isinstance(value, timedelta):
            options.timeout = value
        elif isinstance(value, int):
            options.rootRank = value
        elif value is not None:
            options.reduceOp = value
    return options  # type: ignore[no-any-return]


def _listed(tensors: Any) -> list[Tensor]:
    """torch passes a tensor, a list of them, or a list of such lists."""
    if not isinstance(tensors, list):
        return [tensors] if isinstance(tensors, Tensor) else _listed(list(tensors))
    if tensors and not isinstance(tensors[0], Tensor):
        return [tensor for inner in tensors for tensor in inner]
    return tensors


def _split_rows(call: Call, name: str, tensor: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """A piece for each rank. No sizes mean equal ones."""
    rows = tensor.shape[0] if tensor.dim() > 0 else 0
    given = f"as {list(sizes)}" if sizes else "evenly"
    sizes = list(sizes) or [rows // call.ranks] * call.ranks
    if tensor.dim() == 0 or len(sizes) != call.ranks or min(sizes) < 0 or sum(sizes) != rows:
        call.refuse(
            f"the {name} of shape {list(tensor.shape)} cannot be split {given} "
            f"among {call.ranks} ranks"
        )
    elif tensor.layout is not torch.strided:
        call.refuse(f"it takes no {tensor.layout} tensor")
    return () if call.refusal else tensor.detach().split_with_sizes(sizes)


@hide_methods
class Methods:
    group: Group

    def _call(self, name: str) -> Call:
        return Call(name, self.group.size)

    def _run(self, call: Call, result: list[Tensor], options: Any) -> Work:
        return self._hand_out(self.group.run(call, result, options.asyncOp, options.timeout))

    def _hand_out(self, work: Work) -> Work:
        return work

    def allreduce(self, tensors: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(AllreduceOptions, rest, named)
        call, result = self._call("all_reduce"), _listed(tensors)
        if len(result) == 1 and result[0].is_sparse:
            plan_sparse_all_reduce(self.group, call, result[0], options.reduceOp)
        else:
            call.add(Kind.ALL_REDUCE, call.single(result), (), options.reduceOp)
        return self._run(call, result, options)

    def allreduce_coalesced(self, tensors: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(AllreduceCoalescedOptions, rest, named)
        call, result = self._call("all_reduce"), _listed(tensors)
        for tensor in result:
            call.add(Kind.ALL_REDUCE, [tensor], (), options.reduceOp)
        return self._run(call, result, options)

    def reduce(self, tensors: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(ReduceOptions, rest, named)
        call, result = self._call("reduce"), _listed(tensors)
        own, root = call.single(result), options.rootRank
        outputs, inputs = (own, ()) if root == self.group.rank else ((), own)
        call.add(Kind.REDUCE, outputs, inputs, options.reduceOp, root)
        return self._run(call, result, options)

    def broadcast(self, tensors: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(BroadcastOptions, rest, named)
        call, result = self._call("broadcast"), _listed(tensors)
        own, root = call.single(result), options.rootRank
        outputs, inputs = ((), own) if root == self.group.rank else (own, ())
        call.add(Kind.BROADCAST, outputs, inputs, peer=root)
        return self._run(call, result, options)

    def allgather(self, outputs: Tensors, inputs: Tensors, *rest: Any, **named: Any) -> Work:
        call, result = self._call("all_gather"), _listed(outputs)
        call.add(Kind.ALL_GATHER_LIST, call.per_rank(result), call.single(_listed(inputs)))
        return self._run(call, result, _options(AllgatherOptions, rest, named))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], *rest: Any, **named: Any
    ) -> Work:
        """`outputs[r][i]` gets `inputs[i]` of rank r."""
        call = self._call("all_gather")
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            call.refuse(f"each rank's list of outputs must have {len(inputs)} tensors")
        else:
            for index, tensor in enumerate(inputs):
                pieces = [of_rank[index] for of_rank in outputs]
                call.add(Kind.ALL_GATHER_LIST, call.per_rank(pieces), [tensor])
        return self._run(call, _listed(outputs), _options(AllgatherOptions, rest, named))

    def all_gather_single(self, output: Tensors, input: Tensors, *rest: Any, **named: Any) -> Work:
        call, result = self._call("all_gather"), _listed(output)
        for whole, own in call.pairs(result, _listed(input)):
            call.add(Kind.ALL_GATHER, [whole], [own])
        return self._run(call, result, _options(AllgatherOptions, rest, named))

    def gather(self, outputs: Tensors, inputs: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(GatherOptions, rest, named)
        call, root = self._call("gather"), options.rootRank
        result = list(call.per_rank(_listed(outputs))) if root == self.group.rank else []
        call.add(Kind.GATHER_LIST, result, call.single(_listed(inputs)), peer=root)
        return self._run(call, result, options)

    def gather_single(self, output: Tensor, input: Tensor, *rest: Any, **named: Any) -> Work:
        options = _options(GatherOptions, rest, named)
        call, root = self._call("gather"), options.rootRank
        result = [output] if root == self.group.rank else []
        call.add(Kind.GATHER, result, [input], peer=root)
        return self._run(call, result, options)

    def scatter(self, outputs: Tensors, inputs: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(ScatterOptions, rest, named)
        call, result, root = self._call("scatter"), _listed(outputs), options.rootRank
        pieces = call.per_rank(_listed(inputs)) if root == self.group.rank else ()
        call.add(Kind.SCATTER_LIST, call.single(result), pieces, peer=root)
        return self._run(call, result, options)

    def reduce_scatter(self, outputs: Tensors, inputs: Tensors, *rest: Any, **named: Any) -> Work:
        options = _options(ReduceScatterOptions, rest, named)
        call, result = self._call("reduce_scatter"), _listed(outputs)
        pieces = call.per_rank(_listed(inputs))
        call.add(Kind.REDUCE_SCATTER_LIST, call.single(result), pieces, options.reduceOp)
        return self._run(call, result, options)

    def reduce_scatter_single(
        self, output: Tensors, input: Tensors, *rest: Any, **named: Any
    ) -> Work:
        options = _options(ReduceScatterOptions, rest, named)
        call, result = self._call("reduce_scatter"), _listed(output)
        for own, whole in call.pairs(result, _listed(input)):
            call.add(Kind.REDUCE_SCATTER, [own], [whole], options.reduceOp)
        return self._run(call, result, options)

    def alltoall(self, outputs: Tensors, inputs: Tensors, *rest: Any, **named: Any) -> Work:
        call, result = self._call("all_to_all"), _listed(outputs)
        call.add(Kind.ALL_TO_ALL_LIST, call.per_rank(result), call.per_rank(_listed(inputs)))
        return self._run(call, result, _options(AllToAllOptions, rest, named))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        *rest: Any,
        **named: Any,
    ) -> Work:
        # Always as lists, since one rank may spell out the equal splits that another leaves out.
        call = self._call("all_to_all")
        outputs = _split_rows(call, "output", output, output_split_sizes)
        inputs = _split_rows(call, "input", input, input_split_sizes)
        call.add(Kind.ALL_TO_ALL_LIST, outputs, inputs)
        return self._run(call, [output], _options(AllToAllOptions, rest, named))

    def barrier(self, *rest: Any, **named: Any) -> Work:
        call = self._call("barrier")
        call.add(Kind.BARRIER, (), ())
        return self._run(call, [], _options(BarrierOptions, rest, named))

    def monitored_barrier(
        self, timeout: timedelta | BarrierOptions | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Every rank learns of all who are absent, with or without `wait_all_ranks`."""
        call = self._call("monitored_barrier")
        call.add(Kind.MONITORED_BARRIER, (), ())
        self.group.run(call, [], False, _options(BarrierOptions, (timeout,), {}).timeout)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        call = self._call("send")
        call.add(Kind.SEND, (), call.single(tensors), peer=dstRank, tag=tag)
        return self._hand_out(self.group.post(call, tensors))

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        call = self._call("recv")
        call.add(Kind.RECEIVE, call.single(tensors), (), peer=srcRank, tag=tag)
        return self._hand_out(self.group.post(call, tensors))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, ANY_SOURCE, tag)

    def start_coalescing(self, _device: object = None) -> None:
        self.group.batch = []

    def end_coalescing(self, _device: object = None) -> Work:
        works, self.group.batch = self.group.batch, None
        return self._hand_out(JointWork(works or []))

    def set_timeout(self, timeout: timedelta) -> None:
        self.group.set_timeout(timeout)

    def abort(self) -> None:
        self.group.abort("it aborted the group")
        self.group.destroy()

    def shutdown(self) -> None:
        self.group.destroy()

    def getBackendName(self) -> str:
        return "lockstep"

    def _get_sequence_number_for_group(self) -> int:
        return int(lib.ls_group_count(self.group.handle, Counter.COLLECTIVES))

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers the calls by itself."""

    # The coalesced forms take lists in place of tensors. The other names are older ones.
    all_gather_single_coalesced = allgather_into_tensor_coalesced = all_gather_single
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = reduce_scatter_single
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    gather_into_tensor = gather_single
    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing
