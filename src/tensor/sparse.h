/* Sparse tensors: a few rows of a matrix. Nothing here records gradients. */
#ifndef LS_TENSOR_SPARSE_H
#define LS_TENSOR_SPARSE_H

#include "tensor/tensor.h"

/* Adds `term`, dense or sparse, to `sum`, which is dense, contiguous and of its shape and type.
 * Returns `sum`, or NULL after an error. It allocates nothing. */
ls_tensor *ls__accumulate(ls_tensor *sum, const ls_tensor *term);

/* A new sparse tensor: the sum of two of one shape and type. */
ls_tensor *ls__sparse_sum(const ls_tensor *a, const ls_tensor *b);

/* A new sparse tensor whose rows are a copy of these. */
ls_tensor *ls__sparse_clone(const ls_tensor *sparse);

/* The elements that a tensor stores: the rows of a sparse one, or else the tensor itself. */
ls_tensor *ls__stored_elements(ls_tensor *tensor);

#endif
