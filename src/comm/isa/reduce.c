/* The loops of reductions, compiled once for each instruction set. None fuses a multiplication with
 * an addition, so all give the same bits.
 *
 * Sums of float32 run in registers. Everything else goes a block at a time: each rank's values are
 * folded into the block, which for a 16-bit type is in float32 and is rounded once. */
#include "comm/reduce.h"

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
__attribute__((noinline)) static int64_t add_many_float32(const ls__reducer *reducer, float *out,
                                                          int64_t count) {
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

/* ---- The rest ----
 *
 * The functions that are forced inline get a constant type and reduction from a switch, so that
 * each pair becomes a loop of its own with no test inside, which the compiler vectorises. */

#define SPECIALISED static inline __attribute__((always_inline))

/* One rank's part in a block. */
typedef struct fold {
    const void *values;
    double factor;
    int64_t count;
} fold;

/* Running results, in whichever of these suits the element type. */
typedef union block {
    float floats[BLOCK];
    double doubles[BLOCK];
    int64_t int64s[BLOCK];
    int32_t int32s[BLOCK];
    int16_t int16s[BLOCK];
    int8_t int8s[BLOCK];
    uint8_t uint8s[BLOCK];
} block;

SPECIALISED float widen_float(const void *data, ls_dtype dtype, int64_t i) {
    if (dtype == LS_FLOAT32) {
        return ((const float *)data)[i];
    }
    uint16_t half = ((const uint16_t *)data)[i];
    return dtype == LS_FLOAT16 ? ls__float16_widen(half) : ls__bfloat16_widen(half);
}

SPECIALISED void fold_floats(block *restrict b, fold f, ls_dtype dtype, ls_reduction reduction) {
    for (int64_t i = 0; i < f.count; i++) {
        float held = b->floats[i];
        float value = (float)f.factor * widen_float(f.values, dtype, i);
        bool stays = (reduction == LS_MIN ? held < value : held > value) | (isnan(held) != 0);
        float arithmetic = reduction == LS_PRODUCT ? held * value : held + value;
        float extreme = stays ? held : value;
        b->floats[i] = reduction <= LS_PRODUCT ? arithmetic : extreme;
    }
}

SPECIALISED void fold_doubles(block *restrict b, fold f, ls_reduction reduction) {
    for (int64_t i = 0; i < f.count; i++) {
        double held = b->doubles[i];
        double value = f.factor * ((const double *)f.values)[i];
        bool stays = (reduction == LS_MIN ? held < value : held > value) | (isnan(held) != 0);
        double arithmetic = reduction == LS_PRODUCT ? held * value : held + value;
        double extreme = stays ? held : value;
        b->doubles[i] = reduction <= LS_PRODUCT ? arithmetic : extreme;
    }
}

SPECIALISED int64_t combine(ls_reduction reduction, int64_t a, int64_t b) {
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

SPECIALISED void fold_integers(block *restrict b, fold f, ls_dtype dtype, ls_reduction reduction) {
    for (int64_t i = 0; i < f.count; i++) {
        if (dtype == LS_INT64) {
            b->int64s[i] = combine(reduction, b->int64s[i], ((const int64_t *)f.values)[i]);
        } else if (dtype == LS_INT32) {
            b->int32s[i] =
                (int32_t)combine(reduction, b->int32s[i], ((const int32_t *)f.values)[i]);
        } else if (dtype == LS_INT16) {
            b->int16s[i] =
                (int16_t)combine(reduction, b->int16s[i], ((const int16_t *)f.values)[i]);
        } else if (dtype == LS_INT8) {
            b->int8s[i] = (int8_t)combine(reduction, b->int8s[i], ((const int8_t *)f.values)[i]);
        } else if (dtype == LS_UINT8) {
            b->uint8s[i] =
                (uint8_t)combine(reduction, b->uint8s[i], ((const uint8_t *)f.values)[i]);
        } else {
            b->uint8s[i] = (uint8_t)combine(reduction, b->uint8s[i] != 0,
                                            ((const uint8_t *)f.values)[i] != 0) != 0;
        }
    }
}

SPECIALISED void fold_values(block *b, fold f, ls_dtype dtype, ls_reduction reduction) {
    if (dtype > LS_BFLOAT16) {
        fold_integers(b, f, dtype, reduction);
    } else if (dtype == LS_FLOAT64 && reduction <= LS_MAX) {
        fold_doubles(b, f, reduction);
    } else if (reduction <= LS_MAX) {
        fold_floats(b, f, dtype, reduction);
    }
}

SPECIALISED void fold_by_reduction(block *b, fold f, ls_dtype dtype, ls_reduction reduction) {
    switch (reduction) {
    case LS_PRODUCT:
        fold_values(b, f, dtype, LS_PRODUCT);
        break;
    case LS_MIN:
        fold_values(b, f, dtype, LS_MIN);
        break;
    case LS_MAX:
        fold_values(b, f, dtype, LS_MAX);
        break;
    case LS_BIT_AND:
        fold_values(b, f, dtype, LS_BIT_AND);
        break;
    case LS_BIT_OR:
        fold_values(b, f, dtype, LS_BIT_OR);
        break;
    case LS_BIT_XOR:
        fold_values(b, f, dtype, LS_BIT_XOR);
        break;
    default:
        fold_values(b, f, dtype, LS_SUM);
    }
}

SPECIALISED void start_block(block *restrict b, fold f, ls_dtype dtype) {
    for (int64_t i = 0; dtype <= LS_BFLOAT16 && i < f.count; i++) {
        if (dtype == LS_FLOAT64) {
            b->doubles[i] = f.factor * ((const double *)f.values)[i];
        } else {
            b->floats[i] = (float)f.factor * widen_float(f.values, dtype, i);
        }
    }
    if (dtype > LS_BFLOAT16) {
        memcpy(b, f.values, (size_t)f.count * ls_dtype_size(dtype));
    }
}

SPECIALISED void finish_block(const block *restrict b, void *out, ls_dtype dtype, int64_t count) {
    bool is_half = dtype == LS_FLOAT16 || dtype == LS_BFLOAT16;
    for (int64_t i = 0; is_half && i < count; i++) {
        ((uint16_t *)out)[i] = dtype == LS_FLOAT16 ? ls__float16_round(b->floats[i])
                                                   : ls__bfloat16_round(b->floats[i]);
    }
    if (!is_half) {
        memcpy(out, b, (size_t)count * ls_dtype_size(dtype));
    }
}

SPECIALISED void reduce_blocks(const ls__reducer *reducer, char *out, int64_t first, int64_t end,
                               ls_dtype dtype) {
    const int64_t size = (int64_t)ls_dtype_size(dtype);
    for (; first < end; first += BLOCK) {
        block b;
        fold f = {(const char *)values_of(reducer, 0) + first * size, reducer->terms[0].factor,
                  ls__min(BLOCK, end - first)};
        start_block(&b, f, dtype);
        for (int k = 1; k < reducer->count; k++) {
            f.values = (const char *)values_of(reducer, k) + first * size;
            f.factor = reducer->terms[k].factor;
            fold_by_reduction(&b, f, dtype, reducer->reduction);
        }
        finish_block(&b, out + first * size, dtype, f.count);
    }
}

__attribute__((noinline)) static void reduce_by_type(const ls__reducer *reducer, void *out,
                                                     int64_t first, int64_t end) {
    switch (reducer->dtype) {
    case LS_FLOAT32:
        reduce_blocks(reducer, out, first, end, LS_FLOAT32);
        break;
    case LS_FLOAT64:
        reduce_blocks(reducer, out, first, end, LS_FLOAT64);
        break;
    case LS_FLOAT16:
        reduce_blocks(reducer, out, first, end, LS_FLOAT16);
        break;
    case LS_BFLOAT16:
        reduce_blocks(reducer, out, first, end, LS_BFLOAT16);
        break;
    case LS_INT32:
        reduce_blocks(reducer, out, first, end, LS_INT32);
        break;
    case LS_INT64:
        reduce_blocks(reducer, out, first, end, LS_INT64);
        break;
    case LS_UINT8:
        reduce_blocks(reducer, out, first, end, LS_UINT8);
        break;
    case LS_INT8:
        reduce_blocks(reducer, out, first, end, LS_INT8);
        break;
    case LS_INT16:
        reduce_blocks(reducer, out, first, end, LS_INT16);
        break;
    case LS_BOOL:
        reduce_blocks(reducer, out, first, end, LS_BOOL);
        break;
    }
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
    reduce_by_type(reducer, out, adds_float32 ? add_many_float32(reducer, out, count) : 0, count);
}
