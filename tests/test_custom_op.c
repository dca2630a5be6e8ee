#include "support/events.h"
#include "support/process.h"

static ls_tensor *apply(const ls_op_def *def, ls_tensor *x) {
    ls_tensor *y = NULL;
    ls_custom_op(def, 1, &x, 1, &y);
    return y;
}

/* y = 1 / x, whose derivative is written with its output. */
static void invert(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    assert_false(ls_is_grad_enabled());
    outputs[0] = ls_div(VALUES(1), inputs[0]);
    ls_op_save(op, outputs[0]);
}

static void invert_backward(ls_op *op, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *y = ls_op_saved(op, 0);
    input_grads[0] = ls_scale(ls_mul(grads[0], ls_mul(y, y)), -1);
}

static void saved_output_leads_back_through_the_op_at_higher_orders(void **state) {
    (void)state;
    ls_op_def def =
        *LS_OPTS(ls_op_def, .name = "invert", .forward = invert, .backward = invert_backward);
    ls_tensor *x = leaf(VALUES(2));
    expect_values(grad_of(apply(&def, x), x, NULL), -0.25);
    derivative(apply(&def, x), x);
    expect_error(LS_ERR_UNSUPPORTED, "invert: a pass that creates a graph needs");
    def.higher_order = true;
    ls_tensor *second = derivative(derivative(apply(&def, x), x), x);
    expect_values(second, 0.25);
    expect_values(derivative(second, x), -0.375);
    ls_tensor *y = apply(&def, x);
    ls_scale_in_place(y, 2);
    ls_backward(y, NULL);
    expect_error(LS_ERR_STATE, "that invert saved has been written in place");
}

/* Of (a, b, nothing): a + b, a - b, a constant and an integer. */
static void mix(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    note(ls_op_needs_grad(op, 0) ? "A" : "a");
    note(ls_op_needs_grad(op, 1) ? "B" : "b");
    assert_false(ls_op_needs_grad(op, 2));
    outputs[0] = ls_add(inputs[0], inputs[1]);
    outputs[1] = ls_sub(inputs[0], inputs[1]);
    outputs[2] = VALUES(7);
    outputs[3] = ls_arange(1);
    ls_op_mark_constant(op, 2);
}

static void mix_backward(ls_op *op, ls_tensor *const *grads, ls_tensor **input_grads) {
    note(ls_op_needs_grad(op, 0) ? "A" : "a");
    note(ls_op_needs_grad(op, 1) ? "B" : "b");
    note(grads[0] == NULL ? "-" : "0");
    assert_true(grads[2] == NULL && grads[3] == NULL);
    ls_tensor *of_sum = grads[0] != NULL ? grads[0] : VALUES(0);
    input_grads[0] = ls_add(of_sum, grads[1]);
    input_grads[1] = ls_sub(of_sum, grads[1]);
}

static void op_with_several_outputs_is_told_what_is_missing_and_needed(void **state) {
    (void)state;
    ls_op_def def = *LS_OPTS(ls_op_def, .name = "mix", .forward = mix, .backward = mix_backward);
    ls_tensor *inputs[] = {leaf(VALUES(5)), leaf(VALUES(3)), NULL};
    ls_tensor *outputs[4];
    ls_custom_op(&def, 3, inputs, 4, outputs);
    assert_false(ls_requires_grad(outputs[2]) || ls_requires_grad(outputs[3]));
    expect_values(grad_of(outputs[1], inputs[1], NULL), -1);
    expect_events("ABaB0");
    def.zero_missing_grads = false;
    ls_set_requires_grad(inputs[1], false);
    ls_custom_op(&def, 3, inputs, 4, outputs);
    ls_backward(outputs[1], NULL);
    expect_values(ls_tensor_grad(inputs[0]), 1);
    expect_events("AbAb-");
}

static void identity(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    (void)op;
    outputs[0] = inputs[0];
}

static void give_state(ls_op *op, ls_tensor *const *grads, ls_tensor **input_grads) {
    (void)grads;
    input_grads[0] = *(ls_tensor **)ls_op_state(op);
}

/* The input, with `grad` as its gradient. */
static ls_tensor *claiming(ls_tensor *x, ls_tensor *grad) {
    return apply(LS_OPTS(ls_op_def, .name = "claim", .forward = identity, .backward = give_state,
                         .state = &grad, .state_size = sizeof grad),
                 x);
}

static void results_are_summed_and_converted_or_else_refused(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_tensor *grad =
        grad_of(ls_sum(claiming(x, ls_full(LS_FLOAT32, LS_SHAPE(3, 2), 2)), NULL), x, NULL);
    assert_int_equal(ls_tensor_dtype(grad), LS_FLOAT64);
    expect_values(grad, 6, 6);
    ls_backward(ls_sum(claiming(x, VALUES(1, 2, 3)), NULL), NULL);
    expect_error(LS_ERR_STATE, "claim gave float64 [3] for input 0, which is float64 [2]");
    ls_backward(ls_sum(claiming(x, ls_arange(2)), NULL), NULL);
    expect_error(LS_ERR_STATE, "claim gave int64 [2]");
    ls_backward(ls_sum(claiming(x, NULL), NULL), NULL);
    assert_null(ls_tensor_grad(x));
}

static void gradient_that_the_program_still_holds_is_never_written(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *own = VALUES(5);
    ls_backward(ls_add(claiming(x, own), claiming(x, own)), NULL);
    ls_backward(claiming(x, own), NULL);
    expect_values(ls_tensor_grad(x), 15);
    expect_values(own, 5);
}

