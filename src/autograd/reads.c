#include "autograd/reads.h"

static bool is_exempt(const ls__read_watch *watch, const ls__storage *storage) {
    for (size_t i = 0; i < watch->exempt_count; i++) {
        if (watch->exempt[i] != NULL && watch->exempt[i]->storage == storage) {
            return true;
        }
    }
    return false;
}

static bool has_changed(const ls__read_watch *watch, const ls__storage *storage) {
    uint64_t era = atomic_load_explicit(&storage->written_in, memory_order_relaxed);
    return era >= watch->first_era && era < watch->end_era && !is_exempt(watch, storage);
}

void ls__note_reads(ls__read_watch *watch, const char *op, int count, ls_tensor *const *inputs) {
    for (int i = 0; i < count && watch->reader[0] == '\0'; i++) {
        if (inputs[i] != NULL && has_changed(watch, inputs[i]->storage)) {
            snprintf(watch->reader, sizeof watch->reader, "%s", op);
            watch->tensor = ls__tensor_phrase(inputs[i]);
        }
    }
}
