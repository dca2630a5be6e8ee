"""Times Lockstep's collectives and Open MPI's in turn, and prints their ratios as a table.

Usage: python3 bench/collectives.py [COLLECTIVE] [-n RANKS] [--hosts] [--rounds R] [--bytes A,B]
With --hosts, run it inside scripts/two-hosts.sh.
"""

import argparse
import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

ROOT = Path(__file__).resolve().parent.parent
SIZES = "8,1024,65536,1048576,26214400,67108864"
LEAST_SHARED_BYTES = 65536

Times = dict[tuple[int, str], list[float]]


def lines_of(command: list[str]) -> list[str]:
    return subprocess.check_output(command, text=True, timeout=600).splitlines()


def run_round(args: argparse.Namespace, times: Times) -> None:
    ranks = ["-n", str(args.n)]
    mpirun = [str(ROOT / "scripts/mpirun.sh"), "hosts" if args.hosts else "openmpi", *ranks]
    is_crowded = args.n > len(os.sched_getaffinity(0))
    peer = [args.peer] if args.peer else [str(ROOT / "build/bench/mpi_peer"), args.collective]
    # The script leaves ranks unbound, where Open MPI by itself would bind two to their cores.
    tuning = ["--mca", "mpi_yield_when_idle", "1"] if is_crowded else ["--bind-to", "core"]
    for line in lines_of([*mpirun, *([] if args.hosts else tuning), *peer, *args.bytes.split(",")]):
        size, microseconds = line.split()
        times[int(size), "mpi"].append(float(microseconds))

    ours = [str(ROOT / "build/lockstep"), "bench", args.collective, "--bytes", args.bytes, "--json"]
    command = [*mpirun, *ours, "--buffers", "private"] if args.hosts else [*ours, *ranks]
    for row in map(json.loads, lines_of(command)):
        times[row["bytes"], row["buffers"]].append(row["us"])


def print_table(times: Times) -> None:
    kinds = [kind for kind in ("private", "shared") if any(key[1] == kind for key in times)]
    print("| Bytes | Open MPI, µs |" + "".join(f" {kind}, µs | ratio |" for kind in kinds))
    print("|---|---|" + "---|---|" * len(kinds))
    medians: dict[str, list[float]] = defaultdict(list)
    for size in sorted({size for size, _ in times}):
        row = f"| {size} | {median(times[size, 'mpi']):.2f} |"
        for kind in kinds:
            ratios = [a / b for a, b in zip(times[size, "mpi"], times[size, kind], strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            row += f" {median(times[size, kind]):.2f} | {median(ratios):.2f} ({spread}) |"
            if kind == "private" or size >= LEAST_SHARED_BYTES:
                medians[kind].append(median(ratios))
        print(row)
    for kind, ratios in medians.items():
        print(f"Geometric mean, {kind}: {geometric_mean(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collective", nargs="?", default="allreduce")
    parser.add_argument("-n", type=int, default=2)
    parser.add_argument("--hosts", action="store_true", help="half of the ranks on each host")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bytes", default=SIZES)
    parser.add_argument("--peer", help="another MPI program that takes sizes and prints times")
    args = parser.parse_args()
    times: Times = defaultdict(list)
    for _ in range(args.rounds):
        run_round(args, times)
    print_table(times)


if __name__ == "__main__":
    main()
