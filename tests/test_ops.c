/* Ops against values worked out by hand, and their refusals. */
#include "support/check.h"

static ls_tensor *shaped(ls_shape shape, ls_tensor *values) {
    return ls_reshape(values, shape);
}

static ls_tensor *zeros(ls_shape shape) {
    return ls_zeros(LS_FLOAT32, shape);
}

static void arithmetic_broadcasts(void **state) {
    (void)state;
    ls_tensor *column = shaped(LS_SHAPE(2, 1), VALUES(6, 12));
    ls_tensor *row = VALUES(1, 2, 3);
    expect_values(ls_add(column, row), 7, 8, 9, 13, 14, 15);
    expect_values(ls_sub(column, row), 5, 4, 3, 11, 10, 9);
    expect_values(ls_mul(column, row), 6, 12, 18, 12, 24, 36);
    expect_values(ls_div(column, row), 6, 3, 2, 12, 6, 4);
    expect_values(ls_scale(row, -2), -2, -4, -6);
}

static void activations(void **state) {
    (void)state;
    expect_values(ls_relu(VALUES(-1, 0, 2, NAN)), 0, 0, 2, NAN);
    expect_values(ls_gelu_tanh(VALUES(-1, 0, 1, 3)), -0.158808, 0, 0.841192, 2.996363);
}

static void sums_over_chosen_dimensions(void **state) {
    (void)state;
    ls_tensor *x = ls_cast(shaped(LS_SHAPE(2, 3, 2), ls_arange(12)), LS_FLOAT32);
    expect_values(ls_sum(x, NULL), 66);
    expect_values(ls_sum(x, LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(0, -1))), 14, 22, 30);
    ls_tensor *kept = ls_mean(x, LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(1), .keepdim = true));
    expect_close(kept, shaped(LS_SHAPE(2, 1, 2), VALUES(2, 3, 8, 9)), 1e-6);
    expect_values(ls_mean(ls_full(LS_FLOAT16, LS_SHAPE(4), 60000), NULL), 60000);
}

static void products(void **state) {
    (void)state;
    ls_tensor *a = shaped(LS_SHAPE(2, 2), VALUES(1, 2, 3, 4));
    ls_tensor *b = shaped(LS_SHAPE(2, 2), VALUES(5, 6, 7, 8));
    expect_values(ls_matmul(a, b), 19, 22, 43, 50);
    expect_values(ls_linear(a, b, VALUES(100, 200)), 117, 223, 139, 253);
    expect_values(ls_embedding(ls_cast(VALUES(1, 1, 0), LS_UINT8), b, NULL), 7, 8, 7, 8, 5, 6);
}

static void layer_norm_uses_the_biased_variance(void **state) {
    (void)state;
    expect_values(ls_layer_norm(VALUES(1, 5), VALUES(2, 3), VALUES(10, 20), 0), 8, 23);
    expect_values(ls_layer_norm(VALUES(1, 5), VALUES(1, 1), VALUES(0, 0), 12), -0.5, 0.5);
}

static void attention_weighs_the_values_it_may_see(void **state) {
    (void)state;
    ls_shape shape = LS_SHAPE(1, 1, 2, 1);
    ls_tensor *q = shaped(shape, VALUES(1, 1));
    ls_tensor *k = shaped(shape, VALUES(0, log(3)));
    ls_tensor *v = shaped(shape, VALUES(4, 8));
    expect_values(ls_attention(q, k, v, NULL), 7, 7);
    expect_values(ls_attention(q, k, v, LS_OPTS(ls_attention_opts, .causal = true)), 4, 7);
    /* With four copies of each number, the scores are four times as large, over a root of 2. */
    shape.dims[3] = 4;
    ls_tensor *wide =
        ls_attention(ls_expand(q, shape), ls_expand(k, shape), ls_expand(v, shape), NULL);
    expect_close(wide, ls_full(LS_FLOAT64, shape, 7.6), 1e-9);
}

static void losses_are_means_over_what_counts(void **state) {
    (void)state;
    ls_tensor *logits = shaped(LS_SHAPE(3, 2), VALUES(0, log(3), NAN, NAN, 5, 5));
    ls_tensor *targets = ls_cast(VALUES(1, -100, 0), LS_INT64);
    expect_values(ls_cross_entropy(logits, targets, NULL), (log(4.0 / 3) + log(2)) / 2);
    expect_values(ls_mse_loss(VALUES(1, 2), VALUES(2, 5), NULL), 5);
    ls_tensor *outlier = ls_cast(VALUES(256, 0), LS_FLOAT16);
    expect_values(ls_mse_loss(outlier, ls_zeros(LS_FLOAT16, LS_SHAPE(2)), NULL), 32768);
}

