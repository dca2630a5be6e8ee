/* The table of kernels that a device offers, and each one's arguments.
 *
 * Kernels trust their arguments: ops check them. Arrays are contiguous unless they have strides,
 * which count elements. Any size may be 0. "Wide" arrays hold ls__dtype_wide(dtype). A kernel that
 * cannot get scratch memory reports it through the thread's error. */
#ifndef LS_DEVICE_KERNELS_H
#define LS_DEVICE_KERNELS_H

#include <lockstep/base.h>

#include "base/philox.h"

typedef struct ls__operand {
    void *data;
    ls_dtype dtype;
    int64_t strides[LS_MAX_DIMS];
} ls__operand;

/* out = f(a, b, scalar) at each position of `shape`, which has at least one dimension. Operands
 * that f does not use repeat another. `out` may be `a` or `b`, but must not otherwise overlap
 * them. Only in `copy` may the operands' types differ. */
typedef struct ls__map_args {
    ls_shape shape;
    ls__operand out;
    ls__operand a;
    ls__operand b;
    double scalar;
} ls__map_args;

typedef void (*ls__map_kernel)(const ls__map_args *args);

typedef struct ls__sum_args {
    ls_dtype dtype;
    int64_t outer;
    int64_t count;
    int64_t inner;
    const void *x; /* [outer, count, inner] */
    void *out;     /* [outer, inner] */
} ls__sum_args;

typedef struct ls__sum_squares_args {
    ls_dtype dtype;
    int64_t count;
    const void *x;
    double *total; /* on the device; the squares are added to it */
} ls__sum_squares_args;

/* Rows of contiguous elements, `pitch` apart. If transposed, those rows are the columns. */
typedef struct ls__matrix {
    const void *data;
    int64_t pitch;
    bool transposed;
} ls__matrix;

/* out = a b + bias */
typedef struct ls__matmul_args {
    ls_dtype dtype;
    int64_t m;
    int64_t n;
    int64_t k;
    ls__matrix a;     /* [m, k] */
    ls__matrix b;     /* [k, n] */
    const void *bias; /* [n], or NULL */
    void *out;        /* [m, n] */
} ls__matmul_args;

/* Forward writes out, mean and rstd. Backward reads mean, rstd and out_grad, and writes the rest.
 */
typedef struct ls__layer_norm_args {
    ls_dtype dtype;
    int64_t rows;
    int64_t width;
    double eps;
    const void *x;      /* [rows, width] */
    const void *weight; /* [width] */
    const void *bias;   /* [width] */
    void *out;          /* [rows, width] */
    void *mean;         /* [rows], wide */
    void *rstd;         /* [rows], wide: 1 / sqrt(variance + eps) */
    const void *out_grad;
    void *x_grad;
    void *weight_grad;
    void *bias_grad;
} ls__layer_norm_args;

/* Element i is dropped if word first + i of the stream is below `threshold`, and is otherwise
 * multiplied by `scale`. A threshold of 0 drops nothing. */
typedef struct ls__mask {
    ls__random_key key;
    uint64_t first;
    uint32_t threshold;
    double scale;
} ls__mask;

typedef struct ls__dropout_args {
    ls_dtype dtype;
    int64_t count;
    ls__mask mask;
    const void *x;
    void *out;
} ls__dropout_args;

/* [batch, heads, positions, width], with the last dimension contiguous. */
typedef struct ls__heads {
    void *data;
    int64_t batch_stride;
    int64_t head_stride;
    int64_t position_stride;
} ls__heads;

/* out = dropout(softmax(scale q k^T)) v. Forward writes out and log_sums. Backward reads those
 * and out_grad, and writes the other gradients. */
typedef struct ls__attention_args {
    ls_dtype dtype;
    int64_t batch;
    int64_t heads;
    int64_t queries;
    int64_t keys; /* at least 1 */
    int64_t width;
    double scale;
    bool causal;   /* query i sees keys 0 to i */
    ls__mask mask; /* over [batch, heads, queries, keys] */
    ls__heads q;
    ls__heads k;
    ls__heads v;
    ls__heads out;
    /* [batch, heads, queries, 2], wide: the log of each softmax's denominator, as the largest score
     * and the rest. One float would lose the rest beside a huge score. */
    void *log_sums;
    ls__heads out_grad;
    ls__heads q_grad;
    ls__heads k_grad;
    ls__heads v_grad;
} ls__attention_args;

