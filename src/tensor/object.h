/* Reference counting, and the scopes that hold references. */
#ifndef LS_TENSOR_OBJECT_H
#define LS_TENSOR_OBJECT_H

#include <lockstep/tensor.h>

#include <stdatomic.h>

/* The first member of everything that ls_retain takes. */
typedef struct ls__object {
    atomic_int references;
    short size_class; /* of its block, for reuse; 0 if it is too large for that */
    short offset;     /* from the object that it lies inside, or 0 if it has a block of its own */
    void (*finalize)(void *object); /* releases what it holds; the memory is freed afterwards */
    struct ls__object *next_dying;
} ls__object;

/* A zeroed object, whose one reference belongs to the innermost scope. NULL on failure, and if an
 * error is pending. `finalize` may be NULL, and must cope with an object left half built. */
void *ls__object_new(size_t bytes, void (*finalize)(void *object));

/* The same, but the reference is the caller's. */
void *ls__object_new_retained(size_t bytes, void (*finalize)(void *object));

/* Two objects in one zeroed block, to spare an allocation. The inner one lies `offset` bytes in,
 * belongs to the innermost scope, and holds the only reference to the outer, which is returned. */
void *ls__object_new_pair(size_t bytes, void (*finalize)(void *object), size_t offset,
                          void (*finalize_inner)(void *object));

/* Gives the innermost scope a reference of its own. Returns `object`, or NULL on failure. */
void *ls__scope_hold(void *object);

/* The same, but hands the scope the caller's own reference, which is released on failure. */
void *ls__scope_adopt(void *object);

/* Returns a reference that is the caller's: that of `scope`, if it is the newest one that it holds,
 * or else a new one. Takes NULL. */
void *ls__scope_take(ls_scope scope, void *object);

/* Ends `scope`, and returns a reference to `object` that is the caller's. Takes NULL. */
void *ls__scope_end_retaining(ls_scope scope, void *object);

static inline bool ls__object_is_unique(const void *object) {
    const ls__object *header = object;
    return atomic_load_explicit(&header->references, memory_order_acquire) == 1;
}

/* Nobody can race with the holder of the only reference, which spares the locked instruction. */
static inline bool ls__drop_is_last(ls__object *object) {
    return ls__object_is_unique(object) ||
           atomic_fetch_sub_explicit(&object->references, 1, memory_order_acq_rel) == 1;
}

void ls__destroy(ls__object *object);

/* ls_retain and ls_release, inline, for the paths that every op takes. */
static inline void *ls__retain(void *object) {
    if (object != NULL) {
        atomic_fetch_add_explicit(&((ls__object *)object)->references, 1, memory_order_relaxed);
    }
    return object;
}

static inline void ls__release(void *object) {
    if (object != NULL && ls__drop_is_last(object)) {
        ls__destroy(object);
    }
}

#endif
