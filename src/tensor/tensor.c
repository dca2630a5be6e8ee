#include "tensor/tensor.h"

#include <string.h>

static void finalize_storage(void *object) {
    ls__storage *storage = object;
    storage->device->deallocate(storage->data, storage->bytes);
}

static void finalize_tensor(void *object) {
    ls_tensor *tensor = object;
    ls_release(tensor->storage);
    ls_release(tensor->node);
}

static ls_tensor *new_handle(ls__storage *storage, ls_dtype dtype, ls__layout layout) {
    ls_tensor *tensor = ls__object_new(sizeof *tensor, finalize_tensor);
    if (tensor != NULL) {
        tensor->storage = ls_retain(storage);
        tensor->dtype = dtype;
        tensor->layout = layout;
    }
    return tensor;
}

ls__layout ls__row_major(ls_shape shape, int64_t offset) {
    ls__layout layout = {.shape = shape, .offset = offset};
    int64_t stride = 1;
    for (int d = shape.ndim - 1; d >= 0; d--) {
        layout.strides[d] = stride;
        stride *= ls__max(shape.dims[d], 1);
    }
    return layout;
}

ls_tensor *ls__empty(const char *op, ls_device *device, ls_dtype dtype, ls_shape shape) {
    if (!ls_ok() || !ls__dtype_check(op, dtype) || !ls__shape_check(op, &shape)) {
        return NULL;
    }
    ls_scope scope = ls_scope_begin();
    ls__storage *storage = ls__object_new(sizeof *storage, finalize_storage);
    if (storage != NULL) {
        storage->device = device;
        storage->bytes = (size_t)ls__shape_numel(&shape) * ls_dtype_size(dtype);
        storage->data = device->allocate(storage->bytes);
    }
    return ls_scope_end_keeping(scope, new_handle(storage, dtype, ls__row_major(shape, 0)));
}

ls_tensor *ls__empty_beside(const ls_tensor *like, ls_dtype dtype, ls_shape shape) {
    return like == NULL ? NULL : ls__empty("a result", like->storage->device, dtype, shape);
}

ls_tensor *ls__empty_like(const ls_tensor *like) {
    return like == NULL ? NULL : ls__empty_beside(like, like->dtype, like->layout.shape);
}

ls_tensor *ls__view(const ls_tensor *base, ls__layout layout) {
    return base == NULL ? NULL : new_handle(base->storage, base->dtype, layout);
}

void *ls__data(const ls_tensor *tensor) {
    return (char *)tensor->storage->data +
           (size_t)tensor->layout.offset * ls_dtype_size(tensor->dtype);
}

size_t ls__bytes(const ls_tensor *tensor) {
    return (size_t)ls_tensor_numel(tensor) * ls_dtype_size(tensor->dtype);
}

const ls__kernels *ls__kernels_for(const ls_tensor *tensor) {
    return tensor->storage->device->kernels(tensor->dtype);
}

bool ls__is_contiguous(const ls_tensor *tensor) {
    const ls__layout *layout = &tensor->layout;
    int64_t expected = 1;
    for (int d = layout->shape.ndim - 1; d >= 0; d--) {
        if (layout->shape.dims[d] != 1 && layout->strides[d] != expected) {
            return ls_tensor_numel(tensor) == 0;
        }
        expected *= layout->shape.dims[d];
    }
    return true;
}

bool ls__is_exclusive(const ls_tensor *tensor) {
    return ls__object_is_unique(tensor) && ls__object_is_unique(tensor->storage) &&
           tensor->node == NULL && ls__is_contiguous(tensor) &&
           ls__bytes(tensor) == tensor->storage->bytes;
}

void ls__mark_written(ls_tensor *tensor) {
    atomic_fetch_add(&tensor->storage->version, 1);
}

bool ls__resolve_dim(const char *op, const ls_tensor *tensor, int *dim) {
    int ndim = tensor->layout.shape.ndim;
    if (*dim < -ndim || *dim >= ndim) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s has no dimension %d", op,
                     ls__tensor_phrase(tensor).text, *dim);
        return false;
    }
    *dim += *dim < 0 ? ndim : 0;
    return true;
}

ls__phrase ls__tensor_phrase(const ls_tensor *tensor) {
    ls__phrase phrase = {""};
    ls__text_append(phrase.text, sizeof phrase.text, "%s %s", ls_dtype_name(tensor->dtype),
                    ls__shape_phrase(&tensor->layout.shape).text);
    return phrase;
}

ls_dtype ls_tensor_dtype(const ls_tensor *tensor) {
    return tensor == NULL ? LS_FLOAT32 : tensor->dtype;
}

ls_shape ls_tensor_shape(const ls_tensor *tensor) {
    return tensor == NULL ? LS_SHAPE(0) : tensor->layout.shape;
}

ls_shape ls_tensor_strides(const ls_tensor *tensor) {
    ls_shape strides = ls_tensor_shape(tensor);
    if (tensor != NULL) {
        memcpy(strides.dims, tensor->layout.strides, sizeof strides.dims);
    }
    return strides;
}

int64_t ls_tensor_numel(const ls_tensor *tensor) {
    return tensor == NULL ? 0 : ls__shape_numel(&tensor->layout.shape);
}

ls_device *ls_tensor_device(const ls_tensor *tensor) {
    return tensor == NULL ? ls_cpu() : tensor->storage->device;
}

int64_t ls_tensor_size(const ls_tensor *tensor, int dim) {
    if (!ls__require("tensor_size", "the tensor", tensor) ||
        !ls__resolve_dim("tensor_size", tensor, &dim)) {
        return 0;
    }
    return tensor->layout.shape.dims[dim];
}
