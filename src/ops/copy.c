#include "ops/op.h"

static ls_tensor *converted_copy(const ls__node_type *type, ls_tensor *x, ls_dtype dtype) {
    ls__op op = ls__op_begin(type->name);
    ls_tensor *out = ls__copy(ls__empty(type->name, x->storage->device, dtype, x->layout.shape), x);
    ls__record(type, out, (ls__inputs){{x}});
    return ls__op_end(op, out);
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
