"""Runs one function in both libraries, and compares its value, gradient and second gradient.

PyTorch gets the very same inputs, but computes in float64. So a tolerance has to allow only for
our own rounding, and PyTorch needs no kernel of its own for each narrow type.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from binding import borrow, filled, ls, to_torch

# Of the largest expected magnitude, or of 1 if that is larger. That of float64 leaves room for the
# 1e-12 that PyTorch adds to the denominators of binary_cross_entropy's second gradient.
TOLERANCES = {
    torch.float64: 1e-10,
    torch.float32: 2e-5,
    torch.float16: 2**-7,
    torch.bfloat16: 2**-4,
}


@dataclass
class Call:
    ours: Callable
    theirs: Callable
    inputs: list  # of tensors or None; those of a floating type get gradients
    constants: tuple = ()  # the positions of those that do not
    result_type: torch.dtype | None = None  # of floating results, if not that of the inputs


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def expect_close(what, ours, theirs, dtype, tolerance):
    actual = to_torch(ours)
    assert actual.shape == theirs.shape, what
    if not theirs.is_floating_point():
        torch.testing.assert_close(actual, theirs, rtol=0, atol=0, msg=lambda m: f"{what}: {m}")
        return
    assert actual.dtype == dtype, what
    expected = theirs.detach().double()
    finite = expected[expected.isfinite()].abs()
    scale = max(1, finite.max().item()) if finite.numel() else 1
    torch.testing.assert_close(
        actual.double(),
        expected,
        rtol=0,
        atol=tolerance * scale,
        equal_nan=True,
        msg=lambda m: f"{what}: {m}",
    )


@dataclass
class Pair:
    """One tensor as each library has it."""

    ours: object
    theirs: torch.Tensor | None
    dtype: torch.dtype | None = None


def pair_of(tensor, is_leaf):
    if tensor is None:
        return Pair(None, None)
    if not tensor.is_floating_point():
        return Pair(borrow(tensor), tensor)
    theirs = tensor.to(torch.float64, copy=True).contiguous().requires_grad_(is_leaf)
    ours = ls.set_requires_grad(borrow(tensor), True) if is_leaf else borrow(tensor)
    return Pair(ours, theirs, tensor.dtype)


def gradients(roots, seeds, leaves, create_graph):
    """Of the sum of each root times its seed, which is 0 if no root depends on a leaf."""
    total = ls.zeros(torch.float64, [])
    their_total = torch.zeros([], dtype=torch.float64)
    for root, seed in zip(roots, seeds, strict=True):
        product = ls.mul(ls.cast(root.ours, torch.float64), ls.cast(seed.ours, torch.float64))
        total = ls.add(total, ls.sum(product))
        their_total = their_total + (root.theirs * seed.theirs).sum()
    how = {"retain_graph": True, "create_graph": create_graph}
    ours = [ls.zeros(leaf.dtype, leaf.theirs.shape) for leaf in leaves]
    theirs = [torch.zeros_like(leaf.theirs) for leaf in leaves]
    if ls.requires_grad(total):
        wanted = [leaf.ours for leaf in leaves]
        ours = filled(
            len(leaves),
            lambda out: ls.grad(total, len(leaves), wanted, out, unused="LS_UNUSED_IS_ZERO", **how),
        )
    if their_total.requires_grad:
        wanted = [leaf.theirs for leaf in leaves]
        theirs = torch.autograd.grad(their_total, wanted, materialize_grads=True, **how)
    return [Pair(*each, leaf.dtype) for *each, leaf in zip(ours, theirs, leaves, strict=True)]


def compare(call, draw, orders=2, tolerance=None):
    tolerance = tolerance or max(TOLERANCES.get(t, 0) for t in (draw.dtype, call.result_type))

    def check(what, pairs):
        for i, pair in enumerate(pairs):
            expect_close(f"{what} {i}", pair.ours, pair.theirs, pair.dtype, tolerance)

    def seeds_for(pairs):
        values = [draw.tensor(p.theirs.shape, -1, 1, ties=False, dtype=p.dtype) for p in pairs]
        return [pair_of(each, True) for each in values]

    inputs = [pair_of(x, i not in call.constants) for i, x in enumerate(call.inputs)]
    ours = as_list(call.ours(*[x.ours for x in inputs]))
    theirs = as_list(call.theirs(*[x.theirs for x in inputs]))
    dtype = call.result_type or draw.dtype
    results = [Pair(*each, dtype) for each in zip(ours, theirs, strict=True)]
    check("value", results)

    leaves = [x for x in inputs if x.dtype and x.theirs.requires_grad]
    roots = [result for result in results if result.theirs.is_floating_point()]
    for order in range(1, orders + 1 if leaves and roots else 0):
        seeds = seeds_for(roots)
        # A pass that is not recorded may take fused kernels, so both kinds are checked.
        check(f"gradient of order {order}", gradients(roots, seeds, leaves, False))
        if order < orders:
            roots = gradients(roots, seeds, leaves, True)
            check(f"recorded gradient of order {order}", roots)
            # The seeds too, or a derivative that is linear in them would go unchecked.
            leaves = leaves + seeds
