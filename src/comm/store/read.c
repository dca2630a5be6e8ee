/* The calls that read a store, and wait for its keys. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "comm/store/store.h"

/* A waiter asks again after pauses that grow from the first to the second, in seconds. So it adds
 * little to a short wait, and a long one costs almost no processor time. */
static const double shortest_pause = 50e-6;
static const double longest_pause = 0.01;

enum { MOST_KEYS_NAMED = 8 };

typedef struct search {
    const char *op;
    ls_store *store;
    size_t count;
    const char *const *keys;
    void **values; /* NULL if only existence matters */
    size_t *sizes; /* may be NULL */
    bool *found;
    size_t missing;
} search;

/* On success, the caller frees `s->found`. */
static bool begin_search(search *s) {
    if (!ls__require(s->op, "store", s->store) ||
        (s->count > 0 && !ls__require(s->op, "keys", s->keys))) {
        return false;
    }
    for (size_t i = 0; i < s->count; i++) {
        ls__store_key full;
        if (!ls__store_resolve(s->op, s->store, s->keys[i], &full)) {
            return false;
        }
    }
    s->missing = s->count;
    s->found = ls__alloc(s->count, sizeof *s->found);
    return s->found != NULL;
}

static ls_status look_for(search *s, size_t i) {
    const ls__store_backend *backend = s->store->backend;
    ls__store_key full;
    ls__store_resolve(s->op, s->store, s->keys[i], &full);
    ls_store_reply reply = {.only_counts = s->values == NULL};
    ls_status status = backend->calls.get(backend->user, full.text, &reply);
    if (reply.count > 0) {
        s->found[i] = true;
        s->missing--;
    }
    if (s->values != NULL) {
        s->values[i] = ls__store_reply_take(&reply, s->sizes == NULL ? NULL : &s->sizes[i]);
    }
    return status;
}

/* Asks once for each key that is still missing. False on failure. */
static bool look(search *s, double deadline) {
    if (!ls__store_enter_by(s->store, deadline)) {
        return false;
    }
    ls_status status = LS_OK;
    for (size_t i = 0; i < s->count && status == LS_OK && ls_ok(); i++) {
        if (!s->found[i]) {
            status = look_for(s, i);
        }
    }
    return ls__store_leave(s->op, s->store, status);
}

static void report_missing(const search *s, double timeout) {
    char names[LS__MESSAGE_BYTES - 256] = "";
    size_t named = 0;
    for (size_t i = 0; i < s->count && named < MOST_KEYS_NAMED; i++) {
        if (!s->found[i]) {
            ls__text_append(names, sizeof names, "%s\"%s%s\"", named++ == 0 ? "" : ", ",
                            s->store->prefix, s->keys[i]);
        }
    }
    if (s->missing > named) {
        ls__text_append(names, sizeof names, " and %zu more", s->missing - named);
    }
    ls_error_set(LS_ERR_TIMEOUT, "%s: after %g s, nobody has set %s", s->op, timeout, names);
}

static void await_keys(search *s, const ls_store_wait_opts *given) {
    ls_store_wait_opts opts = LS_DEFAULTS(ls_store_wait_opts);
    if (!ls__options_read(s->op, &opts, given) ||
        !ls__option_in_range(s->op, "timeout", opts.timeout, 0, LS__STORE_MAX_TIMEOUT) ||
        !begin_search(s)) {
        return;
    }
    double timeout = opts.timeout > 0 ? opts.timeout : ls_store_timeout(s->store);
    double deadline = ls__now() + timeout;
    double pause = shortest_pause;
    while (look(s, deadline) && s->missing > 0) {
        double left = deadline - ls__now();
        if (left <= 0) {
            report_missing(s, timeout);
            break;
        }
        ls__sleep(pause < left ? pause : left);
        pause = 1.5 * pause < longest_pause ? 1.5 * pause : longest_pause;
    }
    free(s->found);
}

