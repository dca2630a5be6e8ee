/* Collectives between ranks that are all alive. */
#include "base/clock.h"
#include "base/dtype.h"

enum { LS__SLOT_BYTES = 128 * 1024 };
#include "support/files.h"
#include "support/ranks.h"

static double contribution(int rank, int64_t index) {
    return (double)((index * 7 + (int64_t)rank * 5) % 3);
}

static double serial_result(ls_reduction reduction, int size, int64_t index) {
    double result = contribution(0, index);
    for (int rank = 1; rank < size; rank++) {
        double value = contribution(rank, index);
        if (reduction == LS_PRODUCT) {
            result *= value;
        } else if (reduction == LS_MIN) {
            result = fmin(result, value);
        } else {
            result = reduction == LS_MAX ? fmax(result, value) : result + value;
        }
    }
    return reduction == LS_MEAN ? result / size : result;
}

static void check_reduction(ls_group *world, ls_dtype dtype, ls_reduction reduction,
                            int64_t count) {
    void *data = malloc((size_t)(count + 1) * ls_dtype_size(dtype));
    for (int64_t i = 0; i <= count; i++) {
        ls__store(data, dtype, i, i == count ? 1 : contribution(ls_group_rank(world), i));
    }
    ls_all_reduce(world, ls_buffer_of(data, dtype, count), reduction, NULL);
    for (int64_t i = 0; i < count; i++) {
        double expected = 0;
        ls__store(&expected, dtype, 0, serial_result(reduction, ls_group_size(world), i));
        expect_near(ls__load(data, dtype, i), ls__load(&expected, dtype, 0),
                    reduction == LS_MEAN ? 1e-6 : 0);
    }
    expect_near(ls__load(data, dtype, count), 1, 0);
    free(data);
}

static void every_type_reduces_in_every_way(ls_group *world) {
    for (ls_dtype dtype = LS_FLOAT32; dtype <= LS_BOOL; dtype++) {
        int64_t per_slot = (int64_t)(LS__SLOT_BYTES / ls_dtype_size(dtype));
        for (ls_reduction reduction = LS_SUM; reduction <= LS_MAX; reduction++) {
            if (reduction != LS_MEAN || ls__dtype_is_float(dtype)) {
                check_reduction(world, dtype, reduction, 0);
                check_reduction(world, dtype, reduction, 7);
                check_reduction(world, dtype, reduction, 5003);
            }
        }
        check_reduction(world, dtype, LS_SUM, per_slot);
        check_reduction(world, dtype, LS_SUM, 2 * per_slot + 1);
    }
}

/* In float32, (1e8 + 1) - 1e8 is 0, while (-1e8 + 1e8) + 1 is 1. */
static void sums_run_in_rank_order_at_any_size(ls_group *world) {
    static const float terms[] = {1e8F, 1, -1e8F};
    static float values[100001];
    for (int64_t count = 1; count <= (int64_t)COUNT(values); count *= 10) {
        for (int64_t i = 0; i < count; i++) {
            values[i] = terms[(ls_group_rank(world) + i % 2 * 2) % 3];
        }
        ls_all_reduce(world, ls_buffer_of(values, LS_FLOAT32, count), LS_SUM, NULL);
        for (int64_t i = 0; i < count; i++) {
            expect_near(values[i], (double)(i % 2), 0);
        }
    }
}

static void sixteen_bit_sums_round_once_and_means_do_not_overflow(ls_group *world) {
    uint16_t value = 0;
    ls__store(&value, LS_FLOAT16, 0, ls_group_rank(world) == 0 ? 2048 : 1);
    ls_all_reduce(world, ls_buffer_of(&value, LS_FLOAT16, 1), LS_SUM, NULL);
    expect_near(ls__load(&value, LS_FLOAT16, 0), 2050, 0);
    ls__store(&value, LS_FLOAT16, 0, 60000);
    ls_all_reduce(world, ls_buffer_of(&value, LS_FLOAT16, 1), LS_MEAN, NULL);
    expect_near(ls__load(&value, LS_FLOAT16, 0), 60000, 0);
}

static void mean_follows_the_weights_and_ignores_an_empty_rank(ls_group *world) {
    int rank = ls_group_rank(world);
    float value = (float[]){10, NAN, 20}[rank];
    ls_all_reduce(world, ls_buffer_of(&value, LS_FLOAT32, 1), LS_MEAN,
                  LS_OPTS(ls_call_opts, .weight = (double[]){1, 0, 3}[rank]));
    expect_near(value, 17.5, 0);
    value = (float)rank;
    ls_all_reduce(world, ls_buffer_of(&value, LS_FLOAT32, 1), LS_MEAN,
                  LS_OPTS(ls_call_opts, .weight = 0));
    expect_near(value, 1, 1e-6);
}

