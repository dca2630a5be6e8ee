/* Conformance: ranks that make different calls, or invalid ones. */
#include "support/ranks.h"
#include "support/trial.h"

/* The last rank's call is `odd`. */
static void expect_mismatch(ls_group *world, trial usual, trial odd, const char *fragment) {
    trial own = ls_group_rank(world) == ls_group_size(world) - 1 ? odd : usual;
    trial_prepare(&own, world);
    trial_call(&own, NULL);
    expect_same_error_everywhere(world);
    expect_error(LS_ERR_MISMATCH, fragment);
    trial_expect_untouched(&own);
    expect_usable(world);
}

static void each_field_of_each_collective_is_checked(ls_group *world) {
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        const trial usual = {kind, LS_FLOAT32, LS_SUM, 0, 8, 2};
        trial odd = usual;
        odd.count = 40;
        expect_mismatch(world, usual, odd, "<- different shape");
        odd = usual;
        odd.dtype = LS_INT32;
        expect_mismatch(world, usual, odd, "<- different element type");
        odd = usual;
        odd.kind = (kind + 1) % TRIAL_KINDS;
        expect_mismatch(world, usual, odd, "<- different operation");
        odd = usual;
        odd.reduction = LS_MAX;
        odd.root = 1;
        if (trial_reduces(kind) || trial_has_root(kind)) {
            expect_mismatch(world, usual, odd,
                            trial_has_root(kind) ? " root" : "different reduction");
        }
    }
}

static void long_buffers_that_differ_by_two_elements_stay_untouched(ls_group *world) {
    trial usual = {ALL_REDUCE, LS_FLOAT32, LS_SUM, 0, 300000};
    trial odd = usual;
    odd.count -= 2;
    expect_mismatch(world, usual, odd, "[299998], sum)  <- different shape");
    usual.arena = odd.arena = ls_group_alloc(world, trial_bytes(&usual, ls_group_size(world)));
    expect_mismatch(world, usual, odd, "[299998], sum)  <- different shape");
    ls_group_free(usual.arena);
}

static void table_groups_the_ranks_and_marks_the_odd_one(ls_group *world) {
    float data[6] = {0};
    bool is_odd = ls_group_rank(world) == 1;
    ls_buffer buffer = {data, LS_FLOAT32, is_odd ? LS_SHAPE(3, 2) : LS_SHAPE(2, 3)};
    ls_work *work = NULL;
    ls_all_reduce(world, buffer, LS_SUM,
                  LS_OPTS(ls_call_opts, .label = "loss", .scale = is_odd ? 0.5 : 1, .work = &work));
    expect_ok();
    ls_work_wait(work);
    ls_work_destroy(work);
    expect_contains(ls_error_message(),
                    "the ranks of group \"world\" disagree on call 1:\n"
                    "  ranks 0, 2-3: all_reduce(float32 [2, 3], sum) \"loss\"\n"
                    "  rank 1: all_reduce(float32 [3, 2], sum, scale 0.5) \"loss\"  <- "
                    "different shape and scale");
    ls_error_clear();
}

static void long_labels_are_compared_whole(ls_group *world) {
    char label[300];
    memset(label, 'x', sizeof label);
    label[sizeof label - 1] = '\0';
    label[0] = ls_group_rank(world) == 0 ? 'a' : 'b';
    ls_barrier(world, LS_OPTS(ls_call_opts, .label = label));
    expect_error(LS_ERR_MISMATCH, "different label");
}

/* Every rank sends and expects the same total, so only a check of each pair can tell. */
static void splits_that_disagree_are_named_pair_by_pair(ls_group *world) {
    trial t = {ALL_TO_ALL, LS_FLOAT32, .count = 4};
    trial_prepare(&t, world);
    t.kind = ALL_TO_ALL_LIST;
    if (ls_group_rank(world) == 0) {
        t.outputs[1].shape = LS_SHAPE(2, 2);
    }
    trial_call(&t, NULL);
    expect_same_error_everywhere(world);
    expect_error(LS_ERR_MISMATCH, "\n  rank 1 sends [4] to rank 0, which expects [2, 2]  <- ");
    trial_expect_untouched(&t);
    expect_usable(world);
}

static void invalid_call_on_one_rank_fails_that_call_on_all(ls_group *world) {
    bool is_odd = ls_group_rank(world) == 0;
    int32_t value = 0;
    for (int is_async = 0; is_async < 2; is_async++) {
        ls_work *work = NULL;
        ls_broadcast(world, ls_buffer_of(&value, LS_INT32, 1), is_odd ? 3 : 0,
                     LS_OPTS(ls_call_opts, .work = is_async && is_odd ? &work : NULL));
        assert_null(work);
        expect_contains(ls_error_message(), "the root must be from 0 to 2, not 3");
        expect_error(is_odd ? LS_ERR_ARGUMENT : LS_ERR_MISMATCH,
                     is_odd ? "broadcast: " : "rank 0: broadcast(invalid arguments)  <-");
        expect_usable(world);
    }
}

