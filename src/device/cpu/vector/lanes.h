/* Elementwise kernels, each written as one expression of the vectors in `x`. */
#ifndef LS_DEVICE_CPU_VECTOR_LANES_H
#define LS_DEVICE_CPU_VECTOR_LANES_H

#include "device/cpu/stretches.h"
#include "device/cpu/vector/vector.h"

typedef struct lanes {
    vec a;
    vec b;
    vec scalar;
} lanes;

/* Strided operands pass through contiguous copies of this many elements. */
enum { PIECE = 256 };

/* Elements [first, first + count) of an operand, where they lie or else in `copy`. */
static inline const float *piece_of(const void *operand, int64_t step, int64_t first, int64_t count,
                                    float copy[PIECE]) {
    const float *from = (const float *)operand + first * step;
    if (step == 1) {
        return from;
    }
    for (int64_t i = 0; step == 0 && i < count; i += VEC_LANES) {
        vec_store(copy + i, vec_of(*from));
    }
    for (int64_t i = 0; step != 0 && i < count; i++) {
        copy[i] = from[i * step];
    }
    return copy;
}

typedef void (*piece_fn)(float *out, const float *a, const float *b, int64_t count, float scalar);

/* Cuts a stretch into contiguous pieces for the function that its context points to. */
static inline void for_pieces(const ls__stretch *stretch) {
    piece_fn work = *(const piece_fn *)stretch->context;
    for (int64_t done = 0; done < stretch->count; done += PIECE) {
        int64_t count = ls__min(PIECE, stretch->count - done);
        float copies[3][PIECE];
        const float *a = piece_of(stretch->a, stretch->a_step, done, count, copies[0]);
        const float *b = piece_of(stretch->b, stretch->b_step, done, count, copies[1]);
        float *out = (float *)stretch->out + done * stretch->out_step;
        float *results = stretch->out_step == 1 ? out : copies[2];
        work(results, a, b, count, (float)stretch->args->scalar);
        for (int64_t i = 0; results != out && i < count; i++) {
            out[i * stretch->out_step] = results[i];
        }
    }
}

static inline void map_pieces(const ls__map_args *args, piece_fn work) {
    bool is_one_run = args->shape.ndim == 1 && args->out.strides[0] == 1 &&
                      args->a.strides[0] == 1 && args->b.strides[0] == 1;
    /* For a few elements, finding the stretches would cost more than the arithmetic. */
    if (is_one_run && args->shape.dims[0] <= PIECE) {
        work(args->out.data, args->a.data, args->b.data, args->shape.dims[0], (float)args->scalar);
    } else {
        ls__for_stretches(args, for_pieces, &work);
    }
}

/* Defines name_kernel. A macro, so that each expression is compiled into a loop of its own. */
#define LANES_KERNEL(name, expression)                                                             \
    static void name##_piece(float *out, const float *a, const float *b, int64_t count,            \
                             float scalar) {                                                       \
        for (int64_t i = 0; i < count; i += VEC_LANES) {                                           \
            int64_t left = count - i;                                                              \
            lanes x = {vec_load_upto(a + i, left), vec_load_upto(b + i, left), vec_of(scalar)};    \
            vec_store_upto(out + i, left, (expression));                                           \
        }                                                                                          \
    }                                                                                              \
    static void name##_kernel(const ls__map_args *args) {                                          \
        map_pieces(args, name##_piece);                                                            \
    }

#endif
