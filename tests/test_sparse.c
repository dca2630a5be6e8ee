/* Sparse gradients, against the dense ones that they stand for. */
#include "support/events.h"

static ls_tensor *look_up(ls_tensor *table, ls_tensor *ids, bool sparse) {
    return ls_embedding(ls_cast(ids, LS_INT32), table,
                        LS_OPTS(ls_embedding_opts, .sparse = sparse));
}

static ls_tensor *table_of_ones(int64_t rows) {
    return leaf(ls_full(LS_FLOAT64, LS_SHAPE(rows, 2), 1));
}

static void gradient_holds_each_row_once_over_uses_and_passes(void **state) {
    (void)state;
    ls_tensor *table = table_of_ones(100000);
    int64_t before = memory_stats().live_bytes;
    ls_tensor *both =
        ls_add(look_up(table, VALUES(7, 2, 7), true), look_up(table, VALUES(9), true));
    ls_backward(ls_sum(both, NULL), NULL);
    ls_backward(ls_sum(look_up(table, VALUES(2, 0), true), NULL), NULL);
    assert_true(memory_stats().live_bytes - before < 1000);
    ls_tensor *grad = ls_tensor_grad(table);
    assert_int_equal(ls_tensor_size(grad, 0), 100000);
    expect_values(ls_sparse_ids(grad), 0, 2, 7, 9);
    expect_values(ls_sparse_rows(grad), 1, 1, 2, 2, 2, 2, 3, 3);
}

static void dense_plus_sparse_is_dense_in_either_order(void **state) {
    (void)state;
    for (int order = 0; order < 4; order++) {
        ls_tensor *table = table_of_ones(3);
        ls_tensor *first = ls_sum(look_up(table, VALUES(0, 2), order & 1), NULL);
        ls_tensor *second = ls_sum(look_up(table, VALUES(2), !(order & 1)), NULL);
        if (order & 2) {
            ls_backward(ls_add(first, second), NULL);
        } else {
            ls_backward(first, NULL);
            ls_backward(second, NULL);
        }
        assert_false(ls_is_sparse(ls_tensor_grad(table)));
        expect_values(ls_tensor_grad(table), 1, 1, 0, 0, 2, 2);
    }
}

static void table_that_is_itself_a_result_passes_a_dense_gradient_on(void **state) {
    (void)state;
    ls_tensor *table = table_of_ones(2);
    ls_backward(ls_sum(look_up(ls_scale(table, 3), VALUES(1), true), NULL), NULL);
    expect_values(ls_tensor_grad(table), 0, 0, 3, 3);
}

static void padding_row_gets_no_gradient_of_any_order(void **state) {
    (void)state;
    for (int sparse = 0; sparse <= 1; sparse++) {
        const ls_embedding_opts *opts =
            LS_OPTS(ls_embedding_opts, .padding_index = 1, .sparse = sparse);
        ls_tensor *table = leaf(ls_reshape(VALUES(1, 2, 3), LS_SHAPE(3, 1)));
        ls_tensor *rows = ls_embedding(ls_cast(VALUES(2, 1, 0, 2), LS_INT64), table, opts);
        expect_values(rows, 3, 2, 1, 3);
        ls_tensor *cubes = ls_sum(ls_mul(ls_mul(rows, rows), rows), NULL);
        ls_tensor *second = derivative(derivative(cubes, table), table);
        expect_values(second, 6, 0, 36);
        expect_values(derivative(second, table), 6, 0, 12);
        expect_values(ls_to_dense(grad_of(cubes, table, NULL)), 3, 0, 54);
        rows = ls_embedding(ls_cast(VALUES(2, 0), LS_INT64), table, opts);
        expect_values(ls_to_dense(grad_of(ls_sum(rows, NULL), table, NULL)), 1, 0, 1);
    }
}

