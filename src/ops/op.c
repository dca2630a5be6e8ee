#include "ops/op.h"

#include <inttypes.h>

#include "autograd/scheduler.h"

enum { MAX_INPUTS = sizeof(ls__inputs) / sizeof(ls_tensor *) };

/* Every op links this file, so the table is there whenever a graph is, in a static build too. */
__attribute__((constructor)) static void lend_arithmetic_to_engine(void) {
    static const ls__arithmetic table = {ls_add, ls__sum_to_shape, ls_cast};
    ls__set_arithmetic(&table);
}

bool ls__check_inputs(const char *op, int required, ls__inputs inputs) {
    for (int i = 0; i < MAX_INPUTS && ls_ok(); i++) {
        const ls_tensor *input = inputs.tensors[i];
        if (input == NULL && i < required) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: input %d is NULL", op, i + 1);
        } else if (input != NULL && input->dtype != ls_tensor_dtype(inputs.tensors[0])) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: %s and %s differ in type; convert one with ls_cast",
                         op, ls__tensor_phrase(inputs.tensors[0]).text,
                         ls__tensor_phrase(input).text);
        }
    }
    return ls_ok();
}

bool ls__check_floats(const char *op, int required, ls__inputs inputs) {
    if (ls__check_inputs(op, required, inputs) && !ls__dtype_is_float(inputs.tensors[0]->dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: needs a floating type, not %s", op,
                     ls__tensor_phrase(inputs.tensors[0]).text);
    }
    return ls_ok();
}

ls__op ls__op_begin(const char *name) {
    (void)name;
    return (ls__op){ls_scope_begin()};
}

ls_tensor *ls__op_end(ls__op op, ls_tensor *result) {
    return ls_scope_end_keeping(op.scope, result);
}

ls_status ls__op_end_many(ls__op op, int count, ls_tensor **results) {
    for (int i = 0; i < count; i++) {
        ls_retain(results[i]);
    }
    ls_scope_end(op.scope);
    for (int i = 0; i < count; i++) {
        ls__scope_hold(results[i]);
        ls_release(results[i]);
    }
    for (int i = 0; i < count && !ls_ok(); i++) {
        results[i] = NULL;
    }
    return ls_error_code();
}

ls__node *ls__record_many(const ls__node_type *type, int result_count, ls_tensor *const *results,
                          int input_count, ls_tensor *const *inputs) {
    if (!ls_ok() || !ls__is_recording()) {
        return NULL;
    }
    bool is_needed = false;
    for (int i = 0; i < input_count; i++) {
        is_needed = is_needed || ls_requires_grad(inputs[i]);
    }
    bool has_float = false;
    for (int i = 0; i < result_count; i++) {
        has_float = has_float || ls__dtype_is_float(results[i]->dtype);
    }
    ls__node *node = is_needed && has_float ? ls__node_new(type, input_count, result_count) : NULL;
    for (int i = 0; node != NULL && i < input_count; i++) {
        ls__node_set_input(node, i, inputs[i]);
    }
    for (int i = 0; node != NULL && i < result_count; i++) {
        if (ls__dtype_is_float(results[i]->dtype)) {
            ls__node_set_output(node, i, results[i]);
        }
    }
    return node;
}

ls__node *ls__record(const ls__node_type *type, ls_tensor *result, ls__inputs inputs) {
    return result == NULL ? NULL : ls__record_many(type, 1, &result, MAX_INPUTS, inputs.tensors);
}

void ls__pass_gradient_on(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    (void)node;
    input_grads[0] = grads[0];
}

ls_tensor *ls__checked_ids(const char *op, const char *what, ls_tensor *ids, int64_t limit,
                           int64_t ignored, int64_t *ignored_count) {
    if (ls__dtype_is_float(ids->dtype) || ids->dtype == LS_BOOL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: each %s must be an integer, but they are %s", op, what,
                     ls__tensor_phrase(ids).text);
    }
    ls_tensor *packed = ls__packed_as(ids, LS_INT64);
    if (packed == NULL) {
        return NULL;
    }
    ls__id_scan scan = ls__kernels_for(packed)->scan_ids(ls__data(packed), ls_tensor_numel(packed),
                                                         limit, ignored);
    if (scan.first_bad >= 0) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: the %s at position %" PRId64 " is %" PRId64 ", outside 0 to %" PRId64, op,
                     what, scan.first_bad, scan.bad_id, limit - 1);
        return NULL;
    }
    if (ignored_count != NULL) {
        *ignored_count = scan.ignored;
    }
    return packed;
}

int64_t ls__row_width(const ls_tensor *x) {
    return x->layout.shape.dims[x->layout.shape.ndim - 1];
}

int64_t ls__row_count(const ls_tensor *x) {
    ls_shape leading = x->layout.shape;
    leading.ndim--;
    return ls__shape_numel(&leading);
}
