import logging
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import lockstep
from jobs import RANKS, assert_group_works, eventually, initialise, on_ranks, run_ranks, store

BRIEF = timedelta(seconds=0.5)

# What the odd rank does in place of the others, and what the error must say.
MISMATCHES = {
    "operation": (
        lambda x, odd, **o: dist.broadcast(x, 0, **o) if odd else dist.all_reduce(x, **o),
        r"rank 1: broadcast.*different operation",
    ),
    "count": (
        lambda x, odd, **o: dist.all_reduce(x[:4] if odd else x, **o),
        r"(?s)ranks 0, 2: all_reduce\(torch.float32 \[6\].*rank 1: .*\[4\].*different shape",
    ),
    "shape": (
        lambda x, odd, **o: dist.all_reduce(x.view(3, 2).t() if odd else x.view(3, 2), **o),
        r"rank 1: .*\[2, 3\].*different shape",
    ),
    "type": (
        lambda x, odd, **o: dist.all_reduce(x.view(torch.int32) if odd else x, **o),
        r"rank 1: .*torch.int32.*different element type",
    ),
    "type of the same bits": (
        lambda x, odd, **o: dist.broadcast(x.view(torch.uint32 if odd else torch.int32), 0, **o),
        r"rank 1: .*torch.uint32",
    ),
    "reduction": (
        lambda x, odd, **o: dist.all_reduce(x, ReduceOp.MAX if odd else ReduceOp.SUM, **o),
        r"rank 1: .*max.*different reduction",
    ),
    "root": (
        lambda x, odd, **o: dist.broadcast(x, 2 if odd else 0, **o),
        r"rank 1: .*root 2.*different root",
    ),
    "splits": (
        lambda x, odd, **o: dist.all_to_all_single(
            x, torch.zeros(6), None, [1, 3, 2] if odd else None, **o
        ),
        r"rank 1 sends \[1\] to rank 0, which expects \[2\]",
    ),
    "sparse shape": (
        lambda x, odd, **o: dist.all_reduce((x[:4] if odd else x).to_sparse(), **o),
        r"rank 1: .*sparse all_reduce\(torch.float32 \[4\]",
    ),
}


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize("case", MISMATCHES)
@on_ranks
def test_a_mismatch_names_the_difference_and_changes_nothing(rank, case, is_async):
    call, pattern = MISMATCHES[case]
    x = torch.arange(6.0) + rank
    with pytest.raises(lockstep.MismatchError, match=pattern) as error:
        call(x, rank == 1, async_op=is_async).wait()
    assert isinstance(error.value, dist.DistBackendError)
    assert x.tolist() == [rank + i for i in range(6)]
    assert_group_works()


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
@on_ranks
def test_a_mismatch_shows_the_line_of_each_rank(rank, is_async):
    line = sys._getframe().f_lineno
    calls = [
        lambda: dist.all_reduce(torch.ones(1), async_op=is_async),
        lambda: dist.barrier(async_op=is_async),
    ]
    with pytest.raises(lockstep.MismatchError) as error:
        calls[rank == 2]().wait()
    assert f"sum) at test_faults.py:{line + 2}" in str(error.value)
    assert f"barrier() at test_faults.py:{line + 3}" in str(error.value)


INVALID_CALLS = {
    "meta": lambda **o: dist.all_reduce(torch.ones(3, device="meta"), **o),
    "expanded": lambda **o: dist.all_reduce(torch.ones(1).expand(3), **o),
    "sparse_csr": lambda **o: dist.all_reduce(torch.ones(1, 1).to_sparse_csr(), **o),
    "not MAX": lambda **o: dist.all_reduce(torch.ones(3).to_sparse(), ReduceOp.MAX, **o),
    "list has 2 tensors": lambda **o: dist.all_gather(list(torch.ones(2, 1)), torch.ones(1), **o),
    "split evenly": lambda **o: dist.all_to_all_single(torch.ones(4), torch.ones(4), **o),
    "needs 3": lambda **o: dist.all_gather_single(torch.ones(4), torch.ones(1), **o),
    "overlap": lambda **o: dist.all_gather([torch.ones(1)] * 3, torch.ones(1), **o),
}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
@on_ranks
def test_an_invalid_call_is_told_to_the_peers_and_harms_no_group(rank, is_async):
    other = dist.new_group()
    for words, call in INVALID_CALLS.items():
        if rank == 1:
            with pytest.raises(lockstep.ArgumentError, match=words):
                call(async_op=is_async)
        else:
            with pytest.raises(lockstep.MismatchError, match=f"rank 1: .*{words}"):
                dist.all_reduce(torch.ones(3))
        assert_group_works()
        assert_group_works(other)


