/* Hooks of every kind, callbacks, and packing saved tensors. */
#include "support/events.h"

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

static void note_group(size_t count, ls_tensor *const *grads, void *user) {
    (void)user;
    note("(");
    for (size_t i = 0; i < count; i++) {
        note(grads[i] == NULL ? "-" : (char[]){(char)('0' + ls_item(grads[i]))});
    }
    note(")");
}

static void note_if_retained(const ls_node_grads *grads, void *tensor) {
    (void)grads;
    note(ls_tensor_grad(tensor) != NULL ? "r" : "?");
}

static void kinds_run_in_the_stated_order_whatever_order_they_were_added_in(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_scale(x, 2);
    ls_node_add_post_hook(x, note_node, "Z");
    ls_tensor_add_accumulated_hook(x, note_stored, "S");
    ls_node_add_pre_hook(x, note_node, "P");
    ls_tensor_add_hook(x, note_grad, "T");
    ls_node_add_post_hook(y, note_node, "z");
    ls_node_add_pre_hook(y, note_if_retained, y);
    ls_tensor_retain_grad(y);
    ls_tensors_add_hook(1, &y, LS_AFTER_ALL, note_group, NULL);
    ls_tensor_add_hook(y, note_grad, "t");
    ls_tensor_add_hook(y, plus_one, NULL);
    ls_backward(y, NULL);
    expect_events("t(2)rzTPSZ");
    expect_values(ls_tensor_grad(y), 2);
    expect_values(ls_tensor_grad(x), 4);
}

static void retained_gradient_is_its_own_and_adds_up(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_add(x, x);
    ls_tensor_retain_grad(y);
    ls_backward(ls_scale(y, 3), NULL);
    ls_backward(ls_scale(y, 4), NULL);
    expect_values(ls_tensor_grad(y), 7);
    expect_values(ls_tensor_grad(x), 14);
    ls_tensor_clear_grad(y);
    assert_null(ls_tensor_grad(y));
}

static void double_output(const ls_node_grads *grads, void *user) {
    (void)user;
    assert_int_equal(grads->input_count, 0);
    grads->output_grads[0] = ls_scale(grads->output_grads[0], 2);
}

static void swap_inputs(const ls_node_grads *grads, void *user) {
    (void)user;
    assert_string_equal(grads->op, "mul");
    assert_int_equal(grads->input_count, 2);
    ls_tensor *first = grads->input_grads[0];
    grads->input_grads[0] = grads->input_grads[1];
    grads->input_grads[1] = first;
}

static void node_hooks_replace_gradients_and_are_checked(void **state) {
    (void)state;
    ls_tensor *a = leaf(VALUES(3));
    ls_tensor *b = leaf(VALUES(5));
    ls_tensor *y = ls_mul(a, b);
    ls_node_add_pre_hook(y, double_output, NULL);
    ls_node_add_post_hook(y, swap_inputs, NULL);
    ls_backward(y, NULL);
    expect_values(ls_tensor_grad(a), 6);
    expect_values(ls_tensor_grad(b), 10);
    y = ls_mul(a, leaf(VALUES(1, 2)));
    ls_node_add_post_hook(y, swap_inputs, NULL);
    ls_backward(ls_sum(y, NULL), NULL);
    expect_error(LS_ERR_ARGUMENT, "a hook returned float64 [2] for a gradient of float64 [1]");
}

static void check_output_grad(const ls_node_grads *grads, void *user) {
    (void)user;
    expect_values(grads->output_grads[0], 1);
    expect_values(grads->input_grads[0], 5);
}

/* A derivative reuses the memory of its gradient when it can. */
static void gradients_that_others_see_are_not_written_over(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3));
    ls_tensor *y = ls_scale(x, 5);
    ls_node_add_post_hook(y, check_output_grad, NULL);
    ls_backward(y, NULL);
    y = ls_scale(x, 5);
    ls_tensor *grads[2];
    ls_grad(ls_add(y, ls_scale(x, 2)), 2, (ls_tensor *[]){y, x}, grads, NULL);
    expect_values(grads[0], 1);
    expect_values(grads[1], 7);
}

