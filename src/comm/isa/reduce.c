/* The loops of reductions, compiled once for each instruction set. None fuses a multiplication with
 * an addition, so all give the same bits.
 *
 * Sums of float32 run in registers. Everything else goes a block at a time: each rank's values are
 * widened to float32, float64 or int64 and folded into the block, which is rounded once. */
#include "comm/reduce.h"

#include "base/dtype.h"
#include "base/half.h"
#include "base/vec.h"

enum { BLOCK = 512 };

static const void *values_of(const ls__reducer *reducer, int term) {
    return reducer->inputs[reducer->terms[term].rank];
}

static void add_two_float32(const ls__reducer *reducer, float *out, int64_t count) {
    const float *a = values_of(reducer, 0);
    const float *b = values_of(reducer, 1);
    float a_factor = (float)reducer->terms[0].factor;
    float b_factor = (float)reducer->terms[1].factor;
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + VEC_LANES <= count; i += VEC_LANES) {
        vec_store(out + i, a_factor * vec_load(a + i) + b_factor * vec_load(b + i));
    }
    for (; i < count; i++) {
        out[i] = a_factor * a[i] + b_factor * b[i];
    }
}

/* Does as many whole strides as fit, and returns the number of elements in them. */
static int64_t add_many_float32(const ls__reducer *reducer, float *out, int64_t count) {
    enum { VECTORS = 8, STRIDE = VECTORS * VEC_LANES };
    int64_t done = 0;
    for (; done + STRIDE <= count; done += STRIDE) {
        vec sums[VECTORS];
        for (int64_t v = 0; v < VECTORS; v++) {
            sums[v] = -(vec){0}; /* the one number that adding leaves every float as it is */
        }
        for (int k = 0; k < reducer->count; k++) {
            const float *values = (const float *)values_of(reducer, k) + done;
            float factor = (float)reducer->terms[k].factor;
            for (int64_t v = 0; v < VECTORS; v++) {
                sums[v] += factor * vec_load(values + v * VEC_LANES);
            }
        }
        for (int64_t v = 0; v < VECTORS; v++) {
            vec_store(out + done + v * VEC_LANES, sums[v]);
        }
    }
    return done;
}

/* ---- Float32 and the 16-bit types ---- */

static float widen_float(const void *data, ls_dtype dtype, int64_t i) {
    if (dtype == LS_FLOAT32) {
        return ((const float *)data)[i];
    }
    uint16_t half = ((const uint16_t *)data)[i];
    return dtype == LS_FLOAT16 ? ls__float16_widen(half) : ls__bfloat16_widen(half);
}

static void round_float(void *data, ls_dtype dtype, int64_t i, float value) {
    if (dtype == LS_FLOAT32) {
        ((float *)data)[i] = value;
    } else if (dtype == LS_FLOAT16) {
        ((uint16_t *)data)[i] = ls__float16_round(value);
    } else {
        ((uint16_t *)data)[i] = ls__bfloat16_round(value);
    }
}

static float combine_floats(ls_reduction reduction, float a, float b) {
    if (reduction <= LS_PRODUCT) {
        return reduction == LS_PRODUCT ? a * b : a + b;
    }
    bool wins = reduction == LS_MIN ? a < b : a > b;
    return wins || isnan(a) ? a : b;
}

