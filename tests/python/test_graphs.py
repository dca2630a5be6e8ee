"""Seeded random graphs, in which tensors are reused, broadcast, viewed and left unused."""

import pytest
import torch
import torch.nn.functional as F

from binding import filled, ls
from compare import Call, compare
from draw import DRAWS, Draw

GRAPHS = 3 * DRAWS


def swap_halves(x):
    front, back = filled(2, lambda out: ls.chunk(x, -1, 2, out))
    return ls.cat(2, [ls.neg(back), front], -1)


def scale_a_row_in_place(x, y):
    x = ls.clone(x)
    ls.mul_in_place(ls.select(x, 1, 0), ls.select(y, 1, -1))
    return x


def scale_a_row_in_torch(x, y):
    x = x.clone()
    x[:, 0] *= y[:, -1]
    return x


def attend(x, y):
    x, y = ls.unsqueeze(x, 0), ls.unsqueeze(y, 0)
    return ls.squeeze(ls.attention(x, y, y, causal=True), 0)


def attend_in_torch(x, y):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(x, y, y, is_causal=True)


def convolve(x, y):
    weight = ls.unsqueeze(ls.narrow(ls.narrow(y, 1, 0, 1), 2, 0, 3), 1)
    groups = ls.tensor_size(x, 0)
    return ls.squeeze(ls.conv2d(ls.unsqueeze(x, 0), weight, None, padding=[0, 1], groups=groups), 0)


def convolve_in_torch(x, y):
    return F.conv2d(x, y[:, None, :1, :3], padding=(0, 1), groups=len(x))


# Each step makes a tensor [B, N, N] from one or two others, first our way and then PyTorch's.
SMOOTH = [
    (ls.add, torch.add),
    (ls.sub, torch.sub),
    (lambda x, y: ls.mul(x, ls.tanh(y)), lambda x, y: x * y.tanh()),
    (lambda x, y: ls.div(x, ls.add_scalar(ls.square(y), 1)), lambda x, y: x / (y * y + 1)),
    (lambda x, y: ls.matmul(ls.softmax(x, 2), y), lambda x, y: x.softmax(2) @ y),
    (
        lambda x, y: ls.linear(ls.sigmoid(x), ls.select(y, 0, 0), ls.mean(y, dims=[0, 1])),
        lambda x, y: F.linear(x.sigmoid(), y[0], y.mean((0, 1))),
    ),
    (
        lambda x, y: ls.sub(x, ls.logsumexp(y, dims=[1], keepdim=True)),
        lambda x, y: x - y.logsumexp(1, True),
    ),
    (
        lambda x, y: ls.layer_norm(x, ls.mean(y, dims=[0, 2]), None, 0.5),
        lambda x, y: F.layer_norm(x, x.shape[2:], y.mean((0, 2)), eps=0.5),
    ),
    (lambda x, y: ls.rms_norm(x, None, 0.5), lambda x, y: F.rms_norm(x, x.shape[2:], eps=0.5)),
    (
        lambda x, y: ls.batch_norm(x, None, None, None, None, training=True, eps=0.5),
        lambda x, y: F.batch_norm(x, None, None, training=True, eps=0.5),
    ),
    (lambda x, y: ls.mul(x, ls.sin(ls.detach(y))), lambda x, y: x * y.detach().sin()),
    (lambda x, y: ls.transpose(x, 1, 2), lambda x, y: x.mT),
    (
        lambda x, y: ls.expand(ls.narrow(x, 1, 1, 1), ls.tensor_shape(x)),
        lambda x, y: x[:, 1:2].expand_as(x),
    ),
    (lambda x, y: swap_halves(x), lambda x, y: torch.cat([-x.chunk(2, 2)[1], x.chunk(2, 2)[0]], 2)),
    (lambda x, y: ls.tril(ls.roll(x, 1, 2), 1), lambda x, y: x.roll(1, 2).tril(1)),
    (lambda x, y: ls.cumsum(ls.scale(x, 0.5), 1), lambda x, y: (x / 2).cumsum(1)),
    (lambda x, y: ls.gelu(x), lambda x, y: F.gelu(x)),
    (lambda x, y: ls.silu(x), lambda x, y: F.silu(x)),
    (lambda x, y: ls.log_softmax(x, 1), lambda x, y: x.log_softmax(1)),
    (
        lambda x, y: ls.avg_pool2d(x, 3, stride=1, padding=1),
        lambda x, y: F.avg_pool2d(x, 3, stride=1, padding=1),
    ),
    (scale_a_row_in_place, scale_a_row_in_torch),
    (attend, attend_in_torch),
    (convolve, convolve_in_torch),
]


# Rounding could tip these to the other branch. So they choose by a leaf, whose bits both share.
BRANCHING = [
    (lambda x, z: ls.mul(x, ls.relu(z)), lambda x, z: x * z.relu()),
    (
        lambda x, z: ls.where(ls.gt(z, ls.flip(z, 2)), x, z),
        lambda x, z: torch.where(z > z.flip(2), x, z),
    ),
    (
        lambda x, z: ls.add(z, ls.gather(x, 2, ls.argmax(z, 2, True))),
        lambda x, z: z + x.gather(2, z.argmax(2, True)),
    ),
    (
        lambda x, z: ls.mul(x, ls.max_pool2d(z, 3, stride=1, padding=1)),
        lambda x, z: x * F.max_pool2d(z, 3, stride=1, padding=1),
    ),
]


def draw_graph(d):
    size = d.randint(3, 9)
    shape = [d.randint(1, 3), size, size]
    inputs = [d.tensor(shape, -1, 1) for _ in range(d.randint(2, 4))]
    steps = []
    for count in range(len(inputs), len(inputs) + d.randint(5, 25)):
        recent = d.randrange(max(count - 4, 0), count)
        if d.coin(0.15):
            steps.append((d.choice(BRANCHING), recent, d.randrange(len(inputs))))
        else:
            steps.append((d.choice(SMOOTH), recent, d.randrange(count)))
    roots = [-1, *d.sample(range(len(inputs), len(inputs) + len(steps)), 2)]

    def run(side):
        def call(*tensors):
            tensors = list(tensors)
            for functions, first, second in steps:
                tensors.append(functions[side](tensors[first], tensors[second]))
            return [tensors[root] for root in roots]

        return call

    return Call(run(0), run(1), inputs, constants=(1,) if d.coin(0.3) else ())


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_graph_agrees_with_pytorch(seed):
    draw = Draw(f"graph {seed}", torch.float32 if seed % 2 else torch.float64)
    compare(draw_graph(draw), draw)
