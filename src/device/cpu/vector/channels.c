/* Vectors run along the inner dimension, or across the channels where that has one element. */
#include "device/cpu/vector/vector.h"

/* Sums add this many terms in float32 at a time, and go on in double precision. */
enum { RUN = 1024, ROWS_IN_RUN = 64 };

typedef struct pair {
    vec g;
    vec gd;
} pair;

/* Adds the terms of up to `left` elements from `index`. The lanes beyond add nothing. */
static inline pair add_terms(const ls__channel_args *args, pair sums, int64_t index, int64_t left,
                             vec centre) {
    vec d = vec_load_upto((const float *)args->x + index, left) - centre;
    for (int64_t lane = left; lane < VEC_LANES; lane++) {
        d[lane] = 0;
    }
    vec g = args->g == NULL ? d : vec_load_upto((const float *)args->g + index, left);
    return (pair){sums.g + g, vec_fma(g, d, sums.gd)};
}

static void sum_planes(const void *context, ls__range channels) {
    const ls__channel_args *args = context;
    for (int64_t channel = channels.begin; channel < channels.end; channel++) {
        vec centre = vec_of(((const float *)args->centre)[channel]);
        for (int64_t sample = 0; sample < args->batch; sample++) {
            int64_t start = (sample * args->channels + channel) * args->inner;
            for (int64_t done = 0; done < args->inner; done += RUN) {
                int64_t end = ls__min(done + RUN, args->inner);
                pair run = {0};
                for (int64_t i = done; i < end; i += VEC_LANES) {
                    run = add_terms(args, run, start + i, end - i, centre);
                }
                args->sums[channel] += vec_sum(run.g);
                args->sums[args->channels + channel] += vec_sum(run.gd);
            }
        }
    }
}

static void sum_columns(const void *context, ls__range channels) {
    const ls__channel_args *args = context;
    for (int64_t channel = channels.begin; channel < channels.end; channel += VEC_LANES) {
        int64_t left = channels.end - channel;
        vec centre = vec_load_upto((const float *)args->centre + channel, left);
        for (int64_t done = 0; done < args->batch; done += ROWS_IN_RUN) {
            pair run = {0};
            for (int64_t row = done; row < ls__min(done + ROWS_IN_RUN, args->batch); row++) {
                run = add_terms(args, run, row * args->channels + channel, left, centre);
            }
            for (int lane = 0; lane < ls__min(left, VEC_LANES); lane++) {
                args->sums[channel + lane] += run.g[lane];
                args->sums[args->channels + channel + lane] += run.gd[lane];
            }
        }
    }
}

static void channel_sums(const ls__channel_args *args) {
    memset(args->sums, 0, 2 * (size_t)args->channels * sizeof *args->sums);
    ls__parallel_for(args->channels, args->batch * args->inner,
                     args->inner == 1 ? sum_columns : sum_planes, args);
}

typedef struct affine {
    vec centre;
    vec x_factor;
    vec g_factor;
    vec offset;
} affine;

/* `count` neighbouring entries of a per-channel array, or one entry in every lane. */
static inline vec entries(const void *array, int64_t channel, int64_t count) {
    const float *first = (const float *)array + channel;
    return count == 1 ? vec_of(*first) : vec_load_upto(first, count);
}

static inline affine affine_at(const ls__channel_args *args, int64_t channel, int64_t count) {
    return (affine){entries(args->centre, channel, count), entries(args->x_factor, channel, count),
                    args->g == NULL ? vec_of(0) : entries(args->g_factor, channel, count),
                    entries(args->offset, channel, count)};
}

static inline void transform(const ls__channel_args *args, affine f, int64_t index, int64_t left) {
    vec d = vec_load_upto((const float *)args->x + index, left) - f.centre;
    vec y = vec_fma(d, f.x_factor, f.offset);
    if (args->g != NULL) {
        y = vec_fma(vec_load_upto((const float *)args->g + index, left), f.g_factor, y);
    }
    vec_store_upto((float *)args->out + index, left, y);
}

static void transform_planes(const void *context, ls__range planes) {
    const ls__channel_args args = *(const ls__channel_args *)context;
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        affine f = affine_at(&args, plane % args.channels, 1);
        for (int64_t i = 0; i < args.inner; i += VEC_LANES) {
            transform(&args, f, plane * args.inner + i, args.inner - i);
        }
    }
}

static void transform_rows(const void *context, ls__range rows) {
    const ls__channel_args args = *(const ls__channel_args *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t channel = 0; channel < args.channels; channel += VEC_LANES) {
            int64_t left = args.channels - channel;
            transform(&args, affine_at(&args, channel, left), row * args.channels + channel, left);
        }
    }
}

static void channel_affine(const ls__channel_args *args) {
    if (args->inner == 1) {
        ls__parallel_for(args->batch, args->channels, transform_rows, args);
    } else {
        ls__parallel_for(args->batch * args->channels, args->inner, transform_planes, args);
    }
}

void FOR_ISA(ls__vector_channels)(ls__kernels *table) {
    table->channel_sums = channel_sums;
    table->channel_affine = channel_affine;
}
