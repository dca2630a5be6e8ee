/* Every op's first and second gradient against finite differences, in every layout and floating
 * type. */
#include "support/op_cases.h"

static const double step = 1e-5;

/* Of two float64 tensors of one shape. */
static double dot(ls_tensor *a, ls_tensor *b) {
    const double *left = ls_tensor_data(ls_contiguous(a));
    const double *right = ls_tensor_data(ls_contiguous(b));
    int64_t count = ls_tensor_numel(a);
    expect_ok();
    assert_int_equal(ls_tensor_dtype(a), LS_FLOAT64);
    assert_int_equal(ls_tensor_numel(b), count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += left[i] * right[i];
    }
    return sum;
}

static double weighted_result(const op_case *tested, ls_tensor *const *inputs, ls_tensor *weights) {
    ls_scope scope = ls_scope_begin();
    double total = dot(apply_case(tested, inputs), weights);
    ls_scope_end(scope);
    return total;
}

static double slope_along(const op_case *tested, ls_tensor *const *inputs, ls_tensor *weights,
                          int index, ls_tensor *direction) {
    ls_tensor *moved[MOST_INPUTS];
    memcpy(moved, inputs, sizeof moved);
    moved[index] = ls_add(inputs[index], ls_scale(direction, step));
    double ahead = weighted_result(tested, moved, weights);
    moved[index] = ls_sub(inputs[index], ls_scale(direction, step));
    return (ahead - weighted_result(tested, moved, weights)) / (2 * step);
}

/* `element` lies in one of the inputs. */
static double slope_at(const op_case *tested, ls_tensor *const *inputs, ls_tensor *weights,
                       double *element) {
    double value = *element;
    *element = value + step;
    double ahead = weighted_result(tested, inputs, weights);
    *element = value - step;
    double behind = weighted_result(tested, inputs, weights);
    *element = value;
    return (ahead - behind) / (2 * step);
}

static void expect_slope(double claimed, double measured) {
    expect_near(claimed, measured, 1e-6 * fmax(1, fabs(claimed)));
}

/* A small input is moved element by element. Every input is moved in a random direction too, which
 * an error in any element would show in. */
static void gradient_matches_finite_differences(void **state) {
    const op_case *tested = *state;
    ls_tensor *inputs[MOST_INPUTS];
    make_inputs(tested, inputs);
    op_outcome outcome = run_with_gradients(tested, inputs);
    for (int i = 0; i < tested->input_count; i++) {
        ls_tensor *direction = ls_normal(LS_FLOAT64, tested->shapes[i], 0, 1);
        expect_slope(dot(outcome.grads[i], direction),
                     slope_along(tested, inputs, outcome.weights, i, direction));
        double *elements = ls_tensor_data(inputs[i]);
        const double *claimed = ls_tensor_data(outcome.grads[i]);
        for (int64_t at = 0; is_small(tested) && at < ls_tensor_numel(inputs[i]); at++) {
            expect_slope(claimed[at], slope_at(tested, inputs, outcome.weights, &elements[at]));
        }
    }
}

/* The gradient of the recorded gradient along some directions is how the gradient changes along
 * them, and for the weights it is how the result does. */
static void second_gradient_matches_finite_differences(void **state) {
    const op_case *tested = *state;
    size_t count = (size_t)tested->input_count;
    ls_tensor *leaves[MOST_INPUTS + 1];
    ls_tensor *directions[MOST_INPUTS];
    ls_tensor *moved[2][MOST_INPUTS] = {{NULL}};
    make_inputs(tested, leaves);
    for (size_t i = 0; i < count; i++) {
        directions[i] = ls_normal(LS_FLOAT64, tested->shapes[i], 0, 1);
        moved[0][i] = ls_add(leaves[i], ls_scale(directions[i], step));
        moved[1][i] = ls_sub(leaves[i], ls_scale(directions[i], step));
        leaf(leaves[i]);
    }
    op_outcome recorded = run_recording_gradients(tested, leaves);
    expect_same_outcome(tested, recorded, run_with_gradients(tested, leaves), 1e-12);

    /* With a leaf in it, the total has a gradient even where the op's own is constant. */
    ls_tensor *total = leaf(ls_zeros(LS_FLOAT64, LS_SCALAR));
    for (size_t i = 0; i < count; i++) {
        total = ls_add(total, ls_sum(ls_mul(recorded.grads[i], directions[i]), NULL));
    }
    ls_tensor *seconds[MOST_INPUTS + 1];
    leaves[count] = recorded.weights;
    ls_grad(total, count + 1, leaves, seconds, LS_OPTS(ls_grad_opts, .unused = LS_UNUSED_IS_ZERO));
    op_outcome ahead = run_with_gradients(tested, moved[0]);
    op_outcome behind = run_with_gradients(tested, moved[1]);
    for (size_t i = 0; i <= count; i++) {
        ls_tensor *change = i < count ? ls_sub(ahead.grads[i], behind.grads[i])
                                      : ls_sub(ahead.result, behind.result);
        expect_close(seconds[i], ls_scale(change, 0.5 / step), 1e-6);
    }
}

