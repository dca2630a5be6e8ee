/* Writes in place, through views and not. */
#include "support/events.h"

static void each_op_gives_the_same_values_recorded_or_not(void **state) {
    (void)state;
    for (int is_recorded = 0; is_recorded <= 1; is_recorded++) {
        ls_tensor *x = ls_set_requires_grad(VALUES(1, -2, 3), is_recorded);
        ls_tensor *y = ls_clone(x);
        ls_add_in_place(y, VALUES(1));
        ls_mul_in_place(y, y);
        ls_sub_in_place(y, VALUES(2, 2, 2));
        ls_relu_in_place(y);
        ls_div_in_place(y, x);
        ls_scale_in_place(y, 3);
        ls_fill(ls_narrow(y, 0, 1, 1), 9);
        expect_values(y, 6, 9, 14);
        assert_int_equal(ls_requires_grad(y), is_recorded);
        if (is_recorded) {
            expect_values(derivative(y, x), 6, 0, 10.0 / 3);
        }
    }
    ls_tensor *counts = ls_arange(3);
    ls_add_in_place(ls_narrow(counts, 0, 1, 2), ls_narrow(counts, 0, 0, 2));
    expect_values(counts, 0, 1, 3);
}

static void plain_buffer_and_its_older_views_take_on_what_is_written(void **state) {
    (void)state;
    ls_tensor *x = leaf(ls_cast(VALUES(2), LS_FLOAT32));
    ls_tensor *buffer = ls_zeros(LS_FLOAT64, LS_SHAPE(2, 2));
    ls_tensor *column = ls_narrow(buffer, 1, 0, 1);
    ls_tensor *repeated = ls_expand(column, LS_SHAPE(2, 5));
    assert_false(ls_requires_grad(column));
    ls_copy_into(ls_narrow(buffer, 0, 1, 1), ls_mul(x, x));
    assert_true(ls_requires_grad(column));
    expect_values(derivative(buffer, x), 8);
    expect_values(derivative(column, x), 4);
    expect_values(derivative(derivative(repeated, x), x), 10);
}

static void retained_gradient_follows_the_new_value_and_hooks_stay_with_the_old(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_clone(x);
    ls_tensor_retain_grad(y);
    ls_tensor_add_hook(y, times_ten, NULL);
    ls_scale_in_place(y, 3);
    ls_backward(y, NULL);
    expect_values(ls_tensor_grad(y), 1);
    expect_values(ls_tensor_grad(x), 30);
}

static void writes_that_cannot_be_traced_are_refused_and_change_nothing(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_tensor *y = ls_clone(x);
    ls_scale_in_place(x, 2);
    expect_error(LS_ERR_STATE, "scale_in_place: the target is a leaf,");
    ls_fill(ls_narrow(x, 0, 0, 1), 0);
    expect_error(LS_ERR_STATE, "fill: the target is a leaf's view");
    ls_fill(ls_expand(y, LS_SHAPE(3, 2)), 0);
    expect_error(LS_ERR_ARGUMENT, "expanded view");
    ls_copy_into(ls_narrow(ls_detach(ls_expand(y, LS_SHAPE(3, 2))), 0, 0, 1), x);
    expect_error(LS_ERR_UNSUPPORTED, "several positions may share");
    ls_add_in_place(ls_narrow(y, 0, 0, 1), x);
    expect_error(LS_ERR_ARGUMENT, "does not broadcast");
    ls_set_grad_enabled(false);
    ls_tensor *stray = ls_narrow(y, 0, 0, 2);
    ls_set_grad_enabled(true);
    ls_add_in_place(ls_narrow(stray, 0, 0, 2), x);
    expect_error(LS_ERR_STATE, "made with recording off");
    expect_values(x, 1, 2);
    expect_values(y, 1, 2);
}

/* Written as if it had no history, the view would leave its base with the old value's gradient. */
static void constant_cannot_be_written_over_history_through_a_stray_view(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_tensor *buffer = VALUES(0, 0);
    ls_tensor *y = ls_scale(x, 2);
    ls_set_grad_enabled(false);
    ls_tensor *of_result = ls_narrow(y, 0, 0, 1);
    ls_tensor *of_buffer = ls_narrow(buffer, 0, 0, 1);
    ls_set_grad_enabled(true);
    ls_fill(of_result, 0);
    expect_error(LS_ERR_STATE, "made with recording off");
    ls_scale_in_place(ls_narrow(of_result, 0, 0, 1), 3);
    expect_error(LS_ERR_STATE, "made with recording off");
    ls_fill(of_buffer, 7);
    expect_values(buffer, 7, 0);
    ls_copy_into(buffer, y);
    ls_fill(of_buffer, 7);
    expect_error(LS_ERR_STATE, "made with recording off");
    expect_values(buffer, 2, 4);
}

static void result_overwritten_behind_its_back_is_refused(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_tensor *y = ls_scale(x, 2);
    ls_tensor *part = ls_narrow(y, 0, 0, 1);
    ls_add_in_place(ls_detach(y), x);
    ls_relu(y);
    expect_error(LS_ERR_STATE, "relu: the result of scale has been overwritten");
    ls_backward(part, NULL);
    expect_error(LS_ERR_STATE, "the result of scale has been overwritten");
}

