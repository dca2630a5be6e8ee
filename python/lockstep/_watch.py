"""Catches the two faults of data-parallel training that no call's arguments show."""

import collections
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from lockstep import errors
from lockstep._call import Call
from lockstep._dynamo import hide_methods
from lockstep._group import Group
from lockstep._library import Kind, lib
from lockstep._rendezvous import name_ranks
from lockstep._shells import group_behind

_MOST_NAMED = 5


def watch(model: DistributedDataParallel, *, compare_every: int = 1) -> DistributedDataParallel:
    """Checks, as each backward pass begins, that the ranks are in step and hold equal parameters.

    A rank that skipped a backward pass causes a MismatchError, and replicas that differ in any bit
    a DriftError, on every rank and before any gradient is averaged. A step is a forward pass with
    gradients outside `no_sync`, counted from 1. Every rank must make this call.

    Comparing reads all the parameters, on every `compare_every`-th step. 0 checks only the steps.
    Returns the model.
    """
    ddp = getattr(model, "_orig_mod", model)  # from torch.compile
    if not isinstance(ddp, DistributedDataParallel):
        raise errors.ArgumentError(
            f"watch takes a DistributedDataParallel, not a {type(model).__name__}"
        )
    if compare_every < 0:
        raise errors.ArgumentError(f"compare_every is {compare_every}, but must not be negative")
    group_behind(ddp.process_group)  # refuses another backend now
    _Watcher(ddp, compare_every)
    return model


def _local(parameter: Tensor) -> Tensor:
    values = parameter.detach()
    return values.to_local() if hasattr(values, "to_local") else values


def _digest(parameter: Tensor) -> int:
    values = _local(parameter).cpu().contiguous()
    return int(lib.ls_python_digest(values.data_ptr(), values.nbytes)) >> 1


@hide_methods
class _Watcher:
    def __init__(self, ddp: DistributedDataParallel, compare_every: int) -> None:
        self._ddp = ddp
        self._compare_every = compare_every
        self._step = 0
        self._checked_step = 0
        ddp.register_forward_hook(self._after_forward)
        # Under Join, a rank that has run out of data calls this in place of each backward pass.
        vars(ddp)["_match_all_reduce_for_bwd_pass"] = self._after_joining

    @property
    def _group(self) -> Group:
        """Not kept, because a pickled model takes its hooks to a job where that one is gone."""
        return group_behind(self._ddp.process_group)

    def _after_forward(self, ddp: DistributedDataParallel, _inputs: Any, outputs: Any) -> None:
        if torch.is_grad_enabled() and ddp.require_backward_grad_sync:
            self._step += 1
            for tensor in _find_tensors(outputs):
                # A view that is later changed in place loses its hooks, but its base does not.
                for target in (tensor, tensor._base):
                    if target is not None and target.grad_fn is not None:
                        target.register_hook(self._before_backward)

    def _before_backward(self, _gradient: Tensor) -> None:
        if self._checked_step != self._step:
            self._check(is_training=True)

    def _after_joining(self) -> None:
        self._step += 1
        self._check(is_training=False)
        type(self._ddp)._match_all_reduce_for_bwd_pass(self._ddp)

    def _check(self, is_training: bool) -> None:
        self._checked_step = self._step
        is_due = self._compare_every > 0 and self._step % self._compare_every == 0
        named = self._ddp.module.named_parameters() if is_due else ()
        ignored = self._ddp.parameters_to_ignore
        parameters = [(name, tensor) for name, tensor in named if name not in ignored]
        own = [int(is_training), *(_digest(tensor) for _, tensor in parameters)]
        table = torch.empty(self._group.size, len(own), dtype=torch.int64, device="cpu")
        call = Call("watch", self._group.size, b"backward pass of step %d" % self._step)
        call.add(Kind.ALL_GATHER, [table], [table.new_tensor(own)])
        try:
            self._group.run(call, [])
        except errors.MismatchError as error:
            raise errors.MismatchError(
                "the ranks are out of step: one that is not at the backward pass of the earliest "
                f"step below has skipped it. To skip a step, let all ranks skip it.\n{error}"
            ) from None
        # A rank that has joined no longer updates its replica.
        rows = zip(self._group.job_ranks, table.tolist(), strict=True)
        digests = {rank: row[1:] for rank, row in rows if row[0]}
        if len({tuple(row) for row in digests.values()}) > 1:
            raise errors.DriftError(self._describe_drift(parameters, digests, is_training))

    def _describe_drift(
        self, parameters: list[tuple[str, Tensor]], digests: dict[int, list[int]], is_training: bool
    ) -> str:
        columns = list(zip(*digests.values(), strict=True))
        drifted = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        lines = [
            f"the replicas have drifted apart by step {self._step}, "
            f"in {len(drifted)} of {len(parameters)} parameters:"
        ]
        for index in drifted[:_MOST_NAMED]:
            name, tensor = parameters[index]
            commonest = collections.Counter(columns[index]).most_common(1)[0][0]
            usual = [rank for rank, row in digests.items() if row[index] == commonest]
            odd = [rank for rank in digests if rank not in usual]
            lines.append(
                f"  {name} on {name_ranks(odd)} differs from {name_ranks(usual)}, "
                f"by up to {self._spread(tensor, is_training):.3g}"
            )
        if len(drifted) > _MOST_NAMED:
            lines.append(f"  and {len(drifted) - _MOST_NAMED} more")
        return "\n".join(lines)

    def _spread(self, parameter: Tensor, is_training: bool) -> float:
        """The widest range of any element over the ranks."""
        values = _local(parameter).cpu()
        values = (torch.view_as_real(values) if values.is_complex() else values).double()
        bounds = torch.stack([values, -values])
        if not is_training:
            bounds.fill_(-torch.inf)
        call = Call("watch", self._group.size)
        call.add(Kind.ALL_REDUCE, [bounds], (), ReduceOp(ReduceOp.MAX))
        self._group.run(call, [])
        return float(bounds.sum(0).max())
