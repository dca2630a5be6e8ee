#include "autograd/context.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/warning.h"
#include "tensor/random.h"

_Thread_local ls__context ls__this_thread;

bool ls_set_grad_enabled(bool enabled) {
    bool previous = ls__is_recording();
    ls__this_thread.is_not_recording = !enabled;
    return previous;
}

bool ls_is_grad_enabled(void) {
    return ls__is_recording();
}

bool ls_is_recomputing(void) {
    return ls__this_thread.is_recomputing;
}

uint64_t ls__new_key(void) {
    static _Atomic uint64_t last_key;
    return atomic_fetch_add(&last_key, 1) + 1;
}

/* ---- Locks ---- */

enum { LOCK_BITS = 5, LOCK_COUNT = 1 << LOCK_BITS };

static struct { _Alignas(64) pthread_mutex_t mutex; } locks[LOCK_COUNT];

static pthread_mutex_t *lock_for(const void *address) {
    return &locks[((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - LOCK_BITS)].mutex;
}

void ls__lock(const void *address) {
    pthread_mutex_lock(lock_for(address));
}

void ls__unlock(const void *address) {
    pthread_mutex_unlock(lock_for(address));
}

static void lock_all(void) {
    for (int i = 0; i < LOCK_COUNT; i++) {
        pthread_mutex_lock(&locks[i].mutex);
    }
}

static void unlock_all(void) {
    for (int i = 0; i < LOCK_COUNT; i++) {
        pthread_mutex_unlock(&locks[i].mutex);
    }
}

/* Ahead of the constructors of a program that links the library statically. */
__attribute__((constructor(200))) static void prepare_locks(void) {
    for (int i = 0; i < LOCK_COUNT; i++) {
        pthread_mutex_init(&locks[i].mutex, NULL);
    }
    pthread_atfork(lock_all, unlock_all, unlock_all);
}

/* ---- More stack ---- */

enum { LEAST_ROOM = 1 << 20, NEW_STACK_BYTES = 2 << 20 };

/* False too on a stack that is not the thread's own, such as a coroutine's. */
static bool has_room(void) {
    static _Thread_local void *lowest;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (size == 0 && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    uintptr_t room = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return room >= LEAST_ROOM && room <= size;
}

typedef struct errand {
    void (*work)(void *argument);
    void *argument;
    ls__context context;
    ls__random_state random;
    ls__error error;
    ls__warnings warnings;
} errand;

static void *run_errand(void *argument) {
    errand *sent = argument;
    ls__this_thread = sent->context;
    *ls__random() = sent->random;
    sent->work(sent->argument);
    sent->context = ls__this_thread;
    sent->random = *ls__random();
    ls__error_take(&sent->error);
    ls__warnings_take(&sent->warnings);
    return NULL;
}

static void send_errand(errand *sent) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, NEW_STACK_BYTES);
    errno = pthread_create(&thread, &attributes, run_errand, sent);
    if (errno != 0) {
        ls__error_errno("backward: cannot start a thread for a deeply nested pass");
    } else {
        pthread_join(thread, NULL);
        ls__this_thread = sent->context;
        *ls__random() = sent->random;
        ls__error_restore(&sent->error);
        ls__warnings_replay(&sent->warnings);
    }
    pthread_attr_destroy(&attributes);
}

void ls__call_with_stack(void (*work)(void *argument), void *argument) {
    if (has_room()) {
        work(argument);
        return;
    }
    errand *sent = ls__alloc(1, sizeof *sent);
    if (sent != NULL) {
        sent->work = work;
        sent->argument = argument;
        sent->context = ls__this_thread;
        sent->random = *ls__random();
        send_errand(sent);
    }
    free(sent);
}
