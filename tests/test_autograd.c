#include <pthread.h>

#include "support/check.h"

/* What the hooks and callbacks of a test did, a letter each. */
static char events[128];

static void note(void *letter) {
    size_t length = strlen(events);
    events[length] = *(const char *)letter;
    events[length + 1] = '\0';
}

static ls_tensor *note_grad(ls_tensor *grad, void *letter) {
    (void)grad;
    note(letter);
    return NULL;
}

static void expect_events(const char *expected) {
    assert_string_equal(events, expected);
    events[0] = '\0';
}

static void gradients_sum_over_paths_and_over_passes(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3));
    ls_tensor *shared = ls_mul(x, x);
    ls_backward(ls_add(ls_mul(shared, x), shared), NULL);
    expect_values(ls_tensor_grad(x), 33);
    ls_backward(x, LS_OPTS(ls_backward_opts, .scale = 0.5));
    expect_values(ls_tensor_grad(x), 33.5);
    ls_tensor_clear_grad(x);
    assert_null(ls_tensor_grad(x));
}

static void leaves_never_share_a_stored_gradient(void **state) {
    (void)state;
    ls_tensor *a = leaf(VALUES(1, 1));
    ls_tensor *b = leaf(VALUES(1, 1));
    ls_tensor *seed = VALUES(1, 2);
    ls_backward(ls_add(a, b), LS_OPTS(ls_backward_opts, .grad = seed));
    ls_backward(ls_add(a, a), LS_OPTS(ls_backward_opts, .grad = seed));
    expect_values(ls_tensor_grad(a), 3, 6);
    expect_values(ls_tensor_grad(b), 1, 2);
    expect_values(seed, 1, 2);
}

static void newest_ready_node_runs_first_and_each_runs_once(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *w = leaf(VALUES(1));
    ls_tensor *older = ls_scale(x, 2);
    ls_tensor *newer = ls_mul(x, w);
    ls_tensor_add_hook(older, note_grad, "o");
    ls_tensor_add_hook(newer, note_grad, "n");
    ls_tensor_add_hook(x, note_grad, "x");
    ls_tensor_add_hook(w, note_grad, "w");
    ls_backward(ls_add(ls_add(older, newer), older), NULL);
    expect_events("nwox");
}

static ls_tensor *times_ten(ls_tensor *grad, void *user) {
    (void)user;
    return ls_scale(grad, 10);
}

static ls_tensor *plus_one(ls_tensor *grad, void *user) {
    (void)user;
    return ls_add(grad, VALUES(1));
}

static void read_grad(ls_tensor *grad, void *value) {
    *(double *)value = ls_item(grad);
}

static void hooks_run_in_order_on_the_whole_gradient(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    double stored = 0;
    ls_tensor_add_accumulated_hook(x, read_grad, &stored);
    uint64_t first = ls_tensor_add_hook(x, times_ten, NULL);
    ls_tensor_add_hook(x, plus_one, NULL);
    ls_backward(ls_add(x, x), NULL);
    expect_near(stored, 21, 0);
    assert_true(ls_tensor_remove_hook(x, first));
    assert_false(ls_tensor_remove_hook(x, first));
    ls_backward(ls_add(x, x), NULL);
    expect_near(stored, 24, 0);
}

static void hook_on_one_part_of_a_chunk_sees_only_that_part(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 1));
    ls_tensor *parts[2];
    ls_chunk(x, 0, 2, parts);
    ls_tensor_add_hook(parts[1], times_ten, NULL);
    ls_backward(ls_add(parts[0], parts[1]), NULL);
    expect_values(ls_tensor_grad(x), 1, 10);
}

static uint64_t own_id;

static ls_tensor *remove_self(ls_tensor *grad, void *tensor) {
    assert_true(ls_tensor_remove_hook(tensor, own_id));
    return note_grad(grad, "r");
}

static void hook_may_remove_itself(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    own_id = ls_tensor_add_hook(x, remove_self, x);
    ls_tensor_add_hook(x, note_grad, "k");
    ls_backward(x, NULL);
    ls_backward(x, NULL);
    expect_events("rkk");
}

