#include "support/op_cases.h"

static ls_tensor *add(ls_tensor *const *x) {
    return ls_add(x[0], x[1]);
}

static ls_tensor *sub(ls_tensor *const *x) {
    return ls_sub(x[0], x[1]);
}

static ls_tensor *mul(ls_tensor *const *x) {
    return ls_mul(x[0], x[1]);
}

static ls_tensor *divide(ls_tensor *const *x) {
    return ls_div(x[0], x[1]);
}

static ls_tensor *square(ls_tensor *const *x) {
    return ls_mul(x[0], x[0]);
}

static ls_tensor *scale(ls_tensor *const *x) {
    return ls_scale(x[0], -1.75);
}

static ls_tensor *relu(ls_tensor *const *x) {
    return ls_relu(x[0]);
}

static ls_tensor *gelu(ls_tensor *const *x) {
    return ls_gelu_tanh(ls_scale(x[0], 2));
}

static ls_tensor *dropout(ls_tensor *const *x) {
    return ls_dropout(x[0], 0.3);
}

static ls_tensor *reshape(ls_tensor *const *x) {
    return ls_reshape(x[0], LS_SHAPE(5, -1, 2));
}

static ls_tensor *transpose(ls_tensor *const *x) {
    return ls_transpose(x[0], 0, -1);
}

static ls_tensor *reshape_transposed(ls_tensor *const *x) {
    return ls_reshape(ls_transpose(x[0], 0, 1), LS_SHAPE(-1));
}

static ls_tensor *permute(ls_tensor *const *x) {
    return ls_permute(x[0], LS_SHAPE(2, 0, 1));
}

static ls_tensor *expand(ls_tensor *const *x) {
    return ls_expand(x[0], LS_SHAPE(2, 3, 4, 5));
}

static ls_tensor *narrow(ls_tensor *const *x) {
    return ls_narrow(x[0], 1, 2, 3);
}

static ls_tensor *chunk(ls_tensor *const *x) {
    ls_tensor *parts[3];
    ls_chunk(x[0], 1, 3, parts);
    return ls_mul(parts[0], parts[2]);
}

static ls_tensor *copy(ls_tensor *const *x) {
    return ls_clone(x[0]);
}

static ls_tensor *contiguous(ls_tensor *const *x) {
    return ls_contiguous(ls_transpose(x[0], 0, 1));
}

static ls_tensor *cast(ls_tensor *const *x) {
    return ls_cast(x[0], LS_FLOAT64);
}

static ls_tensor *sum_all(ls_tensor *const *x) {
    return ls_sum(x[0], NULL);
}

static ls_tensor *sum_outer(ls_tensor *const *x) {
    return ls_sum(x[0], LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(0, -1), .keepdim = true));
}

static ls_tensor *mean_all(ls_tensor *const *x) {
    return ls_mean(x[0], NULL);
}

static ls_tensor *mean_middle(ls_tensor *const *x) {
    return ls_mean(x[0], LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(1)));
}

static ls_tensor *matmul(ls_tensor *const *x) {
    return ls_matmul(x[0], x[1]);
}

static ls_tensor *matmul_transposed(ls_tensor *const *x) {
    return ls_matmul(ls_transpose(x[0], 0, 1), ls_transpose(x[1], 0, 1));
}

static ls_tensor *linear(ls_tensor *const *x) {
    return ls_linear(x[0], x[1], x[2]);
}

static ls_tensor *embedding(ls_tensor *const *x) {
    static const int32_t ids[] = {4, 0, 4, 6, 1, 4};
    return ls_embedding(ls_tensor_of(LS_INT32, LS_SHAPE(2, 3), ids), x[0], NULL);
}

static ls_tensor *layer_norm(ls_tensor *const *x) {
    return ls_layer_norm(x[0], x[1], x[2], 1e-5);
}

static ls_tensor *attention(ls_tensor *const *x) {
    return ls_attention(x[0], x[1], x[2], LS_OPTS(ls_attention_opts, .scale = 0.3));
}

static ls_tensor *causal(ls_tensor *const *x) {
    return ls_attention(x[0], x[1], x[2], LS_OPTS(ls_attention_opts, .causal = true));
}

static ls_tensor *causal_dropout(ls_tensor *const *x) {
    return ls_attention(x[0], x[1], x[2],
                        LS_OPTS(ls_attention_opts, .causal = true, .dropout = 0.25));
}

static ls_tensor *cross_entropy(ls_tensor *const *x) {
    int64_t targets[256];
    int64_t rows = ls_tensor_size(x[0], 0);
    for (int64_t row = 0; row < rows; row++) {
        targets[row] = row % 4 == 2 ? -100 : (row * 7 + 3) % ls_tensor_size(x[0], 1);
    }
    return ls_cross_entropy(x[0], ls_tensor_of(LS_INT64, LS_SHAPE(rows), targets), NULL);
}

