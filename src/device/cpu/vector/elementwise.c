#include "device/cpu/vector/lanes.h"
#include "device/cpu/vector/maths.h"

static inline vec sign_of(vec x) {
    return vec_select(x > 0, vec_of(1), vec_select(x < 0, vec_of(-1), vec_of(0)));
}

LANES_KERNEL(fill, x.scalar)
LANES_KERNEL(add, x.a + x.b)
LANES_KERNEL(sub, x.a - x.b)
LANES_KERNEL(mul, (x.a * x.b))
LANES_KERNEL(div, x.a / x.b)
LANES_KERNEL(scale, (x.a * x.scalar))
LANES_KERNEL(add_scalar, x.a + x.scalar)
LANES_KERNEL(maximum, vec_max_or_nan(x.a, x.b))
LANES_KERNEL(minimum, -vec_max_or_nan(-x.a, -x.b))
LANES_KERNEL(neg, -x.a)
LANES_KERNEL(abs, vec_abs(x.a))
LANES_KERNEL(sign, sign_of(x.a))

/* The outcomes of comparing two floats. A comparison is the set of those for which it holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

/* A plain loop, which the compiler vectorises with the narrowing to bytes. */
static void compare_stretch(const ls__stretch *stretch) {
    const int holds_for = *(const int *)stretch->context;
    for (int64_t done = 0; done < stretch->count; done += PIECE) {
        int64_t count = ls__min(PIECE, stretch->count - done);
        float copies[2][PIECE];
        const float *a = piece_of(stretch->a, stretch->a_step, done, count, copies[0]);
        const float *b = piece_of(stretch->b, stretch->b_step, done, count, copies[1]);
        const int64_t step = stretch->out_step;
        uint8_t *out = (uint8_t *)stretch->out + done * step;
        for (int64_t i = 0; i < count; i++) {
            int outcome = (a[i] < b[i]) * LESS | (a[i] == b[i]) * EQUAL | (a[i] > b[i]) * GREATER;
            out[i * step] = ((outcome == 0 ? UNORDERED : outcome) & holds_for) != 0;
        }
    }
}

static void eq_kernel(const ls__map_args *args) {
    ls__for_stretches(args, compare_stretch, &(int){EQUAL});
}

static void ne_kernel(const ls__map_args *args) {
    ls__for_stretches(args, compare_stretch, &(int){LESS | GREATER | UNORDERED});
}

static void lt_kernel(const ls__map_args *args) {
    ls__for_stretches(args, compare_stretch, &(int){LESS});
}

static void le_kernel(const ls__map_args *args) {
    ls__for_stretches(args, compare_stretch, &(int){LESS | EQUAL});
}

/* Both values are loaded whatever the flag says, so that the loop has no branch and vectorises. */
static void copy_where_stretch(const ls__stretch *stretch) {
    const ls__stretch s = *stretch;
    for (int64_t done = 0; done < s.count; done += PIECE) {
        int64_t count = ls__min(PIECE, s.count - done);
        float copy[PIECE];
        const float *a = piece_of(s.a, s.a_step, done, count, copy);
        const uint8_t *flags = (const uint8_t *)s.b + done * s.b_step;
        float *out = (float *)s.out + done * s.out_step;
        for (int64_t i = 0; i < count; i++) {
            float offered = a[i];
            float present = out[i * s.out_step];
            out[i * s.out_step] = flags[i * s.b_step] ? offered : present;
        }
    }
}

static void copy_where_kernel(const ls__map_args *args) {
    ls__for_stretches(args, copy_where_stretch, NULL);
}

void FOR_ISA(ls__vector_elementwise)(ls__kernels *table) {
    table->fill = fill_kernel;
    table->add = add_kernel;
    table->sub = sub_kernel;
    table->mul = mul_kernel;
    table->div = div_kernel;
    table->scale = scale_kernel;
    table->add_scalar = add_scalar_kernel;
    table->maximum = maximum_kernel;
    table->minimum = minimum_kernel;
    table->neg = neg_kernel;
    table->abs = abs_kernel;
    table->sign = sign_kernel;
    table->eq = eq_kernel;
    table->ne = ne_kernel;
    table->lt = lt_kernel;
    table->le = le_kernel;
    table->copy_where = copy_where_kernel;
}