static ls_tensor *wrong_shape(ls_tensor *grad, void *user) {
    (void)user;
    return ls_expand(grad, LS_SHAPE(2));
}

static void note_outcome(void *user) {
    (void)user;
    note(ls_ok() ? "+" : "-");
}

static ls_tensor *defer_outcome(ls_tensor *grad, void *user) {
    (void)grad;
    ls_backward_defer(note_outcome, user);
    return NULL;
}

static void failed_pass_runs_its_callbacks_and_leaves_the_engine_usable(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_scale(x, 2);
    ls_tensor_add_hook(y, defer_outcome, NULL);
    ls_tensor_add_hook(y, wrong_shape, NULL);
    ls_backward(y, NULL);
    expect_error(LS_ERR_ARGUMENT, "a hook returned float64 [2] for a gradient of float64 [1]");
    expect_events("-");
    assert_null(ls_tensor_grad(x));
    ls_backward(ls_scale(x, 3), NULL);
    expect_values(ls_tensor_grad(x), 3);
}

static ls_tensor *run_nested_pass(ls_tensor *grad, void *root) {
    (void)grad;
    ls_backward(root, NULL);
    return NULL;
}

static void defer_again(void *user) {
    note("d");
    ls_backward_defer(note_outcome, user);
}

static ls_tensor *defer_twice(ls_tensor *grad, void *user) {
    ls_backward_defer(defer_again, user);
    return note_grad(grad, "i");
}

static void callbacks_wait_for_the_outermost_pass(void **state) {
    (void)state;
    ls_tensor *inner = leaf(VALUES(1));
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_scale(x, 2);
    ls_tensor_add_hook(inner, defer_twice, NULL);
    ls_tensor_add_hook(y, run_nested_pass, inner);
    ls_tensor_add_hook(x, note_grad, "x");
    ls_backward(y, NULL);
    expect_events("ixd+");
    ls_backward_defer(note_outcome, NULL);
    expect_error(LS_ERR_STATE, "no pass is running");
}

static void endless_nesting_is_refused(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor_add_hook(x, run_nested_pass, x);
    ls_backward(x, NULL);
    expect_error(LS_ERR_STATE, "at most 100000 deep");
}

static ls_tensor *record_live_bytes(ls_tensor *grad, void *bytes) {
    (void)grad;
    *(int64_t *)bytes = memory_stats().live_bytes;
    return NULL;
}

static void saved_tensors_are_freed_as_the_pass_goes(void **state) {
    (void)state;
    enum { LAYERS = 8, BYTES = 4000 };
    int64_t live[LAYERS] = {0};
    ls_tensor *x = leaf(ls_full(LS_FLOAT32, LS_SHAPE(BYTES / 4), 1));
    ls_scope scope = ls_scope_begin();
    for (int layer = 0; layer < LAYERS; layer++) {
        x = ls_gelu_tanh(x);
        ls_tensor_add_hook(x, record_live_bytes, &live[layer]);
    }
    ls_backward(ls_scope_end_keeping(scope, ls_sum(x, NULL)), NULL);
    for (int layer = 0; layer < LAYERS - 2; layer++) {
        assert_int_equal(live[layer + 1] - live[layer], BYTES);
    }
}

static void second_pass_needs_a_retained_graph(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3));
    ls_tensor *y = ls_mul(x, x);
    ls_backward(y, LS_OPTS(ls_backward_opts, .retain_graph = true));
    ls_backward(y, NULL);
    expect_values(ls_tensor_grad(x), 12);
    ls_backward(y, NULL);
    expect_error(LS_ERR_STATE, "an earlier pass freed what mul saved");
}

