#include "base/alloc.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"

_Atomic int64_t ls__allocations_until_failure;

void *ls__out_of_memory(double bytes) {
    ls_error_set(LS_ERR_MEMORY, "out of memory: could not allocate %s",
                 ls__bytes_phrase(bytes).text);
    return NULL;
}

void *ls__alloc(size_t count, size_t item_size) {
    void *memory = ls__allocation_must_fail() ? NULL : calloc(count == 0 ? 1 : count, item_size);
    return memory != NULL ? memory : ls__out_of_memory((double)count * (double)item_size);
}

char *ls__format(const char *format, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = ls__allocation_must_fail() ? -1 : vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        ls_error_set(LS_ERR_MEMORY, "out of memory: could not allocate a string");
        return NULL;
    }
    return text;
}

void *ls__grow(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count < *capacity) {
        return items;
    }
    size_t wanted = count < 4 ? 8 : 2 * count;
    void *grown = ls__allocation_must_fail() ? NULL : reallocarray(items, wanted, item_size);
    if (grown == NULL) {
        return ls__out_of_memory((double)wanted * (double)item_size);
    }
    *capacity = wanted;
    return grown;
}
