#include "device/cpu/vector/rows.h"

static void drop_range(const void *context, ls__range range) {
    const ls__dropout_args *args = context;
    row_dropout((float *)args->out + range.begin, (const float *)args->x + range.begin,
                range.end - range.begin, &args->mask, range.begin);
}

static void dropout(const ls__dropout_args *args) {
    ls__parallel_for(args->count, 8, drop_range, args);
}

void FOR_ISA(ls__vector_random)(ls__kernels *table) {
    table->dropout = dropout;
}
