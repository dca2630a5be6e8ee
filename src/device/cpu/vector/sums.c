#include "device/cpu/memory.h"
#include "device/cpu/vector/rows.h"

/* Long sums add this many terms in float32 at a time, which keeps their error small. */
enum { RUN = 1024 };

static void sum_rows(const void *context, ls__range rows) {
    const ls__sum_args *args = context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = (const float *)args->x + row * args->count;
        double total = 0;
        for (int64_t done = 0; done < args->count; done += RUN) {
            total += row_sum(x + done, ls__min(RUN, args->count - done));
        }
        ((float *)args->out)[row] = (float)total;
    }
}

enum { STRIP = 256 };

/* Each item is one strip of columns of one outer index. */
static void sum_strips(const void *context, ls__range items) {
    const ls__sum_args *args = context;
    int64_t strips = ls__divide_up(args->inner, STRIP);
    for (int64_t item = items.begin; item < items.end; item++) {
        int64_t outer = item / strips;
        int64_t column = item % strips * STRIP;
        int64_t width = ls__min(STRIP, args->inner - column);
        const float *x = (const float *)args->x + outer * args->count * args->inner + column;
        float *out = (float *)args->out + outer * args->inner + column;
        row_zero(out, width);
        for (int64_t done = 0; done < args->count; done += RUN) {
            float run[STRIP] = {0};
            for (int64_t row = done; row < ls__min(done + RUN, args->count); row++) {
                row_add(run, x + row * args->inner, width);
            }
            row_add(out, run, width);
        }
    }
}

static void sum(const ls__sum_args *args) {
    if (args->inner == 1) {
        ls__parallel_for(args->outer, args->count, sum_rows, args);
    } else {
        int64_t items = args->outer * ls__divide_up(args->inner, STRIP);
        ls__parallel_for(items, args->count * STRIP, sum_strips, args);
    }
}

typedef struct squares_job {
    const float *x;
    double *totals; /* one for each part */
} squares_job;

/* For values whose squares overflow float32. */
static double sum_large_squares(const float *x, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        total += (double)x[i] * x[i];
    }
    return total;
}

static void sum_squares_part(const void *context, ls__range range) {
    const squares_job *job = context;
    double total = 0;
    for (int64_t done = range.begin; done < range.end; done += RUN) {
        int64_t count = ls__min(RUN, range.end - done);
        float run = row_dot(job->x + done, job->x + done, count);
        total += isinf(run) ? sum_large_squares(job->x + done, count) : run;
    }
    job->totals[range.part] = total;
}

static void sum_squares(const ls__sum_squares_args *args) {
    int parts = ls__count_parts(args->count, 1);
    size_t bytes = (size_t)parts * sizeof(double);
    squares_job job = {args->x, ls__cpu_allocate(bytes)};
    if (job.totals == NULL) {
        return;
    }
    ls__run_parts(args->count, parts, sum_squares_part, &job);
    for (int part = 0; part < parts; part++) {
        *args->total += job.totals[part];
    }
    ls__cpu_deallocate(job.totals, bytes);
}

void FOR_ISA(ls__vector_sums)(ls__kernels *table) {
    table->sum = sum;
    table->sum_squares = sum_squares;
}
