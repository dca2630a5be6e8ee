#include "comm/reduce.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"

const char *ls__reduction_name(ls_reduction reduction) {
    static const char *const names[] = {
        [LS_SUM] = "sum", [LS_MEAN] = "mean", [LS_PRODUCT] = "product",
        [LS_MIN] = "min", [LS_MAX] = "max",
    };
    return (size_t)reduction < sizeof names / sizeof *names ? names[reduction] : NULL;
}

void ls__reducer_init(ls__reducer *reducer, const ls__call *const *calls, int size) {
    reducer->dtype = calls[0]->dtype;
    reducer->reduction = calls[0]->reduction;
    reducer->count = 0;
    double total = 0;
    for (int rank = 0; rank < size; rank++) {
        total += calls[rank]->weight;
    }
    for (int rank = 0; rank < size; rank++) {
        double share = 1;
        if (reducer->reduction == LS_MEAN) {
            share = total > 0 ? calls[rank]->weight / total : 1.0 / size;
        }
        if (share > 0) {
            reducer->ranks[reducer->count] = rank;
            reducer->shares[reducer->count] = share;
            reducer->count++;
        }
    }
}

/* Gradients take this path. The running sums of a block stay in the first-level cache. */
static void add_float32(const ls__reducer *reducer, float *out, const void *const *inputs,
                        int64_t first, int64_t count) {
    enum { BLOCK = 1024 };
    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t length = ls__min(BLOCK, count - done);
        float sums[BLOCK];
        for (int k = 0; k < reducer->count; k++) {
            const float *values = (const float *)inputs[reducer->ranks[k]] + first + done;
            float share = (float)reducer->shares[k];
            for (int64_t i = 0; i < length; i++) {
                sums[i] = k == 0 ? share * values[i] : sums[i] + share * values[i];
            }
        }
        memcpy(out + done, sums, (size_t)length * sizeof(float));
    }
}

static double combine_floats(ls_reduction reduction, double a, double b) {
    switch (reduction) {
    case LS_PRODUCT:
        return a * b;
    case LS_MIN:
        return a < b || isnan(a) ? a : b;
    case LS_MAX:
        return a > b || isnan(a) ? a : b;
    default:
        return a + b;
    }
}

static double reduce_float(const ls__reducer *reducer, const void *const *inputs, int64_t index) {
    bool single = ls__dtype_wide(reducer->dtype) == LS_FLOAT32;
    double result = 0;
    for (int k = 0; k < reducer->count; k++) {
        double value = ls__load(inputs[reducer->ranks[k]], reducer->dtype, index);
        value *= reducer->shares[k];
        result = k == 0 ? value : combine_floats(reducer->reduction, result, value);
        if (single) {
            result = (float)result;
        }
    }
    return result;
}

static int64_t combine_integers(ls_reduction reduction, int64_t a, int64_t b) {
    switch (reduction) {
    case LS_PRODUCT:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case LS_MIN:
        return ls__min(a, b);
    case LS_MAX:
        return ls__max(a, b);
    default:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    }
}

static int64_t reduce_integer(const ls__reducer *reducer, const void *const *inputs,
                              int64_t index) {
    int64_t result = 0;
    for (int k = 0; k < reducer->count; k++) {
        int64_t value = ls__load_integer(inputs[reducer->ranks[k]], reducer->dtype, index);
        result = k == 0 ? value : combine_integers(reducer->reduction, result, value);
    }
    return result;
}

void ls__reduce(const ls__reducer *reducer, void *out, const void *const *inputs, int64_t first,
                int64_t count) {
    ls_dtype dtype = reducer->dtype;
    bool adds = reducer->reduction == LS_SUM || reducer->reduction == LS_MEAN;
    if (dtype == LS_FLOAT32 && adds) {
        add_float32(reducer, out, inputs, first, count);
    } else if (ls__dtype_is_float(dtype)) {
        for (int64_t i = 0; i < count; i++) {
            ls__store(out, dtype, i, reduce_float(reducer, inputs, first + i));
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            ls__store_integer(out, dtype, i, reduce_integer(reducer, inputs, first + i));
        }
    }
}
