#include <pthread.h>
#include <unistd.h>

#include "support/process.h"

static void every_element_type_converts_to_every_other(void **state) {
    (void)state;
    for (ls_dtype from = LS_FLOAT32; from <= LS_BOOL; from++) {
        for (ls_dtype to = LS_FLOAT32; to <= LS_BOOL; to++) {
            ls_tensor *converted = ls_cast(ls_cast(VALUES(0, 1, 100), from), to);
            assert_int_equal(ls_tensor_dtype(converted), to);
            expect_values(converted, 0, 1, from == LS_BOOL || to == LS_BOOL ? 1 : 100);
        }
    }
    expect_values(ls_cast(VALUES(-2.9, 2.9, NAN), LS_INT32), -2, 2, 0);
    expect_values(ls_cast(VALUES(0.25, -0.0), LS_BOOL), 1, 0);
}

static void integers_stay_exact_beyond_doubles_and_wrap(void **state) {
    (void)state;
    int64_t big[] = {(INT64_C(1) << 60) + 1, INT64_MAX};
    ls_tensor *x = ls_tensor_of(LS_INT64, LS_SHAPE(2), big);
    ls_tensor_read(ls_add(x, ls_full(LS_INT64, LS_SCALAR, 1)), LS_INT64, big, 2);
    assert_true(big[0] == (INT64_C(1) << 60) + 2 && big[1] == INT64_MIN);
    ls_tensor *bytes = ls_cast(VALUES(200, 3), LS_UINT8);
    expect_values(ls_mul(bytes, bytes), 64, 9);
    expect_values(ls_sub(ls_arange(3), ls_full(LS_INT64, LS_SCALAR, 2)), -2, -1, 0);
}

static void views_share_their_elements(void **state) {
    (void)state;
    ls_tensor *base = ls_reshape(ls_arange(6), LS_SHAPE(2, 3));
    ls_tensor *column = ls_narrow(ls_transpose(base, 0, 1), 0, 1, 1);
    expect_values(column, 1, 4);
    ls_copy_into(column, VALUES(-1));
    expect_values(base, 0, -1, 2, 3, -1, 5);
    assert_int_equal(ls_tensor_strides(column).dims[1], 3);
    assert_int_equal(ls_tensor_size(column, -1), 2);
    assert_string_equal(ls_device_name(ls_tensor_device(column)), "cpu");
}

static void reshape_copies_only_when_strides_cannot_serve(void **state) {
    (void)state;
    ls_tensor *part = ls_narrow(ls_reshape(ls_arange(24), LS_SHAPE(2, 2, 6)), 2, 1, 4);
    int64_t before = memory_stats().live_bytes;
    ls_tensor *split = ls_reshape(part, LS_SHAPE(4, 1, 2, 2));
    assert_int_equal(memory_stats().live_bytes, before);
    ls_tensor *mixed = ls_reshape(part, LS_SHAPE(2, 8));
    assert_true(memory_stats().live_bytes > before);
    expect_values(split, 1, 2, 3, 4, 7, 8, 9, 10, 13, 14, 15, 16, 19, 20, 21, 22);
    expect_close(flattened(mixed), flattened(split), 0);
}

static void copy_into_an_overlapping_view_reads_the_old_values(void **state) {
    (void)state;
    ls_tensor *square = ls_reshape(ls_arange(4), LS_SHAPE(2, 2));
    ls_copy_into(square, ls_transpose(square, 0, 1));
    expect_values(square, 0, 2, 1, 3);
    ls_copy_into(ls_expand(VALUES(1), LS_SHAPE(2)), VALUES(1, 2));
    expect_error(LS_ERR_ARGUMENT, "expanded view");
}

static void impossible_tensors_are_refused(void **state) {
    (void)state;
    assert_null(ls_zeros(LS_FLOAT32, LS_SHAPE(2, -1)));
    expect_error(LS_ERR_ARGUMENT, "[2, -1] has a negative size");
    assert_null(ls_zeros(LS_FLOAT32, LS_SHAPE(INT64_MAX, 0, INT64_MAX)));
    expect_error(LS_ERR_ARGUMENT, "more than 2^48");
    assert_null(ls_zeros(LS_FLOAT32, (ls_shape){.ndim = 9}));
    expect_error(LS_ERR_ARGUMENT, "0 to 8 dimensions");
    assert_null(ls_zeros((ls_dtype)99, LS_SCALAR));
    expect_error(LS_ERR_ARGUMENT, "not an element type");
    assert_null(ls_zeros(LS_FLOAT64, LS_SHAPE(INT64_C(1) << 47)));
    expect_error(LS_ERR_MEMORY, "1.0 PiB");
    double room[3];
    ls_tensor_read(VALUES(1, 2), LS_FLOAT64, room, 3);
    expect_error(LS_ERR_ARGUMENT, "has 2 elements, not 3");
    assert_true(isnan(ls_item(VALUES(1, 2))));
    expect_error(LS_ERR_ARGUMENT, "one element");
}

static void scopes_free_all_but_what_is_kept_or_retained(void **state) {
    (void)state;
    int64_t before = memory_stats().live_bytes;
    ls_scope outer = ls_scope_begin();
    ls_scope inner = ls_scope_begin();
    ls_zeros(LS_UINT8, LS_SHAPE(100));
    ls_tensor *retained = ls_retain(ls_zeros(LS_UINT8, LS_SHAPE(10)));
    ls_scope_end_keeping(inner, ls_zeros(LS_UINT8, LS_SHAPE(1)));
    assert_int_equal(memory_stats().live_bytes - before, 11);
    ls_scope_end(outer);
    assert_int_equal(memory_stats().live_bytes - before, 10);
    ls_release(retained);
    assert_int_equal(memory_stats().live_bytes, before);
}

