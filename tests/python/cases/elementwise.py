import math

import torch
import torch.nn.functional as F

from binding import ls
from cases import ANY, NUMBERS, case
from compare import Call
from draw import FLOATS

# PyTorch's function, the types, and the range of inputs.
UNARY = {
    "neg": (torch.neg, NUMBERS, -3, 3),
    "abs": (torch.abs, NUMBERS, -3, 3),
    "sign": (torch.sign, NUMBERS, -3, 3),
    "square": (torch.square, NUMBERS, -3, 3),
    "logical_not": (torch.logical_not, ANY, -3, 3),
    "isnan": (torch.isnan, ANY, -3, 3),
    "isinf": (torch.isinf, ANY, -3, 3),
    "isfinite": (torch.isfinite, ANY, -3, 3),
    "log1p": (torch.log1p, FLOATS, -0.75, 3),
    "tan": (torch.tan, FLOATS, -1.25, 1.25),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), FLOATS, -6, 6),
}
for name in ("sqrt", "rsqrt", "reciprocal", "log", "log2"):
    UNARY[name] = (getattr(torch, name), FLOATS, 0.25, 9)
for name in ("exp", "expm1", "sin", "cos", "atan", "erf", "floor", "ceil", "trunc", "round"):
    UNARY[name] = (getattr(torch, name), FLOATS, -5, 5)
for name in ("relu", "sigmoid", "logsigmoid", "tanh", "softplus", "silu", "gelu"):
    UNARY[name] = (getattr(F, name), FLOATS, -6, 6)

BINARY = {
    "add": (torch.add, NUMBERS, -3, 3),
    "sub": (torch.sub, NUMBERS, -3, 3),
    "mul": (torch.mul, NUMBERS, -3, 3),
    "div": (torch.div, FLOATS, 0.5, 3),
    "pow": (torch.pow, FLOATS, 0.5, 2.5),
}
for name in ("maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"):
    BINARY[name] = (getattr(torch, name), ANY, -3, 3)
for name in ("logical_and", "logical_or", "logical_xor"):
    BINARY[name] = (getattr(torch, name), ANY, -3, 3)


def add_case(name, operands, theirs, dtypes, low, high):
    @case(name, dtypes)
    def _(d):
        shape = d.shape()
        inputs = [d.tensor(d.part_of(shape), low, high) for _ in range(operands)]
        return Call(getattr(ls, name), theirs, inputs)


for name, how in UNARY.items():
    add_case(name, 1, *how)
for name, how in BINARY.items():
    add_case(name, 2, *how)


def number(d):
    """One that the type holds exactly."""
    if d.dtype.is_floating_point:
        return d.choice([-2, -0.375, 0, 1, 1.5])
    return d.randint(0, 1 if d.dtype == torch.bool else 100)


def add_number_case(name, theirs, dtypes, draw_number=number, low=-3):
    @case(name, dtypes)
    def _(d):
        n = draw_number(d)
        x = d.tensor(d.shape(), low)
        return Call(lambda x: getattr(ls, name)(x, n), lambda x: theirs(x, n), [x])


add_number_case("add_scalar", torch.add, NUMBERS)
add_number_case("scale", torch.mul, NUMBERS)
add_number_case("full_like", torch.full_like, ANY)
add_number_case("scalar_like", lambda x, n: x.new_full([], n), ANY)
add_number_case("leaky_relu", F.leaky_relu, FLOATS)
add_number_case("elu", F.elu, FLOATS)
add_number_case(
    "pow_scalar", torch.pow, FLOATS, lambda d: d.choice([-2, -1, -0.5, 0, 0.5, 1, 1.7, 2, 3]), 0.5
)


@case("pow_scalar, of any base")
def _(d):
    n = d.randint(0, 4)
    return Call(lambda x: ls.pow_scalar(x, n), lambda x: x**n, [d.tensor(d.shape())])


@case("clamp", NUMBERS)
def _(d):
    low, high = d.choice([(number(d), number(d)), (None, number(d)), (number(d), None)])
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    return Call(lambda x: ls.clamp(x, *bounds), lambda x: x.clamp(low, high), [d.tensor(d.shape())])


@case("where", ANY)
def _(d):
    shape = d.shape()
    inputs = [d.mask(d.part_of(shape)), d.tensor(d.part_of(shape)), d.tensor(d.part_of(shape))]
    return Call(ls.where, torch.where, inputs)


@case("masked_fill", ANY)
def _(d):
    shape, value = d.shape(), number(d)
    return Call(
        lambda x, mask: ls.masked_fill(x, mask, value),
        lambda x, mask: x.masked_fill(mask, value),
        [d.tensor(shape), d.mask(d.part_of(shape))],
    )


def add_softmax_case(name):
    @case(name)
    def _(d):
        shape = d.shape(1)
        dim = d.dim(shape)
        return Call(
            lambda x: getattr(ls, name)(x, dim),
            lambda x: getattr(torch, name)(x, dim),
            [d.tensor(shape)],
        )


add_softmax_case("softmax")
add_softmax_case("log_softmax")


def add_in_place_case(name, theirs, low=-3):
    """Writes through a view, and goes on with what it is a view of."""

    @case(name)
    def _(d):
        shape = d.shape(1, least=1)
        dim = d.dim(shape)
        row = [size for i, size in enumerate(shape) if i != dim % len(shape)]

        def ours(x, other):
            x = ls.clone(x)
            operands = {"fill": [2], "scale_in_place": [2], "relu_in_place": []}.get(name, [other])
            getattr(ls, name)(ls.select(x, dim, -1), *operands)
            return ls.square(x)

        def in_torch(x, other):
            x = x.clone()
            theirs(x.select(dim, -1), other)
            return x.square()

        return Call(ours, in_torch, [d.tensor(shape), d.tensor(d.part_of(row), low)])


add_in_place_case("copy_into", torch.Tensor.copy_)
add_in_place_case("add_in_place", torch.Tensor.add_)
add_in_place_case("sub_in_place", torch.Tensor.sub_)
add_in_place_case("mul_in_place", torch.Tensor.mul_)
add_in_place_case("div_in_place", torch.Tensor.div_, low=1)
add_in_place_case("fill", lambda x, _: x.fill_(2))
add_in_place_case("scale_in_place", lambda x, _: x.mul_(2))
add_in_place_case("relu_in_place", lambda x, _: x.relu_())
