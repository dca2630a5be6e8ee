/* What layers do beyond their ops. Their values are compared with PyTorch's in python/. */
#include <pthread.h>

#include "support/check.h"

static void convolutional_net_learns_to_tell_rows_from_columns(void **state) {
    (void)state;
    ls_module *layers[] = {
        ls_nn_conv2d(1, 4, LS_SHAPE(3), LS_OPTS(ls_conv_opts, .padding = LS_SHAPE(1)), NULL),
        ls_nn_batch_norm(4, NULL),
        ls_nn_relu(),
        ls_nn_max_pool2d(LS_SHAPE(2), NULL),
        ls_nn_adaptive_avg_pool2d(LS_SHAPE(1)),
        ls_nn_flatten(1, -1),
        ls_nn_linear(4, 2, NULL),
    };
    ls_module *net = ls_nn_sequential(COUNT(layers), layers);
    ls_optim *optim = ls_adamw(net, LS_OPTS(ls_adamw_opts, .lr = 0.03));
    ls_tensor *labels = ls_repeat_interleave(ls_arange(2), 16, 0);
    const int steps = 100;
    for (int step = 0; step <= steps; step++) {
        ls_scope scope = ls_scope_begin();
        ls_tensor *rows =
            ls_repeat(ls_normal(LS_FLOAT32, LS_SHAPE(16, 1, 8, 1), 0, 1), LS_SHAPE(1, 1, 1, 8));
        ls_tensor *images = ls_cat(2, (ls_tensor *[]){rows, ls_transpose(rows, 2, 3)}, 0);
        ls_module_set_training(net, step < steps);
        ls_tensor *logits = ls_forward(net, images);
        if (step < steps) {
            ls_backward(ls_cross_entropy(logits, labels, NULL), NULL);
            ls_optim_step(optim);
            ls_optim_zero_grad(optim);
        } else {
            assert_true(ls_item(ls_sum(ls_eq(ls_argmax(logits, 1, false), labels), NULL)) >= 30);
        }
        ls_scope_end(scope);
    }
    expect_values(ls_module_tensor(net, "1.num_batches_tracked"), steps);
}

static void recomputation_does_not_count_a_batch_twice(void **state) {
    (void)state;
    ls_module *norm = ls_nn_batch_norm(1, LS_OPTS(ls_layer_opts, .dtype = LS_FLOAT64));
    ls_module_set_recompute(norm, true);
    ls_tensor *x = leaf(ls_reshape(VALUES(1, 5), LS_SHAPE(2, 1)));
    ls_backward(ls_sum(ls_forward(norm, x), NULL), NULL);
    expect_values(ls_module_tensor(norm, "running_mean"), 0.3);
    expect_values(ls_module_tensor(norm, "num_batches_tracked"), 1);
}

static void attention_keeps_its_mask_and_drops_only_in_training(void **state) {
    (void)state;
    ls_scope scope = ls_scope_begin();
    ls_tensor *first_key_only = ls_cast(VALUES(1, 0, 0), LS_BOOL);
    const ls_attention_opts *opts =
        LS_OPTS(ls_attention_opts, .mask = first_key_only, .dropout = 0.5);
    ls_module *layer = ls_scope_end_keeping(scope, ls_nn_multihead_attention(8, 4, opts, NULL));
    ls_tensor *x = ls_normal(LS_FLOAT32, LS_SHAPE(2, 3, 8), 0, 1);
    ls_tensor *dropped = ls_forward(layer, x);
    assert_true(ls_item(ls_mse_loss(ls_select(dropped, 1, 0), ls_select(dropped, 1, 2), NULL)) >
                1e-3);
    ls_module_set_training(layer, false);
    ls_tensor *out = ls_forward(layer, x);
    expect_close(ls_select(out, 1, 0), ls_select(out, 1, 2), 1e-6);
}

static void wrong_sizes_are_refused(void **state) {
    (void)state;
    ls_nn_conv2d(3, 4, LS_SHAPE(3), LS_OPTS(ls_conv_opts, .groups = 2), NULL);
    expect_error(LS_ERR_ARGUMENT, "3 inputs and 4 outputs do not make 2 groups");
    ls_nn_max_pool2d(LS_SHAPE(2, 2, 2), NULL);
    expect_error(LS_ERR_ARGUMENT, "the window takes one number or two, not 3");
    ls_nn_group_norm(2, 3, NULL);
    expect_error(LS_ERR_ARGUMENT, "3 channels do not make 2 groups");
    ls_nn_multihead_attention(8, 3, NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "does not divide among 3 heads");
    ls_nn_embedding(4, 2, LS_OPTS(ls_layer_opts, .padding_index = 4));
    expect_error(LS_ERR_ARGUMENT, "padding_index");
    ls_forward(ls_nn_rms_norm(4, LS_OPTS(ls_layer_opts, .affine = false)), VALUES(1, 2));
    expect_error(LS_ERR_ARGUMENT, "dimension -1 of [2] should have size 4");
}

