#include "device/cpu/spans.h"
#include "device/cpu/vector/vector.h"

typedef struct inputs {
    vec a;
    vec b;
    vec scalar;
} inputs;

/* Strided operands pass through contiguous copies of this many elements. */
enum { PIECE = 256 };

static const float *gather(const float *from, int64_t step, int64_t count, float *copy) {
    if (step == 1) {
        return from;
    }
    for (int64_t i = 0; i < count; i++) {
        copy[i] = from[i * step];
    }
    return copy;
}

/* Inlined into each kernel, so that the formula is in turn inlined into the loop. */
__attribute__((always_inline)) static inline void apply(const ls__span *span,
                                                        vec (*formula)(inputs x)) {
    const vec scalar = vec_of((float)span->args->scalar);
    for (int64_t done = 0; done < span->count; done += PIECE) {
        int64_t count = ls__min(PIECE, span->count - done);
        float copies[3][PIECE];
        const float *a = (const float *)span->a + done * span->a_step;
        const float *b = (const float *)span->b + done * span->b_step;
        float *out = (float *)span->out + done * span->out_step;
        a = gather(a, span->a_step, count, copies[0]);
        b = gather(b, span->b_step, count, copies[1]);
        float *results = span->out_step == 1 ? out : copies[2];
        for (int64_t i = 0; i < count; i += VEC_LANES) {
            inputs x = {vec_load_upto(a + i, count - i), vec_load_upto(b + i, count - i), scalar};
            vec_store_upto(results + i, count - i, formula(x));
        }
        for (int64_t i = 0; results != out && i < count; i++) {
            out[i * span->out_step] = results[i];
        }
    }
}

static inline vec fill_lanes(inputs x) {
    return x.scalar;
}

static void fill_span(const ls__span *span) {
    apply(span, fill_lanes);
}

static void fill_kernel(const ls__map_args *args) {
    ls__for_spans(args, fill_span, NULL);
}

static inline vec add_lanes(inputs x) {
    return x.a + x.b;
}

static void add_span(const ls__span *span) {
    apply(span, add_lanes);
}

static void add_kernel(const ls__map_args *args) {
    ls__for_spans(args, add_span, NULL);
}

static inline vec sub_lanes(inputs x) {
    return x.a - x.b;
}

static void sub_span(const ls__span *span) {
    apply(span, sub_lanes);
}

static void sub_kernel(const ls__map_args *args) {
    ls__for_spans(args, sub_span, NULL);
}

static inline vec mul_lanes(inputs x) {
    return x.a * x.b;
}

static void mul_span(const ls__span *span) {
    apply(span, mul_lanes);
}

static void mul_kernel(const ls__map_args *args) {
    ls__for_spans(args, mul_span, NULL);
}

static inline vec div_lanes(inputs x) {
    return x.a / x.b;
}

static void div_span(const ls__span *span) {
    apply(span, div_lanes);
}

static void div_kernel(const ls__map_args *args) {
    ls__for_spans(args, div_span, NULL);
}

static inline vec scale_lanes(inputs x) {
    return x.a * x.scalar;
}

static void scale_span(const ls__span *span) {
    apply(span, scale_lanes);
}

static void scale_kernel(const ls__map_args *args) {
    ls__for_spans(args, scale_span, NULL);
}

static inline vec relu_lanes(inputs x) {
    return vec_max(vec_of(0), x.a);
}

static void relu_span(const ls__span *span) {
    apply(span, relu_lanes);
}

static void relu_kernel(const ls__map_args *args) {
    ls__for_spans(args, relu_span, NULL);
}

static inline vec relu_backward_lanes(inputs x) {
    return vec_select(x.a <= vec_of(0), vec_of(0), x.b);
}

static void relu_backward_span(const ls__span *span) {
    apply(span, relu_backward_lanes);
}

static void relu_backward_kernel(const ls__map_args *args) {
    ls__for_spans(args, relu_backward_span, NULL);
}

/* (1 + tanh(u)) / 2 is the logistic function of 2u, so these are twice the usual constants. */
static const float gelu_linear = 1.5957691216F; /* 2 sqrt(2 / pi) */
static const float gelu_cubic = 0.0713548163F;  /* 0.044715 times that */

static inline vec gelu_gate(vec x) {
    vec inner = x * vec_fma(x * x, vec_of(gelu_cubic), vec_of(gelu_linear));
    return 1.0F / (1.0F + vec_exp(-inner));
}

static inline vec gelu_lanes(inputs x) {
    return x.a * gelu_gate(x.a);
}

static void gelu_span(const ls__span *span) {
    apply(span, gelu_lanes);
}

static void gelu_kernel(const ls__map_args *args) {
    ls__for_spans(args, gelu_span, NULL);
}

static inline vec gelu_backward_lanes(inputs x) {
    vec gate = gelu_gate(x.a);
    vec inner_slope = vec_fma(x.a * x.a, vec_of(3 * gelu_cubic), vec_of(gelu_linear));
    return x.b * vec_fma(x.a * gate * (1.0F - gate), inner_slope, gate);
}

static void gelu_backward_span(const ls__span *span) {
    apply(span, gelu_backward_lanes);
}

static void gelu_backward_kernel(const ls__map_args *args) {
    ls__for_spans(args, gelu_backward_span, NULL);
}

void FOR_ISA(ls__vector_elementwise)(ls__kernels *table) {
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
