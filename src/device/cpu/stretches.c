#include "device/cpu/stretches.h"

#include "base/shape.h"
#include "device/cpu/threads.h"

typedef struct stretch_job {
    const ls__map_args *args;
    ls__stretch_fn work;
    const void *context;
} stretch_job;

static void *element_at(const ls__operand *operand, const int64_t *index, int ndim) {
    int64_t offset = 0;
    for (int d = 0; d < ndim; d++) {
        offset += index[d] * operand->strides[d];
    }
    return (char *)operand->data + offset * (int64_t)ls_dtype_size(operand->dtype);
}

static void walk(const void *context, ls__range range) {
    const stretch_job *job = context;
    const ls__map_args *args = job->args;
    const int64_t *dims = args->shape.dims;
    int ndim = args->shape.ndim;
    int last = ndim - 1;

    int64_t index[LS_MAX_DIMS] = {0};
    int64_t rest = range.begin;
    for (int d = last; d >= 0; d--) {
        index[d] = rest % dims[d];
        rest /= dims[d];
    }
    for (int64_t done = range.begin; done < range.end;) {
        ls__stretch stretch = {
            .args = args,
            .context = job->context,
            .count = ls__min(dims[last] - index[last], range.end - done),
            .out = element_at(&args->out, index, ndim),
            .a = element_at(&args->a, index, ndim),
            .b = element_at(&args->b, index, ndim),
            .out_step = args->out.strides[last],
            .a_step = args->a.strides[last],
            .b_step = args->b.strides[last],
        };
        job->work(&stretch);
        done += stretch.count;
        index[last] += stretch.count;
        for (int d = last; d > 0 && index[d] == dims[d]; d--) {
            index[d] = 0;
            index[d - 1]++;
        }
    }
}

void ls__for_stretches(const ls__map_args *args, ls__stretch_fn work, const void *context) {
    int64_t count = ls__shape_numel(&args->shape);
    if (count > 0) {
        ls__parallel_for(count, 1, walk, &(stretch_job){args, work, context});
    }
}

void ls__for_stretches_in_order(const ls__map_args *args, ls__stretch_fn work) {
    int64_t count = ls__shape_numel(&args->shape);
    if (count > 0) {
        walk(&(stretch_job){args, work, NULL}, (ls__range){0, count, 0});
    }
}
