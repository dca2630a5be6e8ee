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

static void failure_is_an_error_and_leaks_nothing(void **state) {
    const op_case *tested = *state;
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

int main(void) {
    return run_for_each_op("failed allocations", failure_is_an_error_and_leaks_nothing) > 0;
}
