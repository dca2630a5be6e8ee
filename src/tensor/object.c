#include "tensor/object.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"

/* All of a thread's scopes are one stack of references, and a scope is a height on it. */
static _Thread_local struct {
    void **objects;
    size_t count;
    size_t capacity;
} held;

/* Objects whose last reference has gone wait here while another is being finalized. So a graph of
 * any depth is freed by a loop. */
static _Thread_local ls__object *dying;
static _Thread_local bool is_finalizing;

void *ls_retain(void *object) {
    if (object != NULL) {
        atomic_fetch_add_explicit(&((ls__object *)object)->references, 1, memory_order_relaxed);
    }
    return object;
}

void ls_release(void *object) {
    ls__object *header = object;
    if (header == NULL ||
        atomic_fetch_sub_explicit(&header->references, 1, memory_order_acq_rel) != 1) {
        return;
    }
    header->next_dying = dying;
    dying = header;
    if (is_finalizing) {
        return;
    }
    is_finalizing = true;
    while (dying != NULL) {
        ls__object *next = dying;
        dying = next->next_dying;
        if (next->finalize != NULL) {
            next->finalize(next);
        }
        free(next);
    }
    is_finalizing = false;
}

bool ls__object_is_unique(const void *object) {
    return atomic_load(&((const ls__object *)object)->references) == 1;
}

ls_scope ls_scope_begin(void) {
    return (ls_scope){held.count};
}

void ls_scope_end(ls_scope scope) {
    while (held.count > scope.mark) {
        ls_release(held.objects[--held.count]);
    }
}

void *ls_scope_end_keeping(ls_scope scope, void *object) {
    ls_retain(object);
    ls_scope_end(scope);
    void *kept = ls_ok() ? ls__scope_hold(object) : NULL;
    ls_release(object);
    return kept;
}

static pthread_key_t thread_end_key;

static void end_outermost_scope(void *unused) {
    (void)unused;
    ls_scope_end((ls_scope){0});
    free(held.objects);
    held.objects = NULL;
    held.capacity = 0;
}

static void create_thread_end_key(void) {
    pthread_key_create(&thread_end_key, end_outermost_scope);
}

static bool make_room(void) {
    if (held.capacity == 0) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_thread_end_key);
        pthread_setspecific(thread_end_key, &held);
    }
    void **objects = ls__grow(held.objects, &held.capacity, held.count, sizeof *objects);
    if (objects != NULL) {
        held.objects = objects;
    }
    return objects != NULL;
}

void *ls__scope_hold(void *object) {
    if (object == NULL || !make_room()) {
        return NULL;
    }
    held.objects[held.count++] = ls_retain(object);
    return object;
}

void *ls__object_new(size_t bytes, void (*finalize)(void *object)) {
    ls__object *object = ls_ok() && make_room() ? ls__alloc(1, bytes) : NULL;
    if (object != NULL) {
        object->finalize = finalize;
        ls__scope_hold(object);
    }
    return object;
}
