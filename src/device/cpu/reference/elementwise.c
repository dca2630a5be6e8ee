#include <string.h>

#include "device/cpu/reference/formula.h"
#include "device/cpu/spans.h"

static void apply_to_span(const ls__span *span) {
    const ls__formula *f = span->context;
    ls_dtype from = span->args->a.dtype;
    ls_dtype to = span->args->out.dtype;
    bool exact = f->of_integers != NULL && !ls__dtype_is_float(from);
    for (int64_t i = 0; i < span->count; i++) {
        if (exact) {
            ls__integers x = {ls__load_integer(span->a, from, i * span->a_step),
                              ls__load_integer(span->b, from, i * span->b_step)};
            ls__store_integer(span->out, to, i * span->out_step, f->of_integers(x));
        } else {
            ls__reals x = {ls__load(span->a, from, i * span->a_step),
                           ls__load(span->b, from, i * span->b_step), span->args->scalar};
            ls__store(span->out, to, i * span->out_step, f->of_reals(x));
        }
    }
}

void ls__apply_formula(const ls__map_args *args, ls__formula formula) {
    ls__for_spans(args, apply_to_span, &formula);
}

/* Inlined with a constant size, so that each element is one move. */
__attribute__((always_inline)) static inline void move_elements(const ls__span *span,
                                                                int64_t size) {
    const ls__span s = *span;
    for (int64_t i = 0; i < s.count; i++) {
        memmove((char *)s.out + i * s.out_step * size, (const char *)s.a + i * s.a_step * size,
                (size_t)size);
    }
}

static void move_span(const ls__span *span) {
    size_t size = ls_dtype_size(span->args->out.dtype);
    if (span->a_step == 1 && span->out_step == 1) {
        memmove(span->out, span->a, (size_t)span->count * size);
    } else if (size == 8) {
        move_elements(span, 8);
    } else if (size == 4) {
        move_elements(span, 4);
    } else if (size == 2) {
        move_elements(span, 2);
    } else {
        move_elements(span, 1);
    }
}

static void convert_span(const ls__span *span) {
    ls_dtype from = span->args->a.dtype;
    ls_dtype to = span->args->out.dtype;
    bool exact = !ls__dtype_is_float(from) && !ls__dtype_is_float(to);
    for (int64_t i = 0; i < span->count; i++) {
        if (exact) {
            int64_t value = ls__load_integer(span->a, from, i * span->a_step);
            ls__store_integer(span->out, to, i * span->out_step, value);
        } else {
            ls__store(span->out, to, i * span->out_step, ls__load(span->a, from, i * span->a_step));
        }
    }
}

static void copy_kernel(const ls__map_args *args) {
    ls__for_spans(args, args->a.dtype == args->out.dtype ? move_span : convert_span, NULL);
}

static void copy_where_span(const ls__span *span) {
    int64_t size = (int64_t)ls_dtype_size(span->args->out.dtype);
    for (int64_t i = 0; i < span->count; i++) {
        if (((const uint8_t *)span->b)[i * span->b_step]) {
            memmove((char *)span->out + i * span->out_step * size,
                    (const char *)span->a + i * span->a_step * size, (size_t)size);
        }
    }
}

static void copy_where_kernel(const ls__map_args *args) {
    ls__for_spans(args, copy_where_span, NULL);
}

/* Unsigned, so that overflow wraps. */
static int64_t wrapping_add(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static int64_t wrapping_mul(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

REAL_KERNEL(fill, x.scalar)
REAL_KERNEL(div, x.a / x.b)
REAL_KERNEL(scale, (x.a * x.scalar))
REAL_KERNEL(shift, x.a + x.scalar)

EXACT_KERNEL(add, x.a + x.b, wrapping_add(x.a, x.b))
EXACT_KERNEL(sub, x.a - x.b, wrapping_add(x.a, wrapping_mul(x.b, -1)))
EXACT_KERNEL(mul, (x.a * x.b), wrapping_mul(x.a, x.b))
EXACT_KERNEL(maximum, x.a > x.b || isnan(x.a) ? x.a : x.b, x.a > x.b ? x.a : x.b)
EXACT_KERNEL(minimum, x.a < x.b || isnan(x.a) ? x.a : x.b, x.a < x.b ? x.a : x.b)
EXACT_KERNEL(neg, -x.a, wrapping_mul(x.a, -1))
EXACT_KERNEL(abs, fabs(x.a), wrapping_mul(x.a, x.a < 0 ? -1 : 1))
EXACT_KERNEL(sign, (x.a > 0) - (x.a < 0), (x.a > 0) - (x.a < 0))
EXACT_KERNEL(eq, x.a == x.b, x.a == x.b)
EXACT_KERNEL(ne, x.a != x.b, x.a != x.b)
EXACT_KERNEL(lt, x.a < x.b, x.a < x.b)
EXACT_KERNEL(le, x.a <= x.b, x.a <= x.b)

void ls__reference_elementwise(ls__kernels *table) {
    table->copy = copy_kernel;
    table->copy_where = copy_where_kernel;
    table->fill = fill_kernel;
    table->div = div_kernel;
    table->scale = scale_kernel;
    table->shift = shift_kernel;
    table->add = add_kernel;
    table->sub = sub_kernel;
    table->mul = mul_kernel;
    table->maximum = maximum_kernel;
    table->minimum = minimum_kernel;
    table->neg = neg_kernel;
    table->abs = abs_kernel;
    table->sign = sign_kernel;
    table->eq = eq_kernel;
    table->ne = ne_kernel;
    table->lt = lt_kernel;
    table->le = le_kernel;
}
