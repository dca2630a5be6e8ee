#include "tensor/compute.h"

ls__layout ls__broadcast_layout(const ls__layout *layout, const ls_shape *shape) {
    ls__layout stretched = {.shape = *shape, .offset = layout->offset};
    int added = shape->ndim - layout->shape.ndim;
    for (int d = 0; d < layout->shape.ndim; d++) {
        stretched.strides[added + d] = layout->shape.dims[d] == 1 ? 0 : layout->strides[d];
    }
    return stretched;
}

enum { OPERANDS = 3 };

/* Drops dimensions of size 1, and merges neighbours that every operand steps through as one. So
 * contiguous tensors of any shape reach the kernel as a single run. */
static void describe(ls__map_args *args, const ls_tensor *const tensors[OPERANDS]) {
    ls__operand *operands[OPERANDS] = {&args->out, &args->a, &args->b};
    const ls_shape *shape = &tensors[0]->layout.shape;
    ls__layout layouts[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        layouts[i] = ls__broadcast_layout(&tensors[i]->layout, shape);
        *operands[i] = (ls__operand){ls__data(tensors[i]), tensors[i]->dtype, {1}};
    }
    int last = -1;
    args->shape = LS_SHAPE(1);
    for (int d = 0; d < shape->ndim; d++) {
        int64_t size = shape->dims[d];
        if (size == 1) {
            continue;
        }
        bool merges = last >= 0;
        for (int i = 0; merges && i < OPERANDS; i++) {
            merges = operands[i]->strides[last] == layouts[i].strides[d] * size;
        }
        if (merges) {
            args->shape.dims[last] *= size;
        } else {
            args->shape.dims[++last] = size;
            args->shape.ndim = last + 1;
        }
        for (int i = 0; i < OPERANDS; i++) {
            operands[i]->strides[last] = layouts[i].strides[d];
        }
    }
}

ls_tensor *ls__map(ls__map_kernel kernel, ls_tensor *out, const ls_tensor *a, const ls_tensor *b,
                   double scalar) {
    if (out == NULL || !ls_ok()) {
        return NULL;
    }
    a = a == NULL ? out : a;
    b = b == NULL ? a : b;
    ls__map_args args = {.scalar = scalar};
    describe(&args, (const ls_tensor *const[OPERANDS]){out, a, b});
    kernel(&args);
    return out;
}

ls_tensor *ls__copy(ls_tensor *to, const ls_tensor *from) {
    return to == NULL ? NULL : ls__map(ls__kernels_for(to)->copy, to, from, NULL, 0);
}

ls_tensor *ls__fill(ls_tensor *tensor, double value) {
    return tensor == NULL ? NULL
                          : ls__map(ls__kernels_for(tensor)->fill, tensor, NULL, NULL, value);
}

ls_tensor *ls__add_into(ls_tensor *sum, const ls_tensor *term) {
    return sum == NULL ? NULL : ls__map(ls__kernels_for(sum)->add, sum, sum, term, 0);
}

ls_tensor *ls__packed_as(ls_tensor *tensor, ls_dtype dtype) {
    if (tensor == NULL || !ls_ok()) {
        return NULL;
    }
    if (tensor->dtype == dtype && ls__is_contiguous(tensor)) {
        return tensor;
    }
    return ls__copy(ls__empty_beside(tensor, dtype, tensor->layout.shape), tensor);
}

ls_tensor *ls__packed(ls_tensor *tensor) {
    return ls__packed_as(tensor, ls_tensor_dtype(tensor));
}
