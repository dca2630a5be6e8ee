"""Times the PyTorch backend and Gloo in turn, in one job, and prints a JSON line for each case.

OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 bench/torch_backend.py mlp
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

BACKENDS = ("gloo", "lockstep")
WARM_UP_ROUNDS = 2
ALL_REDUCE_BYTES = (8, 1 << 10, 64 << 10, 1 << 20, 25 << 20)

Step = Callable[[], object]


def compare(
    case: str, make_step: Callable[[dist.ProcessGroup], Step], rounds: int, repeats: int
) -> None:
    """Each round times `repeats` steps on each backend. The ratio is the median of the rounds'."""
    groups = {backend: dist.new_group(backend=backend) for backend in BACKENDS}
    steps = {backend: make_step(group) for backend, group in groups.items()}
    seconds: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    for round_number in range(WARM_UP_ROUNDS + rounds):
        for backend, step in steps.items():
            dist.barrier(groups[backend])
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            if round_number >= WARM_UP_ROUNDS:
                seconds[backend].append((time.perf_counter() - start) / repeats)
    ratios = [gloo / ours for gloo, ours in zip(*seconds.values(), strict=True)]
    figures = {f"{name}_us": statistics.median(times) * 1e6 for name, times in seconds.items()}
    figures.update(ratio=statistics.median(ratios), lowest=min(ratios), highest=max(ratios))
    if dist.get_rank() == 0:
        rounded = {name: round(figure, 2) for name, figure in figures.items()}
        print(json.dumps({"case": case, **rounded}), flush=True)


def all_reduce_of(size: int) -> Callable[[dist.ProcessGroup], Step]:
    zeros = torch.zeros(size // 4)
    return lambda group: lambda: dist.all_reduce(zeros, group=group)


def training_step(model: nn.Module, inputs: Tensor, targets: Tensor) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def step() -> None:
        # New targets, or the loss would soon vanish, and with it the gradients.
        labels = targets.flatten()[torch.randperm(targets.numel())]
        nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def mlp_under_ddp(group: dist.ProcessGroup) -> Step:
    layers = nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )
    model = nn.parallel.DistributedDataParallel(
        layers, process_group=group, gradient_as_bucket_view=True
    )
    return training_step(model, torch.randn(32, 784), torch.randint(10, (32,)))


class Gpt2(nn.Module):
    """The 124M model, with a context of 64."""

    WIDTH, VOCABULARY, CONTEXT = 768, 50257, 64

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(self.VOCABULARY, self.WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(self.CONTEXT, self.WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                self.WIDTH, 12, 4 * self.WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(12)
        )
        self.norm = nn.LayerNorm(self.WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(self.CONTEXT)
        hidden = nn.functional.embedding(tokens, self.words) + self.places
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.linear(self.norm(hidden), self.words)


def gpt2_under_fsdp(group: dist.ProcessGroup) -> Step:
    model = Gpt2()
    mesh = DeviceMesh.from_group(group, "cpu")
    for unit in (*model.blocks, model):
        fully_shard(unit, mesh=mesh)
    inputs, targets = torch.randint(Gpt2.VOCABULARY, (2, 4, Gpt2.CONTEXT))
    return training_step(model, inputs, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["allreduce", "mlp", "gpt2-124m"])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    dist.init_process_group("lockstep")
    torch.manual_seed(dist.get_rank())
    if arguments.workload == "allreduce":
        for size in ALL_REDUCE_BYTES:
            repeats = max(1, min(50, (10 << 20) // size))
            compare(f"all_reduce, {size} bytes", all_reduce_of(size), arguments.rounds, repeats)
    elif arguments.workload == "mlp":
        compare("mlp, DDP", mlp_under_ddp, arguments.rounds, repeats=10)
    else:
        compare("gpt2-124m, FSDP2", gpt2_under_fsdp, arguments.rounds, repeats=1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
