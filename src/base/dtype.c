#include "base/dtype.h"

#include <math.h>

#include "base/half.h"

static const struct {
    const char *name;
    size_t size;
    bool is_float;
} dtypes[] = {
    [LS_FLOAT32] = {"float32", 4, true}, [LS_FLOAT64] = {"float64", 8, true},
    [LS_FLOAT16] = {"float16", 2, true}, [LS_BFLOAT16] = {"bfloat16", 2, true},
    [LS_INT32] = {"int32", 4, false},    [LS_INT64] = {"int64", 8, false},
    [LS_UINT8] = {"uint8", 1, false},    [LS_INT8] = {"int8", 1, false},
    [LS_INT16] = {"int16", 2, false},    [LS_BOOL] = {"bool", 1, false},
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
    case LS_INT16:
        return ((const int16_t *)data)[index];
    case LS_INT8:
        return ((const int8_t *)data)[index];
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
    case LS_INT16:
        ((int16_t *)data)[index] = (int16_t)value;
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
        return ls__float16_widen(((const uint16_t *)data)[index]);
    case LS_BFLOAT16:
        return ls__bfloat16_widen(((const uint16_t *)data)[index]);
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
        ((uint16_t *)data)[index] = ls__float16_round((float)value);
        break;
    case LS_BFLOAT16:
        ((uint16_t *)data)[index] = ls__bfloat16_round((float)value);
        break;
    case LS_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        ls__store_integer(data, dtype, index, saturate(value));
    }
}
