"""Seeded random shapes, layouts and values."""

import os
import random

import torch

# For each op. Set LOCKSTEP_DRAWS higher for a longer search.
DRAWS = int(os.environ.get("LOCKSTEP_DRAWS", "40"))

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


class Draw(random.Random):
    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(self.getrandbits(63))

    def coin(self, chance=0.5):
        return self.random() < chance

    def size(self, least=0):
        """Mostly small. Sometimes longer than any vector, and seldom empty."""
        if least == 0 and self.coin(0.05):
            return 0
        return self.randint(17, 21) if self.coin(0.1) else self.randint(max(least, 1), 5)

    def shape(self, fewest=0, most=4, least=0):
        return [self.size(least) for _ in range(self.randint(fewest, most))]

    def dim(self, shape):
        return self.randrange(-len(shape), len(shape))

    def dims(self, shape):
        """Some dimensions, in any order and counted from either end. None means all."""
        chosen = self.sample(range(len(shape)), self.randint(0, len(shape)))
        return [d - len(shape) * self.coin() for d in chosen]

    def part_of(self, shape):
        """A shape that broadcasts to `shape`."""
        dropped = self.randint(0, len(shape)) if self.coin(0.3) else 0
        return [1 if self.coin(0.25) else size for size in shape[dropped:]]

    def laid_out(self, values, repeats=True):
        """The same shape, and perhaps permuted, with gaps, or repeating along a dimension."""
        if values.ndim == 0 or self.coin(0.35):
            return values
        order = self.sample(range(values.ndim), values.ndim)
        steps = [self.choice([1, 1, 2]) for _ in order]
        memory = torch.empty([values.shape[d] * s + 1 for d, s in zip(order, steps, strict=True)])
        memory = memory.fill_(torch.nan if values.is_floating_point() else 1).to(values.dtype)
        view = memory[tuple(slice(1, None, step) for step in steps)]
        view = view.permute([order.index(d) for d in range(values.ndim)]).copy_(values)
        if repeats and values.numel() > 0 and self.coin(0.15):
            view = view.narrow(self.dim(view.shape), 0, 1).expand(view.shape)
        return view

    def tensor(self, shape, low=-3, high=3, ties=True, dtype=None):
        """Uniform values. With `ties`, some tensors have many that are equal or 0."""
        dtype = dtype or self.dtype
        values = torch.rand(shape, generator=self.generator, dtype=torch.float64)
        values = low + (high - low) * values
        if dtype == torch.bool:
            values = values > (low + high) / 2
        elif not dtype.is_floating_point:
            values = (values * 40).long()
        elif ties and self.coin(0.3):
            values = values.round().clamp(low, high)
        return self.laid_out(values.to(dtype), repeats=ties)

    def maybe(self, shape, **how):
        return self.tensor(shape, **how) if self.coin(0.7) else None

    def mask(self, shape):
        return self.tensor(shape, dtype=torch.bool)

    def indices(self, shape, limit, low=0):
        values = torch.randint(low, max(limit, 1), shape, generator=self.generator)
        return self.laid_out(values.to(self.choice([torch.int64, torch.int32])))