static void *make_two_and_keep_one(void *unused) {
    (void)unused;
    ls_zeros(LS_UINT8, LS_SHAPE(100));
    return ls_retain(ls_full(LS_UINT8, LS_SHAPE(1), 7));
}

static void outermost_scope_ends_with_its_thread(void **state) {
    (void)state;
    int64_t before = memory_stats().live_bytes;
    pthread_t thread;
    void *kept = NULL;
    pthread_create(&thread, NULL, make_two_and_keep_one, NULL);
    pthread_join(thread, &kept);
    assert_int_equal(memory_stats().live_bytes - before, 1);
    expect_values(kept, 7);
    ls_release(kept);
}

static void freed_memory_is_reused_until_trimmed(void **state) {
    (void)state;
    ls_scope scope = ls_scope_begin();
    ls_zeros(LS_FLOAT32, LS_SHAPE(1 << 20));
    ls_scope_end(scope);
    int64_t allocations = memory_stats().system_allocations;
    ls_zeros(LS_FLOAT32, LS_SHAPE((1 << 20) - 5));
    ls_scope_end(scope);
    assert_int_equal(memory_stats().system_allocations, allocations);
    assert_true(memory_stats().cached_bytes >= 4 << 20);
    ls_device_trim(ls_cpu());
    assert_int_equal(memory_stats().cached_bytes, 0);
}

static double mean_of(ls_tensor *x) {
    return ls_item(ls_mean(x, NULL));
}

static void draws_have_the_right_moments(void **state) {
    (void)state;
    ls_tensor *normal = ls_normal(LS_FLOAT64, LS_SHAPE(200001), 0, 2);
    ls_tensor *squares = ls_mul(normal, normal);
    expect_near(mean_of(normal), 0, 0.02);
    expect_near(mean_of(squares), 4, 0.06);
    expect_near(mean_of(ls_mul(squares, squares)), 48, 2);
    ls_tensor *uniform = ls_uniform(LS_FLOAT32, LS_SHAPE(200001), -1, 3);
    expect_near(mean_of(uniform), 1, 0.012);
    expect_near(mean_of(ls_mul(uniform, uniform)), 7.0 / 3, 0.03);
    ls_tensor *coarse = ls_uniform(LS_BFLOAT16, LS_SHAPE(10000), 0, 1);
    expect_values(ls_sum(ls_cast(ls_cast(coarse, LS_INT32), LS_FLOAT32), NULL), 0);
}

static void draws_depend_on_seed_and_place_but_not_on_threads(void **state) {
    (void)state;
    ls_shape shape = LS_SHAPE(50001);
    ls_set_threads(1);
    ls_random_seed(9);
    ls_tensor *first = ls_normal(LS_FLOAT32, shape, 0, 1);
    ls_tensor *second = ls_normal(LS_FLOAT32, shape, 0, 1);
    ls_set_threads(3);
    ls_random_seed(9);
    expect_close(ls_normal(LS_FLOAT32, shape, 0, 1), first, 0);
    ls_random_seed(10);
    expect_near(mean_of(ls_mul(first, ls_normal(LS_FLOAT32, shape, 0, 1))), 0, 0.02);
    expect_near(mean_of(ls_mul(first, second)), 0, 0.02);
}

static void forked_child_computes_on_one_thread(void **state) {
    (void)state;
    ls_set_threads(2);
    ls_tensor *ones = ls_full(LS_FLOAT32, LS_SHAPE(1 << 20), 1);
    pid_t child = fork();
    if (child == 0) {
        _exit(ls_threads() == 1 && mean_of(ls_add(ones, ones)) == 2 ? 0 : 1);
    }
    assert_int_equal(wait_for_child(child), 0);
}

static void dictionary_keeps_its_order_and_refuses_a_second_use_of_a_name(void **state) {
    (void)state;
    ls_dict *dict = ls_dict_new();
    ls_dict_add(dict, "b", VALUES(1));
    ls_dict_add(dict, "a", VALUES(2));
    assert_string_equal(ls_dict_name(dict, 1), "a");
    expect_values(ls_dict_find(dict, "b"), 1);
    assert_null(ls_dict_find(dict, "c"));
    assert_null(ls_dict_tensor(dict, 2));
    ls_dict_add(dict, "a", VALUES(3));
    expect_error(LS_ERR_ARGUMENT, "\"a\" is taken");
}

static void cache_stays_bounded_while_sizes_keep_changing(void **state) {
    (void)state;
    for (int64_t mebibytes = 1; mebibytes <= 32; mebibytes++) {
        ls_scope scope = ls_scope_begin();
        ls_zeros(LS_FLOAT32, LS_SHAPE(mebibytes << 18));
        ls_scope_end(scope);
    }
    expect_ok();
    assert_true(memory_stats().cached_bytes <= 3 * memory_stats().peak_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_element_type_converts_to_every_other),
        TEST(integers_stay_exact_beyond_doubles_and_wrap),
        TEST(views_share_their_elements),
        TEST(reshape_copies_only_when_strides_cannot_serve),
        TEST(copy_into_an_overlapping_view_reads_the_old_values),
        TEST(impossible_tensors_are_refused),
        TEST(scopes_free_all_but_what_is_kept_or_retained),
        TEST(outermost_scope_ends_with_its_thread),
        TEST(freed_memory_is_reused_until_trimmed),
        TEST(draws_have_the_right_moments),
        TEST(draws_depend_on_seed_and_place_but_not_on_threads),
        TEST(forked_child_computes_on_one_thread),
        TEST(dictionary_keeps_its_order_and_refuses_a_second_use_of_a_name),
        TEST(cache_stays_bounded_while_sizes_keep_changing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
