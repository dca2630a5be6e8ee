/* Where a replica's gradients live: packed into flat buckets, each reduced by one collective. */
#ifndef LS_PARALLEL_DDP_BUCKETS_H
#define LS_PARALLEL_DDP_BUCKETS_H

#include "tensor/tensor.h"

typedef struct ls__bucket {
    ls_tensor *flat;
    size_t first; /* its parameters are [first, end) of the layout's */
    size_t end;
} ls__bucket;

/* Parameters are in the order in which their gradients are expected: last registered first. */
typedef struct ls__bucket_layout {
    size_t parameter_count;
    ls_tensor **parameters;
    ls_tensor **homes; /* each parameter's view into its bucket */
    size_t bucket_count;
    ls__bucket *buckets;
} ls__bucket_layout;

/* Lays out those of `parameters` that require a gradient. `layout` starts zeroed, and is to be
 * freed whether or not this succeeds. */
bool ls__buckets_lay_out(ls__bucket_layout *layout, const ls_dict *parameters,
                         int64_t bucket_bytes);
void ls__buckets_free(ls__bucket_layout *layout);

#endif
