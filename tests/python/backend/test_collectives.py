import functools
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import lockstep
from jobs import RANKS, assert_equal, assert_group_works, on_ranks, run_ranks
from tour import tour

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
EIGHT_BIT_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex64, torch.complex128]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
DTYPES = [*FLOATS, *EIGHT_BIT_FLOATS, *COMPLEX, *INTEGERS, *WIDE_UNSIGNED, torch.bool]

both_ways = pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])


@both_ways
@pytest.mark.parametrize("layout", ["contiguous", "column", "transposed"])
@on_ranks
def test_each_collective_is_right_in_every_layout_and_type(rank, layout, is_async):
    for dtype in DTYPES:
        tour((2, 2), layout, dtype, is_async)


@both_ways
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, *[1] * 8, 3), (100_003,)], ids=str)
@on_ranks
def test_each_collective_is_right_in_odd_shapes(rank, shape, is_async):
    tour(shape, "contiguous", torch.int64, is_async)
    tour(shape, "column", torch.int64, is_async)


@on_ranks(size=1)
def test_a_group_of_one_works(rank):
    tour()


@on_ranks
def test_the_members_alone_can_make_a_subgroup(rank):
    if rank != 1:
        tour(group=dist.new_group([0, 2], use_local_synchronization=True))


@on_ranks
def test_subgroups_keep_their_own_ranks(rank):
    groups = [dist.new_group(ranks) for ranks in ([0, 2], [1, 2], [1])]
    for group in groups:
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            tour(group=group)


@on_ranks
def test_every_type_with_every_reduction_works_or_is_refused_by_name(rank):
    formulas = {
        "SUM": torch.add,
        "AVG": torch.add,
        "PRODUCT": torch.mul,
        "MIN": torch.minimum,
        "MAX": torch.maximum,
        "BAND": torch.bitwise_and,
        "BOR": torch.bitwise_or,
        "BXOR": torch.bitwise_xor,
    }
    table = torch.tensor([[1, 3, 0, 0], [3, 6, 2, 0], [2, 3, 1, 0]])
    for dtype in DTYPES:
        is_real = dtype.is_floating_point
        for name, formula in formulas.items():
            x = table[rank].to(dtype).clone()
            reduce = functools.partial(dist.reduce, x, 0, getattr(ReduceOp, name))
            if dtype.is_complex:
                is_valid = name in ("SUM", "AVG")
            else:
                is_valid = name[0] != "B" if is_real else name != "AVG"
            if not is_valid:
                words = f"{name}|{'mean' if name == 'AVG' else 'bitwise ' + name[1:].lower()}"
                with pytest.raises(lockstep.ArgumentError, match=words) as refusal:
                    reduce()
                assert str(dtype) in str(refusal.value)
                continue
            reduce()
            expected = functools.reduce(formula, table.bool() if dtype == torch.bool else table)
            expected = expected / RANKS if name == "AVG" else expected
            assert_equal(x, (expected if rank == 0 else table[rank]).to(dtype))


@on_ranks
def test_unsigned_extremes_compare_as_unsigned(rank):
    for dtype in WIDE_UNSIGNED:
        values = [1, torch.iinfo(dtype).max, torch.iinfo(dtype).max // 2 + 1]
        for op, expected in ((ReduceOp.MIN, min(values)), (ReduceOp.MAX, max(values))):
            dist.all_reduce(x := torch.tensor([values[rank]], dtype=dtype), op)
            assert x.tolist() == [expected]


@on_ranks
def test_a_premultiplied_sum_scales_each_value(rank):
    for factor in (0.5, torch.tensor([0.5])):
        dist.all_reduce(x := torch.tensor([rank + 1.0]), dist._make_nccl_premul_sum(factor))
        assert x.item() == 3


@both_ways
@on_ranks
def test_unusual_views_are_read_and_written_by_their_values(rank, is_async):
    def all_reduce(tensor):
        work = dist.all_reduce(tensor, async_op=is_async)
        assert work is None or work.wait()
        return tensor

    z = torch.tensor([1 + 2j])
    assert all_reduce(z.conj().imag if rank == 0 else torch.tensor([5.0])).item() == 8
    weight = torch.nn.Parameter(torch.ones(2, 2))
    assert all_reduce(weight.t()).tolist() == [[3, 3], [3, 3]]
    with torch.inference_mode():
        inferred = torch.ones(2, 2)
    assert all_reduce(inferred[:, 0]).tolist() == [3, 3]
    assert all_reduce(functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD)).item() == 9
    dist.all_gather_single(x := torch.empty(6), torch.tensor(float(rank)).expand(2))
    assert x.tolist() == [0, 0, 1, 1, 2, 2]


