#include <string.h>

#include "device/cpu/reference/reference.h"

static int64_t channel_of(const ls__channel_args *args, int64_t index) {
    return index / args->inner % args->channels;
}

/* The entry of a per-channel array for element `index` of x. */
static double setting(const ls__channel_args *args, const void *array, int64_t index) {
    return ls__load(array, ls__dtype_wide(args->dtype), channel_of(args, index));
}

static double deviation(const ls__channel_args *args, int64_t index) {
    return ls__load(args->x, args->dtype, index) - setting(args, args->centre, index);
}

static void channel_sums(const ls__channel_args *args) {
    memset(args->sums, 0, 2 * (size_t)args->channels * sizeof *args->sums);
    for (int64_t i = 0; i < args->batch * args->channels * args->inner; i++) {
        double d = deviation(args, i);
        double g = args->g == NULL ? d : ls__load(args->g, args->dtype, i);
        args->sums[channel_of(args, i)] += g;
        args->sums[args->channels + channel_of(args, i)] += g * d;
    }
}

static void channel_affine(const ls__channel_args *args) {
    for (int64_t i = 0; i < args->batch * args->channels * args->inner; i++) {
        double y = deviation(args, i) * setting(args, args->x_factor, i);
        if (args->g != NULL) {
            y += ls__load(args->g, args->dtype, i) * setting(args, args->g_factor, i);
        }
        ls__store(args->out, args->dtype, i, y + setting(args, args->offset, i));
    }
}

void ls__reference_channels(ls__kernels *table) {
    table->channel_sums = channel_sums;
    table->channel_affine = channel_affine;
}