static ls_tensor *mse(ls_tensor *const *x) {
    return ls_mse_loss(x[0], x[1], NULL);
}

/* Sizes are mostly odd, so that they end inside a vector. The large ones get several threads. */
static const op_case cases[] = {
    {"add", add, 2, {{2, {3, 37}}, {2, {3, 37}}}},
    {"add, broadcast both ways", add, 2, {{3, {4, 1, 19}}, {2, {5, 1}}}},
    {"add, of scalars", add, 2, {{0, {0}}, {0, {0}}}},
    {"add, large", add, 2, {{2, {131, 523}}, {1, {523}}}},
    {"add, empty", add, 2, {{2, {0, 5}}, {1, {5}}}},
    {"sub", sub, 2, {{3, {2, 3, 17}}, {2, {3, 17}}}},
    {"mul", mul, 2, {{2, {7, 33}}, {2, {7, 1}}}},
    {"mul, by a scalar", mul, 2, {{0, {0}}, {1, {300}}}},
    {"mul, by itself", square, 1, {{1, {41}}}},
    {"div", divide, 2, {{2, {5, 21}}, {1, {21}}}},
    {"scale", scale, 1, {{1, {67}}}},
    {"relu", relu, 1, {{2, {3, 43}}}},
    {"gelu", gelu, 1, {{2, {5, 59}}}},
    {"gelu, of one", gelu, 1, {{1, {1}}}},
    {"dropout", dropout, 1, {{3, {3, 7, 13}}}},
    {"dropout, large", dropout, 1, {{2, {9, 1999}}}},
    {"reshape", reshape, 1, {{3, {3, 4, 5}}}},
    {"reshape, by a copy", reshape_transposed, 1, {{2, {3, 7}}}},
    {"transpose", transpose, 1, {{3, {2, 3, 5}}}},
    {"permute", permute, 1, {{3, {2, 3, 5}}}},
    {"expand", expand, 1, {{3, {3, 1, 5}}}},
    {"narrow", narrow, 1, {{3, {3, 7, 2}}}},
    {"chunk, with an unused part", chunk, 1, {{3, {2, 9, 3}}}},
    {"clone", copy, 1, {{2, {3, 11}}}},
    {"contiguous", contiguous, 1, {{2, {3, 11}}}},
    {"cast", cast, 1, {{2, {3, 11}}}},
    {"sum", sum_all, 1, {{2, {7, 301}}}},
    {"sum, of outer dimensions", sum_outer, 1, {{3, {3, 5, 19}}}},
    {"mean", mean_all, 1, {{2, {5, 13}}}},
    {"mean, of the middle", mean_middle, 1, {{3, {3, 7, 261}}}},
    {"mean, of a long middle", mean_middle, 1, {{3, {2, 1031, 5}}}},
    {"matmul", matmul, 2, {{3, {2, 5, 19}}, {2, {19, 7}}}},
    {"matmul, of a vector", matmul, 2, {{1, {9}}, {2, {9, 1}}}},
    {"matmul, transposed", matmul_transposed, 2, {{2, {23, 17}}, {2, {35, 23}}}},
    {"matmul, of depth 0", matmul, 2, {{2, {3, 0}}, {2, {0, 4}}}},
    {"linear", linear, 3, {{3, {3, 11, 21}}, {2, {37, 21}}, {1, {37}}}},
    {"linear, without bias", linear, 2, {{2, {45, 13}}, {2, {5, 13}}}},
    {"linear, of awkward pitch", linear, 3, {{2, {259, 256}}, {2, {256, 256}}, {1, {256}}}},
    {"linear, empty", linear, 3, {{3, {0, 4, 6}}, {2, {5, 6}}, {1, {5}}}},
    {"embedding", embedding, 1, {{2, {7, 19}}}},
    {"embedding, wide", embedding, 1, {{2, {7, 11003}}}},
    {"layer_norm", layer_norm, 3, {{3, {2, 3, 37}}, {1, {37}}, {1, {37}}}},
    {"layer_norm, narrow", layer_norm, 3, {{2, {5, 3}}, {1, {3}}, {1, {3}}}},
    {"layer_norm, large", layer_norm, 3, {{2, {201, 131}}, {1, {131}}, {1, {131}}}},
    {"layer_norm, empty", layer_norm, 3, {{2, {0, 8}}, {1, {8}}, {1, {8}}}},
    {"attention", attention, 3, {{4, {2, 3, 5, 7}}, {4, {2, 3, 9, 7}}, {4, {2, 3, 9, 7}}}},
    {"attention, of one", causal, 3, {{4, {1, 1, 1, 1}}, {4, {1, 1, 1, 1}}, {4, {1, 1, 1, 1}}}},
    {"attention, causal",
     causal,
     3,
     {{4, {2, 2, 37, 19}}, {4, {2, 2, 37, 19}}, {4, {2, 2, 37, 19}}}},
    {"attention, causal, of whole tiles",
     causal,
     3,
     {{4, {1, 2, 64, 32}}, {4, {1, 2, 64, 32}}, {4, {1, 2, 64, 32}}}},
    {"attention, causal, with more keys",
     causal,
     3,
     {{4, {1, 2, 18, 5}}, {4, {1, 2, 41, 5}}, {4, {1, 2, 41, 5}}}},
    {"attention, causal, with fewer keys",
     causal,
     3,
     {{4, {1, 2, 41, 35}}, {4, {1, 2, 7, 35}}, {4, {1, 2, 7, 35}}}},
    {"attention, with dropout",
     causal_dropout,
     3,
     {{4, {3, 2, 71, 9}}, {4, {3, 2, 71, 9}}, {4, {3, 2, 71, 9}}}},
    {"attention, empty", causal, 3, {{4, {0, 2, 4, 8}}, {4, {0, 2, 4, 8}}, {4, {0, 2, 4, 8}}}},
    {"cross_entropy", cross_entropy, 1, {{2, {9, 37}}}},
    {"cross_entropy, of few classes", cross_entropy, 1, {{2, {5, 3}}}},
    {"cross_entropy, large", cross_entropy, 1, {{2, {33, 1031}}}},
    {"cross_entropy, empty", cross_entropy, 1, {{2, {0, 5}}}},
    {"mse_loss", mse, 2, {{2, {4, 9}}, {2, {4, 9}}}},
    {"mse_loss, empty", mse, 2, {{2, {0, 2}}, {2, {0, 2}}}},
};

