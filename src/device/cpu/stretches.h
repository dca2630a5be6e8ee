/* Walking the strided operands of an elementwise kernel. */
#ifndef LS_DEVICE_CPU_STRETCHES_H
#define LS_DEVICE_CPU_STRETCHES_H

#include "device/kernels.h"

/* A run of elements along the last dimension. Element i of `a` is at a + i * a_step. */
typedef struct ls__stretch {
    const ls__map_args *args;
    const void *context; /* as given to ls__for_stretches */
    int64_t count;
    void *out;
    const void *a;
    const void *b;
    int64_t out_step;
    int64_t a_step;
    int64_t b_step;
} ls__stretch;

typedef void (*ls__stretch_fn)(const ls__stretch *stretch);

/* Covers every position of the shape with stretches, on several threads if there are many. */
void ls__for_stretches(const ls__map_args *args, ls__stretch_fn work, const void *context);

/* The same on one thread and in row-major order, for writes that may meet. */
void ls__for_stretches_in_order(const ls__map_args *args, ls__stretch_fn work);

#endif
