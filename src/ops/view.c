#include <inttypes.h>

#include "ops/op.h"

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
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}}) || !infer_size(x, &shape)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls__layout layout = ls__row_major(shape, x->layout.offset);
    bool is_view = ls__is_contiguous(x) || restride(&x->layout, &layout);
    ls_tensor *out =
        is_view ? ls__view(x, layout) : ls__view(ls__packed(x), ls__row_major(shape, 0));
    ls__record(&type, out, (ls__inputs){{x}});
    return ls_scope_end_keeping(scope, out);
}

/* ---- permute and transpose ---- */

static void permute_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls_permute(grads[0], *(const ls_shape *)node->state);
}

ls_tensor *ls_permute(ls_tensor *x, ls_shape order) {
    static const ls__node_type type = {"permute", permute_backward, .state_size = sizeof(ls_shape)};
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}})) {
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
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__view(x, layout);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(ls_shape *)node->state = inverse;
    }
    return ls_scope_end_keeping(scope, out);
}

ls_tensor *ls_transpose(ls_tensor *x, int dim_a, int dim_b) {
    if (!ls__check_inputs("transpose", 1, (ls__inputs){{x}}) ||
        !ls__resolve_dim("transpose", x, &dim_a) || !ls__resolve_dim("transpose", x, &dim_b)) {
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
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}}) || !ls__shape_check(type.name, &shape)) {
        return NULL;
    }
    if (!ls__shape_expands_to(&x->layout.shape, &shape)) {
        ls_error_set(LS_ERR_ARGUMENT, "expand: %s does not broadcast to %s",
                     ls__tensor_phrase(x).text, ls__shape_phrase(&shape).text);
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *out = ls__view(x, ls__broadcast_layout(&x->layout, &shape));
    ls__record(&type, out, (ls__inputs){{x}});
    return ls_scope_end_keeping(scope, out);
}

/* ---- narrow and chunk ---- */

typedef struct slice {
    int dim;
    int64_t start;
    int64_t length;
} slice;

static ls_tensor *view_slice(const ls_tensor *x, slice part) {
    if (x == NULL) {
        return NULL;
    }
    ls__layout layout = x->layout;
    layout.shape.dims[part.dim] = part.length;
    if (ls__shape_numel(&layout.shape) > 0) {
        layout.offset += part.start * layout.strides[part.dim];
    }
    return ls__view(x, layout);
}

static void narrow_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] =
        ls__fill(ls__empty_beside(grads[0], grads[0]->dtype, ls__input_shape(node, 0)), 0);
    ls__copy(view_slice(input_grads[0], *(const slice *)node->state), grads[0]);
}

ls_tensor *ls_narrow(ls_tensor *x, int dim, int64_t start, int64_t length) {
    static const ls__node_type type = {"narrow", narrow_backward, .state_size = sizeof(slice)};
    if (!ls__check_inputs(type.name, 1, (ls__inputs){{x}}) ||
        !ls__resolve_dim(type.name, x, &dim)) {
        return NULL;
    }
    if (start < 0 || length < 0 || length > x->layout.shape.dims[dim] - start) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "narrow: %" PRId64 " positions from %" PRId64 " do not fit dimension %d of %s",
                     length, start, dim, ls__tensor_phrase(x).text);
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    slice part = {dim, start, length};
    ls_tensor *out = view_slice(x, part);
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(slice *)node->state = part;
    }
    return ls_scope_end_keeping(scope, out);
}

/* One node for all the parts, so that their gradients are each copied once into one tensor. */
static void chunk_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    slice part = *(const slice *)node->state;
    const ls_tensor *any = NULL;
    for (int i = 0; any == NULL; i++) {
        any = grads[i];
    }
    input_grads[0] = ls__empty_beside(any, any->dtype, ls__input_shape(node, 0));
    for (int i = 0; i < node->output_count; i++) {
        part.start = i * part.length;
        if (grads[i] == NULL) {
            ls__fill(view_slice(input_grads[0], part), 0);
        } else {
            ls__copy(view_slice(input_grads[0], part), grads[i]);
        }
    }
}

static bool can_chunk(ls_tensor *x, int *dim, int count) {
    if (ls__check_inputs("chunk", 1, (ls__inputs){{x}}) && ls__resolve_dim("chunk", x, dim) &&
        x->layout.shape.dims[*dim] % count != 0) {
        ls_error_set(LS_ERR_ARGUMENT, "chunk: dimension %d of %s does not divide into %d parts",
                     *dim, ls__tensor_phrase(x).text, count);
    }
    return ls_ok();
}

ls_status ls_chunk(ls_tensor *x, int dim, int count, ls_tensor **parts) {
    static const ls__node_type type = {"chunk", chunk_backward, .state_size = sizeof(slice)};
    if (parts == NULL || !ls__option_in_range(type.name, "the count", count, 1, 65536)) {
        return ls_error_set(LS_ERR_ARGUMENT, "chunk: parts is NULL");
    }
    if (can_chunk(x, &dim, count)) {
        int64_t length = x->layout.shape.dims[dim] / count;
        bool is_recorded = ls__is_recording() && ls_requires_grad(x);
        ls__node *node = is_recorded ? ls__node_new(&type, 1, count) : NULL;
        for (int i = 0; i < count; i++) {
            parts[i] = view_slice(x, (slice){dim, i * length, length});
            if (node != NULL && parts[i] != NULL) {
                ls__node_set_output(node, i, parts[i]);
            }
        }
        if (node != NULL) {
            ls__node_set_input(node, 0, x);
            *(slice *)node->state = (slice){dim, 0, length};
        }
    }
    for (int i = 0; i < count && !ls_ok(); i++) {
        parts[i] = NULL;
    }
    return ls_error_code();
}