@on_ranks
def test_pieces_may_be_uneven(rank):
    pieces = [torch.full((r, 2), float(r)) for r in range(RANKS)]
    dist.all_gather(gathered := [torch.empty_like(p) for p in pieces], pieces[rank])
    assert_equal(gathered, pieces)
    dist.reduce_scatter(own := torch.empty(rank, 2), pieces)
    assert_equal(own, RANKS * pieces[rank])
    sent = torch.cat(pieces) + 10 * rank
    dist.all_to_all_single(got := torch.empty(RANKS * rank, 2), sent, [rank] * RANKS, [0, 1, 2])
    assert_equal(got, torch.cat([pieces[rank] + 10 * r for r in range(RANKS)]))
    splits = [1] * RANKS if rank == 0 else None
    dist.all_to_all_single(got := torch.empty(3), torch.full((3,), float(rank)), splits, splits)
    assert got.tolist() == [0, 1, 2]


@on_ranks
def test_a_rank_may_use_its_own_piece_in_place(rank):
    whole = torch.full((RANKS, 2), float(rank))
    dist.all_gather_single(whole, whole[rank])
    assert whole[:, 0].tolist() == [0, 1, 2]
    dist.reduce_scatter_single(whole[rank], whole)
    assert whole[rank].tolist() == [RANKS * rank] * 2


@both_ways
@on_ranks
def test_sparse_tensors_are_summed(rank, is_async):
    def dense(r):
        matrix = torch.zeros(5, 2)
        matrix[:r] = r + 1
        return matrix

    for sparse_dims in (1, 2):
        for op, divisor in ((ReduceOp.SUM, 1), (ReduceOp.AVG, RANKS)):
            half = (dense(rank) / 2).to_sparse(sparse_dims)
            x = half + half
            work = dist.all_reduce(x, op, async_op=is_async)
            result = work.get_future().wait()[0] if is_async else x
            assert result is x
            assert_equal(x.to_dense(), sum(dense(r) for r in range(RANKS)) / divisor)


@on_ranks
def test_objects_travel(rank):
    objects = [{"rank": r, "text": "x" * 1000 * r} for r in range(RANKS)]
    dist.all_gather_object(got := [None] * RANKS, objects[rank])
    assert got == objects
    dist.gather_object(objects[rank], got := [None] * RANKS if rank == 1 else None, dst=1)
    assert got == (objects if rank == 1 else None)
    dist.broadcast_object_list(got := [objects[rank], rank], src=2)
    assert got == [objects[2], 2]
    dist.scatter_object_list(got := [None], objects if rank == 0 else None, src=0)
    assert got == [objects[rank]]
    if rank == 0:
        dist.send_object_list(objects, dst=2)
    elif rank == 2:
        assert dist.recv_object_list(got := [None] * RANKS, src=0) == 0
        assert got == objects


@on_ranks
def test_messages_match_by_tag_and_name_their_source(rank):
    if rank > 0:
        works = [dist.isend(torch.tensor([10 * rank + tag]), 0, tag=tag) for tag in (1, 2)]
        assert all(work.wait() for work in works)
    for tag in (2, 2, 1, 1) if rank == 0 else ():
        source = dist.recv(x := torch.tensor([0]), tag=tag)
        assert x.item() == 10 * source + tag
    ring = [
        dist.P2POp(dist.isend, torch.tensor([rank]), (rank + 1) % RANKS),
        dist.P2POp(dist.irecv, x := torch.tensor([-1]), (rank - 1) % RANKS),
    ]
    assert all(work.wait() for work in dist.batch_isend_irecv(ring))
    assert x.item() == (rank - 1) % RANKS


@both_ways
@pytest.mark.parametrize("device", [None, torch.device("cpu")], ids=str)
@on_ranks
def test_coalesced_calls_are_one_call_and_move_no_extra_bytes(rank, device, is_async):
    def coalesce(collective, outputs, *inputs):
        before = lockstep.statistics()
        with dist._coalescing_manager(device=device, async_ops=is_async) as manager:
            for tensors in zip(outputs, *inputs, strict=True):
                collective(*tensors)
        manager.wait()
        after = lockstep.statistics()
        assert after.collectives == before.collectives + 1
        return after.bytes_received - before.bytes_received

    small = [torch.full((n,), rank + 1.0) for n in (5, 70_000)]
    large = [torch.empty(RANKS * len(x)) for x in small]
    needed = (RANKS - 1) * sum(x.nbytes for x in small)
    assert coalesce(dist.all_gather_single, large, small) == needed
    assert [x.view(RANKS, -1)[:, -1].tolist() for x in large] == [[1, 2, 3]] * 2
    assert coalesce(dist.reduce_scatter_single, small, large) == needed
    assert [x[-1].item() for x in small] == [RANKS * (rank + 1)] * 2
    coalesce(dist.all_reduce, small)
    assert [x[-1].item() for x in small] == [18, 18]


