"""Runs op_overhead.c and the same chains in PyTorch in turn, and prints how they compare.

Usage: python bench/op_overhead.py build/bench/op_overhead
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

LENGTH = 1000
WARMUPS = 3
REPEATS = 21
ROUNDS = 7

Chain = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def scale(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    for _index in range(LENGTH):
        x = x * 1.0001
    return x


def mul(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    for _index in range(LENGTH):
        x = x * w
    return x


def mixed(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    for _index in range(LENGTH // 4):
        x = torch.relu(x * w + w) * 0.5
    return x


CHAINS: dict[str, Chain] = {"scale": scale, "mul": mul, "mixed": mixed}


def time_chain(chain: Chain) -> float:
    """Nanoseconds per op, with the freeing of the graph."""
    start = time.perf_counter_ns()
    x = torch.ones(4, requires_grad=True)
    w = torch.ones(4, requires_grad=True)
    torch.autograd.backward(chain(x, w).sum())
    return (time.perf_counter_ns() - start) / LENGTH


def median_time(chain: Chain) -> float:
    return statistics.median([time_chain(chain) for _ in range(WARMUPS + REPEATS)][WARMUPS:])


def main(program: str) -> None:
    torch.set_num_threads(1)
    ours: list[dict[str, float]] = []
    theirs: list[dict[str, float]] = []
    for _ in range(ROUNDS):
        ours.append(json.loads(subprocess.check_output([program], timeout=60)))
        theirs.append({name: median_time(chain) for name, chain in CHAINS.items()})
    print(f"nanoseconds per op, medians of {ROUNDS} rounds; PyTorch {torch.__version__}")
    for name in CHAINS:
        ratios = [b[name] / a[name] for a, b in zip(ours, theirs, strict=True)]
        print(
            f"{name:6} Lockstep {statistics.median(a[name] for a in ours):6.0f}"
            f"  PyTorch {statistics.median(b[name] for b in theirs):6.0f}"
            f"  ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