@on_ranks(size=2)
def test_strided_outputs_that_share_memory_are_refused(rank):
    own = torch.full((2, 2), float(rank))
    with pytest.raises(lockstep.ArgumentError, match="overlap"):
        dist.all_gather([torch.empty_like(own.t())] * 2, own)
    with pytest.raises(lockstep.ArgumentError, match="share memory"):
        dist.all_gather_single(torch.empty(5).unfold(0, 2, 1), own)
    matrix = torch.zeros(2, 2, 3)
    dist.all_gather(list(matrix[..., ::2].unbind(2)), own)
    assert matrix.tolist() == [[[0, 0, 1]] * 2] * 2


@on_ranks(size=2)
def test_an_output_of_another_type_is_refused_though_its_size_fits(rank):
    for output, own in (
        (torch.float8_e5m2, torch.float8_e4m3fn),
        (torch.uint8, torch.float8_e4m3fn),
        (torch.uint32, torch.int32),
    ):
        with pytest.raises(lockstep.ArgumentError, match=f"{output} and {own}"):
            dist.all_gather_single(torch.empty(2, dtype=output), torch.ones(1).to(own))
    assert_group_works()


@on_ranks
def test_a_send_and_a_receive_of_different_sizes_both_fail(rank):
    x = torch.full((4 + rank,), float(rank))
    if rank < 2:
        with pytest.raises(lockstep.MismatchError, match=r"(?s)\[4\].*\[5\]"):
            dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
    assert x.tolist() == [rank] * len(x)
    assert_group_works()


@pytest.mark.parametrize("call", ["barrier", "monitored_barrier", "a later call"])
@on_ranks
def test_a_rank_that_never_arrives_is_named_at_the_deadline(rank, call):
    def all_reduce(timeout):
        dist.group.WORLD.set_timeout(timeout)
        dist.all_reduce(torch.ones(1))

    if rank == 1:
        store().wait(["0", "2"])
    with pytest.raises(lockstep.DeadlineError, match=r"rank 1 .*did not arrive within 0.5 s"):
        getattr(dist, call, all_reduce)(timeout=BRIEF)
    store().set(str(rank), "")


def test_a_rank_that_never_joins_is_named():
    def body(rank, folder):
        with pytest.raises(lockstep.DeadlineError, match='rank 1 did not join group "world"'):
            initialise(folder, 0, size=2, seconds=0.3)

    run_ranks(body, size=1)


ENDS = {
    "exits": (lambda: os._exit(0), lockstep.PeerError, "rank 1 died"),
    "is killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), lockstep.PeerError, "rank 1 died"),
    "leaves": (dist.destroy_process_group, lockstep.PeerError, "rank 1 left"),
    "aborts": (dist.distributed_c10d._abort_process_group, lockstep.PeerError, "rank 1.*aborted"),
    "is stopped": (
        lambda: os.kill(os.getpid(), signal.SIGSTOP),
        lockstep.DeadlineError,
        r"rank 1 \(pid \d+, stopped\)",
    ),
}


@pytest.mark.parametrize("end", ENDS)
@on_ranks(lost=[1])
def test_a_rank_that_is_gone_is_named(rank, end):
    act, error_class, pattern = ENDS[end]
    if rank == 1:
        store().wait(["0", "2"])
        act()
        return
    store().set(str(rank), "")
    with pytest.raises(error_class, match=pattern):
        dist.barrier(timeout=timedelta(seconds=2 if end == "is stopped" else 60))
    with pytest.raises(error_class, match=pattern):
        dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