static void drop_output(const ls_node_grads *grads, void *user) {
    (void)user;
    grads->output_grads[0] = NULL;
}

static void missing_gradient_fires_node_hooks_but_no_others(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *y = ls_scale(x, 2);
    ls_node_add_pre_hook(y, drop_output, NULL);
    ls_tensor_add_hook(x, note_grad, "t");
    ls_tensor_add_accumulated_hook(x, note_stored, "s");
    ls_node_add_post_hook(x, note_node, "z");
    ls_tensors_add_hook(2, (ls_tensor *[]){x, y}, LS_AFTER_ALL, note_group, NULL);
    ls_backward(y, NULL);
    expect_events("(-1)z");
    assert_null(ls_tensor_grad(x));
}

static void group_hook_waits_only_for_what_the_pass_reaches(void **state) {
    (void)state;
    ls_tensor *x[] = {leaf(VALUES(1)), leaf(VALUES(1)), leaf(VALUES(1))};
    uint64_t all = ls_tensors_add_hook(3, x, LS_AFTER_ALL, note_group, NULL);
    ls_tensor *older = ls_scale(x[0], 2);
    ls_tensor *y = ls_add(older, ls_scale(x[2], 3));
    ls_backward(y, NULL);
    grad_of(y, x[2], NULL);
    expect_events("(2-3)(--3)");
    assert_true(ls_tensor_remove_hook(x[1], all));
    ls_tensors_add_hook(3, x, LS_AFTER_FIRST, note_group, NULL);
    ls_backward(y, NULL);
    expect_events("(--3)");
}

static ls_tensor *ask_about_pass(ls_tensor *grad, void *tensors) {
    (void)grad;
    static uint64_t last_id;
    assert_true(ls_pass_id() != 0 && ls_pass_id() != last_id);
    last_id = ls_pass_id();
    note(ls_pass_retains_graph() ? "K" : "k");
    note(ls_is_grad_enabled() ? "G" : "g");
    note(ls_pass_runs_node(((ls_tensor **)tensors)[0]) ? "A" : "a");
    note(ls_pass_runs_node(((ls_tensor **)tensors)[1]) ? "B" : "b");
    return NULL;
}

static void hook_can_ask_about_its_pass(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *sides[] = {ls_scale(x, 2), ls_scale(leaf(VALUES(1)), 2)};
    ls_tensor *y = ls_add(sides[0], sides[1]);
    ls_tensor_add_hook(y, ask_about_pass, sides);
    grad_of(y, x, LS_OPTS(ls_grad_opts, .create_graph = true));
    ls_backward(y, NULL);
    expect_events("KGAbkgAB");
    assert_int_equal(ls_pass_id(), 0);
    assert_true(ls_pass_retains_graph());
    assert_false(ls_pass_runs_node(y));
}

/* ---- Packing ---- */

static void *pack_as_float16(ls_tensor *tensor, void *user) {
    (void)user;
    note("p");
    assert_false(ls_requires_grad(tensor));
    return ls_retain(ls_cast(tensor, LS_FLOAT16));
}

static ls_tensor *unpack_as_float64(void *packed, void *user) {
    (void)user;
    note("u");
    return ls_cast(packed, LS_FLOAT64);
}

static void release_packed(void *packed, void *user) {
    (void)user;
    note("r");
    ls_release(packed);
}

static void *pack_as_is(ls_tensor *tensor, void *user) {
    (void)user;
    return ls_retain(tensor);
}

static ls_tensor *unpack_as_is(void *packed, void *user) {
    (void)user;
    return packed;
}

static ls_scope begin_packing(void *(*pack)(ls_tensor *, void *),
                              ls_tensor *(*unpack)(void *, void *)) {
    ls_scope scope = ls_scope_begin();
    ls_scope_pack_saved(
        LS_OPTS(ls_pack_hooks, .pack = pack, .unpack = unpack, .release = release_packed));
    return scope;
}