/* ---- Batch norm over ranks, which threads stand for ---- */

enum { RANKS = 3 };

typedef struct share {
    ls_tensor *x;
    ls_tensor *seed;
    ls_tensor *sums; /* on offer to the others */
    ls_tensor *out;
    ls_tensor *x_grad;
    ls_tensor *running_var;
} share;

static share shares[RANKS];
static pthread_barrier_t everyone;

static ls_tensor *sum_over_threads(ls_tensor *sums, bool is_gradient, void *own) {
    (void)is_gradient;
    ((share *)own)->sums = sums;
    pthread_barrier_wait(&everyone);
    ls_tensor *total = ls_add(ls_add(shares[0].sums, shares[1].sums), shares[2].sums);
    pthread_barrier_wait(&everyone);
    return total;
}

static void normalise(share *own, ls_sum_over_ranks_fn sum) {
    ls_tensor *x = ls_set_requires_grad(ls_detach(own->x), true);
    own->running_var = ls_retain(VALUES(1, 1));
    own->out = ls_retain(ls_batch_norm(
        x, VALUES(0, 0), own->running_var, VALUES(2, 3), NULL,
        LS_OPTS(ls_batch_norm_opts, .training = true, .sum_over_ranks = sum, .user = own)));
    ls_backward(own->out, LS_OPTS(ls_backward_opts, .grad = own->seed));
    own->x_grad = ls_retain(ls_tensor_grad(x));
}

static void *run_rank(void *own) {
    normalise(own, sum_over_threads);
    return NULL;
}

static void release_results(const share *own) {
    ls_release(own->out);
    ls_release(own->x_grad);
    ls_release(own->running_var);
}

static void uneven_shares_normalise_as_one_batch(void **state) {
    (void)state;
    static const int64_t starts[RANKS + 1] = {0, 1, 1, 5};
    share whole = {ls_normal(LS_FLOAT64, LS_SHAPE(5, 2), 3, 2),
                   ls_normal(LS_FLOAT64, LS_SHAPE(5, 2), 0, 1)};
    normalise(&whole, NULL);
    pthread_t threads[RANKS];
    pthread_barrier_init(&everyone, NULL, RANKS);
    for (int r = 0; r < RANKS; r++) {
        shares[r] = (share){ls_slice(whole.x, 0, starts[r], starts[r + 1], 1),
                            ls_slice(whole.seed, 0, starts[r], starts[r + 1], 1)};
        assert_int_equal(pthread_create(&threads[r], NULL, run_rank, &shares[r]), 0);
    }
    for (int r = 0; r < RANKS; r++) {
        pthread_join(threads[r], NULL);
    }
    pthread_barrier_destroy(&everyone);
    for (int r = 0; r < RANKS; r++) {
        expect_close(shares[r].out, ls_slice(whole.out, 0, starts[r], starts[r + 1], 1), 1e-12);
        expect_close(shares[r].x_grad, ls_slice(whole.x_grad, 0, starts[r], starts[r + 1], 1),
                     1e-12);
        expect_close(shares[r].running_var, whole.running_var, 1e-12);
        release_results(&shares[r]);
    }
    release_results(&whole);
}

static ls_tensor *return_given(ls_tensor *sums, bool is_gradient, void *given) {
    (void)is_gradient;
    return given != NULL ? given : sums;
}

static void sums_over_ranks_are_checked_and_have_no_second_gradient(void **state) {
    (void)state;
    ls_tensor *x = leaf(ls_normal(LS_FLOAT32, LS_SHAPE(3, 2), 0, 1));
    ls_batch_norm_opts *opts =
        LS_OPTS(ls_batch_norm_opts, .training = true, .sum_over_ranks = return_given);
    ls_tensor *grad = NULL;
    ls_grad(ls_sum(ls_batch_norm(x, NULL, NULL, NULL, NULL, opts), NULL), 1, &x, &grad,
            LS_OPTS(ls_grad_opts, .create_graph = true));
    expect_error(LS_ERR_UNSUPPORTED, "no second gradient");
    opts->user = VALUES(1);
    ls_batch_norm(x, NULL, NULL, NULL, NULL, opts);
    expect_error(LS_ERR_ARGUMENT, "was given float64 [3], and returned float64 [1]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(convolutional_net_learns_to_tell_rows_from_columns),
        TEST(recomputation_does_not_count_a_batch_twice),
        TEST(attention_keeps_its_mask_and_drops_only_in_training),
        TEST(wrong_sizes_are_refused),
        TEST(uneven_shares_normalise_as_one_batch),
        TEST(sums_over_ranks_are_checked_and_have_no_second_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
