/* We cut the output into one band for each thread, and the library multiplies each band on one
 * thread. So threads mean the same with any library, and no sum is ever split between them. */
#include "device/cpu/matmul.h"

#include <stdatomic.h>
#include <string.h>

#include "base/shape.h"
#include "device/cpu/blas.h"
#include "device/cpu/threads.h"

/* Bands start at multiples of this, so that they share no cache line. */
enum { BAND_UNIT = 16 };

typedef struct band_job {
    const ls__matmul_args *args;
    bool by_rows;
    int64_t units; /* in one product */
    _Atomic ls_status *failure;
} band_job;

/* Units [begin, end) of product number `index` of the batch. */
static void multiply_band(const band_job *job, int64_t index, int64_t begin, int64_t end) {
    const ls__matmul_args *args = job->args;
    int64_t first = begin * BAND_UNIT;
    int64_t length = ls__min(end * BAND_UNIT, job->by_rows ? args->m : args->n) - first;
    int64_t row = job->by_rows ? first : 0;
    int64_t column = job->by_rows ? 0 : first;
    ls__product band = {
        .m = job->by_rows ? length : args->m,
        .n = job->by_rows ? args->n : length,
        .k = args->k,
        .a = ls__matrix_from(args->a, row, 0),
        .b = ls__matrix_from(args->b, 0, column),
        .out = (float *)args->out + (index * args->m + row) * args->n + column,
        .out_pitch = args->n,
        .accumulate = args->bias != NULL,
    };
    band.a.data = (const float *)band.a.data + index * args->a_stride;
    band.b.data = (const float *)band.b.data + index * args->b_stride;
    size_t row_bytes = (size_t)band.n * sizeof(float);
    for (int64_t i = 0; i < band.m; i++) {
        if (args->bias != NULL) {
            memcpy(band.out + i * band.out_pitch, (const float *)args->bias + column, row_bytes);
        } else if (band.k == 0) {
            memset(band.out + i * band.out_pitch, 0, row_bytes);
        }
    }
    ls_status status = band.k > 0 ? ls__blas_multiply(&band) : LS_OK;
    if (status != LS_OK) {
        atomic_store(job->failure, status);
    }
}

static void multiply_bands(const void *context, ls__range range) {
    const band_job *job = context;
    for (int64_t index = range.begin / job->units; index * job->units < range.end; index++) {
        int64_t before = index * job->units;
        multiply_band(job, index, ls__max(range.begin - before, 0),
                      ls__min(range.end - before, job->units));
    }
}

void ls__cpu_matmul(const ls__matmul_args *args) {
    if (args->m == 0 || args->n == 0) {
        return;
    }
    _Atomic ls_status failure = LS_OK;
    int64_t units = ls__divide_up(ls__max(args->m, args->n), BAND_UNIT);
    band_job job = {args, args->m >= args->n, units, &failure};
    ls__parallel_for(args->batch * units, ls__min(args->m, args->n) * args->k, multiply_bands,
                     &job);
    ls__blas_report(atomic_load(&failure));
}
