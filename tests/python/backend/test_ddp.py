import contextlib
import os
import pickle
import signal
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import lockstep
from jobs import RANKS, assert_equal, initialise, on_ranks, run_ranks, store
from training import STEPS, Net, assert_matches_one_process, batch, loss_of, train, weights_of

TINY_BUCKETS = 1e-4


@pytest.mark.parametrize("option", [None, "gradient_as_bucket_view", "static_graph"])
@on_ranks
def test_ddp_gives_the_one_process_answer(rank, option):
    options = {option: True} if option else {}
    model = DistributedDataParallel(Net(), bucket_cap_mb=TINY_BUCKETS, **options)
    before = lockstep.statistics().collectives
    assert_matches_one_process(train(model, [rank]))
    assert lockstep.statistics().collectives > before + STEPS


@on_ranks
def test_ranks_may_use_different_parameters(rank):
    class Branches(nn.ModuleList):
        def forward(self, x, branch):
            return self[branch](x)

    def make():
        return Branches([Net(), Net(), Net()])

    def loss(model, step, r):
        return model(batch(step, r), r % 2).square().mean()

    model = lockstep.watch(DistributedDataParallel(make(), find_unused_parameters=True))
    reference = train(make(), range(RANKS), loss=loss)
    assert_matches_one_process(train(model, [rank], loss=loss), reference)


@on_ranks
def test_sparse_gradients_are_averaged(rank):
    def make():
        torch.manual_seed(0)
        return nn.Embedding(10, 3, sparse=True)

    def loss(model, step, r):
        return model(torch.tensor([step, r, 9])).square().mean()

    reference = train(make(), range(RANKS), loss=loss)
    assert_matches_one_process(train(DistributedDataParallel(make()), [rank], loss=loss), reference)


@pytest.mark.parametrize("is_watched", [False, True])
@on_ranks
def test_join_serves_uneven_inputs(rank, is_watched):
    def loss(model, step, r):
        return loss_of(model, step, r) * (step < 2 + r)

    model = DistributedDataParallel(Net())
    if is_watched:
        lockstep.watch(model)
    with model.join():
        train(model, [rank], steps=2 + rank)
    reference = train(Net(), range(RANKS), steps=1 + RANKS, loss=loss)
    assert_matches_one_process(model, reference)
    assert_matches_one_process(train(model, [rank]), train(reference, range(RANKS)))


def power_sgd(group):
    state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
    return state, powerSGD_hook.powerSGD_hook


HOOKS = {
    "allreduce": lambda group: (group, default_hooks.allreduce_hook),
    "fp16": lambda group: (group, default_hooks.fp16_compress_hook),
    "fp16 wrapper": lambda g: (
        g,
        default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook),
    ),
    "PowerSGD": power_sgd,
}


@pytest.mark.parametrize("hook", HOOKS)
@on_ranks
def test_the_stock_hooks_agree_with_gloo(rank, hook):
    def trained(group, **options):
        model = DistributedDataParallel(Net(), process_group=group, **options)
        model.register_comm_hook(*HOOKS[hook](group))
        return train(model, [rank], steps=6)

    # Gloo rounds each partial sum of 16-bit values.
    tolerances = {"rtol": 0, "atol": 1e-4} if "fp16" in hook else {}
    gloo = trained(dist.new_group(backend="gloo"))
    assert_matches_one_process(trained(dist.group.WORLD), gloo, **tolerances)
    # With several buckets, the order of PowerSGD's calls on Gloo depends on timing.
    for weight in weights_of(trained(dist.group.WORLD, bucket_cap_mb=TINY_BUCKETS)):
        dist.broadcast(of_rank_0 := weight.detach().clone(), 0)
        assert_equal(weight, of_rank_0)


@on_ranks
def test_the_all_reduce_hook_in_cxx_works(rank):
    model = DistributedDataParallel(Net())
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)
    assert_matches_one_process(train(model, [rank]))


def test_ddp_works_in_the_debug_mode_of_torch(monkeypatch):
    monkeypatch.setenv("TORCH_DISTRIBUTED_DEBUG", "DETAIL")

    def body(rank, folder):
        dist.set_debug_level_from_env()
        initialise(folder, rank)
        assert_matches_one_process(train(DistributedDataParallel(Net()), [rank]))

    run_ranks(body)


@on_ranks
def test_a_sharded_optimizer_works(rank):
    model = DistributedDataParallel(Net())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    for step in range(STEPS):
        loss_of(model, step, rank).backward()
        optimizer.step()
        optimizer.zero_grad()
    optimizer.consolidate_state_dict()
    assert_matches_one_process(model)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@on_ranks
