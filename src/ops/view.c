/* Views that show all the elements in another shape or order. */
#include "ops/common.h"

/* ---- reshape ---- */

static bool infer_size(const ls_tensor *x, ls_shape *shape) {
    const ls_shape asked = *shape;
    int unknown = -1;
    for (int d = 0; d < shape->ndim && d < LS_MAX_DIMS && unknown < 0; d++) {
        if (shape->dims[d] == -1) {
            unknown = d;
            shape->dims[d] = 1;
        }
    }
    if (!ls__shape_check("reshape", shape)) {
        return false;
    }
    int64_t known = ls__shape_numel(shape);
    if (unknown >= 0 && known > 0) {
        shape->dims[unknown] = ls_tensor_numel(x) / known;
    }
    if (ls__shape_numel(shape) != ls_tensor_numel(x) || (unknown >= 0 && known == 0)) {
        ls_error_set(LS_ERR_ARGUMENT, "reshape: cannot make %s from %s",
                     ls__shape_phrase(&asked).text, ls__tensor_phrase(x).text);
    }
    return ls_ok();
}

/* Finds strides that show the elements of `from`, which has some, in the shape of `to`. From the
 * last dimension back, each new one takes its size out of a run of evenly spaced elements. A run
 * may grow by the next old dimension only if that continues the spacing. */
static bool restride(const ls__layout *from, ls__layout *to) {
    int old = from->shape.ndim - 1;
    int64_t run = 1;
    int64_t spacing = 1;
    for (int d = to->shape.ndim - 1; d >= 0; d--) {
        int64_t size = to->shape.dims[d];
        for (; run % size != 0; old--) {
            if (run == 1) {
                spacing = from->strides[old];
            } else if (from->shape.dims[old] != 1 && from->strides[old] != run * spacing) {
                return false;
            }
            run *= from->shape.dims[old];
        }
        to->strides[d] = spacing;
        spacing *= size;
        run /= size;
    }
    return true;
}

static void reshape_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls_reshape(grads[0], ls__input_shape(node, 0));
}

ls_tensor *ls_reshape(ls_tensor *x, ls_shape shape) {
    static const ls__node_type type = {.name = "reshape", .backward = reshape_backward};
    if (!ls__check_one(type.name, x) || !infer_size(x, &shape)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    ls__layout layout = ls__row_major(shape, x->layout.offset);
    bool is_view = ls__is_contiguous(x) || restride(&x->layout, &layout);
    ls_tensor *out =
        is_view ? ls__view(x, layout) : ls__view(ls__packed(x), ls__row_major(shape, 0));
    ls__record(&type, out, (ls__inputs){{x}});
    return ls__op_end(op, out);
}

ls_tensor *ls_flatten(ls_tensor *x, int first, int last) {
    if (!ls__check_dim("flatten", x, &first) || !ls__resolve_dim("flatten", x, &last)) {
        return NULL;
    }
    if (first > last) {
        ls_error_set(LS_ERR_ARGUMENT, "flatten: dimension %d comes after dimension %d", first,
                     last);
        return NULL;
    }
    const ls_shape *from = &x->layout.shape;
    ls_shape shape = *from;
    shape.ndim = first;
    shape.dims[shape.ndim++] = ls__size_between(from, first, last + 1);
    for (int d = last + 1; d < from->ndim; d++) {
        shape.dims[shape.ndim++] = from->dims[d];
    }
    return ls_reshape(x, shape);
}

ls_tensor *ls_squeeze(ls_tensor *x, int dim) {
    if (!ls__check_dim("squeeze", x, &dim)) {
        return NULL;
    }
    const ls_shape *from = &x->layout.shape;
    ls_shape shape = LS_SCALAR;
    for (int d = 0; d < from->ndim; d++) {
        if (d != dim || from->dims[d] != 1) {
            shape.dims[shape.ndim++] = from->dims[d];
        }
    }
    return ls_reshape(x, shape);
}

ls_tensor *ls_unsqueeze(ls_tensor *x, int dim) {
    if (!ls__check_one("unsqueeze", x)) {
        return NULL;
    }
    const ls_shape *from = &x->layout.shape;
    ls_shape shape = {.ndim = from->ndim + 1};
    if (shape.ndim > LS_MAX_DIMS || dim < -shape.ndim || dim >= shape.ndim) {
        ls_error_set(LS_ERR_ARGUMENT, "unsqueeze: %s cannot gain a dimension %d",
                     ls__tensor_phrase(x).text, dim);
        return NULL;
    }
    dim += dim < 0 ? shape.ndim : 0;
    for (int d = 0; d < shape.ndim; d++) {
        shape.dims[d] = d == dim ? 1 : from->dims[d - (d > dim)];
    }
    return ls_reshape(x, shape);
}

/* ---- permute and transpose ---- */

static void permute_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls_permute(grads[0], *(const ls_shape *)node->state);
}

