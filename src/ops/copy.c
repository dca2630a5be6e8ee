#include "ops/op.h"

static ls_tensor *converted_copy(const ls__node_type *type, ls_tensor *x, ls_dtype dtype) {
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__copy(ls__empty(type->name, x->storage->device, dtype, x->layout.shape), x);
    ls__record(type, out, (ls__inputs){{x}});
    return ls_scope_end_keeping(scope, out);
}

ls_tensor *ls_clone(ls_tensor *x) {
    static const ls__node_type type = {.name = "clone", .backward = ls__pass_gradient_on};
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}})) {
        return NULL;
    }
    return converted_copy(&type, x, x->dtype);
}

ls_tensor *ls_contiguous(ls_tensor *x) {
    if (!ls__check_inputs("contiguous", 1, (ls__inputs){{x}})) {
        return NULL;
    }
    return ls__is_contiguous(x) ? ls__scope_hold(x) : ls_clone(x);
}

ls_tensor *ls_cast(ls_tensor *x, ls_dtype dtype) {
    static const ls__node_type type = {.name = "cast", .backward = ls__pass_gradient_on};
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}})) {
        return NULL;
    }
    return x->dtype == dtype ? ls__scope_hold(x) : converted_copy(&type, x, dtype);
}

static bool repeats_elements(const ls_tensor *x) {
    for (int d = 0; d < x->layout.shape.ndim; d++) {
        if (x->layout.shape.dims[d] > 1 && x->layout.strides[d] == 0) {
            return true;
        }
    }
    return false;
}

ls_status ls_copy_into(ls_tensor *target, ls_tensor *source) {
    if (!ls__require("copy_into", "the target", target) ||
        !ls__require("copy_into", "the source", source)) {
        return ls_error_code();
    }
    if (ls__is_recording() && (ls_requires_grad(target) || ls_requires_grad(source))) {
        return ls_error_set(LS_ERR_STATE,
                            "copy_into: the %s requires a gradient, and a write in place has none; "
                            "use ls_detach, or turn recording off",
                            ls_requires_grad(target) ? "target" : "source");
    }
    if (!ls__shape_expands_to(&source->layout.shape, &target->layout.shape)) {
        return ls_error_set(LS_ERR_ARGUMENT, "copy_into: %s does not broadcast to %s",
                            ls__tensor_phrase(source).text, ls__tensor_phrase(target).text);
    }
    if (repeats_elements(target)) {
        return ls_error_set(LS_ERR_ARGUMENT, "copy_into: the target is an expanded view, in which "
                                             "several positions share one element");
    }
    ls_scope scope = ls_scope_begin();
    bool may_overlap = source->storage == target->storage;
    if (ls__copy(target, may_overlap ? ls_clone(source) : source) != NULL) {
        ls__mark_written(target);
    }
    ls_scope_end(scope);
    return ls_error_code();
}
