#include "device/cpu/vector/rows.h"

static void forward_rows(const void *context, ls__range rows) {
    const ls__softmax_args *args = context;
    const int64_t width = args->width;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = (const float *)args->x + row * width;
        float *out = (float *)args->out + row * width;
        float largest = row_largest(x, width);
        if (!args->is_log) {
            row_scale(out, out, width, 1 / row_exp(out, x, width, largest));
            continue;
        }
        float log_sum = logf(row_exp(NULL, x, width, largest));
        for (int64_t c = 0; c < width; c += VEC_LANES) {
            vec_store_upto(out + c, width - c, vec_load_upto(x + c, width - c) - largest - log_sum);
        }
    }
}

static void softmax(const ls__softmax_args *args) {
    ls__parallel_for(args->rows, 8 * args->width, forward_rows, args);
}

static void backward_rows(const void *context, ls__range rows) {
    const ls__softmax_args *args = context;
    const int64_t width = args->width;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *out = (const float *)args->out + row * width;
        const float *out_grad = (const float *)args->out_grad + row * width;
        float *x_grad = (float *)args->x_grad + row * width;
        float sum = args->is_log ? row_sum(out_grad, width) : row_dot(out_grad, out, width);
        for (int64_t c = 0; c < width; c += VEC_LANES) {
            vec y = vec_load_upto(out + c, width - c);
            vec g = vec_load_upto(out_grad + c, width - c);
            vec_store_upto(x_grad + c, width - c,
                           args->is_log ? g - vec_exp(y) * sum : y * (g - sum));
        }
    }
}

static void softmax_backward(const ls__softmax_args *args) {
    ls__parallel_for(args->rows, 4 * args->width, backward_rows, args);
}

void FOR_ISA(ls__vector_softmax)(ls__kernels *table) {
    table->softmax = softmax;
    table->softmax_backward = softmax_backward;
}
