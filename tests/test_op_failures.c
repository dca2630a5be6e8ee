/* Each allocation of each op fails in turn, forward and in its first and second gradient. */
#include "base/alloc.h"
#include "support/op_cases.h"

static void differentiate(const op_case *tested, ls_tensor *const *inputs, bool twice) {
    size_t count = (size_t)tested->input_count;
    ls_tensor *leaves[MOST_INPUTS] = {NULL};
    ls_tensor *grads[MOST_INPUTS];
    for (size_t i = 0; i < count; i++) {
        leaves[i] = ls_set_requires_grad(ls_detach(inputs[i]), true);
    }
    ls_tensor *result = apply_case(tested, leaves);
    ls_grad(result, count, leaves, grads,
            LS_OPTS(ls_grad_opts, .grad = result, .create_graph = twice));
    if (twice && ls_requires_grad(grads[0])) {
        ls_backward(grads[0], LS_OPTS(ls_backward_opts, .grad = inputs[0]));
    }
}

static void fail_each_allocation(const op_case *tested, ls_tensor *const *inputs, bool twice) {
    int64_t live_bytes = memory_stats().live_bytes;
    for (int64_t failing = 1;; failing++) {
        ls_scope scope = ls_scope_begin();
        atomic_store(&ls__allocations_until_failure, failing);
        differentiate(tested, inputs, twice);
        bool has_failed = atomic_exchange(&ls__allocations_until_failure, 0) == 0;
        ls_scope_end(scope);
        if (!has_failed) {
            expect_ok();
            return;
        }
        expect_error(LS_ERR_MEMORY, "out of memory");
        assert_int_equal(memory_stats().live_bytes, live_bytes);
    }
}

static void expect_clean_failures(const op_case *tested, int threads) {
    ls_set_threads(threads);
    ls_tensor *inputs[MOST_INPUTS];
    make_inputs(tested, inputs);
    for (int i = 0; i < tested->input_count; i++) {
        inputs[i] = ls_cast(inputs[i], LS_FLOAT32);
    }
    fail_each_allocation(tested, inputs, false);
    if (is_small(tested)) {
        fail_each_allocation(tested, inputs, true);
    }
}

static void failure_is_an_error_and_leaks_nothing(void **state) {
    expect_clean_failures(*state, 1);
}

/* At this pitch, each thread of the product takes scratch space of its own. */
static void failure_on_a_kernels_thread_reaches_the_caller(void **state) {
    (void)state;
    expect_clean_failures(
        &(op_case){"", NULL, 2, {{2, {256, 256}}, {2, {256, 256}}}, .binary = ls_matmul}, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(failure_on_a_kernels_thread_reaches_the_caller)};
    int failures = run_for_each_op("failed allocations", failure_is_an_error_and_leaks_nothing);
    return failures + cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
