/* Conformance: what the collectives give when all ranks are alive and agree. */
#include "base/clock.h"
#include "base/dtype.h"
#include "support/files.h"
#include "support/ranks.h"
#include "support/trial.h"

/* The sizes fall on both sides of each change of method: inline, shared out, several windows. */
static void every_collective_gives_the_serial_result(ls_group *world) {
    static const int64_t counts[] = {0, 1, 4, 5, 2049, 8193};
    uint64_t seed = 0;
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        for (size_t i = 0; i < 2 * COUNT(counts); i++) {
            int root = (int)(seed % (uint64_t)ls_group_size(world));
            trial_run((trial){kind, LS_FLOAT32, LS_SUM, root, counts[i / 2], seed++, i % 2 == 1},
                      world);
        }
    }
}

static void messages_longer_than_the_staging_memory_pass_in_windows(ls_group *world) {
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        int64_t count = kind == ALL_REDUCE ? 530001 : 132001;
        trial_run((trial){kind, LS_INT64, LS_SUM, 1, count, kind, kind % 2 == 1}, world);
    }
}

static void every_type_reduces_in_every_way_or_is_refused_by_name(ls_group *world) {
    for (ls_dtype dtype = LS_FLOAT32; dtype <= LS_BOOL; dtype++) {
        for (ls_reduction reduction = LS_SUM; reduction <= LS_BIT_XOR; reduction++) {
            if (reduction_suits(reduction, dtype)) {
                trial_run((trial){ALL_REDUCE, dtype, reduction, 0, 1301, dtype}, world);
                trial_run((trial){REDUCE_SCATTER, dtype, reduction, 0, 7, reduction}, world);
            } else {
                ls_all_reduce(world, ls_buffer_of(NULL, dtype, 0), reduction, NULL);
                expect_contains(ls_error_message(), reduction == LS_MEAN ? "mean" : "bitwise");
                expect_error(LS_ERR_ARGUMENT, ls_dtype_name(dtype));
            }
        }
    }
}

static void integers_wrap_and_keep_all_their_bits(ls_group *world) {
    int64_t large = INT64_MAX - ls_group_rank(world);
    int8_t small = 100;
    ls_all_reduce(world, ls_buffer_of(&large, LS_INT64, 1), LS_MIN, NULL);
    ls_all_reduce(world, ls_buffer_of(&small, LS_INT8, 1), LS_SUM, NULL);
    assert_true(large == INT64_MAX - 2);
    assert_int_equal(small, 300 - 256);
}

/* By rank within each host, and then by host. */
static float ordered_sum(const float *terms, int size) {
    float total = 0;
    for (int host = 0; host < size; host++) {
        float subtotal = 0;
        for (int rank = 0; rank < size; rank++) {
            subtotal += host_of(rank) == host ? terms[rank] : 0;
        }
        total += subtotal;
    }
    return total;
}

