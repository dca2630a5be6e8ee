/* Ops that work element by element. Shapes broadcast. */
#ifndef LOCKSTEP_OPS_ELEMENTWISE_H
#define LOCKSTEP_OPS_ELEMENTWISE_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

/* ---- Constants, of the type of `like` and on its device ---- */

/* A tensor of no dimensions, for ops that take only tensors: ls_gt(x, ls_scalar_like(x, 0)). An
 * integer type or bool must hold `value` exactly. */
ls_tensor *ls_scalar_like(ls_tensor *like, double value);

/* The same with the shape of `like`. */
ls_tensor *ls_full_like(ls_tensor *like, double value);

/* ---- Arithmetic that also takes integer types, which wrap ---- */

/* a + b, a - b and a * b, for two tensors of one type. */
ls_tensor *ls_add(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_sub(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_mul(ls_tensor *a, ls_tensor *b);

/* x + term and x * factor. An integer type must hold the number exactly. */
ls_tensor *ls_add_scalar(ls_tensor *x, double term);
ls_tensor *ls_scale(ls_tensor *x, double factor);

/* -x and x * x. */
ls_tensor *ls_neg(ls_tensor *x);
ls_tensor *ls_square(ls_tensor *x);

/* Its slope at 0 is 0. */
ls_tensor *ls_abs(ls_tensor *x);

/* -1, 0 or 1, and 0 for NaN. */
ls_tensor *ls_sign(ls_tensor *x);

/* NaN if either is. Equal operands share the gradient. These two take bool as well. */
ls_tensor *ls_maximum(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_minimum(ls_tensor *a, ls_tensor *b);

/* minimum(maximum(x, low), high). -INFINITY and INFINITY leave a side open. The gradient passes
 * from `low` to `high`, both included. */
ls_tensor *ls_clamp(ls_tensor *x, double low, double high);

/* ---- Arithmetic of floating types ---- */

/* a / b */
ls_tensor *ls_div(ls_tensor *a, ls_tensor *b);

/* As pow in <math.h>. At a base of 0, an exponent of at least 0 gets a gradient of 0. */
ls_tensor *ls_pow(ls_tensor *base, ls_tensor *exponent);
ls_tensor *ls_pow_scalar(ls_tensor *base, double exponent);

/* 1 / x and 1 / sqrt(x). */
ls_tensor *ls_reciprocal(ls_tensor *x);
ls_tensor *ls_rsqrt(ls_tensor *x);

/* As in <math.h>. */
ls_tensor *ls_sqrt(ls_tensor *x);
ls_tensor *ls_exp(ls_tensor *x);
ls_tensor *ls_expm1(ls_tensor *x);
ls_tensor *ls_log(ls_tensor *x);
ls_tensor *ls_log2(ls_tensor *x);
ls_tensor *ls_log1p(ls_tensor *x);
ls_tensor *ls_sin(ls_tensor *x);
ls_tensor *ls_cos(ls_tensor *x);
ls_tensor *ls_tan(ls_tensor *x);
ls_tensor *ls_atan(ls_tensor *x);
ls_tensor *ls_erf(ls_tensor *x);

/* To whole numbers, with a gradient of 0. ls_round takes halves to the even neighbour. */
ls_tensor *ls_floor(ls_tensor *x);
ls_tensor *ls_ceil(ls_tensor *x);
ls_tensor *ls_trunc(ls_tensor *x);
ls_tensor *ls_round(ls_tensor *x);

/* ---- Tests of any type, which give bool ---- */

/* ==, !=, <, <=, > and >=. Only != holds for NaN. */
ls_tensor *ls_eq(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_ne(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_lt(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_le(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_gt(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_ge(ls_tensor *a, ls_tensor *b);

/* As in <math.h>. */
ls_tensor *ls_isnan(ls_tensor *x);
ls_tensor *ls_isinf(ls_tensor *x);
ls_tensor *ls_isfinite(ls_tensor *x);

/* Whatever is not 0 counts as true. The two types may differ. */
ls_tensor *ls_logical_not(ls_tensor *x);
ls_tensor *ls_logical_and(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_logical_or(ls_tensor *a, ls_tensor *b);
ls_tensor *ls_logical_xor(ls_tensor *a, ls_tensor *b);

/* ---- Choices, of any type ---- */

/* `a` where the bool `condition` holds, and `b` elsewhere. */
ls_tensor *ls_where(ls_tensor *condition, ls_tensor *a, ls_tensor *b);

/* `value` where the bool `mask` holds, and `x` elsewhere. */
ls_tensor *ls_masked_fill(ls_tensor *x, ls_tensor *mask, double value);

LS_END_DECLS

#endif
