/* Tensors over the caller's memory, and DLPack. */
#include "support/events.h"
#include "tensor/dlpack.h"

static void memory_is_shared_and_released_after_its_last_user(void **state) {
    (void)state;
    double data[] = {1, 2, 3, 4, 5, 6};
    ls_tensor *x = leaf(VALUES(1));
    ls_scope scope = ls_scope_begin();
    ls_tensor *columns = ls_tensor_over(
        LS_FLOAT64, LS_SHAPE(2, 2), data,
        LS_OPTS(ls_over_opts, .strides = LS_SHAPE(1, 3), .release = note, .owner = "r"));
    assert_ptr_equal(ls_tensor_data(columns), data);
    data[0] = 0;
    ls_scale_in_place(columns, 2);
    expect_values(columns, 0, 8, 4, 10);
    assert_true(data[1] == 4 && data[2] == 3);
    ls_tensor *y = ls_scope_end_keeping(scope, ls_sum(ls_mul(x, columns), NULL));
    expect_events("");
    ls_backward(y, NULL);
    expect_events("r");
    expect_values(ls_tensor_grad(x), 22);
}

static ls_tensor *lend(ls_tensor *grad, void *data) {
    return ls_tensor_over(LS_FLOAT64, ls_tensor_shape(grad), data, NULL);
}

static void borrowed_memory_never_becomes_a_stored_gradient(void **state) {
    (void)state;
    double data[] = {5};
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor_add_hook(x, lend, data);
    ls_backward(x, NULL);
    ls_backward(x, NULL);
    expect_values(ls_tensor_grad(x), 10);
    assert_true(data[0] == 5);
}

static void own_write_is_caught_once_declared(void **state) {
    (void)state;
    ls_tensor *factor = VALUES(2);
    ls_tensor *y = ls_mul(leaf(VALUES(1)), factor);
    *(double *)ls_tensor_data(factor) = 3;
    ls_tensor_mark_written(factor);
    ls_backward(y, NULL);
    expect_error(LS_ERR_STATE, "written in place");
}

static void two_tensors_over_one_array_are_known_to_overlap(void **state) {
    (void)state;
    double data[] = {1, 2, 3, 4};
    ls_copy_into(ls_tensor_over(LS_FLOAT64, LS_SHAPE(3), data + 1, NULL),
                 ls_tensor_over(LS_FLOAT64, LS_SHAPE(3), data, NULL));
    expect_values(ls_tensor_over(LS_FLOAT64, LS_SHAPE(4), data, NULL), 1, 1, 2, 3);
}

static void impossible_layouts_are_refused_and_nothing_is_released(void **state) {
    (void)state;
    float data[4] = {0};
    ls_over_opts opts = *LS_OPTS(ls_over_opts, .release = note, .owner = "r");
    ls_tensor_over(LS_FLOAT32, LS_SHAPE(2), NULL, &opts);
    expect_error(LS_ERR_ARGUMENT, "the data is NULL");
    ls_tensor_over(LS_FLOAT32, LS_SHAPE(2), (char *)data + 1, &opts);
    expect_error(LS_ERR_ARGUMENT, "not aligned for float32");
    opts.strides = LS_SHAPE(-1);
    ls_tensor_over(LS_FLOAT32, LS_SHAPE(2), data, &opts);
    expect_error(LS_ERR_ARGUMENT, "negative");
    opts.strides = LS_SHAPE(INT64_MAX);
    ls_tensor_over(LS_FLOAT32, LS_SHAPE(3), data, &opts);
    expect_error(LS_ERR_ARGUMENT, "past 2^48");
    ls_tensor_over(LS_FLOAT32, LS_SHAPE(2, 2), data, &opts);
    expect_error(LS_ERR_ARGUMENT, "do not go with shape [2, 2]");
    expect_events("");
    expect_values(ls_sum(ls_tensor_over(LS_FLOAT32, LS_SHAPE(0, 3), NULL, NULL), NULL), 0);
}