static void invalid_buffers_are_refused_by_name(ls_group *world) {
    float data[16] = {0};
    ls_buffer two = ls_buffer_of(data, LS_FLOAT32, 2);
    ls_buffer six = ls_buffer_of(data + 8, LS_FLOAT32, 6);
    ls_all_gather(world, ls_buffer_of(data + 8, LS_FLOAT32, 5), two, NULL);
    expect_error(LS_ERR_ARGUMENT, "the output has 5 elements, but on 3 ranks needs 6");
    ls_all_gather(world, ls_buffer_of(data + 8, LS_INT32, 6), two, NULL);
    expect_error(LS_ERR_ARGUMENT, "two element types, float32 and int32");
    ls_all_gather(world, six, ls_buffer_of(data + 7, LS_FLOAT32, 2), NULL);
    expect_error(LS_ERR_ARGUMENT, "an output overlaps an input");
    ls_all_to_all(world, six, six, NULL);
    expect_error(LS_ERR_ARGUMENT, "an output overlaps an input");
    ls_all_to_all(world, ls_buffer_of(data + 8, LS_FLOAT32, 2), two, NULL);
    expect_error(LS_ERR_ARGUMENT, "3 ranks cannot share 2 elements evenly");
    ls_all_gather_list(world, (ls_buffer[]){six, six, six}, two, NULL);
    expect_error(LS_ERR_ARGUMENT, "outputs 0 and 1 overlap");
    ls_all_to_all_list(world, NULL, NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "the list of inputs is NULL");
    ls_all_reduce(world, ls_buffer_of(NULL, LS_FLOAT32, 1), LS_SUM, NULL);
    expect_error(LS_ERR_ARGUMENT, "the data of the buffer is NULL");
    ls_all_reduce(world, ls_buffer_of((char *)data + 1, LS_FLOAT32, 1), LS_SUM, NULL);
    expect_error(LS_ERR_ARGUMENT, "not aligned");
    ls_all_reduce(world, two, LS_MAX, LS_OPTS(ls_call_opts, .scale = 2));
    expect_error(LS_ERR_ARGUMENT, "only a sum or mean of a floating type takes a scale");
    ls_all_reduce(world, two, LS_SUM, LS_OPTS(ls_call_opts, .weight = 2));
    expect_error(LS_ERR_ARGUMENT, "only the mean takes a weight");
    expect_usable(world);
}

static void allocations_that_differ_or_cannot_fit_fail_on_all(ls_group *world) {
    assert_null(ls_group_alloc(world, ls_group_rank(world) == 2 ? 8 : 16));
    expect_error(LS_ERR_MISMATCH, "rank 2: group_alloc(8 bytes)  <- different size");
    assert_null(ls_group_alloc(world, SIZE_MAX));
    expect_error(LS_ERR_MEMORY, "is free");
    expect_usable(world);
}

/* Only rank 1 is at that level, so this also shows that levels do not change the protocol. */
static void detail_level_finds_nan_and_adds_call_sites(ls_group *world) {
    bool is_odd = ls_group_rank(world) == 1;
    setenv("TORCH_DISTRIBUTED_DEBUG", is_odd ? "Detail" : "OFF", 1);
    ls_group *group = ls_group_duplicate(world, "checked");
    ls_debug_set(LS_DEBUG_OFF);
    expect_usable(group);
    float values[] = {0, 1, NAN};
    ls_all_reduce(group, ls_buffer_of(values, LS_FLOAT32, 3), LS_SUM, NULL);
    expect_contains(ls_error_message(), "element 2 of the input is NaN");
    expect_error(is_odd ? LS_ERR_NUMERIC : LS_ERR_MISMATCH, "at test_mismatches+0x");
    expect_near(values[1], 1, 0);
    ls_barrier(group, LS_OPTS(ls_call_opts, .label = is_odd ? "a" : "b"));
    expect_error(LS_ERR_MISMATCH, "test_mismatches.c:");
    ls_group_destroy(group);
    setenv("LOCKSTEP_DEBUG", "loud", 1);
    ls_debug_reload();
    expect_error(LS_ERR_ARGUMENT, "LOCKSTEP_DEBUG is \"loud\", but must be off, info or detail");
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(2, each_field_of_each_collective_is_checked),
        ON_RANKS(4, each_field_of_each_collective_is_checked),
        ON_RANKS(2, long_buffers_that_differ_by_two_elements_stay_untouched),
        ON_RANKS(4, long_buffers_that_differ_by_two_elements_stay_untouched),
        ON_RANKS(4, table_groups_the_ranks_and_marks_the_odd_one),
        ON_RANKS(2, long_labels_are_compared_whole),
        ON_RANKS(3, splits_that_disagree_are_named_pair_by_pair),
        ON_RANKS(3, invalid_call_on_one_rank_fails_that_call_on_all),
        ON_RANKS(3, invalid_buffers_are_refused_by_name),
        ON_RANKS(3, allocations_that_differ_or_cannot_fit_fail_on_all),
        ON_RANKS(3, detail_level_finds_nan_and_adds_call_sites),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
