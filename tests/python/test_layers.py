"""Layers against torch.nn: the same names, the same spread of initial values, the same training."""

import pytest
import torch
from torch import nn

from binding import borrow, ls, to_torch


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        hidden = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return super().forward(x, x, x, attn_mask=hidden, need_weights=False)[0]


def image_layers():
    layers = [
        (
            ls.nn_conv2d(3, 24, 3, {"padding": 1}, {"bias": False}),
            nn.Conv2d(3, 24, 3, 1, 1, bias=False),
        ),
        (ls.nn_batch_norm(24, momentum=0.3), nn.BatchNorm2d(24, momentum=0.3)),
        (ls.nn_silu(), nn.SiLU()),
        (ls.nn_max_pool2d(2), nn.MaxPool2d(2)),
        (ls.nn_conv2d(24, 12, [3, 1], {"groups": 2}, {}), nn.Conv2d(24, 12, (3, 1), groups=2)),
        (ls.nn_group_norm(3, 12), nn.GroupNorm(3, 12)),
        (ls.nn_elu(0.5), nn.ELU(0.5)),
        (ls.nn_conv_transpose2d(12, 8, 3, {"stride": 2}, {}), nn.ConvTranspose2d(12, 8, 3, 2)),
        (ls.nn_leaky_relu(0.1), nn.LeakyReLU(0.1)),
        (ls.nn_avg_pool2d(2, stride=1), nn.AvgPool2d(2, 1)),
        (ls.nn_adaptive_avg_pool2d([2, 3]), nn.AdaptiveAvgPool2d((2, 3))),
        (ls.nn_flatten(1, -1), nn.Flatten()),
        (ls.nn_batch_norm(48, affine=False), nn.BatchNorm1d(48, affine=False)),
        (ls.nn_relu(), nn.ReLU()),
        (ls.nn_linear(48, 10), nn.Linear(48, 10)),
        (ls.nn_log_softmax(1), nn.LogSoftmax(1)),
    ]
    return layers, lambda: torch.randn(6, 3, 11, 9)


def text_layers():
    layers = [
        (ls.nn_embedding(20, 24, padding_index=3), nn.Embedding(20, 24, padding_idx=3)),
        (ls.nn_rms_norm(24, eps=1e-3), nn.RMSNorm(24, eps=1e-3)),
        (
            ls.nn_multihead_attention(24, 3, {"causal": True}, {}),
            SelfAttention(24, 3, batch_first=True),
        ),
        (ls.nn_layer_norm(24), nn.LayerNorm(24)),
        (ls.nn_gelu(), nn.GELU()),
        (ls.nn_conv1d(7, 16, 3, {"dilation": 2}, {}), nn.Conv1d(7, 16, 3, dilation=2)),
        (ls.nn_tanh(), nn.Tanh()),
        (ls.nn_layer_norm(20, bias=False), nn.LayerNorm(20, bias=False)),
        (ls.nn_gelu_tanh(), nn.GELU("tanh")),
        (ls.nn_linear(20, 20, bias=False), nn.Linear(20, 20, bias=False)),
        (ls.nn_softplus(), nn.Softplus()),
        (ls.nn_sigmoid(), nn.Sigmoid()),
        (ls.nn_softmax(-1), nn.Softmax(-1)),
    ]
    return layers, lambda: torch.randint(20, (5, 7))


def entries(tensors):
    count = ls.dict_count(tensors)
    return {ls.dict_name(tensors, i).decode(): ls.dict_tensor(tensors, i) for i in range(count)}


@pytest.fixture(params=[image_layers, text_layers])
def models(request):
    torch.manual_seed(0)
    ls.random_seed(0)
    layers, draw_batch = request.param()
    ours, theirs = zip(*layers, strict=True)
    return ls.nn_sequential(len(ours), list(ours)), nn.Sequential(*theirs), draw_batch


def state_of(model):
    return entries(ls.module_parameters(model)) | entries(ls.module_buffers(model))


def test_layers_start_as_in_pytorch(models):
    ours, theirs, _ = models
    assert list(entries(ls.module_parameters(ours))) == list(dict(theirs.named_parameters()))
    assert list(entries(ls.module_buffers(ours))) == list(dict(theirs.named_buffers()))
    for name, tensor in state_of(ours).items():
        actual, expected = to_torch(tensor), theirs.state_dict()[name]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
        assert torch.equal(actual == 0, expected == 0), name
        # Four standard errors of the ratio of two sizes, each measured on so few values.
        margin = 0 if expected.unique().numel() == 1 else 4 / expected.numel() ** 0.5
        size = pytest.approx(expected.double().norm().item(), rel=margin)
        assert actual.double().norm().item() == size, name


def test_layers_train_and_evaluate_as_in_pytorch(models):
    ours, theirs, draw_batch = models
    for name, tensor in state_of(ours).items():
        theirs.state_dict()[name].copy_(to_torch(tensor))
    optimizer = ls.sgd(ours, lr=0.1)
    their_optimizer = torch.optim.SGD(theirs.parameters(), lr=0.1)
    close = {"rtol": 1e-4, "atol": 2e-5}
    for _ in range(3):
        batch = draw_batch()
        out, expected = ls.forward(ours, borrow(batch)), theirs(batch)
        torch.testing.assert_close(to_torch(out), expected, **close)
        seed = torch.randn_like(expected) / 10
        ls.backward(out, grad=borrow(seed))
        ls.optim_step(optimizer)
        ls.optim_zero_grad(optimizer)
        expected.backward(seed)
        their_optimizer.step()
        their_optimizer.zero_grad()
    ls.module_set_training(ours, False)
    batch = draw_batch()
    out = ls.forward(ours, borrow(batch))
    torch.testing.assert_close(to_torch(out), theirs.eval()(batch), **close)
    state = {name: to_torch(tensor) for name, tensor in state_of(ours).items()}
    torch.testing.assert_close(state, dict(theirs.state_dict()), **close)