static void clear_values(const search *s) {
    for (size_t i = 0; i < s->count; i++) {
        s->values[i] = NULL;
        if (s->sizes != NULL) {
            s->sizes[i] = 0;
        }
    }
}

static void fetch(search *s, const ls_store_wait_opts *opts) {
    clear_values(s);
    await_keys(s, opts);
    if (!ls_ok()) {
        for (size_t i = 0; i < s->count; i++) {
            free(s->values[i]);
        }
        clear_values(s);
    }
}

void *ls_store_get(ls_store *store, const char *key, size_t *size, const ls_store_wait_opts *opts) {
    void *value = NULL;
    fetch(&(search){"store_get", store, 1, &key, &value, size}, opts);
    return value;
}

ls_status ls_store_get_many(ls_store *store, size_t count, const char *const keys[], void *values[],
                            size_t sizes[], const ls_store_wait_opts *opts) {
    if (count > 0 && values == NULL) {
        return ls_error_set(LS_ERR_ARGUMENT, "store_get_many: values is NULL");
    }
    fetch(&(search){"store_get_many", store, count, keys, values, sizes}, opts);
    return ls_error_code();
}

ls_status ls_store_wait(ls_store *store, size_t count, const char *const keys[],
                        const ls_store_wait_opts *opts) {
    await_keys(&(search){"store_wait", store, count, keys}, opts);
    return ls_error_code();
}

bool ls_store_check(ls_store *store, size_t count, const char *const keys[]) {
    search s = {"store_check", store, count, keys};
    if (!begin_search(&s)) {
        return false;
    }
    bool all_exist = look(&s, ls__now() + ls_store_timeout(store)) && s.missing == 0;
    free(s.found);
    return all_exist;
}

/* Fills `reply` with the full keys that lie under the store's prefix. */
static bool gather_keys(const char *op, ls_store *store, ls_store_reply *reply) {
    if (!ls__require(op, "store", store) ||
        !ls__store_supports(op, "list", store->backend->calls.list != NULL) ||
        !ls__store_enter(store) ||
        !ls__store_leave(op, store, store->backend->calls.list(store->backend->user, reply))) {
        return false;
    }
    size_t length = strlen(store->prefix);
    size_t kept = 0;
    for (size_t i = 0; i < reply->count; i++) {
        ls__store_bytes key = reply->answers[i];
        if (key.size > length && strncmp(key.data, store->prefix, length) == 0) {
            reply->answers[kept++] = key;
        } else {
            free(key.data);
        }
    }
    reply->count = kept;
    return true;
}

int64_t ls_store_count(ls_store *store) {
    ls_store_reply reply = {0};
    int64_t count = gather_keys("store_count", store, &reply) ? (int64_t)reply.count : 0;
    ls__store_reply_free(&reply);
    return count;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The pointers come first in the block, and the text that they point to follows them. */
static char **pack_keys(const ls_store_reply *reply, size_t prefix_length) {
    size_t bytes = (reply->count + 1) * sizeof(char *);
    for (size_t i = 0; i < reply->count; i++) {
        bytes += reply->answers[i].size - prefix_length + 1;
    }
    char **keys = ls__alloc(bytes, 1);
    if (keys == NULL) {
        return NULL;
    }
    char *text = (char *)(keys + reply->count + 1);
    for (size_t i = 0; i < reply->count; i++) {
        const ls__store_bytes *key = &reply->answers[i];
        keys[i] = text;
        text = mempcpy(text, key->data + prefix_length, key->size - prefix_length + 1);
    }
    qsort(keys, reply->count, sizeof *keys, compare_keys);
    return keys;
}

char **ls_store_list(ls_store *store, size_t *count) {
    ls_store_reply reply = {0};
    char **keys = NULL;
    if (gather_keys("store_list", store, &reply)) {
        keys = pack_keys(&reply, strlen(store->prefix));
    }
    if (count != NULL) {
        *count = keys == NULL ? 0 : reply.count;
    }
    ls__store_reply_free(&reply);
    return keys;
}