static void writing_to_a_saved_tensor_through_any_view_is_caught(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_tensor *factor = VALUES(3, 4);
    ls_tensor *product = ls_sum(ls_mul(x, factor), NULL);
    ls_tensor *sum = ls_sum(ls_add(x, factor), NULL);
    ls_copy_into(ls_narrow(factor, 0, 1, 1), VALUES(9));
    ls_backward(product, NULL);
    expect_error(LS_ERR_STATE,
                 "that mul saved has been written in place since (it is at version 1");
    assert_int_equal(ls_backward(sum, NULL), LS_OK);
    ls_copy_into(x, factor);
    expect_error(LS_ERR_STATE, "the target is a leaf");
}

static void detached_frozen_and_unrecorded_tensors_get_nothing(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(2));
    ls_tensor *frozen = leaf(VALUES(5));
    ls_tensor *y = ls_mul(ls_mul(x, ls_detach(x)), frozen);
    ls_set_requires_grad(frozen, false);
    ls_backward(y, NULL);
    expect_values(ls_tensor_grad(x), 10);
    assert_null(ls_tensor_grad(frozen));
    assert_false(ls_requires_grad(ls_cast(x, LS_INT32)));
    assert_true(ls_set_grad_enabled(false));
    ls_backward(ls_mul(x, x), NULL);
    expect_error(LS_ERR_STATE, "does not require a gradient");
}

static void wrong_roots_and_leaves_are_refused(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1, 2));
    ls_backward(x, NULL);
    expect_error(LS_ERR_ARGUMENT, "needs a gradient to start from");
    ls_backward(x, LS_OPTS(ls_backward_opts, .grad = VALUES(1)));
    expect_error(LS_ERR_ARGUMENT, "its gradient is float64 [1]");
    ls_backward(ls_sum(x, NULL), LS_OPTS(ls_backward_opts, .count = -1));
    expect_error(LS_ERR_ARGUMENT, "count");
    ls_set_requires_grad(ls_relu(x), false);
    expect_error(LS_ERR_STATE, "the result of relu");
    leaf(ls_arange(2));
    expect_error(LS_ERR_ARGUMENT, "not of a floating type");
    ls_tensor_add_accumulated_hook(ls_relu(x), read_grad, NULL);
    expect_error(LS_ERR_STATE, "only a leaf");
}

static void long_chain_runs_and_frees_without_recursion(void **state) {
    (void)state;
    enum { LENGTH = 300000 };
    ls_tensor *x = leaf(VALUES(1));
    ls_scope scope = ls_scope_begin();
    ls_tensor *y = x;
    for (int i = 0; i < LENGTH; i++) {
        y = ls_scope_end_keeping(scope, ls_add(y, x));
    }
    ls_backward(y, NULL);
    ls_scope_end(scope);
    expect_values(ls_tensor_grad(x), LENGTH + 1);
}

static void *run_passes(void *shared) {
    for (int i = 0; i < 500; i++) {
        ls_scope scope = ls_scope_begin();
        ls_backward(ls_mul(shared, shared), NULL);
        ls_scope_end(scope);
    }
    return NULL;
}

static void threads_may_share_a_leaf(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_create(&threads[i], NULL, run_passes, x);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    expect_values(ls_tensor_grad(x), 4000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(gradients_sum_over_paths_and_over_passes),
        TEST(leaves_never_share_a_stored_gradient),
        TEST(newest_ready_node_runs_first_and_each_runs_once),
        TEST(hooks_run_in_order_on_the_whole_gradient),
        TEST(hook_on_one_part_of_a_chunk_sees_only_that_part),
        TEST(hook_may_remove_itself),
        TEST(failed_pass_runs_its_callbacks_and_leaves_the_engine_usable),
        TEST(callbacks_wait_for_the_outermost_pass),
        TEST(endless_nesting_is_refused),
        TEST(saved_tensors_are_freed_as_the_pass_goes),
        TEST(second_pass_needs_a_retained_graph),
        TEST(writing_to_a_saved_tensor_through_any_view_is_caught),
        TEST(detached_frozen_and_unrecorded_tensors_get_nothing),
        TEST(wrong_roots_and_leaves_are_refused),
        TEST(long_chain_runs_and_frees_without_recursion),
        TEST(threads_may_share_a_leaf),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
