#include "tensor/object.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* Handles and nodes come and go by the thousand in each step, so a thread keeps their blocks. */
enum { CLASS_BYTES = 64, CLASS_COUNT = 17 };

/* A kept block would hide a use after free from AddressSanitizer. */
#if defined(__SANITIZE_ADDRESS__)
#define MAX_SPARE_BYTES 0
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MAX_SPARE_BYTES 0
#endif
#endif
#ifndef MAX_SPARE_BYTES
#define MAX_SPARE_BYTES (8 << 20)
#endif

typedef struct thread_state {
    /* All of a thread's scopes are one stack of references, and a scope is a height on it. */
    void **held;
    size_t held_count;
    size_t held_capacity; /* above 0 only while the thread's end is going to clean up */

    /* Objects whose last reference has gone wait here while another is being finalized. So a graph
     * of any depth is freed by a loop. */
    ls__object *dying;
    bool is_finalizing;

    ls__object *spare[CLASS_COUNT];
    int spare_bytes;
} thread_state;

static _Thread_local thread_state this_thread;

/* Finding a thread's variable in a shared library takes a call, which the compiler would repeat at
 * every use unless it loses sight of where the address came from. */
static thread_state *own_state(void) {
    thread_state *state = &this_thread;
    __asm__("" : "+r"(state));
    return state;
}

static void free_block(thread_state *state, ls__object *block) {
    int bytes = block->size_class * CLASS_BYTES;
    if (bytes == 0 || state->spare_bytes + bytes > MAX_SPARE_BYTES || state->held_capacity == 0) {
        free(block);
        return;
    }
    block->next_dying = state->spare[block->size_class];
    state->spare[block->size_class] = block;
    state->spare_bytes += bytes;
}

static inline ls__object *take_block(thread_state *state, size_t bytes) {
    size_t size_class = (bytes + CLASS_BYTES - 1) / CLASS_BYTES;
    if (size_class >= CLASS_COUNT || MAX_SPARE_BYTES == 0) {
        return ls__alloc(1, bytes);
    }
    ls__object *block = state->spare[size_class];
    if (block == NULL) {
        block = ls__alloc(size_class, CLASS_BYTES);
    } else if (ls__allocation_must_fail()) {
        block = ls__out_of_memory((double)bytes);
    } else {
        state->spare[size_class] = block->next_dying;
        __builtin_prefetch(block->next_dying, 1);
        state->spare_bytes -= (int)size_class * CLASS_BYTES;
        memset(block, 0, bytes);
    }
    if (block != NULL) {
        block->size_class = (short)size_class;
    }
    return block;
}

void *ls_retain(void *object) {
    return ls__retain(object);
}

static inline void finish_dying(thread_state *state, ls__object *object) {
    if (object->finalize != NULL) {
        object->finalize(object);
    }
    if (object->offset != 0) {
        object = (ls__object *)((char *)object - object->offset);
        if (!ls__drop_is_last(object)) {
            return;
        }
        object->finalize(object);
    }
    free_block(state, object);
}

static inline void destroy(thread_state *state, ls__object *object) {
    if (state->is_finalizing) {
        object->next_dying = state->dying;
        state->dying = object;
        return;
    }
    state->is_finalizing = true;
    while (object != NULL) {
        finish_dying(state, object);
        object = state->dying;
        state->dying = object == NULL ? NULL : object->next_dying;
    }
    state->is_finalizing = false;
}

void ls__destroy(ls__object *object) {
    destroy(own_state(), object);
}

void ls_release(void *object) {
    ls__release(object);
}

ls_scope ls_scope_begin(void) {
    return (ls_scope){this_thread.held_count};
}

static inline void end_scope(thread_state *state, ls_scope scope) {
    while (state->held_count > scope.mark) {
        ls__object *object = state->held[--state->held_count];
        if (ls__drop_is_last(object)) {
            destroy(state, object);
        }
    }
}

void ls_scope_end(ls_scope scope) {
    end_scope(own_state(), scope);
}

void *ls__scope_take(ls_scope scope, void *object) {
    thread_state *state = own_state();
    if (scope.mark < state->held_count && state->held[state->held_count - 1] == object) {
        state->held_count--;
        return object;
    }
    return ls__retain(object);
}

void *ls__scope_end_retaining(ls_scope scope, void *object) {
    ls__scope_take(scope, object);
    ls_scope_end(scope);
    return object;
}

void *ls_scope_end_keeping(ls_scope scope, void *object) {
    thread_state *state = own_state();
    /* An op makes its result first, and that can simply stay where it is. */
    if (scope.mark < state->held_count && state->held[scope.mark] == object && ls_ok()) {
        end_scope(state, (ls_scope){scope.mark + 1});
        return object;
    }
    ls__scope_end_retaining(scope, object);
    if (!ls_ok()) {
        ls__release(object);
        return NULL;
    }
    return ls__scope_adopt(object);
}

static pthread_key_t thread_end_key;

static void end_outermost_scope(void *own) {
    thread_state *state = own;
    ls_scope_end((ls_scope){0});
    free(state->held);
    for (int size_class = 0; size_class < CLASS_COUNT; size_class++) {
        while (state->spare[size_class] != NULL) {
            ls__object *block = state->spare[size_class];
            state->spare[size_class] = block->next_dying;
            free(block);
        }
    }
    *state = (thread_state){0};
}

static void create_thread_end_key(void) {
    pthread_key_create(&thread_end_key, end_outermost_scope);
}

static bool make_room(thread_state *state) {
    if (state->held_capacity == 0) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_thread_end_key);
        pthread_setspecific(thread_end_key, state);
    }
    void **held = ls__grow(state->held, &state->held_capacity, state->held_count, sizeof *held);
    if (held != NULL) {
        state->held = held;
    }
    return held != NULL;
}

static inline bool has_room(thread_state *state) {
    return state->held_count < state->held_capacity || make_room(state);
}

void *ls__scope_adopt(void *object) {
    thread_state *state = own_state();
    if (object == NULL || !has_room(state)) {
        ls__release(object);
        return NULL;
    }
    state->held[state->held_count++] = object;
    return object;
}

void *ls__scope_hold(void *object) {
    return ls__scope_adopt(ls__retain(object));
}

static ls__object *begin_life(ls__object *object, void (*finalize)(void *object)) {
    if (object != NULL) {
        atomic_init(&object->references, 1);
        object->finalize = finalize;
    }
    return object;
}

void *ls__object_new_retained(size_t bytes, void (*finalize)(void *object)) {
    return ls_ok() ? begin_life(take_block(own_state(), bytes), finalize) : NULL;
}

void *ls__object_new(size_t bytes, void (*finalize)(void *object)) {
    thread_state *state = own_state();
    ls__object *object = ls_ok() && has_room(state) ? take_block(state, bytes) : NULL;
    if (object != NULL) {
        state->held[state->held_count++] = begin_life(object, finalize);
    }
    return object;
}

void *ls__object_new_pair(size_t bytes, void (*finalize)(void *object), size_t offset,
                          void (*finalize_inner)(void *object)) {
    thread_state *state = own_state();
    ls__object *outer = ls_ok() && has_room(state) ? take_block(state, bytes) : NULL;
    if (outer != NULL) {
        ls__object *inner = begin_life((ls__object *)((char *)outer + offset), finalize_inner);
        inner->offset = (short)offset;
        state->held[state->held_count++] = inner;
    }
    return begin_life(outer, finalize);
}
