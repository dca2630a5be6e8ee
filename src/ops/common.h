/* Checks and small tensors that several families of ops share. Like ops, these do nothing while an
 * error is pending, so their tensors may then be NULL. */
#ifndef LS_OPS_COMMON_H
#define LS_OPS_COMMON_H

#include "ops/op.h"

/* The most tensors that one op joins or splits into. */
enum { LS__MOST_PARTS = 65536 };

/* Each is false, with an error that names `op`, unless what its name says holds. */
bool ls__check_one(const char *op, ls_tensor *x);
bool ls__check_dim(const char *op, ls_tensor *x, int *dim); /* which it makes positive */
bool ls__check_not_bool(const char *op, const ls_tensor *x);
bool ls__check_bool(const char *op, const char *name, ls_tensor *x);
bool ls__check_broadcast(const char *op, const ls_shape *a, const ls_shape *b, ls_shape *both);

/* That the type of `x` is a floating one, or else holds `value` exactly. */
bool ls__check_holds(const char *op, const ls_tensor *x, double value);

/* That `x` is NULL or a vector of `size`. */
bool ls__check_vector(const char *op, const char *name, const ls_tensor *x, int64_t size);

/* A constant on the device of `like`. */
ls_tensor *ls__full_beside(const ls_tensor *like, ls_dtype dtype, ls_shape shape, double value);

/* 0 to count - 1 as int64, on the device of `like`. */
ls_tensor *ls__positions(const ls_tensor *like, int64_t count);

/* `x` in the type that its sums are kept in, so that a composite of 16-bit values rounds once. */
ls_tensor *ls__widened(ls_tensor *x);

/* x == value, 1 - x, and 0 where `condition` fails. */
ls_tensor *ls__equals(ls_tensor *x, double value);
ls_tensor *ls__one_minus(ls_tensor *x);
ls_tensor *ls__only_where(ls_tensor *condition, ls_tensor *x);

/* Options that reduce the last dimension and keep it. */
const ls_dims_opts *ls__along_rows(void);

/* A vector [C] as [C, 1, ...], to broadcast over a tensor [N, C, ...] of `ndim` dimensions. */
ls_tensor *ls__by_channel(ls_tensor *vector, int ndim);

/* The product of dimensions [first, end). */
int64_t ls__size_between(const ls_shape *shape, int first, int end);

#endif