static void loss_of_nothing_is_zero_with_zero_gradient(void **state) {
    (void)state;
    ls_tensor *logits = leaf(ls_full(LS_FLOAT32, LS_SHAPE(2, 2), 3));
    ls_tensor *loss = ls_cross_entropy(logits, ls_full(LS_INT64, LS_SHAPE(2), 7),
                                       LS_OPTS(ls_cross_entropy_opts, .ignore_index = 7));
    ls_backward(loss, NULL);
    expect_values(loss, 0);
    expect_values(ls_tensor_grad(logits), 0, 0, 0, 0);
}

static void dropout_keeps_the_mean_and_drops_its_share(void **state) {
    (void)state;
    ls_tensor *out = ls_dropout(ls_full(LS_FLOAT32, LS_SHAPE(100, 1000), 1), 0.2);
    expect_near(ls_item(ls_mean(out, NULL)), 1, 0.007);
    expect_near(ls_item(ls_mean(ls_cast(ls_cast(out, LS_BOOL), LS_FLOAT32), NULL)), 0.8, 0.005);
}

static ls_tensor *drop_twice(ls_tensor *x, int64_t step, int64_t first_sample) {
    ls_random_begin_step(step, first_sample);
    ls_tensor *mixed = ls_attention(x, x, x, LS_OPTS(ls_attention_opts, .dropout = 0.5));
    return ls_dropout(mixed, 0.5);
}

static void dropout_masks_follow_the_sample_and_change_with_the_step(void **state) {
    (void)state;
    ls_tensor *batch = ls_normal(LS_FLOAT32, LS_SHAPE(5, 3, 7, 3), 0, 1);
    ls_tensor *whole = drop_twice(batch, 4, 0);
    expect_close(drop_twice(ls_narrow(batch, 0, 3, 2), 4, 3), ls_narrow(whole, 0, 3, 2), 0);
    assert_true(ls_item(ls_mse_loss(drop_twice(batch, 5, 0), whole, NULL)) > 0.1);
    assert_true(ls_item(ls_mse_loss(ls_dropout(batch, 0.5), ls_dropout(batch, 0.5), NULL)) > 0.1);
}

static void ties_share_the_gradient_or_give_it_to_the_first(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3, 1, 3, 3));
    ls_tensor *grad = NULL;
    ls_grad(ls_amax(x, NULL), 1, &x, &grad, NULL);
    expect_values(grad, 1.0 / 3, 0, 1.0 / 3, 1.0 / 3);
    ls_tensor *position = NULL;
    ls_grad(ls_max(x, 0, false, &position), 1, &x, &grad, NULL);
    expect_values(grad, 1, 0, 0, 0);
    expect_values(position, 0);
    expect_values(ls_argmin(VALUES(1, NAN, 0, NAN), 0, false), 1);
}

static void integers_stay_exact_beyond_a_double(void **state) {
    (void)state;
    const int64_t values[] = {(INT64_C(1) << 60) + 1, INT64_C(1) << 60};
    ls_tensor *x = ls_tensor_of(LS_INT64, LS_SHAPE(2), values);
    int64_t total = 0;
    ls_tensor_read(ls_sum(x, NULL), LS_INT64, &total, 1);
    assert_int_equal(total, values[0] + values[1]);
    expect_values(ls_argmin(x, 0, false), 1);
    expect_values(ls_gt(x, ls_flip(x, 0)), 1, 0);
    expect_values(ls_any(ls_sub(x, ls_amin(x, NULL)), NULL), 1);
    expect_values(ls_all(ls_sub(x, ls_amin(x, NULL)), NULL), 0);
}

static void convolution_and_pools(void **state) {
    (void)state;
    ls_tensor *image = ls_cast(shaped(LS_SHAPE(1, 1, 2, 3), ls_arange(6)), LS_FLOAT64);
    ls_tensor *weight = shaped(LS_SHAPE(1, 1, 2, 2), VALUES(1, 10, 100, 1000));
    expect_values(ls_conv2d(image, weight, VALUES(0.5), NULL), 4310.5, 5421.5);
    const ls_pool_opts *ragged = LS_OPTS(ls_pool_opts, .ceil_mode = true);
    expect_values(ls_max_pool2d(image, LS_SHAPE(2), ragged), 4, 5);
    expect_values(ls_avg_pool2d(image, LS_SHAPE(2), ragged), 2, 3.5);
}

