#include <string.h>

#include "device/cpu/reference/reference.h"
#include "device/cpu/spans.h"

/* How many elements the index at position i of the span moves its operand on. */
static int64_t move_at(const ls__span *span, int64_t i) {
    return ((const int64_t *)span->b)[i * span->b_step] * (int64_t)span->args->scalar;
}

static void copy_element(const ls__span *span, int64_t to, int64_t from) {
    int64_t size = (int64_t)ls_dtype_size(span->args->out.dtype);
    memcpy((char *)span->out + to * size, (const char *)span->a + from * size, (size_t)size);
}

static void gather_span(const ls__span *span) {
    for (int64_t i = 0; i < span->count; i++) {
        copy_element(span, i * span->out_step, i * span->a_step + move_at(span, i));
    }
}

static void gather(const ls__map_args *args) {
    ls__for_spans(args, gather_span, NULL);
}

static void scatter_span(const ls__span *span) {
    for (int64_t i = 0; i < span->count; i++) {
        copy_element(span, i * span->out_step + move_at(span, i), i * span->a_step);
    }
}

static void scatter(const ls__map_args *args) {
    ls__for_spans_in_order(args, scatter_span);
}

static void scatter_add_span(const ls__span *span) {
    ls_dtype dtype = span->args->out.dtype;
    for (int64_t i = 0; i < span->count; i++) {
        int64_t to = i * span->out_step + move_at(span, i);
        int64_t from = i * span->a_step;
        if (ls__dtype_is_float(dtype)) {
            ls__store(span->out, dtype, to,
                      ls__load(span->out, dtype, to) + ls__load(span->a, dtype, from));
        } else {
            uint64_t sum = (uint64_t)ls__load_integer(span->out, dtype, to) +
                           (uint64_t)ls__load_integer(span->a, dtype, from);
            ls__store_integer(span->out, dtype, to, (int64_t)sum);
        }
    }
}

static void scatter_add(const ls__map_args *args) {
    ls__for_spans_in_order(args, scatter_add_span);
}

static void find_set(const uint8_t *flags, int64_t count, int64_t *positions) {
    for (int64_t i = 0; i < count; i++) {
        if (flags[i]) {
            *positions++ = i;
        }
    }
}

void ls__reference_indexing(ls__kernels *table) {
    table->gather = gather;
    table->scatter = scatter;
    table->scatter_add = scatter_add;
    table->find_set = find_set;
}
