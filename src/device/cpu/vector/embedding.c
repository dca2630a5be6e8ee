#include "device/cpu/vector/rows.h"

/* Ids may repeat, so threads share out the columns and not the rows. */
enum { STRIP = 64 };

static void add_strips(const void *context, ls__range strips) {
    const ls__embedding_args *args = context;
    int64_t first = strips.begin * STRIP;
    int64_t count = ls__min(strips.end * STRIP, args->width) - first;
    for (int64_t i = 0; i < args->count; i++) {
        row_add((float *)args->table + args->ids[i] * args->width + first,
                (const float *)args->rows + i * args->width + first, count);
    }
}

static void embedding_backward(const ls__embedding_args *args) {
    ls__parallel_for(ls__divide_up(args->width, STRIP), args->count * STRIP, add_strips, args);
}

void FOR_ISA(ls__vector_embedding)(ls__kernels *table) {
    table->embedding_backward = embedding_backward;
}
