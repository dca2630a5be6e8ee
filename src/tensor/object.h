/* Reference counting, and the scopes that hold references. */
#ifndef LS_TENSOR_OBJECT_H
#define LS_TENSOR_OBJECT_H

#include <lockstep/tensor.h>

#include <stdatomic.h>

/* The first member of everything that ls_retain takes. */
typedef struct ls__object {
    atomic_int references;
    int size_class;                 /* of its block, for reuse; 0 if it is too large for that */
    void (*finalize)(void *object); /* releases what it holds; the memory is freed afterwards */
    struct ls__object *next_dying;
} ls__object;

/* A zeroed object, whose one reference belongs to the innermost scope. NULL on failure, and if an
 * error is pending. `finalize` may be NULL, and must cope with an object left half built. */
void *ls__object_new(size_t bytes, void (*finalize)(void *object));

/* The same, but the reference is the caller's. */
void *ls__object_new_retained(size_t bytes, void (*finalize)(void *object));

/* Gives the innermost scope a reference of its own. Returns `object`, or NULL on failure. */
void *ls__scope_hold(void *object);

/* The same, but hands the scope the caller's own reference, which is released on failure. */
void *ls__scope_adopt(void *object);

/* Ends `scope`, and returns a reference to `object` that is the caller's. Takes NULL. */
void *ls__scope_end_retaining(ls_scope scope, void *object);

bool ls__object_is_unique(const void *object);

#endif