/* Forward writes losses and log_sums. Backward reads log_sums and writes logits_grad, which is
 * that of the sum of the losses times *loss_grad / divisor. Ignored rows give 0 in both. */
typedef struct ls__cross_entropy_args {
    ls_dtype dtype;
    int64_t rows;
    int64_t classes;
    int64_t ignored;
    const void *logits;     /* [rows, classes] */
    const int64_t *targets; /* [rows] */
    double *losses;         /* [rows] */
    double *log_sums;       /* [rows] */
    const void *loss_grad;  /* one element */
    double divisor;
    void *logits_grad;
} ls__cross_entropy_args;

/* Forward copies rows of `table` to `rows`. Backward adds `rows` into `table`, in order. */
typedef struct ls__embedding_args {
    ls_dtype dtype;
    int64_t count;
    int64_t width;
    const int64_t *ids; /* [count] */
    void *table;        /* [any, width] */
    void *rows;         /* [count, width] */
} ls__embedding_args;

/* What `scan_ids` tells the host about ids that should lie in [0, limit). */
typedef struct ls__id_scan {
    int64_t ignored;   /* how many equal the one value that is allowed outside that range */
    int64_t first_bad; /* a position, or -1 */
    int64_t bad_id;
} ls__id_scan;

/* out[i] = offset + scale * (draw i of the stream) */
typedef struct ls__random_args {
    ls_dtype dtype;
    int64_t count;
    ls__random_key key;
    double offset;
    double scale;
    void *out;
} ls__random_args;

typedef struct ls__adamw_args {
    ls_dtype dtype;
    int64_t count;
    double lr;
    double beta1;
    double beta2;
    double eps;
    double weight_decay;
    double correction1; /* 1 - beta1^step */
    double correction2; /* 1 - beta2^step */
    void *parameter;
    const void *grad;
    void *average;        /* wide */
    void *square_average; /* wide */
} ls__adamw_args;

typedef struct ls__sgd_args {
    ls_dtype dtype;
    int64_t count;
    double lr;
    double momentum;
    double weight_decay;
    void *parameter;
    const void *grad;
    void *velocity; /* wide; NULL without momentum */
} ls__sgd_args;

typedef struct ls__kernels {
    ls__map_kernel copy;          /* a, converted */
    ls__map_kernel fill;          /* scalar */
    ls__map_kernel add;           /* a + b */
    ls__map_kernel sub;           /* a - b */
    ls__map_kernel mul;           /* a * b */
    ls__map_kernel div;           /* a / b */
    ls__map_kernel scale;         /* a * scalar */
    ls__map_kernel relu;          /* max(a, 0) */
    ls__map_kernel relu_backward; /* b where a > 0 */
    ls__map_kernel gelu;          /* of a, in its tanh form */
    ls__map_kernel gelu_backward; /* b * gelu'(a) */

    void (*sum)(const ls__sum_args *args);
    void (*sum_squares)(const ls__sum_squares_args *args);
    void (*matmul)(const ls__matmul_args *args);
    void (*layer_norm)(const ls__layer_norm_args *args);
    void (*layer_norm_backward)(const ls__layer_norm_args *args);
    void (*dropout)(const ls__dropout_args *args);
    void (*attention)(const ls__attention_args *args);
    void (*attention_backward)(const ls__attention_args *args);
    void (*cross_entropy)(const ls__cross_entropy_args *args);
    void (*cross_entropy_backward)(const ls__cross_entropy_args *args);
    void (*embedding)(const ls__embedding_args *args);
    void (*embedding_backward)(const ls__embedding_args *args);
    ls__id_scan (*scan_ids)(const int64_t *ids, int64_t count, int64_t limit, int64_t ignored);
    void (*uniform)(const ls__random_args *args); /* draws from [0, 1) */
    void (*normal)(const ls__random_args *args);  /* draws from the standard normal */
    void (*adamw)(const ls__adamw_args *args);
    void (*sgd)(const ls__sgd_args *args);
} ls__kernels;

#endif
