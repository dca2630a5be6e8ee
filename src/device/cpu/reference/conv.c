/* Each term of a convolution joins one element of the image, one of the weight and one of the
 * result. A kernel goes through all the terms, and adds the product of two to the third. */
#include <stdlib.h>

#include "base/alloc.h"
#include "device/cpu/reference/reference.h"

enum { IMAGE, WEIGHT, RESULT, OPERANDS };

typedef struct conv_job {
    const ls__conv_args *args;
    void *data[OPERANDS];
    int written;
    double *sums; /* of the written operand */
} conv_job;

/* The terms that join one plane of each operand. */
static void add_terms(const conv_job *job, const int64_t planes[OPERANDS]) {
    const ls__sweep *y = &job->args->y;
    const ls__sweep *x = &job->args->x;
    int a = (job->written + 1) % OPERANDS;
    int b = (job->written + 2) % OPERANDS;
    for (int64_t window = 0; window < y->out * x->out; window++) {
        for (int64_t tap = 0; tap < y->size * x->size; tap++) {
            int64_t row = ls__tap_position(y, window / x->out, tap / x->size);
            int64_t column = ls__tap_position(x, window % x->out, tap % x->size);
            if (row < 0 || row >= y->in || column < 0 || column >= x->in) {
                continue;
            }
            int64_t at[OPERANDS] = {(planes[IMAGE] * y->in + row) * x->in + column,
                                    planes[WEIGHT] * y->size * x->size + tap,
                                    planes[RESULT] * y->out * x->out + window};
            job->sums[at[job->written]] += ls__load(job->data[a], job->args->dtype, at[a]) *
                                           ls__load(job->data[b], job->args->dtype, at[b]);
        }
    }
}

static void convolve(const ls__conv_args *args, int written) {
    int64_t channels = args->groups * args->outputs;
    int64_t windows = args->y.out * args->x.out;
    int64_t counts[OPERANDS] = {args->batch * args->groups * args->inputs * args->y.in * args->x.in,
                                channels * args->inputs * args->y.size * args->x.size,
                                args->batch * channels * windows};
    conv_job job = {args,
                    {args->image, args->weight, args->result},
                    written,
                    ls__alloc((size_t)counts[written], sizeof(double))};
    if (job.sums == NULL) {
        return;
    }
    for (int64_t plane = 0; plane < args->batch * channels; plane++) {
        for (int64_t input = 0; input < args->inputs; input++) {
            add_terms(&job, (int64_t[OPERANDS]){plane / args->outputs * args->inputs + input,
                                                plane % channels * args->inputs + input, plane});
        }
    }
    bool has_bias = written == RESULT && args->bias != NULL;
    for (int64_t i = 0; i < counts[written]; i++) {
        double bias = has_bias ? ls__load(args->bias, args->dtype, i / windows % channels) : 0;
        ls__store(job.data[written], args->dtype, i, job.sums[i] + bias);
    }
    free(job.sums);
}

static void conv_result(const ls__conv_args *args) {
    convolve(args, RESULT);
}

static void conv_image(const ls__conv_args *args) {
    convolve(args, IMAGE);
}

static void conv_weight(const ls__conv_args *args) {
    convolve(args, WEIGHT);
}

void ls__reference_conv(ls__kernels *table) {
    table->conv_result = conv_result;
    table->conv_image = conv_image;
    table->conv_weight = conv_weight;
}