static void export_describes_a_view_and_outlives_its_scope(void **state) {
    (void)state;
    ls_scope scope = ls_scope_begin();
    ls_tensor *matrix = ls_reshape(ls_cast(ls_arange(6), LS_INT16), LS_SHAPE(2, 3));
    ls__dlpack *out = ls_tensor_to_dlpack(ls_transpose(ls_narrow(matrix, 1, 1, 2), 0, 1));
    ls_scope_end(scope);
    assert_true(out->major == 1 && out->device_type == 1 && out->ndim == 2);
    assert_true(out->type_code == 0 && out->type_bits == 16 && out->type_lanes == 1);
    assert_true(out->shape[0] == 2 && out->strides[0] == 1 && out->strides[1] == 3);
    assert_int_equal(((const int16_t *)out->data)[out->strides[1]], 4);
    out->deleter(out);
}

static void note_deleted(ls__dlpack *managed) {
    (void)managed;
    note("d");
}

static void every_type_survives_the_trip_through_another_library(void **state) {
    (void)state;
    for (ls_dtype dtype = LS_FLOAT32; dtype <= LS_BOOL; dtype++) {
        ls__dlpack *ours = ls_tensor_to_dlpack(ls_cast(VALUES(1, 0, 1), dtype));
        ls__dlpack theirs = *ours;
        theirs.deleter = note_deleted;
        ls_scope scope = ls_scope_begin();
        ls_tensor *back = ls_tensor_from_dlpack(&theirs);
        assert_int_equal(ls_tensor_dtype(back), dtype);
        assert_ptr_equal(ls_tensor_data(back), ours->data);
        expect_events("");
        ls_scope_end(scope);
        expect_events("d");
        ours->deleter(ours);
    }
}

static void own_export_comes_back_with_its_count_of_writes(void **state) {
    (void)state;
    ls_tensor *factor = VALUES(2);
    ls_tensor *y = ls_mul(leaf(VALUES(1)), factor);
    ls_fill(ls_tensor_from_dlpack(ls_tensor_to_dlpack(factor)), 3);
    expect_values(factor, 3);
    ls_backward(y, NULL);
    expect_error(LS_ERR_STATE, "written in place");
}

static void import_copies_what_is_read_only_and_refuses_what_it_cannot_use(void **state) {
    (void)state;
    float data[] = {1, 2, 3};
    const ls__dlpack good = {.major = 1,
                             .deleter = note_deleted,
                             .flags = LS__DL_READ_ONLY,
                             .data = data,
                             .device_type = LS__DL_CPU,
                             .ndim = 1,
                             .type_code = LS__DL_FLOAT,
                             .type_bits = 32,
                             .type_lanes = 1,
                             .shape = (int64_t[]){2},
                             .byte_offset = sizeof(float)};
    ls__dlpack given = good;
    ls_tensor *copy = ls_tensor_from_dlpack(&given);
    expect_events("d");
    ls_scale_in_place(copy, 2);
    expect_values(copy, 4, 6);
    assert_true(data[1] == 2);
    given.major = 2;
    ls_tensor_from_dlpack(&given);
    expect_error(LS_ERR_UNSUPPORTED, "needs version 1.x, not 2.0");
    given = good;
    given.device_type = 2;
    ls_tensor_from_dlpack(&given);
    expect_error(LS_ERR_UNSUPPORTED, "device type 2");
    given = good;
    given.type_code = 5;
    ls_tensor_from_dlpack(&given);
    expect_error(LS_ERR_UNSUPPORTED, "code 5, 32 bits");
    given = good;
    given.ndim = 9;
    ls_tensor_from_dlpack(&given);
    expect_error(LS_ERR_ARGUMENT, "not 9");
    expect_events("");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(memory_is_shared_and_released_after_its_last_user),
        TEST(borrowed_memory_never_becomes_a_stored_gradient),
        TEST(own_write_is_caught_once_declared),
        TEST(two_tensors_over_one_array_are_known_to_overlap),
        TEST(impossible_layouts_are_refused_and_nothing_is_released),
        TEST(export_describes_a_view_and_outlives_its_scope),
        TEST(every_type_survives_the_trip_through_another_library),
        TEST(own_export_comes_back_with_its_count_of_writes),
        TEST(import_copies_what_is_read_only_and_refuses_what_it_cannot_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
