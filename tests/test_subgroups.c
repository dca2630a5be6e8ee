/* Conformance: groups made from other groups. */
#include "support/ranks.h"

static void expect_members(ls_group *world, ls_group *group, const int *ranks, int count) {
    int32_t own = ls_group_rank(world);
    int32_t gathered[8] = {0};
    assert_int_equal(ls_group_size(group), count);
    ls_all_gather(group, ls_buffer_of(gathered, LS_INT32, count), ls_buffer_of(&own, LS_INT32, 1),
                  NULL);
    for (int rank = 0; rank < count; rank++) {
        assert_int_equal(gathered[rank], ranks[rank]);
        assert_int_equal(ls_group_job_rank(group, rank), ranks[rank]);
        assert_int_equal(ls_group_rank_of(group, ranks[rank]), rank);
    }
}

static void split_orders_each_color_by_key_and_nests(ls_group *world) {
    int rank = ls_group_rank(world);
    ls_group *half = ls_group_split(world, rank % 2, -rank, NULL);
    expect_members(world, half, (int[]){rank % 2 + 2, rank % 2}, 2);
    assert_string_equal(ls_group_name(half), "world/1");
    ls_group *alone = ls_group_split(half, rank, 0, NULL);
    ls_group_destroy(half);
    expect_members(world, alone, &rank, 1);
    assert_int_equal(ls_group_rank_of(alone, 3 - rank), -1);
    expect_error(LS_ERR_ARGUMENT, "is not in group");
    ls_group_destroy(alone);
}

static void rank_that_is_left_out_gets_a_handle_that_does_nothing(ls_group *world) {
    static const int ranks[] = {3, 0, 2};
    ls_group *group = ls_group_subset(world, ranks, 3, LS_OPTS(ls_group_opts, .name = "three"));
    ls_group *copy = ls_group_duplicate(group, "copy");
    if (ls_group_rank(world) == 1) {
        int32_t value = 5;
        ls_work *work = NULL;
        assert_int_equal(ls_group_rank(group), -1);
        assert_int_equal(ls_group_size(copy), -1);
        ls_all_reduce(copy, ls_buffer_of(&value, LS_INT32, 1), LS_SUM,
                      LS_OPTS(ls_call_opts, .work = &work));
        assert_int_equal(ls_work_wait(work), LS_OK);
        ls_work_destroy(work);
        assert_int_equal(value, 5);
    } else {
        expect_members(world, copy, ranks, 3);
        ls_barrier(group, LS_OPTS(ls_call_opts, .label = ls_group_rank(group) == 0 ? "a" : NULL));
        expect_error(LS_ERR_MISMATCH,
                     "\n  rank 3: barrier() \"a\"  <- different label\n  ranks 0, 2:");
    }
    ls_group_destroy(copy);
    ls_group_destroy(group);
}

static void lists_that_differ_or_are_invalid_leave_the_parent_usable(ls_group *world) {
    bool is_odd = ls_group_rank(world) == 3;
    assert_null(ls_group_subset(world, (int[]){is_odd ? 2 : 1, is_odd ? 1 : 2}, 2, NULL));
    expect_error(LS_ERR_MISMATCH, "rank 3: group_subset() \"2, 1\"  <- different");
    assert_null(ls_group_subset(world, (int[]){1, 1}, 2, NULL));
    expect_error(LS_ERR_ARGUMENT, "the list has rank 1 twice");
    assert_null(ls_group_subset(world, (int[]){4}, 1, NULL));
    expect_error(LS_ERR_ARGUMENT, "each rank must be from 0 to 3");
    assert_null(ls_group_split(world, 0, 0, LS_OPTS(ls_group_opts, .timeout = is_odd ? -1 : 0)));
    expect_error(is_odd ? LS_ERR_ARGUMENT : LS_ERR_MISMATCH, "timeout must be from 0");
    assert_null(ls_group_split(world, 0, 0, LS_OPTS(ls_group_opts, .name = is_odd ? "a" : "b")));
    expect_error(LS_ERR_MISMATCH, "rank 3: group_join() \"a, ranks 0-3\"");
    expect_usable(world);
}

static void members_alone_can_make_a_group_again_and_again(ls_group *world) {
    static const int ranks[] = {1, 2};
    int rank = ls_group_rank(world);
    for (int round = 0; round < 3 && (rank == 1 || rank == 2); round++) {
        ls_group *pair =
            ls_group_subset(world, ranks, 2, LS_OPTS(ls_group_opts, .members_only = true));
        expect_members(world, pair, ranks, 2);
        ls_group_destroy(pair);
    }
    expect_usable(world);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(4, split_orders_each_color_by_key_and_nests),
        ON_RANKS(4, rank_that_is_left_out_gets_a_handle_that_does_nothing),
        ON_RANKS(4, lists_that_differ_or_are_invalid_leave_the_parent_usable),
        ON_RANKS(4, members_alone_can_make_a_group_again_and_again),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
