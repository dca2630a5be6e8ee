import math

import torch

from binding import filled, ls
from cases import ANY, case
from compare import Call
from draw import FLOATS


def add_case(name, theirs, dtypes, least=0, settings=(), low=-3, high=3, ties=True):
    @case(name, dtypes)
    def _(d):
        shape = d.shape(1 if least > 1 else 0, least=least)
        dims, keepdim = d.dims(shape), d.coin()
        setting = [d.choice(settings)] if settings else []
        their_dims = dims or list(range(len(shape)))
        return Call(
            lambda x: getattr(ls, name.split(",")[0])(x, *setting, dims=dims, keepdim=keepdim),
            lambda x: theirs(x, *setting, dim=their_dims, keepdim=keepdim),
            [d.tensor(shape, low, high, ties)],
        )


def prod(x, dim, keepdim):
    """PyTorch multiplies along one dimension at a time."""
    x = x.prod() if x.ndim == 0 else x
    dims = [d % x.ndim for d in dim]
    for d in dims:
        x = x.prod(d, keepdim=True)
    return x if keepdim else x.squeeze(dims)


def logsumexp(x, dim, keepdim):
    return x.logsumexp(dim or 0, keepdim)


add_case("sum", torch.sum, ANY)
add_case("prod", prod, ANY, low=-1.1, high=1.1)
add_case("any", lambda x, **how: x.any(**how).bool(), ANY)
add_case("all", lambda x, **how: x.all(**how).bool(), ANY)
add_case("amax", torch.amax, ANY, least=1)
add_case("amin", torch.amin, ANY, least=1)
add_case("mean", torch.mean, FLOATS)
add_case("logsumexp", logsumexp, FLOATS)
add_case("var", lambda x, c, **how: x.var(correction=c, **how), FLOATS, 2, [0, 1, 0.5])
# Without ties: where the result is 0, PyTorch's second gradient is NaN.
add_case("std", lambda x, c, **how: x.std(correction=c, **how), FLOATS, 3, [0, 1], ties=False)
add_case("vector_norm", torch.linalg.vector_norm, FLOATS, 1, [1, 2, 3.5, math.inf], ties=False)


@case("cumsum", ANY)
def _(d):
    shape = d.shape(1)
    dim = d.dim(shape)
    return Call(lambda x: ls.cumsum(x, dim), lambda x: x.cumsum(dim), [d.tensor(shape)])


def with_indices(ours):
    def call(*arguments):
        values = []
        indices = filled(1, lambda out: values.append(ours(*arguments, out)))
        return values + indices

    return call


def add_extreme_case(name, ours, theirs):
    @case(name, ANY)
    def _(d):
        shape = d.shape(1)
        dim, keepdim = d.dim(shape), d.coin()
        shape[dim] = d.size(1)
        return Call(
            lambda x: ours(x, dim, keepdim), lambda x: theirs(x, dim, keepdim), [d.tensor(shape)]
        )


add_extreme_case("max", with_indices(ls.max), torch.max)
add_extreme_case("min", with_indices(ls.min), torch.min)
add_extreme_case("argmax", ls.argmax, lambda x, *how: (x + 0).argmax(*how))
add_extreme_case("argmin", ls.argmin, lambda x, *how: (x + 0).argmin(*how))