/* In float32, (1e8 + 1) - 1e8 is 0, while (1e8 - 1e8) + 1 is 1. */
static void sums_run_in_a_fixed_order_at_any_size(ls_group *world) {
    static const float terms[][4] = {{1e8F, 1, -1e8F, 1}, {1, 1e8F, 2, -1e8F}, {1e8F, -1e8F, 3, 3}};
    static float values[100000];
    for (int64_t count = 1; count <= (int64_t)COUNT(values); count *= 10) {
        for (int64_t i = 0; i < count; i++) {
            values[i] = terms[i % 3][ls_group_rank(world)];
        }
        ls_all_reduce(world, ls_buffer_of(values, LS_FLOAT32, count), LS_SUM, NULL);
        for (int64_t i = 0; i < count; i++) {
            expect_near(values[i], ordered_sum(terms[i % 3], 4), 0);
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

static void scale_multiplies_before_the_sum(ls_group *world) {
    uint16_t value = 0;
    ls__store(&value, LS_FLOAT16, 0, 30000);
    ls_all_reduce(world, ls_buffer_of(&value, LS_FLOAT16, 1), LS_SUM,
                  LS_OPTS(ls_call_opts, .scale = 0.25));
    expect_near(ls__load(&value, LS_FLOAT16, 0), 7500.0 * ls_group_size(world), 0);
}

static void nan_spreads_through_min_and_max(ls_group *world) {
    for (ls_reduction reduction = LS_MIN; reduction <= LS_MAX; reduction++) {
        double values[3] = {1, 1, 1};
        values[ls_group_rank(world)] = NAN;
        ls_all_reduce(world, ls_buffer_of(values, LS_FLOAT64, 3), reduction, NULL);
        assert_true(isnan(values[0]) && isnan(values[1]) && isnan(values[2]));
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

/* What all the ranks receive in all, in pieces, is the least that can be. Where there are two
 * levels, only what crosses between the two hosts counts. */
static void no_byte_reaches_a_host_twice(ls_group *world) {
    static const struct {
        trial_kind kind;
        int64_t pieces;
        int64_t crossing;
    } costs[] = {
        {REDUCE_SCATTER, 12, 4}, {ALL_GATHER, 12, 4}, {ALL_REDUCE, 6, 2}, {BROADCAST, 3, 1}};
    bool has_two_levels = strstr(ls_group_transport(world), " and ") != NULL;
    for (size_t i = 0; i < COUNT(costs); i++) {
        int64_t bytes = -ls_group_count(world, LS_COUNT_BYTES_RECEIVED);
        trial_run((trial){costs[i].kind, LS_FLOAT32, LS_SUM, 1, 10000}, world);
        bytes += ls_group_count(world, LS_COUNT_BYTES_RECEIVED);
        ls_all_reduce(world, ls_buffer_of(&bytes, LS_INT64, 1), LS_SUM, NULL);
        assert_int_equal(bytes, 40000 * (has_two_levels ? costs[i].crossing : costs[i].pieces));
    }
}

static void group_buffers_give_the_same_results(ls_group *world) {
    size_t size = trial_bytes(&(trial){.dtype = LS_FLOAT32, .count = 5001}, ls_group_size(world));
    unsigned char *first = ls_group_alloc(world, size + 64);
    unsigned char *second = ls_group_alloc(world, size);
    assert_int_equal(first[size], 0);
    bool is_odd = ls_group_rank(world) == 1;
    /* All in one allocation, at different offsets; one rank in another; one in private memory. */
    void *arenas[] = {first + (is_odd ? 64 : 0), is_odd ? second : first, is_odd ? NULL : first};
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        for (size_t i = 0; i < 2 * COUNT(arenas); i++) {
            trial_run(
                (trial){kind, LS_FLOAT32, LS_MEAN, (int)i % 2, 5001, i, i % 2 == 1, arenas[i / 2]},
                world);
        }
    }
    ls_group_free(first);
    ls_group_free(second);
}

static void expect_text(ls_value value, const char *text) {
    assert_int_equal(value.size, strlen(text));
    assert_string_equal(value.data, text);
    free(value.data);
}

static void values_of_unknown_length_arrive_whole(ls_group *world) {
    static char *const texts[] = {"", "one", "the third rank's"};
    int rank = ls_group_rank(world);
    ls_value inputs[3];
    ls_value outputs[3];
    for (int i = 0; i < 3; i++) {
        inputs[i] = (ls_value){texts[i], strlen(texts[i])};
    }
    ls_broadcast_value(world, outputs, inputs[rank], 2, NULL);
    expect_text(outputs[0], texts[2]);
    ls_scatter_values(world, outputs, rank == 1 ? inputs : NULL, 1, NULL);
    expect_text(outputs[0], texts[rank]);
    ls_all_gather_values(world, outputs, inputs[rank], NULL);
    for (int i = 0; i < 3; i++) {
        expect_text(outputs[i], texts[i]);
    }
    ls_gather_values(world, rank == 0 ? outputs : NULL, inputs[rank], 0, NULL);
    for (int i = 0; i < 3 && rank == 0; i++) {
        expect_text(outputs[i], texts[i]);
    }
    if (rank > 0) {
        ls_send_value(world, inputs[rank], 0, 4, NULL);
    }
    for (int i = 1; i < 3 && rank == 0; i++) {
        int sender = -1;
        ls_receive_value(world, outputs, LS_ANY_SOURCE, 4, &sender, NULL);
        expect_text(outputs[0], texts[sender]);
    }
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(1, every_collective_gives_the_serial_result),
        ON_RANKS(2, every_collective_gives_the_serial_result),
        ON_RANKS(4, every_collective_gives_the_serial_result),
        ON_RANKS(5, every_collective_gives_the_serial_result),
        ON_RANKS(2, messages_longer_than_the_staging_memory_pass_in_windows),
        ON_RANKS(4, messages_longer_than_the_staging_memory_pass_in_windows),
        ON_RANKS(1, every_type_reduces_in_every_way_or_is_refused_by_name),
        ON_RANKS(2, every_type_reduces_in_every_way_or_is_refused_by_name),
        ON_RANKS(4, every_type_reduces_in_every_way_or_is_refused_by_name),
        ON_RANKS(3, integers_wrap_and_keep_all_their_bits),
        ON_RANKS(4, sums_run_in_a_fixed_order_at_any_size),
        ON_RANKS(3, sixteen_bit_sums_round_once_and_means_do_not_overflow),
        ON_RANKS(3, mean_follows_the_weights_and_ignores_an_empty_rank),
        ON_RANKS(1, scale_multiplies_before_the_sum),
        ON_RANKS(4, scale_multiplies_before_the_sum),
        ON_RANKS(3, nan_spreads_through_min_and_max),
        ON_RANKS(4, barrier_holds_everyone_until_the_last_arrives),
        ON_RANKS(2, changing_payloads_are_never_read_stale),
        ON_RANKS(8, changing_payloads_are_never_read_stale),
        ON_RANKS(4, no_byte_reaches_a_host_twice),
        ON_RANKS(2, group_buffers_give_the_same_results),
        ON_RANKS(4, group_buffers_give_the_same_results),
        ON_RANKS(3, values_of_unknown_length_arrive_whole),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