static void batch_norm_tracks_the_unbiased_variance_and_skips_an_empty_batch(void **state) {
    (void)state;
    ls_tensor *mean = VALUES(10);
    ls_tensor *variance = VALUES(1);
    const ls_batch_norm_opts *opts =
        LS_OPTS(ls_batch_norm_opts, .training = true, .momentum = 0.5, .eps = 0);
    ls_tensor *x = shaped(LS_SHAPE(2, 1), VALUES(1, 5));
    expect_values(ls_batch_norm(x, mean, variance, NULL, NULL, opts), -1, 1);
    ls_batch_norm(ls_narrow(x, 0, 0, 0), mean, variance, NULL, NULL, opts);
    ls_batch_norm(ls_narrow(x, 0, 0, 1), mean, variance, NULL, NULL, opts);
    expect_error(LS_ERR_ARGUMENT, "more than one value for each channel");
    expect_values(mean, 6.5);
    expect_values(variance, 4.5);
}

static void wrong_indices_and_windows_are_refused(void **state) {
    (void)state;
    ls_tensor *x = zeros(LS_SHAPE(2, 3));
    ls_tensor *image = zeros(LS_SHAPE(1, 2, 3, 3));
    ls_tensor *parts[2];
    ls_index_select(x, 0, ls_arange(3));
    expect_error(LS_ERR_ARGUMENT, "index_select: the index at position 2 is 2, outside 0 to 1");
    ls_index(x, 1, (ls_tensor *[]){ls_full(LS_INT64, LS_SCALAR, -3)});
    expect_error(LS_ERR_ARGUMENT, "index: the index at position 0 is -3");
    ls_index_select(zeros(LS_SHAPE(0)), 0, ls_arange(1));
    expect_error(LS_ERR_ARGUMENT, "has no position to index");
    ls_gather(x, 1, ls_zeros(LS_INT64, LS_SHAPE(3, 1)));
    expect_error(LS_ERR_ARGUMENT, "an index of [3, 1] does not fit within float32 [2, 3]");
    ls_split(x, 1, 2, (int64_t[]){4, -1}, parts);
    expect_error(LS_ERR_ARGUMENT, "do not make up dimension 1");
    ls_cat(2, (ls_tensor *[]){x, zeros(LS_SHAPE(3, 3))}, 1);
    expect_error(LS_ERR_ARGUMENT, "cat: tensor 1 is [3, 3], which does not fit the first, [2, 3]");
    ls_amax(zeros(LS_SHAPE(2, 0)), NULL);
    expect_error(LS_ERR_ARGUMENT, "have no elements");
    ls_conv2d(image, zeros(LS_SHAPE(4, 3, 1, 1)), NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "but got [1, 2, 3, 3] and [4, 3, 1, 1]");
    ls_conv2d(image, zeros(LS_SHAPE(4, 2, 4, 1)), NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "a window that spans 4 does not fit 3 positions");
    ls_max_pool2d(image, LS_SHAPE(2), LS_OPTS(ls_pool_opts, .padding = LS_SHAPE(2)));
    expect_error(LS_ERR_ARGUMENT, "more than half a window");
    ls_max_pool2d(image, LS_SHAPE(2),
                  LS_OPTS(ls_pool_opts, .padding = LS_SHAPE(1), .dilation = LS_SHAPE(4)));
    expect_error(LS_ERR_ARGUMENT, "nothing but padding");
    ls_attention(image, image, image, LS_OPTS(ls_attention_opts, .mask = x));
    expect_error(LS_ERR_ARGUMENT, "broadcast to [1, 2, 3, 3], but is float32 [2, 3]");
}

