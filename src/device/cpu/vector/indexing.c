#include "device/cpu/spans.h"
#include "device/cpu/vector/rows.h"

/* One index for a whole contiguous row is what index_select and index_add come to. */
static bool moves_whole_row(const ls__span *span) {
    return span->b_step == 0 && span->a_step == 1 && span->out_step == 1;
}

static void gather_span(const ls__span *span) {
    const int64_t *indices = span->b;
    const int64_t stride = (int64_t)span->args->scalar;
    const float *from = span->a;
    float *to = span->out;
    if (moves_whole_row(span)) {
        memcpy(to, from + *indices * stride, (size_t)span->count * sizeof *to);
        return;
    }
    for (int64_t i = 0; i < span->count; i++) {
        to[i * span->out_step] = from[i * span->a_step + indices[i * span->b_step] * stride];
    }
}

static void gather(const ls__map_args *args) {
    ls__for_spans(args, gather_span, NULL);
}

static void scatter_add_span(const ls__span *span) {
    const int64_t *indices = span->b;
    const int64_t stride = (int64_t)span->args->scalar;
    const float *from = span->a;
    float *to = span->out;
    if (moves_whole_row(span)) {
        row_add(to + *indices * stride, from, span->count);
        return;
    }
    for (int64_t i = 0; i < span->count; i++) {
        to[i * span->out_step + indices[i * span->b_step] * stride] += from[i * span->a_step];
    }
}

static void scatter_add(const ls__map_args *args) {
    ls__for_spans_in_order(args, scatter_add_span);
}

void FOR_ISA(ls__vector_indexing)(ls__kernels *table) {
    table->gather = gather;
    table->scatter_add = scatter_add;
}