static void saved_tensors_go_through_the_newest_hooks_until_the_scope_ends(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *factor = VALUES(2049); /* which float16 rounds to 2048 */
    ls_scope outer = begin_packing(pack_as_float16, unpack_as_float64);
    ls_scope inner = begin_packing(pack_as_is, unpack_as_is);
    ls_tensor *exact = ls_scope_end_keeping(inner, ls_mul(x, factor));
    expect_events("");
    ls_tensor *y = ls_scope_end_keeping(outer, ls_add(exact, ls_mul(x, factor)));
    y = ls_add(y, ls_mul(x, factor));
    expect_events("p");
    expect_values(grad_of(y, x, LS_OPTS(ls_grad_opts, .retain_graph = true)), 2049 + 2048 + 2049);
    expect_events("u");
    ls_backward(y, NULL);
    expect_events("urr");
}

static void packed_tensor_returns_to_its_place_in_the_graph(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(3));
    ls_scope whole = ls_scope_begin();
    ls_scope scope = begin_packing(pack_as_float16, unpack_as_float64);
    ls_tensor *cube = ls_scope_end_keeping(scope, ls_mul(ls_mul(x, x), x));
    expect_values(grad_of(derivative(cube, x), x, NULL), 18);
    ls_scope_end(whole);
    expect_events("ppppuuuuuurrrr");
}

static void unpacking_is_checked(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    ls_tensor *factor = VALUES(2);
    ls_scope whole = ls_scope_begin();
    ls_scope scope = begin_packing(pack_as_float16, unpack_as_is);
    ls_backward(ls_scope_end_keeping(scope, ls_mul(x, factor)), NULL);
    expect_error(LS_ERR_STATE, "unpacking gave float16 [1] for the float64 [1] that mul saved");
    scope = begin_packing(pack_as_is, unpack_as_is);
    ls_tensor *y = ls_scope_end_keeping(scope, ls_mul(x, factor));
    ls_fill(factor, 5);
    ls_backward(y, NULL);
    expect_error(LS_ERR_STATE, "written in place");
    ls_scope_end(whole);
    expect_events("prr");
    ls_scope_pack_saved(NULL);
    expect_error(LS_ERR_ARGUMENT, "needs both");
}

static void release_silently(void *packed, void *user) {
    (void)user;
    ls_release(packed);
}

static ls_tensor *unpack_by_columns(void *packed, void *user) {
    (void)user;
    return ls_transpose(ls_contiguous(ls_transpose(packed, 0, -1)), 0, -1);
}

static void fused_kernels_cope_with_other_strides_after_unpacking(void **state) {
    (void)state;
    ls_tensor *x = leaf(ls_normal(LS_FLOAT32, LS_SHAPE(3, 5), 0, 1));
    ls_tensor *targets = ls_arange(3);
    ls_tensor *expected = grad_of(ls_cross_entropy(x, targets, NULL), x, NULL);
    ls_scope scope = ls_scope_begin();
    ls_scope_pack_saved(LS_OPTS(ls_pack_hooks, .pack = pack_as_is, .unpack = unpack_by_columns,
                                .release = release_silently));
    expect_close(grad_of(ls_cross_entropy(x, targets, NULL), x, NULL), expected, 0);
    ls_scope_end(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(hooks_run_in_order_on_the_whole_gradient),
        TEST(hook_on_one_part_of_a_chunk_sees_only_that_part),
        TEST(hook_may_remove_itself),
        TEST(failed_pass_runs_its_callbacks_and_leaves_the_engine_usable),
        TEST(callbacks_wait_for_the_outermost_pass),
        TEST(kinds_run_in_the_stated_order_whatever_order_they_were_added_in),
        TEST(retained_gradient_is_its_own_and_adds_up),
        TEST(node_hooks_replace_gradients_and_are_checked),
        TEST(gradients_that_others_see_are_not_written_over),
        TEST(missing_gradient_fires_node_hooks_but_no_others),
        TEST(group_hook_waits_only_for_what_the_pass_reaches),
        TEST(hook_can_ask_about_its_pass),
        TEST(saved_tensors_go_through_the_newest_hooks_until_the_scope_ends),
        TEST(packed_tensor_returns_to_its_place_in_the_graph),
        TEST(unpacking_is_checked),
        TEST(fused_kernels_cope_with_other_strides_after_unpacking),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