static void sixteen_bit_rows_are_summed_in_float32_and_no_ids_give_no_rows(void **state) {
    (void)state;
    ls_tensor *table = leaf(ls_zeros(LS_BFLOAT16, LS_SHAPE(2, 1)));
    ls_tensor *rows = look_up(table, ls_zeros(LS_INT64, LS_SHAPE(4, 256)), true);
    expect_values(ls_sparse_rows(grad_of(ls_sum(rows, NULL), table, NULL)), 1024);
    rows = look_up(table, ls_arange(0), true);
    expect_values(ls_to_dense(grad_of(ls_sum(rows, NULL), table, NULL)), 0, 0);
}

enum { PLAIN_SGD, SGD_WITH_DECAY, SGD_WITH_MOMENTUM, ADAMW, RULE_COUNT };

static ls_tensor *trained_table(int rule, bool sparse, double *norm) {
    ls_random_seed(3);
    ls_tensor *table = ls_normal(LS_FLOAT32, LS_SHAPE(6, 19), 0, 1);
    ls_module *model = ls_module_new("table", NULL, NULL);
    ls_module_add_parameter(model, "weight", table);
    ls_optim *optim = rule == ADAMW
                          ? ls_adamw(model, LS_OPTS(ls_adamw_opts, .lr = 0.1))
                          : ls_sgd(model, LS_OPTS(ls_sgd_opts, .lr = 0.1,
                                                  .momentum = 0.9 * (rule == SGD_WITH_MOMENTUM),
                                                  .weight_decay = 0.1 * (rule == SGD_WITH_DECAY)));
    for (int step = 0; step < 3; step++) {
        ls_tensor *rows = look_up(table, VALUES(step, 4, step), sparse);
        ls_backward(ls_sum(ls_mul(rows, rows), NULL), NULL);
        assert_int_equal(ls_is_sparse(ls_tensor_grad(table)), sparse);
        *norm = ls_clip_grad_norm(model, 1);
        ls_optim_step(optim);
        ls_optim_zero_grad(optim);
    }
    return table;
}

static void clipping_and_every_optimizer_give_the_dense_answer(void **state) {
    (void)state;
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        double norms[2];
        expect_close(trained_table(rule, true, &norms[0]), trained_table(rule, false, &norms[1]),
                     1e-6);
        assert_true(norms[1] > 1);
        expect_near(norms[0], norms[1], 1e-5);
    }
}

static void ops_refuse_a_sparse_tensor_by_name(void **state) {
    (void)state;
    ls_tensor *sparse = ls_sparse(2, ls_arange(1), ls_full(LS_FLOAT64, LS_SHAPE(1, 1), 5));
    double values[2];
    ls_tensor_read(sparse, LS_FLOAT64, values, 2);
    assert_true(values[0] == 5 && values[1] == 0);
    ls_scale(sparse, 2);
    expect_error(LS_ERR_UNSUPPORTED, "scale: cannot take the sparse float64 [2, 1]");
    ls_copy_into(ls_to_dense(sparse), sparse);
    expect_error(LS_ERR_UNSUPPORTED, "ls_to_dense");
    ls_tensor_data(sparse);
    expect_error(LS_ERR_UNSUPPORTED, "ls_to_dense");
    leaf(sparse);
    expect_error(LS_ERR_UNSUPPORTED, "ls_to_dense");
    ls_sparse(1, ls_arange(2), ls_zeros(LS_FLOAT32, LS_SHAPE(2, 3)));
    expect_error(LS_ERR_ARGUMENT, "the id 1 is outside 0 to 0");
    ls_sparse(9, ls_arange(3), ls_zeros(LS_FLOAT32, LS_SHAPE(2, 3)));
    expect_error(LS_ERR_ARGUMENT, "not int64 [3] and float32 [2, 3]");
    ls_sparse_rows(VALUES(1));
    expect_error(LS_ERR_ARGUMENT, "is not sparse");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(gradient_holds_each_row_once_over_uses_and_passes),
        TEST(dense_plus_sparse_is_dense_in_either_order),
        TEST(table_that_is_itself_a_result_passes_a_dense_gradient_on),
        TEST(padding_row_gets_no_gradient_of_any_order),
        TEST(sixteen_bit_rows_are_summed_in_float32_and_no_ids_give_no_rows),
        TEST(clipping_and_every_optimizer_give_the_dense_answer),
        TEST(ops_refuse_a_sparse_tensor_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