/* Compilers lift the tests of type and reduction out of these loops, and then vectorise them. */
static void reduce_floats(const ls__reducer *reducer, void *out, int64_t first, int64_t count) {
    const ls_dtype dtype = reducer->dtype;
    const ls_reduction reduction = reducer->reduction;
    float results[BLOCK];
    float values[BLOCK];
    for (int k = 0; k < reducer->count; k++) {
        const void *data = values_of(reducer, k);
        float factor = (float)reducer->terms[k].factor;
        float *widened = k == 0 ? results : values;
        for (int64_t i = 0; i < count; i++) {
            widened[i] = factor * widen_float(data, dtype, first + i);
        }
        for (int64_t i = 0; k > 0 && i < count; i++) {
            results[i] = combine_floats(reduction, results[i], values[i]);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        round_float(out, dtype, first + i, results[i]);
    }
}

/* ---- Float64 ---- */

static double combine_doubles(ls_reduction reduction, double a, double b) {
    if (reduction <= LS_PRODUCT) {
        return reduction == LS_PRODUCT ? a * b : a + b;
    }
    bool wins = reduction == LS_MIN ? a < b : a > b;
    return wins || isnan(a) ? a : b;
}

static void reduce_doubles(const ls__reducer *reducer, void *out, int64_t first, int64_t count) {
    const ls_reduction reduction = reducer->reduction;
    double results[BLOCK];
    for (int k = 0; k < reducer->count; k++) {
        const double *values = (const double *)values_of(reducer, k) + first;
        double factor = reducer->terms[k].factor;
        for (int64_t i = 0; k == 0 && i < count; i++) {
            results[i] = factor * values[i];
        }
        for (int64_t i = 0; k > 0 && i < count; i++) {
            results[i] = combine_doubles(reduction, results[i], factor * values[i]);
        }
    }
    memcpy((double *)out + first, results, (size_t)count * sizeof *results);
}

/* ---- Integers and bool ---- */

static int64_t combine_integers(ls_reduction reduction, int64_t a, int64_t b) {
    switch (reduction) {
    case LS_PRODUCT:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case LS_MIN:
        return ls__min(a, b);
    case LS_MAX:
        return ls__max(a, b);
    case LS_BIT_AND:
        return a & b;
    case LS_BIT_OR:
        return a | b;
    case LS_BIT_XOR:
        return a ^ b;
    default:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    }
}

/* Each case is a loop of its own, which vectorises. */
static void widen_integers(int64_t *restrict to, const void *data, ls_dtype dtype, int64_t count) {
    for (int64_t i = 0; dtype == LS_INT64 && i < count; i++) {
        to[i] = ((const int64_t *)data)[i];
    }
    for (int64_t i = 0; dtype == LS_INT32 && i < count; i++) {
        to[i] = ((const int32_t *)data)[i];
    }
    for (int64_t i = 0; dtype == LS_INT16 && i < count; i++) {
        to[i] = ((const int16_t *)data)[i];
    }
    for (int64_t i = 0; dtype == LS_INT8 && i < count; i++) {
        to[i] = (int64_t)((const int8_t *)data)[i];
    }
    for (int64_t i = 0; (dtype == LS_UINT8 || dtype == LS_BOOL) && i < count; i++) {
        uint8_t byte = ((const uint8_t *)data)[i];
        to[i] = dtype == LS_BOOL ? byte != 0 : byte;
    }
}

static void wrap_integers(void *data, ls_dtype dtype, const int64_t *restrict from, int64_t count) {
    size_t size = ls_dtype_size(dtype);
    for (int64_t i = 0; size == 8 && i < count; i++) {
        ((int64_t *)data)[i] = from[i];
    }
    for (int64_t i = 0; size == 4 && i < count; i++) {
        ((uint32_t *)data)[i] = (uint32_t)from[i];
    }
    for (int64_t i = 0; size == 2 && i < count; i++) {
        ((uint16_t *)data)[i] = (uint16_t)from[i];
    }
    for (int64_t i = 0; size == 1 && i < count; i++) {
        ((uint8_t *)data)[i] = dtype == LS_BOOL ? from[i] != 0 : (uint8_t)from[i];
    }
}

static void reduce_integers(const ls__reducer *reducer, void *out, int64_t first, int64_t count) {
    const ls_reduction reduction = reducer->reduction;
    const int64_t offset = first * (int64_t)ls_dtype_size(reducer->dtype);
    int64_t results[BLOCK];
    int64_t values[BLOCK];
    for (int k = 0; k < reducer->count; k++) {
        const char *data = (const char *)values_of(reducer, k) + offset;
        widen_integers(k == 0 ? results : values, data, reducer->dtype, count);
        for (int64_t i = 0; k > 0 && i < count; i++) {
            results[i] = combine_integers(reduction, results[i], values[i]);
        }
    }
    wrap_integers((char *)out + offset, reducer->dtype, results, count);
}

#if defined(LS_ISA_AVX2)
void ls__reduce_avx2(const ls__reducer *reducer, void *out, int64_t count) {
#else
void ls__reduce_plain(const ls__reducer *reducer, void *out, int64_t count) {
#endif
    bool adds_float32 = reducer->dtype == LS_FLOAT32 && reducer->reduction <= LS_MEAN;
    if (adds_float32 && reducer->count == 2) {
        add_two_float32(reducer, out, count);
        return;
    }
    int64_t first = adds_float32 ? add_many_float32(reducer, out, count) : 0;
    for (; first < count; first += BLOCK) {
        int64_t length = ls__min(BLOCK, count - first);
        if (reducer->dtype == LS_FLOAT64) {
            reduce_doubles(reducer, out, first, length);
        } else if (ls__dtype_is_float(reducer->dtype)) {
            reduce_floats(reducer, out, first, length);
        } else {
            reduce_integers(reducer, out, first, length);
        }
    }
}
