"""All-reduce of sparse tensors: every rank gathers all the entries, and adds them in rank order."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from lockstep._call import Call
from lockstep._group import Group
from lockstep._library import Kind


def plan_sparse_all_reduce(group: Group, call: Call, tensor: Tensor, op: Any) -> None:
    """Makes `call` exchange the numbers of entries, and the entries themselves afterwards."""
    if op.op not in (ReduceOp.SUM, ReduceOp.AVG) or not tensor.is_cpu:
        call.refuse(
            f"a sparse tensor takes SUM or AVG on the CPU, not {op.op.name} on {tensor.device}"
        )
        return
    is_mean = op.op == ReduceOp.AVG
    if is_mean and not (tensor.is_floating_point() or tensor.is_complex()):
        call.refuse(f"{tensor.dtype} has no AVG")
        return
    own = tensor.detach().coalesce()
    counts = torch.empty(group.size, dtype=torch.int64, device="cpu")
    call.label = (
        f"sparse all_reduce({tensor.dtype} {list(tensor.shape)}, "
        f"sparse_dim {tensor.sparse_dim()}, {op.op.name})"
    ).encode()
    call.add(Kind.ALL_GATHER, [counts], [counts.new_full([1], own._nnz())])

    def add_entries() -> None:
        sizes = counts.tolist()
        indices = counts.new_empty(sum(sizes), own.sparse_dim())
        values = own.values().new_empty(sum(sizes), *own.values().shape[1:])
        gather = Call("sparse_all_reduce", group.size)
        gather.add(Kind.ALL_GATHER_LIST, indices.split(sizes), [own.indices().t()])
        gather.add(Kind.ALL_GATHER_LIST, values.split(sizes), [own.values()])
        group.run(gather, [])
        total = torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=False)
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(total.coalesce() / group.size if is_mean else total.coalesce())

    call.afterwards.append(add_entries)