static void wrong_shapes_are_refused_with_the_op_and_the_shapes(void **state) {
    (void)state;
    ls_tensor *x = zeros(LS_SHAPE(2, 3));
    ls_tensor *parts[2];
    ls_add(x, zeros(LS_SHAPE(4)));
    expect_error(LS_ERR_ARGUMENT, "add: shapes [2, 3] and [4] do not broadcast");
    ls_matmul(x, x);
    expect_error(LS_ERR_ARGUMENT,
                 "matmul: needs [..., M, K] and [..., K, N], not [2, 3] and [2, 3]");
    ls_linear(x, x, zeros(LS_SHAPE(3)));
    expect_error(LS_ERR_ARGUMENT, "linear: a bias of [3]");
    ls_reshape(x, LS_SHAPE(4, -1));
    expect_error(LS_ERR_ARGUMENT, "reshape: cannot make [4, -1] from float32 [2, 3]");
    ls_permute(x, LS_SHAPE(0, 0));
    expect_error(LS_ERR_ARGUMENT, "not an order");
    ls_transpose(x, 0, 2);
    expect_error(LS_ERR_ARGUMENT, "no dimension 2");
    ls_expand(x, LS_SHAPE(3));
    expect_error(LS_ERR_ARGUMENT, "does not broadcast to [3]");
    ls_narrow(x, 1, 2, INT64_MAX);
    expect_error(LS_ERR_ARGUMENT, "do not fit");
    ls_chunk(zeros(LS_SHAPE(1)), 0, 2, parts);
    expect_error(LS_ERR_ARGUMENT, "does not divide into 2");
    assert_null(parts[1]);
    ls_sum(x, LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(1, -1)));
    expect_error(LS_ERR_ARGUMENT, "not distinct");
    ls_layer_norm(x, zeros(LS_SHAPE(3)), zeros(LS_SHAPE(2)), 1e-5);
    expect_error(LS_ERR_ARGUMENT, "layer_norm: needs");
    ls_attention(x, x, x, NULL);
    expect_error(LS_ERR_ARGUMENT, "attention: needs");
    ls_cross_entropy(x, ls_arange(3), NULL);
    expect_error(LS_ERR_ARGUMENT, "not float32 [2, 3] and int64 [3]");
    ls_cross_entropy(zeros(LS_SCALAR), ls_arange(1), NULL);
    expect_error(LS_ERR_ARGUMENT, "not float32 [] and int64 [1]");
    ls_mse_loss(zeros(LS_SHAPE(3, 1)), zeros(LS_SHAPE(3)), NULL);
    expect_error(LS_ERR_ARGUMENT, "the target is [3]");
}

static void wrong_types_and_values_are_refused(void **state) {
    (void)state;
    ls_tensor *x = zeros(LS_SHAPE(2, 3));
    ls_add(x, VALUES(1));
    expect_error(LS_ERR_ARGUMENT, "float32 [2, 3] and float64 [1] differ in type");
    ls_add(x, NULL);
    expect_error(LS_ERR_ARGUMENT, "input 2 is NULL");
    ls_relu(ls_arange(2));
    expect_error(LS_ERR_ARGUMENT, "needs a floating type");
    ls_add(ls_cast(x, LS_BOOL), ls_cast(x, LS_BOOL));
    expect_error(LS_ERR_ARGUMENT, "bool has no arithmetic");
    ls_scale(ls_arange(2), 0.5);
    expect_error(LS_ERR_ARGUMENT, "scale: int64 cannot hold 0.5");
    ls_scalar_like(ls_cast(x, LS_UINT8), -1);
    expect_error(LS_ERR_ARGUMENT, "uint8 cannot hold -1");
    ls_where(x, x, x);
    expect_error(LS_ERR_ARGUMENT, "the condition must be bool");
    ls_dropout(x, 1);
    expect_error(LS_ERR_ARGUMENT, "below 1");
    ls_embedding(ls_arange(3), x, NULL);
    expect_error(LS_ERR_ARGUMENT, "the id at position 2 is 2, outside 0 to 1");
    ls_embedding(x, x, NULL);
    expect_error(LS_ERR_ARGUMENT, "must be an integer");
    ls_cross_entropy(x, ls_cast(VALUES(0, -1), LS_INT32), NULL);
    expect_error(LS_ERR_ARGUMENT, "the target at position 1 is -1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(arithmetic_broadcasts),
        TEST(activations),
        TEST(sums_over_chosen_dimensions),
        TEST(products),
        TEST(layer_norm_uses_the_biased_variance),
        TEST(attention_weighs_the_values_it_may_see),
        TEST(losses_are_means_over_what_counts),
        TEST(loss_of_nothing_is_zero_with_zero_gradient),
        TEST(dropout_keeps_the_mean_and_drops_its_share),
        TEST(dropout_masks_follow_the_sample_and_change_with_the_step),
        TEST(ties_share_the_gradient_or_give_it_to_the_first),
        TEST(integers_stay_exact_beyond_a_double),
        TEST(convolution_and_pools),
        TEST(batch_norm_tracks_the_unbiased_variance_and_skips_an_empty_batch),
        TEST(wrong_indices_and_windows_are_refused),
        TEST(wrong_shapes_are_refused_with_the_op_and_the_shapes),
        TEST(wrong_types_and_values_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