static void nan_spreads_through_min_and_max(ls_group *world) {
    for (ls_reduction reduction = LS_MIN; reduction <= LS_MAX; reduction++) {
        double values[3] = {1, 1, 1};
        values[ls_group_rank(world)] = NAN;
        ls_all_reduce(world, ls_buffer_of(values, LS_FLOAT64, 3), reduction, NULL);
        assert_true(isnan(values[0]) && isnan(values[1]) && isnan(values[2]));
    }
}

static void broadcast_works_from_every_root(ls_group *world) {
    static int32_t values[LS__SLOT_BYTES + 3];
    for (int root = 0; root < ls_group_size(world); root++) {
        for (int i = 0; i < (int)COUNT(values); i++) {
            values[i] = i * 8 + ls_group_rank(world);
        }
        ls_broadcast(world, ls_buffer_of(values, LS_INT32, COUNT(values)), root, NULL);
        ls_broadcast(world, ls_buffer_of(NULL, LS_INT32, 0), root, NULL);
        for (int i = 0; i < (int)COUNT(values); i++) {
            assert_int_equal(values[i], i * 8 + root);
        }
    }
}

static void barrier_holds_everyone_until_the_last_arrives(ls_group *world) {
    if (ls_group_rank(world) == 2) {
        ls__sleep(0.1);
        write_text("arrived", "yes");
    }
    ls_barrier(world, NULL);
    assert_true(file_exists("arrived"));
}

static void changing_payloads_are_never_read_stale(ls_group *world) {
    static int64_t values[1500];
    int64_t size = ls_group_size(world);
    for (int64_t round = 0; round < 2000; round++) {
        int64_t count = round % 3 == 0 ? (int64_t)COUNT(values) : 1;
        values[count - 1] = round * size + ls_group_rank(world);
        ls_all_reduce(world, ls_buffer_of(values, LS_INT64, count), LS_SUM, NULL);
        assert_int_equal(values[count - 1], round * size * size + size * (size - 1) / 2);
    }
}

static void asynchronous_call_returns_before_its_peers_arrive(ls_group *world) {
    ls_group *other = ls_group_duplicate(world, "other");
    int32_t value = 1;
    ls_work *work = NULL;
    if (ls_group_rank(world) == 0) {
        ls_all_reduce(world, ls_buffer_of(&value, LS_INT32, 1), LS_SUM,
                      LS_OPTS(ls_call_opts, .work = &work));
        assert_false(ls_work_is_done(work));
        ls_barrier(other, NULL);
        ls_work_wait(work);
        assert_true(ls_work_is_done(work));
        ls_work_destroy(work);
    } else {
        ls_barrier(other, NULL);
        ls_all_reduce(world, ls_buffer_of(&value, LS_INT32, 1), LS_SUM, NULL);
    }
    assert_int_equal(value, 2);
    ls_group_destroy(other);
}

static void calls_run_in_order_and_handles_outlive_their_group(ls_group *world) {
    ls_group *group = ls_group_duplicate(world, "brief");
    int64_t value = 1;
    ls_work *works[10];
    for (size_t i = 0; i < COUNT(works); i++) {
        ls_all_reduce(group, ls_buffer_of(&value, LS_INT64, 1), LS_SUM,
                      LS_OPTS(ls_call_opts, .work = &works[i]));
    }
    ls_all_reduce(group, ls_buffer_of(&value, LS_INT64, 1), LS_SUM, NULL);
    assert_int_equal(value, 177147);
    ls_group_destroy(group);
    for (size_t i = 0; i < COUNT(works); i++) {
        assert_int_equal(ls_work_wait(works[i]), LS_OK);
        ls_work_destroy(works[i]);
    }
}

static void expect_usable(ls_group *world) {
    int32_t one = 1;
    ls_all_reduce(world, ls_buffer_of(&one, LS_INT32, 1), LS_SUM, NULL);
    expect_near(one, ls_group_size(world), 0);
}

