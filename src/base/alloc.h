/* The library's own small allocations. Failure records an error; free() releases them. */
#ifndef LS_BASE_ALLOC_H
#define LS_BASE_ALLOC_H

#include <lockstep/base.h>

/* Zeroed memory for `count` items, or NULL. */
void *ls__alloc(size_t count, size_t item_size);

/* A new string, or NULL. */
char *ls__format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes room for item number `count` in a growing array, and returns the array, which may have
 * moved. On failure returns NULL and leaves `items` as it was. */
void *ls__grow(void *items, size_t *capacity, size_t count, size_t item_size);

#endif