static void output_that_is_its_input_cannot_bypass_the_derivative(void **state) {
    (void)state;
    ls_tensor *base = ls_clone(leaf(VALUES(1)));
    ls_tensor *same = claiming(base, VALUES(5));
    ls_scale_in_place(same, 2);
    expect_error(LS_ERR_STATE, "by a custom op");
    ls_scale_in_place(base, 2);
    ls_backward(same, NULL);
    expect_error(LS_ERR_STATE, "the result of claim has been overwritten");
}

static void note_finalized(void *state) {
    note(state);
}

static void state_lasts_as_long_as_the_graph(void **state) {
    (void)state;
    const ls_op_def *def =
        LS_OPTS(ls_op_def, .name = "invert", .forward = invert, .backward = invert_backward,
                .state = "f", .state_size = 1, .finalize_state = note_finalized);
    ls_scope scope = ls_scope_begin();
    apply(def, VALUES(1));
    expect_events("f");
    apply(def, leaf(VALUES(1)));
    expect_events("");
    ls_scope_end(scope);
    expect_events("f");
}

static void scribble(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    (void)op;
    ls_fill(inputs[0], 0);
    outputs[0] = inputs[0];
}

static void give_up(ls_op *op, ls_tensor *const *given, ls_tensor **results) {
    (void)op;
    (void)given;
    (void)results;
    ls_error_set(LS_ERR_FORMAT, "no luck");
}

static void mistakes_are_named(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_op_def def = *LS_OPTS(ls_op_def, .name = "mine", .forward = identity);
    assert_null(apply(&def, x));
    expect_error(LS_ERR_ARGUMENT, "mine: needs both forward and backward");
    def.backward = give_up;
    ls_backward(apply(&def, x), NULL);
    expect_error(LS_ERR_FORMAT, "no luck (in the derivative of mine)");
    def.backward = invert_backward;
    ls_backward(apply(&def, x), NULL);
    expect_error(LS_ERR_ARGUMENT, "mine saved 0 tensors, and so none at index 0");
    def.backward = invert;
    ls_backward(apply(&def, x), NULL);
    expect_error(LS_ERR_STATE, "only the forward of mine");
    ls_tensor *outputs[2];
    ls_custom_op(&def, 1, &x, 2, outputs);
    expect_error(LS_ERR_STATE, "mine: forward left output 1 NULL");
    assert_null(outputs[0]);
    def.forward = invert_backward;
    apply(&def, x);
    expect_error(LS_ERR_STATE, "only the backward of mine");
    def.forward = scribble;
    apply(&def, ls_clone(x));
    expect_error(LS_ERR_UNSUPPORTED, "mine: forward wrote to an input");
    apply(NULL, x);
    expect_error(LS_ERR_ARGUMENT, "the name is NULL");
}

static double snake(double x) {
    return x + sin(x) * sin(x);
}

static void example_agrees_with_finite_differences(void **state) {
    (void)state;
    double slope = (snake(snake(0.5 + 1e-6)) - snake(snake(0.5 - 1e-6))) / 2e-6;
    char line[64];
    snprintf(line, sizeof line, "y = %6.3f   dy/dx = %6.3f\n", snake(snake(0.5)), slope);
    command_result result = run_command("%s", CUSTOM_OP_EXAMPLE);
    expect_status(&result, 0);
    expect_contains(result.out, line);
}

static void save_contiguous_and_square(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    ls_tensor *x = ls_contiguous(inputs[0]);
    outputs[0] = ls_square(x);
    ls_op_save(op, x);
    ls_op_save(op, ls_scalar_like(x, 2));
}

static void twice_the_saved(ls_op *op, ls_tensor *const *output_grads, ls_tensor **input_grads) {
    bool was_recording = ls_set_grad_enabled(false);
    ls_tensor *two = ls_op_saved(op, 1);
    ls_set_grad_enabled(was_recording);
    input_grads[0] = ls_mul(output_grads[0], ls_mul(two, ls_op_saved(op, 0)));
}

/* The op saves its input itself only if that is contiguous. */
static void saved_copy_of_an_input_is_not_taken_for_a_constant(void **state) {
    (void)state;
    const ls_op_def *def =
        LS_OPTS(ls_op_def, .name = "squared", .higher_order = true,
                .forward = save_contiguous_and_square, .backward = twice_the_saved);
    ls_tensor *x = leaf(VALUES(1, 2, 3));
    ls_tensor *y = NULL;
    ls_custom_op(def, 1, &x, 1, &y);
    expect_values(derivative(derivative(y, x), x), 2, 2, 2);
    ls_tensor *strided = ls_slice(x, 0, 0, 3, 2);
    ls_custom_op(def, 1, &strided, 1, &y);
    derivative(y, x);
    expect_error(LS_ERR_UNSUPPORTED, "tensor 0 is neither an input nor an output of squared");
    expect_values(grad_of(ls_sum(y, NULL), x, NULL), 2, 0, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(saved_copy_of_an_input_is_not_taken_for_a_constant),
        TEST(saved_output_leads_back_through_the_op_at_higher_orders),
        TEST(op_with_several_outputs_is_told_what_is_missing_and_needed),
        TEST(results_are_summed_and_converted_or_else_refused),
        TEST(gradient_that_the_program_still_holds_is_never_written),
        TEST(output_that_is_its_input_cannot_bypass_the_derivative),
        TEST(state_lasts_as_long_as_the_graph),
        TEST(mistakes_are_named),
        TEST(example_agrees_with_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