def test_groups_in_opposite_orders_are_a_deadlock_despite_the_threads_of_torch(is_async):
    def body(rank, folder):
        ports = dist.FileStore(f"{folder}/ports", RANKS)
        if rank == 0:
            tcp = dist.TCPStore("127.0.0.1", 0, RANKS, True, wait_for_workers=False)
            ports.set("port", str(tcp.port))
        else:
            tcp = dist.TCPStore("127.0.0.1", int(ports.get("port")), RANKS)
        dist.init_process_group("lockstep", None, timedelta(seconds=60), RANKS, rank, tcp)
        dist.new_group(backend="gloo")
        other = dist.new_group()
        with pytest.raises(lockstep.DeadlockError, match=r'(?s)(?=.*group "world")(?=.*group "2")'):
            dist.all_reduce(
                torch.ones(1), group=other if rank == 1 else None, async_op=is_async
            ).wait()

    run_ranks(body)


@on_ranks
def test_a_thread_that_is_yet_to_call_is_no_deadlock(rank):
    groups = [None, dist.new_group()]
    first, second = groups[::-1] if rank == 1 else groups
    late = threading.Timer(1, assert_group_works, [second])
    late.start()
    assert_group_works(first)
    late.join()


def test_a_slow_rank_earns_a_note_and_is_awaited(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_NOTE_EVERY", "0.1")

    @on_ranks
    def job(rank):
        class Relay(logging.Handler):
            def emit(self, record):
                if "all_reduce" in record.getMessage():
                    store().set("note", record.getMessage())

        logging.getLogger("lockstep").addHandler(Relay(logging.WARNING))
        while rank == 2 and not (store().check(["note"]) and b"rank 2 (" in store().get("note")):
            time.sleep(0.01)
        assert_group_works()
        assert "all_reduce(torch.float32 [2], sum)" in store().get("note").decode()

    job()


WAITS = {
    "blocking": lambda: dist.barrier(),
    "work": lambda: dist.barrier(async_op=True).wait(),
    "work with a timeout": lambda: dist.barrier(async_op=True).wait(timedelta(seconds=60)),
    "future": lambda: dist.barrier(async_op=True).get_future().wait(),
    "receive": lambda: dist.recv(torch.ones(1), 1),
    "joining": lambda: dist.new_group(),
    "leaving": lambda: (dist.barrier(async_op=True), dist.group.WORLD.shutdown()),
}


def signal_soon(number):
    threading.Timer(0.3, os.kill, [os.getpid(), number]).start()


@pytest.mark.parametrize("wait", WAITS)
@on_ranks(size=2)
def test_ctrl_c_interrupts_a_wait(rank, wait):
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal_soon(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            WAITS[wait]()
        store().set("interrupted", "")
    store().wait(["interrupted"])
    if wait != "joining" and rank == 1:
        with pytest.raises(dist.DistBackendError, match="interrupt"):
            dist.barrier()


@on_ranks(size=2)
def test_ctrl_c_while_leaving_with_a_send_does_not_free_the_group_twice(rank):
    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        store().set("signalled", "")

    if rank == 1:
        store().wait(["signalled"])
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dist.isend(torch.ones(1), 1)
    threading.Timer(0.3, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        dist.group.WORLD.shutdown()
    with pytest.raises(lockstep.Error, match="has been destroyed"):
        lockstep.statistics()


@on_ranks(size=2)
def test_a_signal_handler_that_returns_does_not_end_a_wait(rank):
    if rank == 0:
        signal.signal(signal.SIGUSR1, lambda *_: store().set("handled", ""))
        signal_soon(signal.SIGUSR1)
    else:
        store().wait(["handled"])
    assert_group_works()


@on_ranks(size=2)
def test_a_signal_handler_may_destroy_the_group_during_a_wait(rank):
    def leave(*_):
        signals = store()
        dist.destroy_process_group()
        signals.set("left", "")
        sys.exit(0)

    if rank == 0:
        signal.signal(signal.SIGTERM, leave)
        signal_soon(signal.SIGTERM)
        with pytest.raises(SystemExit):
            dist.barrier()
    else:
        store().wait(["left"])
        with pytest.raises(lockstep.PeerError, match="signal handler"):
            dist.barrier()


@on_ranks
def test_a_failure_that_nobody_waits_for_is_logged(rank, caplog):
    dist.all_reduce(torch.ones(1 + rank), async_op=True)
    dist.barrier()
    eventually(lambda: "nobody waited for a call that failed: the ranks" in caplog.text)
