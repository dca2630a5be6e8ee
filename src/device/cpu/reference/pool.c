#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "device/cpu/reference/reference.h"

/* The part of the image behind one element of the result. */
typedef struct patch {
    ls__window y;
    ls__window x;
    int64_t plane_start;
    int64_t taps;
    double divisor;
} patch;

static int64_t result_count(const ls__pool_args *args) {
    return args->planes * args->y.out * args->x.out;
}

static patch patch_at(const ls__pool_args *args, int64_t index) {
    ls__window y = ls__window_at(&args->y, index / args->x.out % args->y.out);
    ls__window x = ls__window_at(&args->x, index % args->x.out);
    int64_t plane = index / args->x.out / args->y.out;
    int64_t taps = y.count * x.count;
    return (patch){y, x, plane * args->y.in * args->x.in, taps,
                   (double)(args->counts_padding ? y.padded_count * x.padded_count : taps)};
}

static int64_t tap_index(const ls__pool_args *args, const patch *p, int64_t tap) {
    int64_t row = p->y.first + tap / p->x.count * args->y.dilation;
    return p->plane_start + row * args->x.in + p->x.first + tap % p->x.count * args->x.dilation;
}

static void max_pool(const ls__pool_args *args) {
    for (int64_t i = 0; i < result_count(args); i++) {
        patch p = patch_at(args, i);
        double best = 0;
        for (int64_t tap = 0; tap < p.taps; tap++) {
            double value = ls__load(args->image, args->dtype, tap_index(args, &p, tap));
            if (tap == 0 || value > best || isnan(value)) {
                best = value;
                args->positions[i] = tap_index(args, &p, tap) - p.plane_start;
            }
        }
        ls__store(args->result, args->dtype, i, best);
    }
}

static void average_pool(const ls__pool_args *args) {
    for (int64_t i = 0; i < result_count(args); i++) {
        patch p = patch_at(args, i);
        double sum = 0;
        for (int64_t tap = 0; tap < p.taps; tap++) {
            sum += ls__load(args->image, args->dtype, tap_index(args, &p, tap));
        }
        ls__store(args->result, args->dtype, i, sum / p.divisor);
    }
}

static void average_pool_backward(const ls__pool_args *args) {
    int64_t count = args->planes * args->y.in * args->x.in;
    double *sums = ls__alloc((size_t)count, sizeof *sums);
    if (sums == NULL) {
        return;
    }
    for (int64_t i = 0; i < result_count(args); i++) {
        patch p = patch_at(args, i);
        for (int64_t tap = 0; tap < p.taps; tap++) {
            sums[tap_index(args, &p, tap)] += ls__load(args->result, args->dtype, i) / p.divisor;
        }
    }
    for (int64_t i = 0; i < count; i++) {
        ls__store(args->image, args->dtype, i, sums[i]);
    }
    free(sums);
}

void ls__reference_pool(ls__kernels *table) {
    table->max_pool = max_pool;
    table->average_pool = average_pool;
    table->average_pool_backward = average_pool_backward;
}
