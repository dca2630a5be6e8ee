"""Runs a test's body on several ranks.

Each job is forked from pytest, which has imported torch already, so it starts in milliseconds, and
a test may kill its ranks.
"""

import contextlib
import functools
import inspect
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import pytest
import torch
import torch.distributed as dist

RANKS = 3
JOB_SECONDS = 180


def initialise(folder, rank, size=RANKS, backend="lockstep", seconds=60, name="store"):
    method = f"file://{folder}/{name}"
    dist.init_process_group(backend, method, timedelta(seconds=seconds), size, rank)


def _rank_main(body, rank, folder, report):
    os.setsid()
    torch.manual_seed(0)
    try:
        body(rank, folder)
    except BaseException:
        report.send(traceback.format_exc())
    else:
        report.send(None)


def run_ranks(body, size=RANKS, lost=()):
    """Runs `body(rank, folder)` in each rank. Those in `lost` need not come to its end."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        processes, awaited = [], {}
        try:
            for rank in range(size):
                reader, writer = context.Pipe(duplex=False)
                processes.append(
                    context.Process(target=_rank_main, args=(body, rank, folder, writer))
                )
                processes[-1].start()
                writer.close()
                if rank not in lost:
                    awaited[reader] = rank
            _collect(awaited, processes)
        finally:
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.join()


def _collect(awaited, processes):
    failures = []
    deadline = time.monotonic() + JOB_SECONDS
    while awaited and (ready := wait(list(awaited), max(0, deadline - time.monotonic()))):
        for reader in ready:
            rank = awaited.pop(reader)
            try:
                failure = reader.recv()
            except EOFError:
                processes[rank].join(5)
                failure = f"ended with status {processes[rank].exitcode}"
            if failure is not None:
                failures.append(f"rank {rank}: {failure}")
                deadline = min(deadline, time.monotonic() + 2)
    failures += [f"rank {rank} did not end" for rank in awaited.values()]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def on_ranks(test=None, *, size=RANKS, lost=(), backend="lockstep"):
    """Makes `test(rank, ...)` a test that runs on each rank of an initialised default group."""
    if test is None:
        return functools.partial(on_ranks, size=size, lost=lost, backend=backend)

    @functools.wraps(test)
    def run(**arguments):
        def body(rank, folder):
            initialise(folder, rank, size, backend)
            test(rank, **arguments)
            if dist.is_initialized():
                dist.destroy_process_group()

        run_ranks(body, size, lost)

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


def store():
    """For ranks to signal each other without the backend."""
    return dist.distributed_c10d._get_default_store()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_group_works(group=None):
    total = torch.ones(2)
    dist.all_reduce(total, group=group)
    assert total.tolist() == [dist.get_world_size(group)] * 2