/* Multiples of 1/64, from 0.25 to 2 in size. */
static ls_tensor *coarse_random(ls_shape shape) {
    ls_tensor *draws = ls_uniform(LS_FLOAT64, shape, -112, 112);
    double *values = doubles_of(draws);
    for (int64_t i = 0; i < ls_tensor_numel(draws); i++) {
        values[i] = copysign(round(fabs(values[i])) + 16, values[i]) / 64;
    }
    ls_tensor *tensor = ls_tensor_of(LS_FLOAT64, shape, values);
    free(values);
    return tensor;
}

void make_inputs(const op_case *tested, ls_tensor **inputs) {
    ls_random_seed(1);
    for (int i = 0; i < MOST_INPUTS; i++) {
        inputs[i] = i < tested->input_count ? coarse_random(tested->shapes[i]) : NULL;
    }
}

static ls_tensor *run_case(const op_case *tested, ls_tensor *const *inputs, ls_tensor **weights) {
    ls_random_seed(2);
    ls_random_begin_step(5, 3);
    ls_tensor *result = tested->run(inputs);
    ls_random_seed(3);
    *weights = ls_cast(coarse_random(ls_tensor_shape(result)), ls_tensor_dtype(result));
    expect_ok();
    return result;
}

double weighted_result(const op_case *tested, ls_tensor *const *inputs) {
    ls_scope scope = ls_scope_begin();
    ls_tensor *weights = NULL;
    ls_tensor *result = run_case(tested, inputs, &weights);
    double total = ls_item(ls_sum(ls_mul(result, weights), NULL));
    ls_scope_end(scope);
    return total;
}

op_outcome run_with_gradients(const op_case *tested, ls_tensor *const *inputs) {
    ls_tensor *leaves[MOST_INPUTS] = {NULL};
    for (int i = 0; i < tested->input_count; i++) {
        leaves[i] = leaf(ls_detach(inputs[i]));
    }
    ls_tensor *weights = NULL;
    op_outcome outcome = {.result = run_case(tested, leaves, &weights)};
    ls_backward(outcome.result, LS_OPTS(ls_backward_opts, .grad = weights));
    for (int i = 0; i < tested->input_count; i++) {
        outcome.grads[i] = ls_tensor_grad(leaves[i]);
        expect_ok();
        assert_non_null(outcome.grads[i]);
        assert_int_equal(ls_tensor_dtype(outcome.grads[i]), ls_tensor_dtype(inputs[i]));
    }
    return outcome;
}

void expect_same_outcome(const op_case *tested, op_outcome actual, op_outcome expected,
                         double tolerance) {
    expect_close(actual.result, expected.result, tolerance);
    for (int i = 0; i < tested->input_count; i++) {
        expect_close(actual.grads[i], expected.grads[i], tolerance);
    }
}

int run_for_each_op(const char *title, CMUnitTestFunction test) {
    struct CMUnitTest units[COUNT(cases)];
    for (size_t i = 0; i < COUNT(cases); i++) {
        units[i] =
            (struct CMUnitTest){cases[i].name, test, enter_test, leave_test, (void *)&cases[i]};
    }
    return cmocka_run_group_tests_name(title, units, NULL, NULL);
}
