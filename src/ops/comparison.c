/* Ops that make masks, and that choose by them. */
#include <math.h>

#include "ops/unary.h"

static ls_tensor *compare(const char *name, size_t kernel, ls_tensor *a, ls_tensor *b,
                          bool is_swapped) {
    ls_shape shape;
    if (!ls__check_inputs(name, 2, (ls__inputs){{a, b}}) ||
        !ls__check_broadcast(name, &a->layout.shape, &b->layout.shape, &shape)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    ls__note_read(name, a);
    ls__note_read(name, b);
    ls_tensor *out = ls__empty(name, a->storage->device, LS_BOOL, shape);
    ls__map(ls__kernel_at(a, kernel), out, is_swapped ? b : a, is_swapped ? a : b, 0);
    return ls__op_end(op, out);
}

ls_tensor *ls_eq(ls_tensor *a, ls_tensor *b) {
    return compare("eq", LS__KERNEL(eq), a, b, false);
}

ls_tensor *ls_ne(ls_tensor *a, ls_tensor *b) {
    return compare("ne", LS__KERNEL(ne), a, b, false);
}

ls_tensor *ls_lt(ls_tensor *a, ls_tensor *b) {
    return compare("lt", LS__KERNEL(lt), a, b, false);
}

ls_tensor *ls_le(ls_tensor *a, ls_tensor *b) {
    return compare("le", LS__KERNEL(le), a, b, false);
}

ls_tensor *ls_gt(ls_tensor *a, ls_tensor *b) {
    return compare("gt", LS__KERNEL(lt), a, b, true);
}

ls_tensor *ls_ge(ls_tensor *a, ls_tensor *b) {
    return compare("ge", LS__KERNEL(le), a, b, true);
}

ls_tensor *ls_isnan(ls_tensor *x) {
    return compare("isnan", LS__KERNEL(ne), x, x, false);
}

/* Compares |x| with infinity. The kernel is called directly, so that anomaly mode lets it be. */
static ls_tensor *against_infinity(const char *name, size_t kernel, ls_tensor *x) {
    if (!ls__check_one(name, x)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    ls__note_read(name, x);
    ls_tensor *real = ls__dtype_is_float(x->dtype) ? x : ls__packed_as(x, LS_FLOAT32);
    ls_tensor *size = ls__empty_like(real);
    if (size == NULL) {
        return ls__op_end(op, NULL);
    }
    ls__map(ls__kernels_for(size)->abs, size, real, NULL, 0);
    return ls__op_end(op, compare(name, kernel, size, ls_scalar_like(size, INFINITY), false));
}

ls_tensor *ls_isinf(ls_tensor *x) {
    return against_infinity("isinf", LS__KERNEL(eq), x);
}

ls_tensor *ls_isfinite(ls_tensor *x) {
    return against_infinity("isfinite", LS__KERNEL(lt), x);
}

ls_tensor *ls_logical_not(ls_tensor *x) {
    if (!ls__check_one("logical_not", x)) {
        return NULL;
    }
    ls__op op = ls__op_begin("logical_not");
    return ls__op_end(op, ls__equals(x, 0));
}

static ls_tensor *logical(const char *name, size_t kernel, ls_tensor *a, ls_tensor *b) {
    if (!ls__check_one(name, a) || !ls__require(name, "input 2", b)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    return ls__op_end(op, compare(name, kernel, ls_cast(a, LS_BOOL), ls_cast(b, LS_BOOL), false));
}

ls_tensor *ls_logical_and(ls_tensor *a, ls_tensor *b) {
    return logical("logical_and", LS__KERNEL(minimum), a, b);
}

ls_tensor *ls_logical_or(ls_tensor *a, ls_tensor *b) {
    return logical("logical_or", LS__KERNEL(maximum), a, b);
}

ls_tensor *ls_logical_xor(ls_tensor *a, ls_tensor *b) {
    return logical("logical_xor", LS__KERNEL(ne), a, b);
}

static void where_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *condition = ls__saved_tensor(node, 0);
    if (ls__needs_grad(node, 0)) {
        input_grads[0] = ls__only_where(condition, grads[0]);
    }
    if (ls__needs_grad(node, 1)) {
        input_grads[1] = ls_masked_fill(grads[0], condition, 0);
    }
}

static ls_tensor *choose(const ls__node_type *type, ls_tensor *condition, ls_tensor *a,
                         ls_tensor *b) {
    ls_shape shape;
    if (!ls_ok() || !ls__check_broadcast(type->name, &a->layout.shape, &b->layout.shape, &shape) ||
        !ls__check_broadcast(type->name, &condition->layout.shape, &shape, &shape)) {
        return NULL;
    }
    ls__note_read(type->name, condition);
    ls_tensor *out = ls__copy(ls__empty(type->name, b->storage->device, b->dtype, shape), b);
    ls__map(ls__kernels_for(b)->copy_where, out, a, condition, 0);
    ls__save(ls__record(type, out, (ls__inputs){{a, b}}), 0, condition);
    return out;
}

ls_tensor *ls_where(ls_tensor *condition, ls_tensor *a, ls_tensor *b) {
    static const ls__node_type type = {"where", where_backward, .saved_count = 1,
                                       .places_values = true};
    if (!ls__check_bool(type.name, "the condition", condition) ||
        !ls__check_inputs(type.name, 2, (ls__inputs){{a, b}})) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    return ls__op_end(op, choose(&type, condition, a, b));
}

ls_tensor *ls_masked_fill(ls_tensor *x, ls_tensor *mask, double value) {
    static const ls__node_type type = {"masked_fill", where_backward, .saved_count = 1,
                                       .places_values = true};
    if (!ls__check_one(type.name, x) || !ls__check_bool(type.name, "the mask", mask) ||
        !ls__check_holds(type.name, x, value)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    return ls__op_end(op, choose(&type, mask, ls_scalar_like(x, value), x));
}
