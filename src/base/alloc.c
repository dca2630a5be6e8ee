#include "base/alloc.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"

static void *checked(void *memory, size_t count, size_t item_size) {
    if (memory == NULL) {
        ls_error_set(LS_ERR_MEMORY, "out of memory: could not allocate %s",
                     ls__bytes_phrase((double)count * (double)item_size).text);
    }
    return memory;
}

void *ls__alloc(size_t count, size_t item_size) {
    return checked(calloc(count == 0 ? 1 : count, item_size), count, item_size);
}

char *ls__format(const char *format, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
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
    void *grown = checked(reallocarray(items, wanted, item_size), wanted, item_size);
    if (grown != NULL) {
        *capacity = wanted;
    }
    return grown;
}
