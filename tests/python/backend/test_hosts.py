"""Jobs on two hosts, with Gloo between them."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import lockstep
from jobs import assert_group_works, initialise, run_ranks, store
from lockstep._gloo import Carriers
from tour import tour
from training import Net, assert_matches_one_process, train

CLONE_NEWNET = 0x40000000


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, timeout=30)


@contextlib.contextmanager
def two_network_namespaces():
    """Joined by a cable, and to nothing else."""
    names = [f"lockstep-test-{os.getpid()}-{host}" for host in range(2)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for host, name in enumerate(names):
            ip(f"-n {name} address add 192.0.2.{host + 1}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names


@pytest.fixture(scope="module", params=["pretended", pytest.param("real", marks=pytest.mark.slow)])
def enter_host(request):
    """Pretending needs no privileges, and reaches Gloo too, though over the loopback."""

    def pretend(host):
        os.environ["LOCKSTEP_HOST"] = f"host-{host}"

    def enter(host):
        with open(f"/run/netns/{names[host]}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        os.environ["GLOO_SOCKET_IFNAME"] = "cable"

    if request.param == "pretended":
        yield pretend
    else:
        with two_network_namespaces() as names:
            yield enter


def run_on_hosts(enter_host, test, hosts=(0, 0, 1), lost=()):
    def body(rank, folder):
        enter_host(hosts[rank])
        initialise(folder, rank, len(hosts))
        assert lockstep.statistics().transport == "shared memory and Gloo"
        test(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
        # Gloo may strand the thread that says farewell to each peer, and no other.
        assert sum("gloo" in thread.name for thread in threading.enumerate()) < len(hosts)

    run_ranks(body, len(hosts), lost)


def test_every_call_crosses_hosts(enter_host):
    def test(rank):
        tour()
        tour((300_001,), "column", torch.int64, is_async=True)
        near, far = dist.new_group([0, 2]), dist.new_group([0, 1, 3])
        if rank in (0, 2):
            assert lockstep.statistics(near).transport == "shared memory"
            tour(group=near)
        if rank != 2:
            tour(group=far)
        model = lockstep.watch(DistributedDataParallel(Net()))
        assert_matches_one_process(train(model, [rank]), train(Net(), range(4)))

    run_on_hosts(enter_host, test, hosts=(0, 1, 0, 1))


def test_bulk_data_reaches_each_host_once(enter_host):
    def test(rank):
        before = lockstep.statistics().bytes_received
        dist.all_reduce(x := torch.ones(1 << 18))
        crossed = torch.tensor([lockstep.statistics().bytes_received - before])
        dist.all_reduce(crossed)
        assert x.eq(4).all()
        assert 2 * x.nbytes <= crossed.item() < 2.1 * x.nbytes

    run_on_hosts(enter_host, test, hosts=(0, 0, 1, 1))


def test_calls_between_hosts_are_checked(enter_host):
    def test(rank):
        x = torch.ones(5 if rank == 2 else 4)
        with pytest.raises(lockstep.MismatchError, match=r"rank 2: .*\[5\].* at test_hosts.py"):
            dist.all_reduce(x)
        assert x.eq(1).all()
        assert_group_works()

    run_on_hosts(enter_host, test)


@pytest.mark.parametrize(
    ("number", "pattern"),
    [(signal.SIGKILL, r"rank 2 .*died"), (signal.SIGSTOP, r"rank 2 .*did not arrive")],
)
def test_a_rank_that_is_lost_on_another_host_is_named(enter_host, number, pattern):
    def test(rank):
        if rank == 2:
            store().wait(["0", "1"])
            os.kill(os.getpid(), number)
        store().set(str(rank), "")
        with pytest.raises(lockstep.Error, match=pattern):
            dist.barrier(timeout=timedelta(seconds=2 if number == signal.SIGSTOP else 60))

    run_on_hosts(enter_host, test, lost=[2])


def test_leaving_does_not_wait_for_a_send_that_gloo_never_ends(enter_host):
    def test(rank):
        assert_group_works()
        carry = Carriers._carry

        def carry_and_hang(self, transfer):
            carry(self, transfer)
            if transfer.is_send and transfer.peer == 2:
                threading.Event().wait()

        if rank == 0:
            Carriers._carry = carry_and_hang

    run_on_hosts(enter_host, test)


def test_hosts_can_connect_again_on_the_same_store(enter_host):
    def body(rank, folder):
        enter_host(rank)
        shared = dist.FileStore(f"{folder}/store", 2)
        for _ in range(3):
            dist.init_process_group("lockstep", store=shared, rank=rank, world_size=2)
            assert_group_works()
            dist.destroy_process_group()

    run_ranks(body, size=2)
