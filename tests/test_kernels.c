/* Each kernel against its reference, on every instruction set that this machine has. A copy of the
 * CPU device serves the table under test, so ops reach it the way they always do. */
#include "device/cpu/cpu.h"
#include "support/op_cases.h"
#include "tensor/compute.h"

static ls__kernels table;
static ls_device device;
static const char *isa;
static int threads;

static const ls__kernels *kernels_under_test(ls_dtype dtype) {
    return dtype == LS_FLOAT32 ? &table : ls_cpu()->kernels(dtype);
}

static void use(const char *name) {
    assert_true(ls__cpu_kernels_for(name, &table));
    ls_set_threads(threads);
}

static ls_tensor *on_device(ls_tensor *x) {
    return x == NULL ? NULL : ls__copy(ls__empty("test", &device, LS_FLOAT32, x->layout.shape), x);
}

static void expect_reference_outcome(const op_case *tested, ls_tensor *const *values) {
    ls_tensor *inputs[MOST_INPUTS];
    for (int i = 0; i < MOST_INPUTS; i++) {
        inputs[i] = on_device(values[i]);
    }
    use("reference");
    op_outcome expected = run_with_gradients(tested, inputs);
    use(isa);
    expect_same_outcome(tested, run_with_gradients(tested, inputs), expected, 1e-5);
}

static void op_matches_reference(void **state) {
    ls_tensor *inputs[MOST_INPUTS];
    make_inputs(*state, inputs);
    expect_reference_outcome(*state, inputs);
}

static ls_tensor *gelu_and_relu(ls_tensor *const *x) {
    return ls_add(ls_gelu_tanh(x[0]), ls_relu(x[0]));
}

static void activations_survive_extreme_inputs(void **state) {
    (void)state;
    static const double extremes[] = {-1e6,  -100, -10.5, -5,  -1e-30, 0,
                                      1e-30, 5,    10.5,  100, 1e6,    NAN};
    for (size_t i = 0; i < COUNT(extremes); i++) {
        ls_tensor *inputs[MOST_INPUTS] = {VALUES(extremes[i])};
        expect_reference_outcome(&(op_case){"", gelu_and_relu, .input_count = 1}, inputs);
    }
}

static ls_tensor *loss_of_class_one(ls_tensor *const *x) {
    return ls_cross_entropy(x[0], ls_full(LS_INT64, LS_SCALAR, 1), NULL);
}

static void softmax_survives_extreme_logits(void **state) {
    (void)state;
    ls_tensor *rows[] = {VALUES(10000, 10001, 9999), VALUES(-10000, -10001, -9999),
                         VALUES(-INFINITY, 3, -200), VALUES(500, -500, 0), VALUES(1, 2, NAN)};
    for (size_t i = 0; i < COUNT(rows); i++) {
        ls_tensor *inputs[MOST_INPUTS] = {rows[i]};
        expect_reference_outcome(&(op_case){"", loss_of_class_one, .input_count = 1}, inputs);
    }
}

/* A few clipped steps, from fixed weights and with fixed gradients. */
static ls_tensor *optimized(const char *kernels, int64_t count, int rule, double *norms) {
    use(kernels);
    ls_random_seed(4);
    ls_module *module = ls_module_new("weights", NULL, NULL);
    ls_tensor *weight = on_device(ls_normal(LS_FLOAT64, LS_SHAPE(count), 0, 1));
    ls_module_add_parameter(module, "weight", weight);
    ls_optim *optim = rule == 0
                          ? ls_adamw(module, LS_OPTS(ls_adamw_opts, .lr = 0.1, .weight_decay = 0.2))
                          : ls_sgd(module, LS_OPTS(ls_sgd_opts, .lr = 0.1, .weight_decay = 0.2,
                                                   .momentum = rule == 1 ? 0.9 : 0));
    *norms = 0;
    for (int step = 0; step < 4; step++) {
        ls_tensor *grad = on_device(ls_normal(LS_FLOAT64, LS_SHAPE(count), 0, 1));
        ls_backward(weight, LS_OPTS(ls_backward_opts, .grad = grad));
        *norms += ls_clip_grad_norm(module, 0.9 * sqrt((double)count));
        ls_optim_step(optim);
        ls_optim_zero_grad(optim);
    }
    return weight;
}

static void optimizers_match_reference(void **state) {
    (void)state;
    static const int64_t counts[] = {1, 7, 37, 70001};
    for (size_t i = 0; i < COUNT(counts); i++) {
        for (int rule = 0; rule < 3; rule++) {
            double norms = 0;
            double expected_norms = 0;
            ls_tensor *expected = optimized("reference", counts[i], rule, &expected_norms);
            expect_close(optimized(isa, counts[i], rule, &norms), expected, 1e-6);
            expect_near(norms, expected_norms, 1e-6 * expected_norms);
        }
    }
}

static void sum_of_squares_outgrows_float32(void **state) {
    (void)state;
    use(isa);
    ls_tensor *x = on_device(VALUES(3e30, 4e30));
    double total = 0;
    table.sum_squares(&(ls__sum_squares_args){LS_FLOAT32, 2, ls__data(x), &total});
    expect_near(sqrt(total), 5e30, 1e24);
}

static void strided_output_leaves_its_neighbours(void **state) {
    (void)state;
    use(isa);
    ls_tensor *pairs = on_device(ls_full(LS_FLOAT64, LS_SHAPE(301, 2), 5));
    ls__fill(ls_narrow(pairs, 1, 1, 1), 7);
    expect_close(pairs, ls_expand(VALUES(5, 7), LS_SHAPE(301, 2)), 0);
}

static ls_tensor *attend_with_huge_scores(ls_tensor *const *x) {
    ls_tensor *huge = on_device(ls_full(LS_FLOAT64, ls_tensor_shape(x[0]), 1e4));
    return ls_attention(huge, huge, x[0], NULL);
}

static void attention_survives_huge_scores(void **state) {
    (void)state;
    ls_tensor *inputs[MOST_INPUTS] = {ls_reshape(VALUES(1, 2, 3, 4), LS_SHAPE(1, 1, 4, 1))};
    expect_reference_outcome(&(op_case){"", attend_with_huge_scores, .input_count = 1}, inputs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(activations_survive_extreme_inputs),   TEST(softmax_survives_extreme_logits),
        TEST(optimizers_match_reference),           TEST(sum_of_squares_outgrows_float32),
        TEST(strided_output_leaves_its_neighbours), TEST(attention_survives_huge_scores),
    };
    device = *ls_cpu();
    device.kernels = kernels_under_test;
    int failures = 0;
    for (size_t i = 0; strcmp(ls__cpu_isa_name(i), "reference") != 0; i++) {
        isa = ls__cpu_isa_name(i);
        if (!ls__cpu_kernels_for(isa, &table)) {
            print_message("this machine cannot run %s\n", isa);
            continue;
        }
        for (threads = 1; threads <= 3; threads += 2) {
            print_message("%s, with %d threads\n", isa, threads);
            failures += run_for_each_op(isa, op_matches_reference);
            failures += cmocka_run_group_tests_name(isa, tests, NULL, NULL);
        }
    }
    return failures > 0;
}
