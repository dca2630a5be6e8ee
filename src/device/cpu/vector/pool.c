/* The lanes of a vector take the same window of neighbouring planes. They then agree on which taps
 * are padding, and are all busy however small the planes are. */
#include "device/cpu/memory.h"
#include "device/cpu/vector/maths.h"
#include "device/cpu/vector/vector.h"

/* Up to VEC_LANES planes, interleaved so that each position is one vector. */
typedef struct bundle {
    const ls__pool_args *args;
    const ls__window *columns; /* [x.out] */
    int64_t first_plane;
    int64_t planes;
    vec *image; /* [y.in, x.in] */
} bundle;

static void interleave(const bundle *b) {
    int64_t size = b->args->y.in * b->args->x.in;
    const float *from = (const float *)b->args->image + b->first_plane * size;
    int64_t starts[VEC_LANES];
    for (int lane = 0; lane < VEC_LANES; lane++) {
        starts[lane] = ls__min(lane, b->planes - 1) * size;
    }
    for (int64_t i = 0; i < size; i++) {
        vec value = {0};
        for (int lane = 0; lane < VEC_LANES; lane++) {
            value[lane] = from[starts[lane] + i];
        }
        b->image[i] = value;
    }
}

/* Where a lane's element of the result stands. */
static int64_t result_index(const bundle *b, int lane, int64_t row, int64_t column) {
    return ((b->first_plane + lane) * b->args->y.out + row) * b->args->x.out + column;
}

static void max_row(const bundle *b, int64_t row, ls__window y) {
    const ls__pool_args *args = b->args;
    for (int64_t column = 0; column < args->x.out; column++) {
        ls__window x = b->columns[column];
        int64_t corner = y.first * args->x.in + x.first;
        vec best = b->image[corner];
        vec_int where = (vec_int){0} + (int32_t)corner;
        for (int64_t i = 0; i < y.count; i++) {
            for (int64_t j = 0; j < x.count; j++) {
                int64_t position =
                    corner + i * args->y.dilation * args->x.in + j * args->x.dilation;
                vec value = b->image[position];
                vec_int wins = (value > best) | vec_isnan(value);
                best = vec_select(wins, value, best);
                where = (wins & (int32_t)position) | (~wins & where);
            }
        }
        for (int lane = 0; lane < b->planes; lane++) {
            int64_t index = result_index(b, lane, row, column);
            ((float *)args->result)[index] = best[lane];
            args->positions[index] = where[lane];
        }
    }
}

static float divisor_of(const ls__pool_args *args, ls__window y, ls__window x) {
    return (float)(args->counts_padding ? y.padded_count * x.padded_count : y.count * x.count);
}

static void average_row(const bundle *b, int64_t row, ls__window y) {
    const ls__pool_args *args = b->args;
    for (int64_t column = 0; column < args->x.out; column++) {
        ls__window x = b->columns[column];
        vec sum = vec_of(0);
        for (int64_t i = y.first; i < y.first + y.count; i++) {
            vec row_sum = vec_of(0);
            for (int64_t j = x.first; j < x.first + x.count; j++) {
                row_sum += b->image[i * args->x.in + j];
            }
            sum += row_sum;
        }
        sum /= divisor_of(args, y, x);
        for (int lane = 0; lane < b->planes; lane++) {
            ((float *)args->result)[result_index(b, lane, row, column)] = sum[lane];
        }
    }
}

static void spread_row(const bundle *b, int64_t row, ls__window y) {
    const ls__pool_args *args = b->args;
    for (int64_t column = 0; column < args->x.out; column++) {
        ls__window x = b->columns[column];
        vec share = vec_of(0);
        for (int lane = 0; lane < b->planes; lane++) {
            share[lane] = ((const float *)args->result)[result_index(b, lane, row, column)];
        }
        share /= divisor_of(args, y, x);
        for (int64_t i = y.first; i < y.first + y.count; i++) {
            for (int64_t j = x.first; j < x.first + x.count; j++) {
                b->image[i * args->x.in + j] += share;
            }
        }
    }
}

static void separate(const bundle *b) {
    int64_t size = b->args->y.in * b->args->x.in;
    for (int lane = 0; lane < b->planes; lane++) {
        float *to = (float *)b->args->image + (b->first_plane + lane) * size;
        for (int64_t i = 0; i < size; i++) {
            to[i] = b->image[i][lane];
        }
    }
}

typedef struct pool_job {
    const ls__pool_args *args;
    void (*run_row)(const bundle *b, int64_t row, ls__window y);
    vec *images; /* [parts, y.in, x.in] */
    ls__window *columns;
} pool_job;

static void run_bundles(const void *context, ls__range bundles) {
    const pool_job *job = context;
    const ls__pool_args *args = job->args;
    int64_t size = args->y.in * args->x.in;
    bool is_backward = job->run_row == spread_row;
    for (int64_t index = bundles.begin; index < bundles.end; index++) {
        int64_t first = index * VEC_LANES;
        bundle b = {args, job->columns, first, ls__min(VEC_LANES, args->planes - first),
                    job->images + bundles.part * size};
        if (is_backward) {
            memset(b.image, 0, (size_t)size * sizeof(vec));
        } else {
            interleave(&b);
        }
        for (int64_t row = 0; row < args->y.out; row++) {
            job->run_row(&b, row, ls__window_at(&args->y, row));
        }
        if (is_backward) {
            separate(&b);
        }
    }
}

static void pool(pool_job job) {
    const ls__pool_args *args = job.args;
    int64_t size = args->y.in * args->x.in;
    int64_t bundles = ls__divide_up(args->planes, VEC_LANES);
    int parts = ls__count_parts(bundles, size * VEC_LANES);
    size_t bytes = (size_t)(parts * size) * sizeof(vec) + (size_t)args->x.out * sizeof(ls__window);
    job.images = ls__cpu_allocate(bytes);
    if (job.images == NULL) {
        return;
    }
    job.columns = (ls__window *)(job.images + parts * size);
    for (int64_t column = 0; column < args->x.out; column++) {
        job.columns[column] = ls__window_at(&args->x, column);
    }
    ls__run_parts(bundles, parts, run_bundles, &job);
    ls__cpu_deallocate(job.images, bytes);
}

static void max_pool(const ls__pool_args *args) {
    pool((pool_job){args, max_row});
}

static void average_pool(const ls__pool_args *args) {
    pool((pool_job){args, average_row});
}

static void average_pool_backward(const ls__pool_args *args) {
    pool((pool_job){args, spread_row});
}

void FOR_ISA(ls__vector_pool)(ls__kernels *table) {
    table->max_pool = max_pool;
    table->average_pool = average_pool;
    table->average_pool_backward = average_pool_backward;
}