static void apply_to_inputs(ls_tensor *const *inputs, ls_tensor **outputs, void *tested) {
    outputs[0] = apply_case(tested, inputs);
}

/* This fails if an op keeps something where the engine cannot see it, or makes an infinity on the
 * way to a finite result. */
static void recomputation_and_anomaly_mode_change_nothing(void **state) {
    const op_case *tested = *state;
    ls_tensor *leaves[MOST_INPUTS];
    make_inputs(tested, leaves);
    op_outcome expected = run_with_gradients(tested, leaves);
    for (int i = 0; i < tested->input_count; i++) {
        leaf(leaves[i]);
    }
    for (int order = 1; order <= 2; order++) {
        op_outcome outcome = {0};
        ls_set_anomaly_mode(true);
        ls_recompute(apply_to_inputs, MOST_INPUTS, leaves, 1, &outcome.result,
                     LS_OPTS(ls_recompute_opts, .state = *state));
        ls_grad(outcome.result, (size_t)tested->input_count, leaves, outcome.grads,
                LS_OPTS(ls_grad_opts, .grad = expected.weights, .create_graph = order == 2));
        ls_set_anomaly_mode(false);
        expect_same_outcome(tested, outcome, expected, 1e-12);
    }
}

/* The same values with the dimensions stored in reverse, at an offset, and with gaps between. */
static ls_tensor *scattered(ls_tensor *x) {
    ls_shape shape = ls_tensor_shape(x);
    ls_shape stored = {.ndim = shape.ndim + 1};
    ls_shape order = stored;
    for (int d = 0; d < shape.ndim; d++) {
        stored.dims[shape.ndim - 1 - d] = shape.dims[d];
        order.dims[d] = shape.ndim - 1 - d;
    }
    stored.dims[shape.ndim] = 2;
    order.dims[shape.ndim] = shape.ndim;
    ls_tensor *memory = ls_full(ls_tensor_dtype(x), stored, NAN);
    ls_tensor *view = ls_reshape(ls_permute(ls_narrow(memory, -1, 1, 1), order), shape);
    ls_copy_into(view, x);
    return view;
}

static void strides_do_not_matter(void **state) {
    const op_case *tested = *state;
    ls_tensor *packed[MOST_INPUTS];
    ls_tensor *strided[MOST_INPUTS] = {NULL};
    make_inputs(tested, packed);
    for (int i = 0; i < tested->input_count; i++) {
        packed[i] = ls_cast(packed[i], LS_FLOAT32);
        strided[i] = scattered(packed[i]);
    }
    expect_same_outcome(tested, run_with_gradients(tested, strided),
                        run_with_gradients(tested, packed), 1e-5);
}

static void narrow_types_follow_float64(void **state) {
    static const struct {
        ls_dtype dtype;
        double tolerance;
    } types[] = {{LS_FLOAT32, 1e-5}, {LS_FLOAT16, 0x1p-8}, {LS_BFLOAT16, 0x1p-5}};
    const op_case *tested = *state;
    ls_tensor *exact[MOST_INPUTS];
    make_inputs(tested, exact);
    op_outcome expected = run_with_gradients(tested, exact);
    for (size_t t = 0; t < COUNT(types); t++) {
        ls_tensor *inputs[MOST_INPUTS] = {NULL};
        for (int i = 0; i < tested->input_count; i++) {
            inputs[i] = ls_cast(exact[i], types[t].dtype);
        }
        expect_same_outcome(tested, run_with_gradients(tested, inputs), expected,
                            types[t].tolerance);
    }
}

int main(void) {
    return run_for_each_op("finite differences", gradient_matches_finite_differences) +
           run_for_each_small_op("second order", second_gradient_matches_finite_differences) +
           run_for_each_small_op("engine modes", recomputation_and_anomaly_mode_change_nothing) +
           run_for_each_op("strides", strides_do_not_matter) +
           run_for_each_op("types", narrow_types_follow_float64);
}
