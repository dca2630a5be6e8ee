"""A small model and its data, for comparing the ranks with one process."""

import torch
from torch import nn

from jobs import RANKS

STEPS = 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.down = nn.Linear(8, 24), nn.Linear(24, 5)

    def forward(self, x):
        return self.down(self.up(x).tanh())


def batch(step, rank):
    return torch.randn(6, 8, generator=torch.Generator().manual_seed(100 * step + rank))


def loss_of(model, step, rank):
    return model(batch(step, rank)).square().mean()


def train(model, ranks, steps=STEPS, loss=loss_of):
    """Trains on the mean loss of the batches of `ranks`."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        (sum(loss(model, step, rank) for rank in ranks) / len(ranks)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def weights_of(model):
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def assert_matches_one_process(model, reference=None, **tolerances):
    if reference is None:
        reference = train(Net(), range(RANKS))
    torch.testing.assert_close(weights_of(model), weights_of(reference), **tolerances)
