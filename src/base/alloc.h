/* The library's own small allocations. Failure records an error; free() releases them. */
#ifndef LS_BASE_ALLOC_H
#define LS_BASE_ALLOC_H

#include <lockstep/base.h>

#include <stdatomic.h>

/* Zeroed memory for `count` items, or NULL. */
void *ls__alloc(size_t count, size_t item_size);

/* A new string, or NULL. */
char *ls__format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes room for item number `count` in a growing array, and returns the array, which may have
 * moved. On failure returns NULL and leaves `items` as it was. */
void *ls__grow(void *items, size_t *capacity, size_t count, size_t item_size);

/* For tests: at n, the n-th allocation from now fails, on whichever thread, and leaves 0 here. It
 * counts those of tensors too, and those that a cache would serve. */
extern _Atomic int64_t ls__allocations_until_failure;

/* Asked by every allocator, once for each request. */
static inline bool ls__allocation_must_fail(void) {
    return atomic_load_explicit(&ls__allocations_until_failure, memory_order_relaxed) > 0 &&
           atomic_fetch_sub(&ls__allocations_until_failure, 1) == 1;
}

/* Records that `bytes` could not be had. Returns NULL. */
void *ls__out_of_memory(double bytes);

#endif
