#include <string.h>

#include "device/cpu/reference/reference.h"
#include "device/cpu/stretches.h"

/* How many elements the index at position i of the stretch moves its operand on. */
static int64_t move_at(const ls__stretch *stretch, int64_t i) {
    return ((const int64_t *)stretch->b)[i * stretch->b_step] * (int64_t)stretch->args->scalar;
}

static void copy_element(const ls__stretch *stretch, int64_t to, int64_t from) {
    int64_t size = (int64_t)ls_dtype_size(stretch->args->out.dtype);
    memcpy((char *)stretch->out + to * size, (const char *)stretch->a + from * size, (size_t)size);
}

static void gather_stretch(const ls__stretch *stretch) {
    for (int64_t i = 0; i < stretch->count; i++) {
        copy_element(stretch, i * stretch->out_step, i * stretch->a_step + move_at(stretch, i));
    }
}

static void gather(const ls__map_args *args) {
    ls__for_stretches(args, gather_stretch, NULL);
}

static void scatter_stretch(const ls__stretch *stretch) {
    for (int64_t i = 0; i < stretch->count; i++) {
        copy_element(stretch, i * stretch->out_step + move_at(stretch, i), i * stretch->a_step);
    }
}

static void scatter(const ls__map_args *args) {
    ls__for_stretches_in_order(args, scatter_stretch);
}

static void scatter_add_stretch(const ls__stretch *stretch) {
    ls_dtype dtype = stretch->args->out.dtype;
    for (int64_t i = 0; i < stretch->count; i++) {
        int64_t to = i * stretch->out_step + move_at(stretch, i);
        int64_t from = i * stretch->a_step;
        if (ls__dtype_is_float(dtype)) {
            ls__store(stretch->out, dtype, to,
                      ls__load(stretch->out, dtype, to) + ls__load(stretch->a, dtype, from));
        } else {
            uint64_t sum = (uint64_t)ls__load_integer(stretch->out, dtype, to) +
                           (uint64_t)ls__load_integer(stretch->a, dtype, from);
            ls__store_integer(stretch->out, dtype, to, (int64_t)sum);
        }
    }
}

static void scatter_add(const ls__map_args *args) {
    ls__for_stretches_in_order(args, scatter_add_stretch);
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
