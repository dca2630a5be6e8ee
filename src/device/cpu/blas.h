/* The one function behind which the library of matrix products stands. The build picks its
 * definition: blas_onednn.c or blas_cblas.c. */
#ifndef LS_DEVICE_CPU_BLAS_H
#define LS_DEVICE_CPU_BLAS_H

#include "device/kernels.h"

/* A float32 product with no size of 0. */
typedef struct ls__product {
    int64_t m;
    int64_t n;
    int64_t k;
    ls__matrix a; /* [m, k] */
    ls__matrix b; /* [k, n] */
    float *out;   /* [m, n] */
    int64_t out_pitch;
    bool accumulate; /* add to `out`, which is otherwise not read */
} ls__product;

/* The part of a float32 matrix that starts at (row, column). */
static inline ls__matrix ls__matrix_from(ls__matrix matrix, int64_t row, int64_t column) {
    int64_t offset = matrix.transposed ? column * matrix.pitch + row : row * matrix.pitch + column;
    matrix.data = (const float *)matrix.data + offset;
    return matrix;
}

/* Runs on the calling thread alone, and on several at once. So it leaves no error pending, and
 * gives LS_ERR_MEMORY, or LS_ERR_SYSTEM if the library failed in another way. */
ls_status ls__blas_multiply(const ls__product *product);

/* Makes that outcome the calling thread's error, once all its parts have ended. */
static inline void ls__blas_report(ls_status status) {
    if (status != LS_OK) {
        ls_error_set(status, "%s",
                     status == LS_ERR_MEMORY ? "out of memory in a matrix product"
                                             : "the matrix library could not make a product");
    }
}

#endif
