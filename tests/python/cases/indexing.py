import torch
import torch.nn.functional as F

from binding import ls
from cases import ANY, NUMBERS, case
from compare import Call


def within(d, shape, dim, size):
    """The shape of an index for `shape`, with `size` along `dim`."""
    smaller = [d.choice([n, n, d.randint(0, n)]) for n in shape]
    smaller[dim] = size
    return smaller


@case("gather", ANY)
def _(d):
    shape = d.shape(1, least=1)
    dim = d.dim(shape)
    return Call(
        lambda x, index: ls.gather(x, dim, index),
        lambda x, index: x.gather(dim, index.long()),
        [d.tensor(shape), d.indices(within(d, shape, dim, d.size()), shape[dim])],
    )


def cut_to(source, index):
    """PyTorch takes a larger source in forward, but cannot differentiate that."""
    return source[tuple(slice(size) for size in index.shape)]


@case("scatter", ANY)
def _(d):
    shape = d.shape(1, least=1)
    dim = d.dim(shape)
    reached = within(d, shape, dim, shape[dim])
    # Distinct positions, since PyTorch leaves the winner among equal ones open.
    index = torch.rand(reached, generator=d.generator).argsort(dim)
    index = d.laid_out(index.narrow(dim, 0, d.randint(0, shape[dim])), repeats=False)
    return Call(
        lambda x, index, source: ls.scatter(x, dim, index, source),
        lambda x, index, source: x.scatter(dim, index, cut_to(source, index)),
        [d.tensor(shape), index, d.tensor([n + d.coin(0.2) for n in index.shape])],
    )


@case("scatter_add", NUMBERS)
def _(d):
    shape = d.shape(1, least=1)
    dim = d.dim(shape)
    index = d.indices(within(d, shape, dim, d.size()), shape[dim])
    return Call(
        lambda x, index, source: ls.scatter_add(x, dim, index, source),
        lambda x, index, source: x.scatter_add(dim, index.long(), cut_to(source, index)),
        [d.tensor(shape), index, d.tensor([n + d.coin(0.2) for n in index.shape])],
    )


@case("index_select", ANY)
def _(d):
    shape = d.shape(1)
    dim = d.dim(shape)
    shape[dim] = d.size(1)
    return Call(
        lambda x, index: ls.index_select(x, dim, index),
        lambda x, index: x.index_select(dim, index),
        [d.tensor(shape), d.indices([d.size()], shape[dim])],
    )


@case("index_add", NUMBERS)
def _(d):
    shape = d.shape(1, least=1)
    dim = d.dim(shape)
    added = list(shape)
    added[dim] = d.size()
    return Call(
        lambda x, index, source: ls.index_add(x, dim, index, source),
        lambda x, index, source: x.index_add(dim, index, source),
        [d.tensor(shape), d.indices([added[dim]], shape[dim]), d.tensor(added)],
    )


@case("index", ANY)
def _(d):
    indexed, common = d.shape(1, 3, least=1), d.shape(0, 2)
    indices = [d.indices(d.part_of(common), size, -size) for size in indexed]
    return Call(
        lambda x, *indices: ls.index(x, len(indices), list(indices)),
        lambda x, *indices: x[indices],
        [d.tensor(indexed + d.shape(0, 2)), *indices],
    )


@case("masked_select", ANY)
def _(d):
    shape = d.shape()
    inputs = [d.tensor(d.part_of(shape)), d.mask(d.part_of(shape))]
    return Call(ls.masked_select, torch.masked_select, inputs)


@case("one_hot", [torch.int64])
def _(d):
    classes = d.size(1)
    return Call(
        lambda ids: ls.one_hot(ids, classes),
        lambda ids: F.one_hot(ids.long(), classes),
        [d.indices(d.shape(), classes)],
    )


@case("embedding")
def _(d):
    rows = d.size(1)
    padding = d.choice([None, d.randrange(rows)])
    options = {"padding_index": -1 if padding is None else padding, "sparse": d.coin()}
    return Call(
        lambda ids, table: ls.embedding(ids, table, **options),
        lambda ids, table: F.embedding(ids, table, padding),
        [d.indices(d.shape(0, 3, least=1), rows), d.tensor([rows, d.size(1)])],
    )
