#include "support/events.h"
#include "support/files.h"
#include "support/process.h"

static int enter_anomaly_mode(void **state) {
    (void)state;
    ls_set_anomaly_mode(true);
    return 0;
}

static ls_tensor *take_root(ls_module *self, ls_tensor *x) {
    (void)self;
    return ls_sqrt(x);
}

/* sqrt(relu(x)), or sqrt(x), with the root two modules down. */
static ls_module *make_model(bool has_relu) {
    ls_module *head = ls_nn_sequential(0, NULL);
    if (has_relu) {
        ls_module_add_child(head, "gate", ls_nn_relu());
    }
    ls_module_add_child(head, "norm", ls_module_new("root", take_root, NULL));
    ls_module *model = ls_nn_sequential(0, NULL);
    ls_module_add_child(model, "head", head);
    return model;
}

static void forward_names_the_op_and_the_module(void **state) {
    (void)state;
    assert_null(ls_forward(make_model(false), VALUES(1, -1)));
    expect_error(LS_ERR_NUMERIC, "sqrt: made a NaN (in the root module \"head.norm\")");
    ls_scale(ls_cast(VALUES(60000), LS_FLOAT16), 2);
    expect_error(LS_ERR_NUMERIC, "scale: made an infinity");
    ls_tensor *x = VALUES(1, 2);
    ls_div_in_place(x, VALUES(0));
    expect_error(LS_ERR_NUMERIC, "div_in_place: made an infinity");
    expect_values(x, 1, 2);
}

static void backward_names_the_op_and_the_module_that_ran_it(void **state) {
    (void)state;
    for (int recomputes = 0; recomputes <= 1; recomputes++) {
        ls_module *model = make_model(true);
        ls_module_set_recompute(ls_module_child(model, "head"), recomputes);
        ls_tensor *x = leaf(VALUES(1, -1));
        ls_backward(ls_sum(ls_forward(model, x), NULL), NULL);
        expect_error(LS_ERR_NUMERIC,
                     "sqrt made an infinity in the gradient of input 0 (in the derivative of sqrt, "
                     "which ran in the root module \"head.norm\")");
        assert_null(ls_tensor_grad(x));
    }
}

static void op_made_of_others_is_named_with_the_part_at_fault(void **state) {
    (void)state;
    ls_reciprocal(VALUES(0));
    expect_error(LS_ERR_NUMERIC, "reciprocal: made an infinity, in div");
    ls_backward(ls_pow_scalar(leaf(VALUES(0)), 0.5), NULL);
    expect_error(LS_ERR_NUMERIC, "(in the derivative of sqrt, a part of pow_scalar)");
}

static ls_tensor *spoil(ls_tensor *grad, void *user) {
    (void)user;
    return ls_full(LS_FLOAT64, ls_tensor_shape(grad), NAN);
}

static void values_that_no_op_made_are_not_blamed_on_one(void **state) {
    (void)state;
    ls_scale(VALUES(NAN), 2);
    expect_error(LS_ERR_NUMERIC, "scale: was given a NaN that no op made");
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_scale(x, 2);
    ls_tensor_add_hook(y, spoil, NULL);
    ls_backward(y, NULL);
    expect_error(LS_ERR_NUMERIC, "the gradient that reached scale holds a NaN");
    grad_of(x, x, LS_OPTS(ls_grad_opts, .grad = leaf(VALUES(1)), .create_graph = true));
    ls_backward(x, LS_OPTS(ls_backward_opts, .scale = 1e308));
    expect_ok();
    ls_backward(x, LS_OPTS(ls_backward_opts, .scale = 1e308));
    expect_error(LS_ERR_NUMERIC, "the stored gradient of a leaf of float64 [1] holds an infinity");
}

static void masks_and_huge_values_pass(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 1, 1));
    ls_tensor *masked = ls_masked_fill(x, ls_cast(VALUES(0, 1, 0), LS_BOOL), -INFINITY);
    ls_tensor *shares = ls_softmax(ls_add(masked, VALUES(0, 0, -INFINITY)), 0);
    ls_backward(ls_sum(ls_mul(shares, x), NULL), NULL);
    expect_values(ls_tensor_grad(x), 1, 0, 0);
    expect_near(ls_item(ls_scale(VALUES(1e300), 2)), 2e300, 0);
    ls_narrow(VALUES(NAN, 1), 0, 0, 2);
    expect_ok();
}

static void nothing_is_checked_while_it_is_off(void **state) {
    (void)state;
    assert_true(ls_set_anomaly_mode(false));
    ls_tensor *x = leaf(VALUES(-1));
    ls_backward(ls_sqrt(x), NULL);
    assert_false(ls_set_anomaly_mode(true));
    expect_values(ls_detach(ls_tensor_grad(x)), NAN);
}

static void sound_training_run_passes(void **state) {
    (void)state;
    write_corpus("corpus.txt", 4000);
    command_result result = run_command(
        "LOCKSTEP_ANOMALY=1 $lockstep train -n 2 --data corpus.txt --layers 1 --width 16 "
        "--heads 2 --context 8 --batch 3 --dropout 0.1 --steps 3 --out model");
    expect_status(&result, 0);
    result =
        run_command("LOCKSTEP_ANOMALY=1 $lockstep train --data corpus.txt --layers 1 --width 16 "
                    "--heads 2 --context 8 --batch 3 --steps 9 --lr 1e30 --out other");
    expect_status(&result, 1);
    expect_contains(result.err, " module \"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(forward_names_the_op_and_the_module),
        TEST(backward_names_the_op_and_the_module_that_ran_it),
        TEST(op_made_of_others_is_named_with_the_part_at_fault),
        TEST(values_that_no_op_made_are_not_blamed_on_one),
        TEST(masks_and_huge_values_pass),
        TEST(nothing_is_checked_while_it_is_off),
        TEST(sound_training_run_passes),
    };
    return cmocka_run_group_tests(tests, enter_anomaly_mode, NULL);
}
