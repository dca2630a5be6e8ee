#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
    bool is_float;
} dtypes[] = {
    [LS_FLOAT32] = {"float32", 4, true}, [LS_FLOAT64] = {"float64", 8, true},
    [LS_FLOAT16] = {"float16", 2, true}, [LS_BFLOAT16] = {"bfloat16", 2, true},
    [LS_INT32] = {"int32", 4, false},    [LS_INT64] = {"int64", 8, false},
    [LS_UINT8] = {"uint8", 1, false},    [LS_BOOL] = {"bool", 1, false},
};

static bool is_dtype(ls_dtype dtype) {
    return (size_t)dtype < sizeof dtypes / sizeof *dtypes;
}

size_t ls_dtype_size(ls_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].size : 0;
}

const char *ls_dtype_name(ls_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].name : "unknown";
}

bool ls__dtype_check(const char *op, ls_dtype dtype) {
    if (!is_dtype(dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %d is not an element type", op, (int)dtype);
    }
    return is_dtype(dtype);
}

bool ls__dtype_is_float(ls_dtype dtype) {
    return is_dtype(dtype) && dtypes[dtype].is_float;
}

ls_dtype ls__dtype_wide(ls_dtype dtype) {
    return dtype == LS_FLOAT64 ? LS_FLOAT64 : LS_FLOAT32;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `shift` bits, rounding to nearest and ties to even. */
static uint32_t shift_rounding(uint32_t bits, unsigned shift) {
    uint32_t kept_is_odd = (bits >> shift) & 1;
    return (bits + (1U << (shift - 1)) - 1 + kept_is_odd) >> shift;
}

static uint16_t bfloat16_from(float value) {
    return isnan(value) ? 0x7fc0 : (uint16_t)shift_rounding(bits_of(value), 16);
}

/* float16 has 1 sign, 5 exponent and 10 fraction bits, and its exponent's bias is 15, not 127. */
enum { FLOAT16_REBIAS = (127 - 15) << 23, FLOAT16_INFINITY = 0x7c00, FLOAT16_NAN = 0x7e00 };

static float float16_to(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU;
    float value;
    if (magnitude >= FLOAT16_INFINITY) {
        value = magnitude == FLOAT16_INFINITY ? INFINITY : NAN;
    } else if (magnitude < 0x400) {
        value = (float)magnitude * 0x1p-24F;
    } else {
        value = float_of((magnitude << 13) + FLOAT16_REBIAS);
    }
    return half & 0x8000U ? -value : value;
}

static uint16_t float16_from(float value) {
    uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
    float size = float_of(bits_of(value) & 0x7fffffffU);
    uint32_t magnitude;
    if (isnan(value)) {
        magnitude = FLOAT16_NAN;
    } else if (size >= 65520.0F) {
        magnitude = FLOAT16_INFINITY;
    } else if (size < 0x1p-14F) {
        /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the sum rounds for us. */
        magnitude = bits_of(size + 0.5F) - bits_of(0.5F);
    } else {
        magnitude = shift_rounding(bits_of(size) - FLOAT16_REBIAS, 13);
    }
    return (uint16_t)(sign | magnitude);
}

static int64_t saturate(double value) {
    if (isnan(value)) {
        return 0;
    }
    if (value >= 0x1p63) {
        return INT64_MAX;
    }
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

int64_t ls__load_integer(const void *data, ls_dtype dtype, int64_t index) {
    switch (dtype) {
    case LS_INT64:
        return ((const int64_t *)data)[index];
    case LS_INT32:
        return ((const int32_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

void ls__store_integer(void *data, ls_dtype dtype, int64_t index, int64_t value) {
    switch (dtype) {
    case LS_INT64:
        ((int64_t *)data)[index] = value;
        break;
    case LS_INT32:
        ((int32_t *)data)[index] = (int32_t)value;
        break;
    case LS_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        ((uint8_t *)data)[index] = (uint8_t)value;
    }
}

double ls__load(const void *data, ls_dtype dtype, int64_t index) {
    switch (dtype) {
    case LS_FLOAT32:
        return ((const float *)data)[index];
    case LS_FLOAT64:
        return ((const double *)data)[index];
    case LS_FLOAT16:
        return float16_to(((const uint16_t *)data)[index]);
    case LS_BFLOAT16:
        return float_of((uint32_t)((const uint16_t *)data)[index] << 16);
    default:
        return (double)ls__load_integer(data, dtype, index);
    }
}

void ls__store(void *data, ls_dtype dtype, int64_t index, double value) {
    switch (dtype) {
    case LS_FLOAT32:
        ((float *)data)[index] = (float)value;
        break;
    case LS_FLOAT64:
        ((double *)data)[index] = value;
        break;
    case LS_FLOAT16:
        ((uint16_t *)data)[index] = float16_from((float)value);
        break;
    case LS_BFLOAT16:
        ((uint16_t *)data)[index] = bfloat16_from((float)value);
        break;
    case LS_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        ls__store_integer(data, dtype, index, saturate(value));
    }
}
