import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import lockstep
from jobs import RANKS, assert_equal, initialise, on_ranks, run_ranks
from tour import tour
from training import STEPS, Net, assert_matches_one_process, batch, train


def sharded(mesh):
    model = Net()
    for unit in (model.up, model.down, model):
        fully_shard(unit, mesh=mesh)
    return model


def test_fsdp_matches_ddp_and_both_kinds_of_checkpoint_load():
    def body(rank, folder):
        initialise(folder, rank)
        mesh = init_device_mesh("cpu", (RANKS,))
        model = train(sharded(mesh), [rank])
        assert lockstep.statistics(mesh.get_group()).collectives >= 4 * STEPS
        assert_matches_one_process(model, train(DistributedDataParallel(Net()), [rank]))

        full = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        if rank == 0:
            torch.save(full, f"{folder}/full.pt")
        checkpoint.save(model.state_dict(), checkpoint_id=f"{folder}/sharded")
        checkpoint.async_save(model.state_dict(), checkpoint_id=f"{folder}/async").result()

        from_full, from_sharded, from_async = Net(), sharded(mesh), Net()
        from_full.load_state_dict(torch.load(f"{folder}/full.pt"))
        checkpoint.load(from_sharded.state_dict(), checkpoint_id=f"{folder}/sharded")
        checkpoint.load(from_async.state_dict(), checkpoint_id=f"{folder}/async")
        for loaded in (from_full, from_sharded, from_async):
            assert_matches_one_process(loaded, model, rtol=0, atol=0)

    run_ranks(body)


@on_ranks(size=4)
def test_hybrid_sharding_gives_the_one_process_answer(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    assert_matches_one_process(train(sharded(mesh), [rank]), train(Net(), range(4)))
    assert all(lockstep.statistics(group).collectives > 0 for group in mesh.get_all_groups())


@on_ranks
def test_tensor_parallelism_gives_the_one_process_answer(rank):
    mesh = init_device_mesh("cpu", (RANKS,))
    model = parallelize_module(Net(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    assert_matches_one_process(train(model, range(RANKS)))
    assert lockstep.statistics(mesh.get_group()).collectives > STEPS


@on_ranks
def test_dtensors_move_between_all_placements(rank):
    mesh, whole = init_device_mesh("cpu", (RANKS,)), torch.arange(35.0).view(7, 5)
    placements = [Shard(0), Shard(1), Replicate()]
    sources = [distribute_tensor(whole, mesh, [placement]) for placement in placements]
    sources.append(DTensor.from_local(whole * (rank - 1) + whole * (rank == 0), mesh, [Partial()]))
    for source in sources:
        for placement in placements:
            assert_equal(source.redistribute(mesh, [placement]).full_tensor(), whole)
    with pytest.raises(lockstep.ArgumentError, match="a DTensor has no memory"):
        dist.group.WORLD.allreduce([sources[0]])


@pytest.mark.parametrize("schedule_class", [ScheduleGPipe, Schedule1F1B])
@on_ranks
def test_a_pipeline_gives_the_one_process_gradients(rank, schedule_class):
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(RANKS)))
    x, target, own = batch(0, 0), batch(0, 1), list(layers[rank].parameters())
    expected = torch.autograd.grad(nn.functional.mse_loss(layers(x), target), own)
    stage = PipelineStage(layers[rank], rank, RANKS, torch.device("cpu"))
    schedule = schedule_class(stage, n_microbatches=3, loss_fn=nn.functional.mse_loss)
    schedule.step(*([x] if rank == 0 else []), target=target if rank == RANKS - 1 else None)
    torch.testing.assert_close([weight.grad for weight in own], list(expected))
    assert lockstep.statistics().messages >= 6


COMPILERS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.mark.parametrize("compiler", COMPILERS)
@on_ranks(size=2)
def test_a_compiled_ddp_model_trains_and_can_be_watched(rank, compiler):
    def make():
        return nn.Sequential(Net(), nn.BatchNorm1d(5, momentum=0).eval())

    model = lockstep.watch(torch.compile(DistributedDataParallel(make()), backend=compiler))
    assert_matches_one_process(train(model, [rank]), train(make(), range(2)))
    next(model.parameters()).data += rank
    with pytest.raises(lockstep.DriftError, match=f"step {STEPS + 1}"):
        train(model, [rank])


@pytest.mark.parametrize("compiler", COMPILERS)
@on_ranks(size=2)
def test_collectives_compile_into_one_graph(rank, compiler):
    @torch.compile(backend=compiler, fullgraph=True)
    def function(x):
        dist.all_reduce(doubled := 2 * x)
        return functional.all_gather_single(doubled + x, 0, dist.group.WORLD) + 1

    assert function(torch.tensor([rank + 1.0])).tolist() == [8, 9]
    assert lockstep.statistics().collectives == 2


def test_a_group_can_be_shared_with_the_backend_of_another_device():
    def body(rank, folder):
        if torch.__version__ < (2, 14):
            with pytest.raises(lockstep.Error, match=r"only from torch 2\.14"):
                initialise(folder, rank, backend="cpu:lockstep,cuda:gloo")
            return
        initialise(folder, rank, backend="cpu:lockstep,cuda:gloo")
        assert dist.group.WORLD._get_backend(torch.device("cuda")).name() == "gloo"
        tour()
        tour(layout="column", is_async=True)
        dist.monitored_barrier()
        assert_matches_one_process(train(lockstep.watch(DistributedDataParallel(Net())), [rank]))
        with pytest.raises(RuntimeError, match="different shape"):
            dist.all_reduce(torch.ones(1 + rank), async_op=True).get_future().wait()
        dist.destroy_process_group()

    run_ranks(body)


@on_ranks(backend="gloo")
def test_a_job_on_another_backend_can_have_a_lockstep_group(rank):
    group = dist.new_group(backend="lockstep")
    tour(group=group)
    dist.monitored_barrier()
    assert lockstep.statistics(group).transport == "shared memory"
