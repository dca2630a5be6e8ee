"""Every collective once, against values worked out without any backend."""

import functools

import torch
import torch.distributed as dist

import lockstep
from jobs import assert_equal

MARGIN = 99


class Tensors:
    """Makes tensors of one layout, and checks at the end that the memory around them is intact."""

    def __init__(self, layout, dtype):
        self.layout, self.dtype = layout, dtype
        self.margins = []

    def like(self, values):
        values = values.to(self.dtype)
        if self.layout == "column":
            matrix = torch.full((*values.shape, 3), MARGIN).to(self.dtype)
            matrix[..., 1] = values
            self.margins.append(matrix[..., ::2])
            return matrix[..., 1]
        if self.layout == "transposed":
            return (
                values.transpose(0, -1)
                .clone(memory_format=torch.contiguous_format)
                .transpose(0, -1)
            )
        return values.clone()

    def blank(self, values):
        return self.like(torch.zeros_like(values))

    def check(self, actual, expected):
        if isinstance(expected, list):
            for one, other in zip(actual, expected, strict=True):
                self.check(one, other)
        else:
            assert_equal(actual, expected.to(self.dtype))

    def check_margins(self):
        for margin in self.margins:
            self.check(margin, torch.full(margin.shape, MARGIN))


def tour(shape=(2, 3), layout="contiguous", dtype=torch.float32, is_async=False, group=None):
    """The values all differ, and are whole numbers."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    ranks, root = range(size), size - 1
    tensors = Tensors(layout, dtype)
    like, blank, check = tensors.like, tensors.blank, tensors.check
    count = torch.Size(shape).numel()

    def piece(sender, receiver=0):
        return torch.arange(count).reshape(shape) + count * (sender + size * receiver)

    def run(collective, *arguments, **named):
        before = lockstep.statistics(group).collectives
        work = collective(*arguments, **named, group=group, async_op=is_async)
        if is_async:
            work.wait()
        assert lockstep.statistics(group).collectives == before + 1

    own, everyone = piece(rank), [piece(r) for r in ranks]
    to_each, from_each = [piece(rank, r) for r in ranks], [piece(r, rank) for r in ranks]
    total = functools.partial(functools.reduce, torch.add)

    run(dist.broadcast, x := like(own), group_src=root)
    check(x, piece(root))
    run(dist.all_gather, xs := [blank(own) for _ in ranks], like(own))
    check(xs, everyone)
    run(dist.all_gather_single, x := blank(torch.stack(everyone)), like(own))
    check(x, torch.stack(everyone))
    xs = [blank(own) for _ in ranks] if rank == root else []
    run(dist.gather, like(own), xs, group_dst=root)
    check(xs, everyone if rank == root else [])
    xs = [like(p) for p in to_each] if rank == root else []
    run(dist.scatter, x := blank(own), xs, group_src=root)
    check(x, piece(root, rank))
    run(dist.all_to_all, xs := [blank(own) for _ in ranks], [like(p) for p in to_each])
    check(xs, from_each)
    run(dist.all_to_all_single, x := blank(torch.stack(to_each)), like(torch.stack(to_each)))
    check(x, torch.stack(from_each))
    run(dist.barrier)

    def exact(parts):
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return total([part.to(dtype).to(wide) for part in parts])

    run(dist.all_reduce, x := like(own))
    check(x, exact(everyone))
    run(dist.reduce, x := like(own), group_dst=root)
    check(x, exact(everyone) if rank == root else own)
    run(dist.reduce_scatter, x := blank(own), [like(p) for p in to_each])
    check(x, exact(from_each))
    run(dist.reduce_scatter_single, x := blank(own), like(torch.stack(to_each)))
    check(x, exact(from_each))

    sending = dist.isend(like(own), group_dst=(rank + 1) % size, group=group)
    dist.irecv(x := blank(own), group_src=(rank - 1) % size, group=group).wait()
    sending.wait()
    check(x, piece((rank - 1) % size))
    tensors.check_margins()
