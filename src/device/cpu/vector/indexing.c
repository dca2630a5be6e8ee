#include "device/cpu/stretches.h"
#include "device/cpu/vector/rows.h"

/* One index for a whole contiguous row is what index_select and index_add come to. */
static bool moves_whole_row(const ls__stretch *stretch) {
    return stretch->b_step == 0 && stretch->a_step == 1 && stretch->out_step == 1;
}

static void gather_stretch(const ls__stretch *stretch) {
    const int64_t *indices = stretch->b;
    const int64_t stride = (int64_t)stretch->args->scalar;
    const float *from = stretch->a;
    float *to = stretch->out;
    if (moves_whole_row(stretch)) {
        memcpy(to, from + *indices * stride, (size_t)stretch->count * sizeof *to);
        return;
    }
    for (int64_t i = 0; i < stretch->count; i++) {
        to[i * stretch->out_step] =
            from[i * stretch->a_step + indices[i * stretch->b_step] * stride];
    }
}

static void gather(const ls__map_args *args) {
    ls__for_stretches(args, gather_stretch, NULL);
}

static void scatter_add_stretch(const ls__stretch *stretch) {
    const int64_t *indices = stretch->b;
    const int64_t stride = (int64_t)stretch->args->scalar;
    const float *from = stretch->a;
    float *to = stretch->out;
    if (moves_whole_row(stretch)) {
        row_add(to + *indices * stride, from, stretch->count);
        return;
    }
    for (int64_t i = 0; i < stretch->count; i++) {
        to[i * stretch->out_step + indices[i * stretch->b_step] * stride] +=
            from[i * stretch->a_step];
    }
}

static void scatter_add(const ls__map_args *args) {
    ls__for_stretches_in_order(args, scatter_add_stretch);
}

void FOR_ISA(ls__vector_indexing)(ls__kernels *table) {
    table->gather = gather;
    table->scatter_add = scatter_add;
}
