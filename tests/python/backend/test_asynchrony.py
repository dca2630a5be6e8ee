import os
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.multiprocessing.reductions import StorageWeakRef

import lockstep
from jobs import RANKS, eventually, initialise, on_ranks, run_ranks, store


def start_before_the_last_rank(rank, start, meanwhile):
    """`meanwhile` runs on rank 0 while the call cannot have ended."""
    if rank == RANKS - 1:
        store().wait(["go"])
    work = start()
    if rank == 0:
        meanwhile(work)
        store().set("go", "")
    return work


@on_ranks
def test_a_call_returns_at_once_and_a_wait_that_times_out_lets_it_go_on(rank):
    def meanwhile(work):
        assert not work.is_completed()
        assert not work.get_future().done()
        with pytest.raises(lockstep.DeadlineError, match="all_reduce did not end"):
            work.wait(timedelta(milliseconds=20))

    x = torch.ones(2, 2)[:, 0]
    work = start_before_the_last_rank(rank, lambda: dist.all_reduce(x, async_op=True), meanwhile)
    eventually(work.is_completed)
    assert x.tolist() == [3, 3]
    assert work.is_success()
    assert work.result()[0] is x


@on_ranks
def test_futures_complete_without_a_wait(rank):
    seen = []

    def start():
        future = dist.all_reduce(torch.ones(2, 2)[:, 0], async_op=True).get_future()
        future.add_done_callback(lambda f: seen.append(f.value()[0].tolist()))
        return future.then(lambda f: f.value()[0] + 1).then(lambda f: seen.append(f.value().sum()))

    start_before_the_last_rank(rank, start, lambda _: None)
    eventually(lambda: seen == [[3, 3], 8])
    futures = [dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(3)]
    assert [x.item() for (x,) in torch.futures.wait_all(futures)] == [3, 3, 3]


@on_ranks
def test_a_future_carries_the_error(rank):
    work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
    with pytest.raises(RuntimeError, match="different shape"):
        work.get_future().then(lambda f: f.value()).wait()
    with pytest.raises(lockstep.MismatchError, match="different shape"):
        work.get_future().wait()
    assert isinstance(work.exception(), lockstep.MismatchError)


@on_ranks
def test_a_graph_can_wait_for_an_eager_call_through_its_tensor(rank):
    if rank > 0:
        store().wait(["go"])
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(x := torch.ones(2), async_op=True)
        threading.Timer(0.1, store().set, ["go", ""]).start()
        assert functional.wait_tensor(x).tolist() == [3, 3]


@on_ranks
def test_other_threads_run_during_a_wait(rank):
    if rank == 0:
        threading.Timer(0.1, store().set, ["ran", ""]).start()
    else:
        store().wait(["ran"])
    dist.barrier()
    assert store().check(["ran"])


@on_ranks
def test_a_dropped_work_keeps_its_tensors_just_until_it_ends(rank):
    x = torch.ones(1 << 20)
    alive, kept = weakref.ref(x), torch.ones(2, 2)[:, 0]
    if rank > 0:
        store().wait(["dropped"])
    dist.all_reduce(x, async_op=True)
    dist.all_reduce(kept, async_op=True)
    del x
    assert rank > 0 or alive() is not None
    store().set("dropped", "")
    for _ in range(4):
        dist.barrier()
    assert alive() is None
    assert kept.tolist() == [3, 3]


@on_ranks
def test_a_call_keeps_the_memory_that_its_tensor_lets_go_of(rank):
    own, total = torch.ones(RANKS << 20), torch.empty(1 << 20)
    memory = StorageWeakRef(own.untyped_storage())

    def meanwhile(_):
        own.data = torch.empty(0)
        assert not memory.expired()

    start_before_the_last_rank(
        rank, lambda: dist.reduce_scatter_single(total, own, async_op=True), meanwhile
    ).wait()
    assert total.eq(RANKS).all()


@on_ranks
def test_collectives_in_callbacks_pair_up_whatever_the_timing(rank):
    """All have one shape, so a wrong pairing would be a wrong sum."""
    pauses = random.Random(rank)

    def start(value):
        time.sleep(pauses.choice([0, 0, 0.002]))
        return dist.all_reduce(torch.tensor([value]), async_op=True).get_future()

    for _ in range(60):
        first, second = start(1), start(10)
        time.sleep(pauses.choice([0, 0.002]))
        chained = first.then(lambda f: start(100 * f.value()[0].item()).wait())
        last = start(1000)
        assert [f.wait()[0].item() for f in (second, chained, last)] == [30, 900, 3000]


@on_ranks
def test_collectives_in_chained_callbacks_pair_up_whatever_the_timing(rank):
    def start(value):
        return dist.all_reduce(torch.tensor([value]), async_op=True).get_future()

    for late_rank in range(3):
        time.sleep(0.05 * (rank == late_rank))
        chained = start(1).then(lambda _: None)
        between = start(10)
        last = chained.then(lambda _: start(1000).wait())
        assert [f.wait()[0].item() for f in (between, last)] == [30, 3000]


@on_ranks
def test_an_invalid_send_does_not_let_its_peer_take_the_next(rank):
    group = dist.new_group([0, 1])
    if rank == 0:
        with pytest.raises(lockstep.ArgumentError):
            dist.send(torch.ones(1, device="meta"), 1, group=group)
    elif rank == 1:
        with pytest.raises(lockstep.PeerError, match="rank 0 failed: send"):
            dist.recv(torch.ones(1), 0, group=group)


@on_ranks
def test_two_threads_reduce_on_overlapping_groups(rank):
    def hammer(members, group):
        xs = [torch.full((1 + 97 * i,), float(i + rank)) for i in range(200)]
        works = [dist.all_reduce(x, group=group, async_op=True) for x in xs]
        for i, (x, work) in enumerate(zip(xs, works, strict=True)):
            work.wait()
            assert x.eq(len(members) * i + sum(members)).all()

    groups = [(members, dist.new_group(members)) for members in ([0, 1], [0, 1, 2])]
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(hammer, *pair) for pair in groups if rank in pair[0]]:
            job.result()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there are no two cores to divide")
def test_ranks_divide_their_cores_and_the_program_stays_unbound():
    cores = sorted(os.sched_getaffinity(0))[:2]

    def body(rank, folder):
        os.sched_setaffinity(0, {cores[1 - rank]})
        os.sched_setaffinity(0, cores)
        initialise(folder, rank, size=2)
        dist.barrier(async_op=True).wait()
        dist.barrier()
        masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        assert {cores[rank]} in masks
        assert os.sched_getaffinity(0) == set(cores)

    run_ranks(body, size=2)


@on_ranks
def test_calls_show_in_the_profiler_until_they_end(rank):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.broadcast(torch.ones(2, 5), 0)

        def meanwhile(_):
            with torch.profiler.record_function("meanwhile"):
                pass

        start_before_the_last_rank(
            rank, lambda: dist.all_reduce(torch.ones(7), async_op=True), meanwhile
        ).wait()
    events = {event.name: event for event in profile.events()}
    assert events["lockstep:broadcast"].input_shapes == [[2, 5]]
    assert events["lockstep:all_reduce"].input_shapes == [[7]]
    if rank == 0:
        assert events["lockstep:all_reduce"].time_range.end > events["meanwhile"].time_range.end
