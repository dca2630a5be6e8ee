/* The stores in memory and in a file. Both are a table under a lock. The second also has a journal,
 * through which the tables of all its users stay equal. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "comm/store/journal.h"
#include "comm/store/store.h"

typedef struct builtin {
    pthread_mutex_t mutex;
    ls__table table;
    ls__journal *journal; /* NULL for a store in memory */
} builtin;

/* Even at the deadline, a thread that is in the middle of its call is worth a moment. */
static bool lock_mutex(pthread_mutex_t *mutex, double deadline) {
    struct timespec today;
    clock_gettime(CLOCK_REALTIME, &today);
    double left = deadline - ls__now();
    struct timespec limit = ls__timespec((double)today.tv_sec + (double)today.tv_nsec * 1e-9 +
                                         (left > 0 ? left : 0) + 0.1);
    if (pthread_mutex_timedlock(mutex, &limit) != 0) {
        ls_error_set(LS_ERR_TIMEOUT, "another thread still held the store at the deadline");
        return false;
    }
    return true;
}

static bool lock(void *user, double deadline) {
    builtin *self = user;
    if (!lock_mutex(&self->mutex, deadline)) {
        return false;
    }
    if (self->journal != NULL && !ls__journal_lock(self->journal, &self->table, deadline)) {
        pthread_mutex_unlock(&self->mutex);
        return false;
    }
    return true;
}

static void unlock(void *user) {
    builtin *self = user;
    if (self->journal != NULL) {
        ls__journal_unlock(self->journal);
    }
    pthread_mutex_unlock(&self->mutex);
}

static ls_status apply(builtin *self, ls__change change) {
    if (self->journal != NULL) {
        ls__journal_write(self->journal, &self->table, &change);
    } else {
        ls__table_apply(&self->table, &change);
    }
    return ls_error_code();
}

static const ls__table_entry *find(const builtin *self, const char *key) {
    return ls__table_find(&self->table, key);
}

static ls_status get(void *user, const char *key, ls_store_reply *reply) {
    const ls__table_entry *entry = find(user, key);
    return entry == NULL ? LS_OK : ls_store_answer(reply, entry->value, entry->size);
}

static ls_status set(void *user, const char *key, const void *value, size_t size) {
    return apply(user, (ls__change){LS__CHANGE_SET, key, value, size});
}

static ls_status append(void *user, const char *key, const void *value, size_t size) {
    const ls__table_entry *entry = find(user, key);
    if (entry != NULL && entry->size + size > LS_STORE_MAX_VALUE) {
        return ls_error_set(LS_ERR_ARGUMENT,
                            "store_append: \"%s\" would grow to %zu bytes; the limit is %d", key,
                            entry->size + size, LS_STORE_MAX_VALUE);
    }
    return apply(user, (ls__change){LS__CHANGE_APPEND, key, value, size});
}

static bool parse_number(const ls__table_entry *entry, int64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoll(entry->value, &end, 10);
    return errno == 0 && entry->size > 0 && end == entry->value + entry->size &&
           !isspace((unsigned char)entry->value[0]);
}

static ls_status add(void *user, const char *key, int64_t amount, int64_t *total) {
    const ls__table_entry *entry = find(user, key);
    int64_t before = 0;
    if (entry != NULL && !parse_number(entry, &before)) {
        return ls_error_set(LS_ERR_ARGUMENT,
                            "store_add: \"%s\" does not hold a 64-bit number in decimal", key);
    }
    if (__builtin_add_overflow(before, amount, total)) {
        return ls_error_set(LS_ERR_ARGUMENT,
                            "store_add: \"%s\" holds %" PRId64 ", and adding %" PRId64 " overflows",
                            key, before, amount);
    }
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, *total);
    return set(user, key, text, strlen(text));
}

static ls_status compare_set(void *user, const char *key, const void *expected,
                             size_t expected_size, const void *desired, size_t desired_size,
                             bool *stored, ls_store_reply *reply) {
    const ls__table_entry *entry = find(user, key);
    if (entry == NULL) {
        *stored = expected_size == 0;
    } else {
        *stored = entry->size == expected_size && memcmp(entry->value, expected, entry->size) == 0;
    }
    if (*stored && set(user, key, desired, desired_size) != LS_OK) {
        return ls_error_code();
    }
    return get(user, key, reply);
}

static ls_status remove_key(void *user, const char *key, bool *existed) {
    *existed = find(user, key) != NULL;
    return *existed ? apply(user, (ls__change){LS__CHANGE_DELETE, key, "", 0}) : LS_OK;
}

static ls_status list(void *user, ls_store_reply *reply) {
    const builtin *self = user;
    for (size_t i = 0; i < self->table.count; i++) {
        const char *key = self->table.entries[i].key;
        ls_store_answer(reply, key, strlen(key));
    }
    return ls_error_code();
}

static void destroy(void *user) {
    builtin *self = user;
    ls__journal_destroy(self->journal);
    ls__table_free(&self->table);
    pthread_mutex_destroy(&self->mutex);
    free(self);
}

ls_store *ls_store_in_memory(void) {
    builtin *self = ls_ok() ? ls__alloc(1, sizeof *self) : NULL;
    if (self == NULL) {
        return NULL;
    }
    pthread_mutex_init(&self->mutex, NULL);
    ls_store *store = ls__store_new(&(ls__store_backend){
        .calls = {.size = sizeof(ls_store_callbacks),
                  .get = get,
                  .set = set,
                  .append = append,
                  .add = add,
                  .compare_set = compare_set,
                  .remove = remove_key,
                  .list = list,
                  .destroy = destroy},
        .user = self,
        .lock = lock,
        .unlock = unlock,
    });
    if (store == NULL) {
        destroy(self);
    }
    return store;
}

ls_store *ls_store_in_file(const char *path) {
    ls_store *store = ls__require("store_in_file", "path", path) ? ls_store_in_memory() : NULL;
    if (store == NULL) {
        return NULL;
    }
    builtin *self = store->backend->user;
    self->journal = ls__journal_new(path);
    /* Reading the file now refuses a wrong one at the call that named it. */
    if (self->journal == NULL || !ls__store_enter(store)) {
        ls_store_destroy(store);
        return NULL;
    }
    unlock(self);
    return store;
}