/* Rank 1 is the odd one in each of these. */
static void make_mismatched_call(ls_group *world, int kind, float *data, int64_t count) {
    bool odd = ls_group_rank(world) == 1;
    ls_buffer buffer = ls_buffer_of(data, kind == 0 && odd ? LS_INT32 : LS_FLOAT32, count);
    buffer.shape = kind == 1 && odd ? LS_SHAPE(count - 2) : buffer.shape;
    buffer.shape = kind == 2 && odd ? LS_SHAPE(count / 2, 2) : buffer.shape;
    const ls_call_opts *opts = LS_OPTS(ls_call_opts, .label = kind == 3 && odd ? "b" : "a");
    if (kind == 4 || (kind == 5 && odd)) {
        ls_broadcast(world, buffer, odd ? 1 : 0, opts);
    } else {
        ls_all_reduce(world, buffer, kind == 6 && odd ? LS_MAX : LS_SUM, opts);
    }
}

static void mismatch_names_the_field_and_changes_nothing(ls_group *world) {
    static const char *const fields[] = {"element type", "shape",     "shape",    "label",
                                         "root",         "operation", "reduction"};
    static float data[LS__SLOT_BYTES];
    for (int kind = 0; kind < (int)COUNT(fields); kind++) {
        for (int64_t count = 2; count <= (int64_t)COUNT(data); count *= LS__SLOT_BYTES / 2) {
            float own = (float)(1 + ls_group_rank(world));
            for (int64_t i = 0; i < count; i++) {
                data[i] = own;
            }
            make_mismatched_call(world, kind, data, count);
            expect_contains(ls_error_message(), "<- different");
            expect_error(LS_ERR_MISMATCH, fields[kind]);
            for (int64_t i = 0; i < count; i++) {
                expect_near(data[i], own, 0);
            }
            expect_usable(world);
        }
    }
}

static void every_rank_gets_the_same_table_with_the_odd_one_marked(ls_group *world) {
    float data[4] = {0};
    ls_work *work = NULL;
    ls_all_reduce(world, ls_buffer_of(data, LS_FLOAT32, ls_group_rank(world) == 0 ? 2 : 4), LS_SUM,
                  LS_OPTS(ls_call_opts, .label = "loss", .work = &work));
    expect_ok();
    ls_work_wait(work);
    ls_work_destroy(work);
    assert_string_equal(ls_error_message(),
                        "the ranks of group \"world\" disagree on call 1:\n"
                        "  rank 0: all_reduce(float32 [2], sum) \"loss\"  <- different shape\n"
                        "  ranks 1-3: all_reduce(float32 [4], sum) \"loss\"");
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

static void invalid_call_on_one_rank_fails_that_call_on_all(ls_group *world) {
    bool odd = ls_group_rank(world) == 0;
    int32_t value = 0;
    ls_broadcast(world, ls_buffer_of(&value, LS_INT32, 1), odd ? 3 : 0, NULL);
    expect_error(odd ? LS_ERR_ARGUMENT : LS_ERR_MISMATCH,
                 odd ? "root must be from 0 to 2" : "rank 0: broadcast(invalid arguments)  <-");
    ls_all_reduce(world, ls_buffer_of(&value, LS_INT32, 1), LS_MEAN, NULL);
    expect_error(LS_ERR_ARGUMENT, "the mean needs a floating type, not int32");
    expect_usable(world);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(1, every_type_reduces_in_every_way),
        ON_RANKS(2, every_type_reduces_in_every_way),
        ON_RANKS(3, every_type_reduces_in_every_way),
        ON_RANKS(5, every_type_reduces_in_every_way),
        ON_RANKS(3, sums_run_in_rank_order_at_any_size),
        ON_RANKS(3, sixteen_bit_sums_round_once_and_means_do_not_overflow),
        ON_RANKS(3, mean_follows_the_weights_and_ignores_an_empty_rank),
        ON_RANKS(3, nan_spreads_through_min_and_max),
        ON_RANKS(1, broadcast_works_from_every_root),
        ON_RANKS(3, broadcast_works_from_every_root),
        ON_RANKS(4, barrier_holds_everyone_until_the_last_arrives),
        ON_RANKS(2, changing_payloads_are_never_read_stale),
        ON_RANKS(8, changing_payloads_are_never_read_stale),
        ON_RANKS(2, asynchronous_call_returns_before_its_peers_arrive),
        ON_RANKS(3, calls_run_in_order_and_handles_outlive_their_group),
        ON_RANKS(2, mismatch_names_the_field_and_changes_nothing),
        ON_RANKS(3, mismatch_names_the_field_and_changes_nothing),
        ON_RANKS(4, every_rank_gets_the_same_table_with_the_odd_one_marked),
        ON_RANKS(2, long_labels_are_compared_whole),
        ON_RANKS(3, invalid_call_on_one_rank_fails_that_call_on_all),
    };
    return run_rank_tests(argc, argv, tests, COUNT(tests));
}
