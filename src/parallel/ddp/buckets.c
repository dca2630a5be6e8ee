#include "parallel/ddp/buckets.h"

#include <lockstep/autograd.h>

#include <stdlib.h>

#include "base/alloc.h"
#include "tensor/compute.h"

/* Each gradient starts on a cache line. */
static int64_t padded_numel(const ls_tensor *parameter) {
    return ls__round_up(ls_tensor_numel(parameter), 64 / (int64_t)ls_dtype_size(parameter->dtype));
}

/* Takes parameters from `first` on, until the bucket is full or the element type changes. */
static ls__bucket fill_bucket(ls__bucket_layout *layout, size_t first, int64_t bucket_bytes) {
    const ls_tensor *leader = layout->parameters[first];
    int64_t element_bytes = (int64_t)ls_dtype_size(leader->dtype);
    int64_t numel = 0;
    size_t end = first;
    while (end < layout->parameter_count && layout->parameters[end]->dtype == leader->dtype &&
           numel * element_bytes < bucket_bytes) {
        numel += padded_numel(layout->parameters[end++]);
    }
    ls_tensor *flat = ls__fill(ls__empty_beside(leader, leader->dtype, LS_SHAPE(numel)), 0);
    int64_t offset = 0;
    for (size_t i = first; i < end; i++) {
        const ls_tensor *parameter = layout->parameters[i];
        layout->homes[i] =
            ls_retain(ls__view(flat, ls__row_major(parameter->layout.shape, offset)));
        offset += padded_numel(parameter);
    }
    return (ls__bucket){ls_retain(flat), first, end};
}

bool ls__buckets_lay_out(ls__bucket_layout *layout, const ls_dict *parameters,
                         int64_t bucket_bytes) {
    size_t most = ls_dict_count(parameters);
    layout->parameters = ls__alloc(most, sizeof(ls_tensor *));
    layout->homes = ls__alloc(most, sizeof(ls_tensor *));
    layout->buckets = ls__alloc(most, sizeof *layout->buckets);
    if (!ls_ok()) {
        return false;
    }
    for (size_t i = most; i > 0; i--) {
        ls_tensor *parameter = ls_dict_tensor(parameters, i - 1);
        if (ls_requires_grad(parameter)) {
            layout->parameters[layout->parameter_count++] = ls_retain(parameter);
        }
    }
    for (size_t first = 0; first < layout->parameter_count && ls_ok();) {
        ls__bucket bucket = fill_bucket(layout, first, bucket_bytes);
        layout->buckets[layout->bucket_count++] = bucket;
        first = bucket.end;
    }
    return ls_ok();
}

void ls__buckets_free(ls__bucket_layout *layout) {
    for (size_t i = 0; i < layout->parameter_count; i++) {
        ls_release(layout->parameters[i]);
        ls_release(layout->homes[i]);
    }
    for (size_t b = 0; b < layout->bucket_count; b++) {
        ls_release(layout->buckets[b].flat);
    }
    free(layout->parameters);
    free(layout->homes);
    free(layout->buckets);
}
