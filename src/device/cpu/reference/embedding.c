#include <string.h>

#include "device/cpu/reference/reference.h"

static void embedding(const ls__embedding_args *args) {
    size_t row_bytes = (size_t)args->width * ls_dtype_size(args->dtype);
    for (int64_t i = 0; i < args->count; i++) {
        memcpy((char *)args->rows + (size_t)i * row_bytes,
               (const char *)args->table + (size_t)args->ids[i] * row_bytes, row_bytes);
    }
}

static void embedding_backward(const ls__embedding_args *args) {
    for (int64_t i = 0; i < args->count; i++) {
        for (int64_t c = 0; c < args->width; c++) {
            int64_t to = args->ids[i] * args->width + c;
            double added = ls__load(args->rows, args->dtype, i * args->width + c);
            ls__store(args->table, args->dtype, to, ls__load(args->table, args->dtype, to) + added);
        }
    }
}

static ls__id_scan scan_ids(const int64_t *ids, int64_t count, int64_t limit, int64_t ignored) {
    ls__id_scan scan = {.first_bad = -1};
    for (int64_t i = 0; i < count && scan.first_bad < 0; i++) {
        if (ids[i] == ignored) {
            scan.ignored++;
        } else if (ids[i] < 0 || ids[i] >= limit) {
            scan.first_bad = i;
            scan.bad_id = ids[i];
        }
    }
    return scan;
}

void ls__reference_embedding(ls__kernels *table) {
    table->embedding = embedding;
    table->embedding_backward = embedding_backward;
    table->scan_ids = scan_ids;
}