static void leaf_may_be_updated_with_recording_off(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3));
    ls_backward(ls_mul(x, x), NULL);
    ls_set_grad_enabled(false);
    ls_sub_in_place(x, ls_scale(ls_tensor_grad(x), 0.25));
    ls_set_grad_enabled(true);
    assert_true(ls_is_leaf(x));
    expect_values(derivative(ls_mul(x, x), x), 3);
}

/* ---- Random programs, against finite differences ---- */

enum { SIDE = 3, VIEWS = 6, WRITES = 5 };

static int64_t pick(uint64_t *seed, int64_t count) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int64_t)(*seed >> 33) % count;
}

/* Each is a matrix. */
static ls_tensor *random_view(ls_tensor *of, uint64_t *seed) {
    int dim = (int)pick(seed, 2);
    int64_t size = ls_tensor_size(of, dim);
    int64_t start = pick(seed, size);
    ls_tensor *halves[2];
    switch (pick(seed, 4)) {
    case 0:
        return ls_transpose(of, 0, 1);
    case 1:
        return ls_reshape(of, LS_SHAPE(ls_tensor_size(of, 1), -1));
    case 2:
        ls_chunk(of, dim, size % 2 == 0 ? 2 : 1, halves);
        return halves[size % 2 == 0];
    default:
        return ls_narrow(of, dim, start, 1 + pick(seed, size - start));
    }
}

/* A corner of `source` that broadcasts to `target`. */
static ls_tensor *fitted(ls_tensor *source, const ls_tensor *target) {
    for (int dim = 0; dim < 2; dim++) {
        int64_t size = ls_tensor_size(target, dim);
        source = ls_narrow(source, dim, 0, ls_tensor_size(source, dim) >= size ? size : 1);
    }
    return source;
}

static void random_write(ls_tensor *target, ls_tensor *source, uint64_t *seed) {
    static ls_status (*const writes[])(ls_tensor *, ls_tensor *) = {
        ls_copy_into, ls_add_in_place, ls_sub_in_place, ls_mul_in_place};
    int64_t kind = pick(seed, 6);
    if (kind == 5) {
        ls_fill(target, 0.5);
    } else if (kind == 4) {
        ls_scale_in_place(target, -1.5);
    } else {
        /* A product saves its factor, which a later write must then leave alone. */
        writes[kind](target, fitted(kind == 3 ? ls_clone(source) : source, target));
    }
}

static ls_tensor *run_program(ls_tensor *x, uint64_t seed) {
    ls_tensor *by_columns = ls_detach(ls_transpose(ls_zeros(LS_FLOAT64, LS_SHAPE(4, SIDE)), 0, 1));
    ls_tensor *views[VIEWS] = {ls_clone(x), by_columns};
    for (int i = 2; i < VIEWS; i++) {
        views[i] = random_view(views[pick(&seed, i)], &seed);
    }
    for (int i = 0; i < WRITES; i++) {
        ls_tensor *target = views[pick(&seed, VIEWS)];
        ls_tensor *source = pick(&seed, 3) == 0 ? x : views[pick(&seed, VIEWS)];
        random_write(target, source, &seed);
    }
    ls_tensor *loss = ls_sum(ls_mul(x, x), NULL);
    for (int i = 0; i < VIEWS; i++) {
        ls_tensor *weights = ls_reshape(ls_cast(ls_arange(ls_tensor_numel(views[i])), LS_FLOAT64),
                                        ls_tensor_shape(views[i]));
        loss = ls_add(loss, ls_sum(ls_mul(ls_add(views[i], weights), views[i]), NULL));
    }
    return loss;
}

static void random_programs_agree_with_finite_differences_at_two_orders(void **state) {
    (void)state;
    const double step = 1e-5;
    for (uint64_t seed = 1; seed <= 400; seed++) {
        ls_scope scope = ls_scope_begin();
        ls_tensor *at = ls_uniform(LS_FLOAT64, LS_SHAPE(SIDE, 4), -1, 1);
        ls_tensor *way = ls_uniform(LS_FLOAT64, LS_SHAPE(SIDE, 4), -1, 1);
        ls_tensor *losses[2];
        ls_tensor *grads[2];
        for (int side = 0; side < 2; side++) {
            ls_tensor *moved = leaf(ls_add(at, ls_scale(way, side == 0 ? step : -step)));
            losses[side] = run_program(moved, seed);
            grads[side] = grad_of(losses[side], moved, NULL);
        }
        ls_tensor *x = leaf(at);
        ls_tensor *slope = ls_sum(ls_mul(derivative(run_program(x, seed), x), way), NULL);
        expect_close(slope, ls_scale(ls_sub(losses[0], losses[1]), 0.5 / step), 1e-6);
        expect_close(grad_of(slope, x, NULL), ls_scale(ls_sub(grads[0], grads[1]), 0.5 / step),
                     1e-6);
        ls_scope_end(scope);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_op_gives_the_same_values_recorded_or_not),
        TEST(plain_buffer_and_its_older_views_take_on_what_is_written),
        TEST(retained_gradient_follows_the_new_value_and_hooks_stay_with_the_old),
        TEST(writes_that_cannot_be_traced_are_refused_and_change_nothing),
        TEST(constant_cannot_be_written_over_history_through_a_stray_view),
        TEST(result_overwritten_behind_its_back_is_refused),
        TEST(leaf_may_be_updated_with_recording_off),
        TEST(random_programs_agree_with_finite_differences_at_two_orders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