def test_data_loader_workers_come_and_go(rank):
    class Batches:
        def __len__(self):
            return STEPS

        def __getitem__(self, step):
            with pytest.raises(lockstep.Error, match="forked child"):
                dist.barrier()
            return batch(step, rank)

    model = DistributedDataParallel(Net())
    in_flight = dist.barrier(async_op=True)
    batches = iter(DataLoader(Batches(), batch_size=None, num_workers=2))
    train(model, [rank], loss=lambda model, *_: model(next(batches)).square().mean())
    assert in_flight.wait()
    assert_matches_one_process(model)


@on_ranks
def test_a_failure_in_backward_keeps_its_class_and_diagnosis(rank):
    model = DistributedDataParallel(Net())
    loss = loss_of(model, 0, rank)
    with pytest.raises(
        lockstep.MismatchError, match=r"(?s)all_reduce\(torch.float32 \[341\].*barr"
    ):
        dist.barrier() if rank == 1 else loss.backward()


@on_ranks(size=2)
def test_ctrl_c_interrupts_a_backward_pass_that_waits(rank):
    model = DistributedDataParallel(Net())
    loss = loss_of(model, 0, rank)
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            loss.backward()
        store().set("interrupted", "")
    store().wait(["interrupted"])


@pytest.mark.parametrize("has_buffers", [False, True])
@on_ranks
def test_watch_names_the_rank_that_skips_a_backward_pass(rank, has_buffers):
    net = nn.Sequential(Net(), nn.BatchNorm1d(5)) if has_buffers else Net()
    model = train(lockstep.watch(DistributedDataParallel(net)), [rank], steps=2)

    def third_step():
        loss = loss_of(model, 2, rank)
        (loss_of(model, 3, rank) if rank == 1 else loss).backward()

    odd_call = "broadcast" if has_buffers else "step 4"
    with pytest.raises(
        lockstep.MismatchError, match=f"ranks 0, 2: .*step 3.*\n.*rank 1: .*{odd_call}"
    ):
        third_step()
    assert all(weight.grad is None for weight in model.parameters())


@on_ranks
def test_watch_names_the_parameter_and_rank_that_drift(rank):
    model = train(lockstep.watch(DistributedDataParallel(Net())), [rank], steps=2)
    if rank == 2:
        model.module.down.weight.data[3, 7] += 0.25
    report = "by step 3, in 1 of 4 parameters:\n  down.weight on rank 2 differs from ranks 0, 1"
    with pytest.raises(lockstep.DriftError, match=f"{report}, by up to 0.25$"):
        loss_of(model, 2, rank).backward()


@on_ranks
def test_watch_sees_one_bit_and_swapped_values_when_a_comparison_is_due(rank):
    model = lockstep.watch(DistributedDataParallel(Net()), compare_every=2)
    if rank == 1:
        model.module.down.bias.data.view(torch.int32)[-1] ^= 1
        model.module.up.weight.data[:2] = model.module.up.weight.data[:2].flip(0)
    loss_of(model, 0, rank).backward()
    with pytest.raises(lockstep.DriftError, match=r"up.weight on rank 1.*\n.*down.bias on rank 1"):
        loss_of(model, 1, rank).backward()


@on_ranks
def test_watch_sees_a_backward_pass_through_an_output_that_was_changed_in_place(rank):
    model = lockstep.watch(DistributedDataParallel(Net()))
    model.module.down.bias.data += rank
    logits = model(torch.ones(2, 3, 8))
    assert logits._is_view()
    logits /= 2
    with pytest.raises(lockstep.DriftError, match="by step 1"):
        logits.sum().backward()


def test_a_watched_model_can_be_pickled_and_is_watched_in_the_next_job():
    def body(rank, folder):
        initialise(folder, rank)
        saved = pickle.dumps(lockstep.watch(DistributedDataParallel(Net())))
        dist.destroy_process_group()
        initialise(folder, rank, name="next")
        model = pickle.loads(saved)
        assert_matches_one_process(train(model, [rank]))
        model.module.down.bias.data += rank
        with pytest.raises(lockstep.DriftError):
            train(model, [rank])
        # What was saved must not hold the address of a group.
        assert b"lockstep._group" not in saved

    run_ranks(body)


@on_ranks
def test_watch_allows_what_keeps_the_ranks_in_step(rank):
    model = lockstep.watch(DistributedDataParallel(Net()))
    if rank == 0:
        with torch.no_grad():
            loss_of(model, 0, rank)
    for micro_batch in reversed(range(1 + rank)):
        with model.no_sync() if micro_batch else contextlib.nullcontext():
            loss_of(model, micro_batch, rank).backward()
    model.zero_grad()
    loss_of(model, 0, rank)  # all skip this backward pass
    assert_matches_one_process(train(model, [rank]))


@on_ranks(size=1)
def test_watch_refuses_what_it_cannot_watch(rank):
    with pytest.raises(lockstep.ArgumentError, match="not a Net"):
        lockstep.watch(Net())
    on_gloo = DistributedDataParallel(Net(), process_group=dist.new_group(backend="gloo"))
    with pytest.raises(lockstep.ArgumentError, match='is "gloo"'):
        lockstep.watch(on_gloo)
