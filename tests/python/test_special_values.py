"""NaN, infinities, zeros and the ends of the range, against PyTorch in the same type."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from binding import borrow, ls, to_torch
from cases.elementwise import BINARY, UNARY
from cases.reductions import with_indices

INF, NAN = math.inf, math.nan
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 3, 1e-30, -1e-30, 1e4, -1e4]

# PyTorch's own kernels disagree on these at an infinity, from one instruction set to the next.
FINITE_ONLY = {"gelu", "gelu_tanh"}

each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def expect_same(ours, theirs, inputs, gradients=True):
    leaves = [ls.set_requires_grad(borrow(x), True) for x in inputs]
    their_leaves = [x.clone().requires_grad_() for x in inputs]
    result, expected = ours(*leaves), theirs(*their_leaves)
    close = {"rtol": 2e-6, "atol": 1e-6, "equal_nan": True}
    torch.testing.assert_close(to_torch(result), expected.detach(), **close)
    if gradients and expected.requires_grad:
        ls.backward(ls.sum(result))
        expected.sum().backward()
        for leaf, their_leaf in zip(leaves, their_leaves, strict=True):
            torch.testing.assert_close(to_torch(ls.tensor_grad(leaf)), their_leaf.grad, **close)


@each_type
@pytest.mark.parametrize("name", UNARY)
def test_function_of_special_values(name, dtype):
    x = torch.tensor(SPECIAL, dtype=dtype)
    expect_same(getattr(ls, name), UNARY[name][0], [x[~x.isinf()] if name in FINITE_ONLY else x])


@each_type
@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_of_special_values(name, dtype):
    pairs = torch.tensor(list(itertools.product(SPECIAL, repeat=2)), dtype=dtype)
    ours, theirs = getattr(ls, name), BINARY[name][0]
    expect_same(ours, theirs, pairs.unbind(1), gradients=False)
    # Where a factor is not finite, the order of a product decides between NaN and infinity.
    ordinary = (pairs.abs() <= 3) & ((pairs == 0) | (pairs.abs() >= 0.5))
    kept = ordinary.all(1) if name in ("div", "pow") else slice(None)
    expect_same(ours, theirs, pairs[kept].unbind(1))


ALONG = {
    "sum": (lambda x, dim: ls.sum(x, dims=[dim]), torch.sum),
    "amax": (lambda x, dim: ls.amax(x, dims=[dim]), torch.amax),
    "amin": (lambda x, dim: ls.amin(x, dims=[dim]), torch.amin),
    "argmax": (lambda x, dim: ls.argmax(x, dim, False), torch.argmax),
    "argmin": (lambda x, dim: ls.argmin(x, dim, False), torch.argmin),
    "max": (lambda x, dim: with_indices(ls.max)(x, dim, False)[0], lambda x, d: x.max(d).values),
    "logsumexp": (lambda x, dim: ls.logsumexp(x, dims=[dim]), torch.logsumexp),
    "softmax": (ls.softmax, torch.softmax),
    "log_softmax": (ls.log_softmax, torch.log_softmax),
}


def special_rows(dtype):
    values = [NAN, INF, -INF, 0, 2, -1e4]
    return torch.tensor(list(itertools.product(values, repeat=3)), dtype=dtype)


@each_type
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", ALONG)
def test_reduction_of_special_values(name, dim, dtype):
    ours, theirs = ALONG[name]
    rows = special_rows(dtype)
    x = rows if dim == 1 else rows.T.contiguous()
    # PyTorch's gradient of logsumexp is exp(x - result), which rounds badly at 1e4.
    expect_same(lambda x: ours(x, dim), lambda x: theirs(x, dim), [x], name != "logsumexp")


@each_type
def test_max_pool_of_special_values(dtype):
    expect_same(
        lambda x: ls.max_pool2d(x, [1, 3]),
        lambda x: F.max_pool2d(x, [1, 3]),
        [special_rows(dtype).unsqueeze(1)],
    )


@each_type
def test_clamp_of_special_values(dtype):
    x = torch.tensor(SPECIAL, dtype=dtype)
    expect_same(lambda x: ls.clamp(x, -1, 2.5), lambda x: x.clamp(-1, 2.5), [x])


@each_type
def test_losses_of_certain_predictions(dtype):
    p, target = torch.tensor([[0, 0, 1, 1, 0.5], [0, 1, 0, 1, 1]], dtype=dtype)
    for name, x, arguments in [
        ("binary_cross_entropy", p, []),
        ("binary_cross_entropy_with_logits", p * 2e4 - 1e4, [None]),
        ("kl_div", -p, []),
    ]:
        expect_same(
            lambda x, n=name, a=arguments: getattr(ls, n)(
                x, borrow(target), *a, reduction="LS_LOSS_NONE"
            ),
            lambda x, n=name: getattr(F, n)(x, target, reduction="none"),
            [x],
        )


@each_type
def test_norm_and_deviation_have_no_slope_at_zero(dtype):
    x = torch.tensor([[0, 0, 0], [2, 2, 2], [3, 4, 0]], dtype=dtype)
    expect_same(lambda x: ls.std(x, 1, dims=[1]), lambda x: x.std(1), [x])
    expect_same(lambda x: ls.vector_norm(x, 2, dims=[1]), lambda x: x.norm(dim=1), [x])
