#include "device/cpu/reference/reference.h"
#include "device/cpu/threads.h"

static void sum(const ls__sum_args *args) {
    for (int64_t o = 0; o < args->outer; o++) {
        for (int64_t i = 0; i < args->inner; i++) {
            double total = 0;
            for (int64_t c = 0; c < args->count; c++) {
                total += ls__load(args->x, args->dtype, (o * args->count + c) * args->inner + i);
            }
            ls__store(args->out, args->dtype, o * args->inner + i, total);
        }
    }
}

static void sum_squares(const ls__sum_squares_args *args) {
    for (int64_t i = 0; i < args->count; i++) {
        double x = ls__load(args->x, args->dtype, i);
        *args->total += x * x;
    }
}

static double entry(const ls__matrix *matrix, ls_dtype dtype, int64_t row, int64_t column) {
    int64_t pitch = matrix->pitch;
    return ls__load(matrix->data, dtype,
                    matrix->transposed ? column * pitch + row : row * pitch + column);
}

static void multiply_rows(const void *context, ls__range rows) {
    const ls__matmul_args *args = context;
    for (int64_t i = rows.begin; i < rows.end; i++) {
        for (int64_t j = 0; j < args->n; j++) {
            double total = args->bias == NULL ? 0 : ls__load(args->bias, args->dtype, j);
            for (int64_t p = 0; p < args->k; p++) {
                total += entry(&args->a, args->dtype, i, p) * entry(&args->b, args->dtype, p, j);
            }
            ls__store(args->out, args->dtype, i * args->n + j, total);
        }
    }
}

static void matmul(const ls__matmul_args *args) {
    ls__parallel_for(args->m, args->n * args->k, multiply_rows, args);
}

void ls__reference_sums(ls__kernels *table) {
    table->sum = sum;
    table->sum_squares = sum_squares;
    table->matmul = matmul;
}