@both_ways
@on_ranks
def test_gathering_and_scattering_move_no_extra_bytes(rank, is_async):
    small, large = torch.ones(70_000), torch.ones(RANKS, 70_000)
    for collective, *arguments in (
        (dist.all_gather, list(large), small),
        (dist.all_gather_single, large, small),
        (dist.reduce_scatter, small, list(large)),
        (dist.reduce_scatter_single, small, large),
    ):
        before = lockstep.statistics().bytes_received
        work = collective(*arguments, async_op=is_async)
        assert work is None or work.wait()
        assert lockstep.statistics().bytes_received - before == (RANKS - 1) * small.nbytes


@on_ranks
def test_the_older_coalesced_calls_work(rank):
    warnings.simplefilter("ignore", FutureWarning)
    dist.all_reduce_coalesced(xs := [torch.ones(2), torch.ones(2, 2).t()], async_op=True).wait()
    assert_equal(xs, [torch.full((2,), 3.0), torch.full((2, 2), 3.0)])
    outputs = [[torch.empty(1), torch.empty(2)] for _ in range(RANKS)]
    inputs = [[torch.full((1,), r + 0.5), torch.full((2,), -r + 0.0)] for r in range(RANKS)]
    dist.all_gather_coalesced(outputs, inputs[rank])
    assert_equal(outputs, inputs)


@on_ranks
def test_the_short_overloads_of_a_group_work(rank):
    world = dist.group.WORLD
    world.allreduce(x := torch.tensor([rank]), ReduceOp.MAX).wait()
    world.broadcast(y := torch.tensor([rank]), root=1, timeout=timedelta(seconds=30)).wait()
    world.reduce(z := torch.tensor([rank + 5]), 2, ReduceOp.MIN).wait()
    world.allgather(everyone := [torch.tensor([0]) for _ in range(RANKS)], z).wait()
    world.barrier().wait()
    assert torch.cat([x, y, *everyone]).tolist() == [2, 1, 5, 6, 5]
    assert (world.name(), dist.get_backend(), world.group_name) == ("lockstep", "lockstep", "0")


@on_ranks
def test_functional_collectives_work(rank):
    world, x = dist.group.WORLD, torch.arange(3.0) + rank
    assert functional.all_reduce(x, "avg", world).tolist() == [1, 2, 3]
    assert functional.broadcast(x, 2, world).tolist() == [2, 3, 4]
    assert functional.all_gather_single(x[:1], 0, world).tolist() == [0, 1, 2]
    assert functional.reduce_scatter_single(x, "max", 0, world).tolist() == [rank + 2]
    assert functional.all_to_all_single(x, None, None, world).tolist() == x.tolist()
    assert lockstep.statistics().collectives == 5


@on_ranks
def test_raw_operators_never_fall_back_to_gloo(rank):
    def run():
        x = torch.tensor([rank + 1])
        torch.ops.c10d.broadcast_([x], dist.group.WORLD.boxed(), RANKS - 1, 0, False)
        return x.item()

    if torch.__version__ < (2, 14):
        with pytest.raises(RuntimeError, match="backend"):
            run()
    else:
        assert (run(), lockstep.statistics().collectives) == (RANKS, 1)


def test_groups_can_be_destroyed_and_made_again_on_the_same_store():
    def body(rank, folder):
        store = dist.FileStore(f"{folder}/store", RANKS)
        for members in ([0, 1], [1, 2], [1, 2]):
            dist.init_process_group("lockstep", store=store, rank=rank, world_size=RANKS)
            world, pair = dist.group.WORLD, dist.new_group(members)
            if rank in members:
                assert_group_works(pair)
            dist.destroy_process_group(pair)
            assert_group_works()
            dist.destroy_process_group()
            with pytest.raises(lockstep.Error, match='"world" has been destroyed'):
                world.barrier()

    run_ranks(body)