ls_tensor *ls_permute(ls_tensor *x, ls_shape order) {
    static const ls__node_type type = {"permute", permute_backward, .state_size = sizeof(ls_shape)};
    if (!ls__check_one(type.name, x)) {
        return NULL;
    }
    int ndim = x->layout.shape.ndim;
    ls__layout layout = x->layout;
    ls_shape inverse = {.ndim = ndim};
    bool taken[LS_MAX_DIMS] = {false};
    bool is_order = order.ndim == ndim;
    for (int d = 0; is_order && d < ndim; d++) {
        int64_t from = order.dims[d] < 0 ? order.dims[d] + ndim : order.dims[d];
        is_order = from >= 0 && from < ndim && !taken[from];
        if (is_order) {
            taken[from] = true;
            inverse.dims[from] = d;
            layout.shape.dims[d] = x->layout.shape.dims[from];
            layout.strides[d] = x->layout.strides[from];
        }
    }
    if (!is_order) {
        ls_error_set(LS_ERR_ARGUMENT, "permute: %s is not an order of the dimensions of %s",
                     ls__shape_phrase(&order).text, ls__tensor_phrase(x).text);
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    ls_tensor *out = ls__view(x, layout);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls_shape *)node->state = inverse;
    }
    return ls__op_end(op, out);
}

ls_tensor *ls_transpose(ls_tensor *x, int dim_a, int dim_b) {
    if (!ls__check_dim("transpose", x, &dim_a) || !ls__resolve_dim("transpose", x, &dim_b)) {
        return NULL;
    }
    ls_shape order = {.ndim = x->layout.shape.ndim};
    for (int d = 0; d < order.ndim; d++) {
        order.dims[d] = d;
    }
    order.dims[dim_a] = dim_b;
    order.dims[dim_b] = dim_a;
    return ls_permute(x, order);
}

/* ---- expand ---- */

ls_tensor *ls_expand(ls_tensor *x, ls_shape shape) {
    static const ls__node_type type = {.name = "expand", .backward = ls__pass_gradient_on};
    if (!ls__check_one(type.name, x)) {
        return NULL;
    }
    const ls_shape *from = &x->layout.shape;
    for (int back = 1; back <= from->ndim && back <= shape.ndim && shape.ndim <= LS_MAX_DIMS;
         back++) {
        if (shape.dims[shape.ndim - back] == -1) {
            shape.dims[shape.ndim - back] = from->dims[from->ndim - back];
        }
    }
    if (!ls__shape_check(type.name, &shape)) {
        return NULL;
    }
    if (!ls__shape_expands_to(&x->layout.shape, &shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "expand: %s does not broadcast to %s",
                     ls__tensor_phrase(x).text, ls__shape_phrase(&shape).text);
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    ls_tensor *out = ls__view(x, ls__broadcast_layout(&x->layout, &shape));
    ls__record(&type, out, (ls__inputs){{x}});
    return ls__op_end(op, out);
}
