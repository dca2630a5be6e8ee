/* Element types: what they are, and reading and writing one element of any of them. */
#ifndef LS_BASE_DTYPE_H
#define LS_BASE_DTYPE_H

#include <lockstep/base.h>

/* False, with an error, for a value that is no element type. */
bool ls__dtype_check(const char *op, ls_dtype dtype);

bool ls__dtype_is_float(ls_dtype dtype);

/* The type that sums and statistics of a floating type are kept in: at least float32. */
ls_dtype ls__dtype_wide(ls_dtype dtype);

/* Element `index` of an array. Stores round to nearest even into floating types; into integer
 * types they truncate, saturate at the range of int64 and then wrap, and turn NaN into 0. */
double ls__load(const void *data, ls_dtype dtype, int64_t index);
void ls__store(void *data, ls_dtype dtype, int64_t index, double value);

/* The same for integer types and bool, exact beyond 2^53. */
int64_t ls__load_integer(const void *data, ls_dtype dtype, int64_t index);
void ls__store_integer(void *data, ls_dtype dtype, int64_t index, int64_t value);

#endif
