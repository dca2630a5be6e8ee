import torch.nn.functional as F

from binding import ls
from cases import case
from compare import Call


def numbers(d, axes, low, high):
    return [d.randint(low, high) for _ in range(axes)]


def conv_options(d, axes):
    """Half are the usual kind, which keeps the size and has a fast path of its own."""
    groups = d.choice([1, 1, 2, 3])
    if d.coin():
        padding = numbers(d, axes, 0, 2)
        how = {"stride": [1] * axes, "padding": padding, "dilation": [1] * axes, "groups": groups}
        return [2 * p + 1 for p in padding], how
    return numbers(d, axes, 1, 4), {
        "stride": numbers(d, axes, 1, 3),
        "padding": numbers(d, axes, 0, 3),
        "dilation": numbers(d, axes, 1, 2),
        "groups": groups,
    }


def sizes_that_fit(d, window, how):
    reaches = [(n - 1) * step + 1 for n, step in zip(window, how["dilation"], strict=True)]
    return [max(r - 2 * p, 1) + d.size() for r, p in zip(reaches, how["padding"], strict=True)]


def add_conv_case(name, axes):
    @case(name)
    def _(d):
        window, how = conv_options(d, axes)
        inputs, outputs = d.randint(1, 3), how["groups"] * d.randint(1, 3)
        x = d.tensor([d.size(), how["groups"] * inputs, *sizes_that_fit(d, window, how)], -1, 1)
        return Call(
            lambda *x: getattr(ls, name)(*x, **how),
            lambda *x: getattr(F, name)(*x, **how),
            [x, d.tensor([outputs, inputs, *window], -1, 1), d.maybe([outputs])],
        )


add_conv_case("conv1d", 1)
add_conv_case("conv2d", 2)


@case("conv_transpose2d")
def _(d):
    window, how = conv_options(d, 2)
    how["output_padding"] = [d.randrange(stride) for stride in how["stride"]]
    inputs, outputs = how["groups"] * d.randint(1, 3), d.randint(1, 3)
    x = d.tensor([d.size(1), inputs, *(2 * p + d.size(1) for p in how["padding"])], -1, 1)
    return Call(
        lambda *x: ls.conv_transpose2d(*x, **how),
        lambda *x: F.conv_transpose2d(*x, **how),
        [x, d.tensor([inputs, outputs, *window], -1, 1), d.maybe([how["groups"] * outputs])],
    )


def planes(d):
    return [d.size(), d.size(1)] if d.coin(0.8) else [d.size(1)]


def pool_options(d):
    window = numbers(d, 2, 1, 4)
    padding = [d.randint(0, size // 2) for size in window]
    return window, {"stride": d.choice([[], numbers(d, 2, 1, 3)]), "padding": padding}


@case("max_pool2d")
def _(d):
    window, how = pool_options(d)
    how |= {"dilation": numbers(d, 2, 1, 2), "ceil_mode": d.coin()}
    sizes = [max(size, 2) for size in sizes_that_fit(d, window, how)]
    return Call(
        lambda x: ls.max_pool2d(x, window, **how),
        lambda x: F.max_pool2d(x, window, **how),
        [d.tensor(planes(d) + sizes)],
    )


@case("avg_pool2d")
def _(d):
    window, how = pool_options(d)
    how |= {"count_include_pad": d.coin(), "ceil_mode": d.coin()}
    return Call(
        lambda x: ls.avg_pool2d(x, window, **how),
        lambda x: F.avg_pool2d(x, window, **how),
        [d.tensor(planes(d) + sizes_that_fit(d, window, how | {"dilation": [1, 1]}))],
    )


@case("adaptive_avg_pool2d")
def _(d):
    size = numbers(d, 2, 1, 6)
    return Call(
        lambda x: ls.adaptive_avg_pool2d(x, size),
        lambda x: F.adaptive_avg_pool2d(x, size),
        [d.tensor(planes(d) + d.shape(2, 2, least=1))],
    )
