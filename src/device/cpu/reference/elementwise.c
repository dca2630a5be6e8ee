#include <math.h>
#include <string.h>

#include "device/cpu/reference/reference.h"
#include "device/cpu/spans.h"

typedef struct inputs {
    double a;
    double b;
    double scalar;
} inputs;

typedef struct formula {
    double (*of_reals)(inputs x);
    /* For integer types, which a double cannot hold. Unsigned, so that overflow wraps. */
    uint64_t (*of_integers)(uint64_t a, uint64_t b);
} formula;

static void apply_to_span(const ls__span *span) {
    const formula *f = span->context;
    ls_dtype dtype = span->args->out.dtype;
    bool exact = f->of_integers != NULL && !ls__dtype_is_float(dtype);
    for (int64_t i = 0; i < span->count; i++) {
        if (exact) {
            uint64_t a = (uint64_t)ls__load_integer(span->a, dtype, i * span->a_step);
            uint64_t b = (uint64_t)ls__load_integer(span->b, dtype, i * span->b_step);
            ls__store_integer(span->out, dtype, i * span->out_step, (int64_t)f->of_integers(a, b));
        } else {
            inputs x = {ls__load(span->a, dtype, i * span->a_step),
                        ls__load(span->b, dtype, i * span->b_step), span->args->scalar};
            ls__store(span->out, dtype, i * span->out_step, f->of_reals(x));
        }
    }
}

static void apply(const ls__map_args *args, formula f) {
    ls__for_spans(args, apply_to_span, &f);
}

static void copy_span(const ls__span *span) {
    ls_dtype from = span->args->a.dtype;
    ls_dtype to = span->args->out.dtype;
    if (from == to && span->a_step == 1 && span->out_step == 1) {
        memmove(span->out, span->a, (size_t)span->count * ls_dtype_size(to));
        return;
    }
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
    ls__for_spans(args, copy_span, NULL);
}

static double fill_reals(inputs x) {
    return x.scalar;
}

static void fill_kernel(const ls__map_args *args) {
    apply(args, (formula){fill_reals, NULL});
}

static double add_reals(inputs x) {
    return x.a + x.b;
}

static uint64_t add_integers(uint64_t a, uint64_t b) {
    return a + b;
}

static void add_kernel(const ls__map_args *args) {
    apply(args, (formula){add_reals, add_integers});
}

static double sub_reals(inputs x) {
    return x.a - x.b;
}

static uint64_t sub_integers(uint64_t a, uint64_t b) {
    return a - b;
}

static void sub_kernel(const ls__map_args *args) {
    apply(args, (formula){sub_reals, sub_integers});
}

static double mul_reals(inputs x) {
    return x.a * x.b;
}

static uint64_t mul_integers(uint64_t a, uint64_t b) {
    return a * b;
}

static void mul_kernel(const ls__map_args *args) {
    apply(args, (formula){mul_reals, mul_integers});
}

static double div_reals(inputs x) {
    return x.a / x.b;
}

static void div_kernel(const ls__map_args *args) {
    apply(args, (formula){div_reals, NULL});
}

static double scale_reals(inputs x) {
    return x.a * x.scalar;
}

static void scale_kernel(const ls__map_args *args) {
    apply(args, (formula){scale_reals, NULL});
}

static double relu_reals(inputs x) {
    return x.a < 0 ? 0 : x.a;
}

static void relu_kernel(const ls__map_args *args) {
    apply(args, (formula){relu_reals, NULL});
}

static double relu_backward_reals(inputs x) {
    return x.a <= 0 ? 0 : x.b;
}

static void relu_backward_kernel(const ls__map_args *args) {
    apply(args, (formula){relu_backward_reals, NULL});
}

static const double gelu_cubic = 0.044715;

static double gelu_tanh(double x) {
    return tanh(sqrt(2 / M_PI) * (x + gelu_cubic * x * x * x));
}

static double gelu_reals(inputs x) {
    return 0.5 * x.a * (1 + gelu_tanh(x.a));
}

static void gelu_kernel(const ls__map_args *args) {
    apply(args, (formula){gelu_reals, NULL});
}

static double gelu_backward_reals(inputs x) {
    double t = gelu_tanh(x.a);
    double inner_slope = sqrt(2 / M_PI) * (1 + 3 * gelu_cubic * x.a * x.a);
    return x.b * 0.5 * (1 + t + x.a * (1 - t * t) * inner_slope);
}

static void gelu_backward_kernel(const ls__map_args *args) {
    apply(args, (formula){gelu_backward_reals, NULL});
}

void ls__reference_elementwise(ls__kernels *table) {
    table->copy = copy_kernel;
    table->fill = fill_kernel;
    table->add = add_kernel;
    table->sub = sub_kernel;
    table->mul = mul_kernel;
    table->div = div_kernel;
    table->scale = scale_kernel;
    table->relu = relu_kernel;
    table->relu_backward = relu_backward_kernel;
    table->gelu = gelu_kernel;
    table->gelu_backward = gelu_backward_kernel;
}
