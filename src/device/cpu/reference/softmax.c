#include <math.h>

#include "device/cpu/reference/reference.h"

static void softmax(const ls__softmax_args *args) {
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t first = row * args->width;
        int64_t end = first + args->width;
        double largest = -INFINITY;
        for (int64_t i = first; i < end; i++) {
            largest = fmax(largest, ls__load(args->x, args->dtype, i));
        }
        double sum = 0;
        for (int64_t i = first; i < end; i++) {
            sum += exp(ls__load(args->x, args->dtype, i) - largest);
        }
        for (int64_t i = first; i < end; i++) {
            double shifted = ls__load(args->x, args->dtype, i) - largest;
            ls__store(args->out, args->dtype, i,
                      args->is_log ? shifted - log(sum) : exp(shifted) / sum);
        }
    }
}

/* With y the output and g its gradient: dx = y (g - sum(g y)), or for the log, g - e^y sum(g). */
static void softmax_backward(const ls__softmax_args *args) {
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t first = row * args->width;
        int64_t end = first + args->width;
        double sum = 0;
        for (int64_t i = first; i < end; i++) {
            double g = ls__load(args->out_grad, args->dtype, i);
            sum += args->is_log ? g : g * ls__load(args->out, args->dtype, i);
        }
        for (int64_t i = first; i < end; i++) {
            double g = ls__load(args->out_grad, args->dtype, i);
            double y = ls__load(args->out, args->dtype, i);
            ls__store(args->x_grad, args->dtype, i,
                      args->is_log ? g - exp(y) * sum : y * (g - sum));
        }
    }
}

void ls__reference_softmax(ls__kernels *table) {
    table->softmax = softmax;
    table->softmax_backward = softmax_backward;
}
