#include "ops/common.h"

#include <inttypes.h>

bool ls__check_one(const char *op, ls_tensor *x) {
    return ls__check_inputs(op, 1, (ls__inputs){{x}});
}

bool ls__check_dim(const char *op, ls_tensor *x, int *dim) {
    return ls__check_one(op, x) && ls__resolve_dim(op, x, dim);
}

bool ls__check_not_bool(const char *op, const ls_tensor *x) {
    if (x->dtype == LS_BOOL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: bool has no arithmetic; convert it with ls_cast", op);
        return false;
    }
    return true;
}

bool ls__check_bool(const char *op, const char *name, ls_tensor *x) {
    if (ls__require(op, name, x) && x->dtype != LS_BOOL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s must be bool, not %s", op, name,
                     ls__tensor_phrase(x).text);
    }
    return ls_ok();
}

bool ls__check_broadcast(const char *op, const ls_shape *a, const ls_shape *b, ls_shape *both) {
    ls_shape result;
    if (!ls__shape_broadcast(a, b, &result)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: shapes %s and %s do not broadcast", op,
                     ls__shape_phrase(a).text, ls__shape_phrase(b).text);
        return false;
    }
    *both = result;
    return true;
}

bool ls__check_holds(const char *op, const ls_tensor *x, double value) {
    if (ls__dtype_is_float(x->dtype)) {
        return true;
    }
    _Alignas(int64_t) char element[sizeof(int64_t)];
    ls__store(element, x->dtype, 0, value);
    if (ls__load(element, x->dtype, 0) != value) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s cannot hold %g; convert the tensor with ls_cast", op,
                     ls_dtype_name(x->dtype), value);
    }
    return ls_ok();
}

bool ls__check_vector(const char *op, const char *name, const ls_tensor *x, int64_t size) {
    if (x != NULL && !ls__shape_equal(&x->layout.shape, &LS_SHAPE(size))) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s must be [%" PRId64 "], not %s", op, name, size,
                     ls__shape_phrase(&x->layout.shape).text);
    }
    return ls_ok();
}

ls_tensor *ls__full_beside(const ls_tensor *like, ls_dtype dtype, ls_shape shape, double value) {
    return ls__fill(ls__empty_beside(like, dtype, shape), value);
}

ls_tensor *ls__positions(const ls_tensor *like, int64_t count) {
    return ls_add_scalar(ls_cumsum(ls__full_beside(like, LS_INT64, LS_SHAPE(count), 1), 0), -1);
}

ls_tensor *ls__widened(ls_tensor *x) {
    return x == NULL ? NULL : ls_cast(x, ls__dtype_wide(x->dtype));
}

ls_tensor *ls__equals(ls_tensor *x, double value) {
    return ls_eq(x, ls_scalar_like(x, value));
}

ls_tensor *ls__one_minus(ls_tensor *x) {
    return ls_sub(ls_scalar_like(x, 1), x);
}

ls_tensor *ls__only_where(ls_tensor *condition, ls_tensor *x) {
    return ls_where(condition, x, ls_scalar_like(x, 0));
}

const ls_dims_opts *ls__along_rows(void) {
    static const ls_dims_opts opts = {sizeof opts, {1, {-1}}, true};
    return &opts;
}

ls_tensor *ls__by_channel(ls_tensor *vector, int ndim) {
    ls_shape shape = {ndim - 1, {ls_tensor_numel(vector)}};
    for (int d = 1; d < shape.ndim; d++) {
        shape.dims[d] = 1;
    }
    return ls_reshape(vector, shape);
}

int64_t ls__size_between(const ls_shape *shape, int first, int end) {
    int64_t size = 1;
    for (int d = first; d < end; d++) {
        size *= shape->dims[d];
    }
    return size;
}
