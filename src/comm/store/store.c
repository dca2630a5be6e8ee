/* Handles, views and replies. */
#include "comm/store/store.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/options.h"

ls_store *ls__store_new(const ls__store_backend *backend) {
    ls_store *store = ls__alloc(1, sizeof *store);
    ls__store_backend *copy = ls__alloc(1, sizeof *copy);
    if (store == NULL || copy == NULL) {
        free(store);
        free(copy);
        return NULL;
    }
    *copy = *backend;
    atomic_init(&copy->handles, 1);
    store->backend = copy;
    atomic_init(&store->timeout, LS__STORE_DEFAULT_TIMEOUT);
    return store;
}

ls_store *ls_store_from_callbacks(const ls_store_callbacks *callbacks, void *user) {
    const char *op = "store_from_callbacks";
    ls__store_backend backend = {.calls = LS_DEFAULTS(ls_store_callbacks), .user = user};
    if (!ls__require(op, "callbacks", callbacks) ||
        !ls__options_read(op, &backend.calls, callbacks)) {
        return NULL;
    }
    if (backend.calls.get == NULL || backend.calls.set == NULL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the callbacks get and set are required", op);
        return NULL;
    }
    return ls__store_new(&backend);
}

ls_store *ls_store_with_prefix(ls_store *store, const char *prefix) {
    const char *op = "store_with_prefix";
    if (!ls__require(op, "store", store) || !ls__require(op, "prefix", prefix)) {
        return NULL;
    }
    size_t length = strlen(store->prefix) + strlen(prefix) + 1;
    if (length >= LS_STORE_MAX_KEY) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: prefixes of %zu bytes leave no room for a key, which has at most %d", op,
                     length, LS_STORE_MAX_KEY);
        return NULL;
    }
    ls_store *view = ls__alloc(1, sizeof *view);
    if (view != NULL) {
        view->backend = store->backend;
        atomic_fetch_add(&view->backend->handles, 1);
        atomic_init(&view->timeout, ls_store_timeout(store));
        snprintf(view->prefix, sizeof view->prefix, "%s%s/", store->prefix, prefix);
    }
    return view;
}

void ls_store_destroy(ls_store *store) {
    if (store == NULL) {
        return;
    }
    ls__store_backend *backend = store->backend;
    free(store);
    if (atomic_fetch_sub(&backend->handles, 1) == 1) {
        if (backend->calls.destroy != NULL) {
            backend->calls.destroy(backend->user);
        }
        free(backend);
    }
}

ls_status ls_store_set_timeout(ls_store *store, double seconds) {
    const char *op = "store_set_timeout";
    if (ls__require(op, "store", store) &&
        ls__option_in_range(op, "the timeout", seconds, 0.001, LS__STORE_MAX_TIMEOUT)) {
        atomic_store(&store->timeout, seconds);
    }
    return ls_error_code();
}

double ls_store_timeout(const ls_store *store) {
    return store == NULL ? 0 : atomic_load(&store->timeout);
}

bool ls__store_resolve(const char *op, const ls_store *store, const char *key,
                       ls__store_key *full) {
    if (!ls__require(op, "store", store) || !ls__require(op, "the key", key)) {
        return false;
    }
    size_t length = strlen(store->prefix) + strlen(key);
    if (*key == '\0') {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the key is empty", op);
    } else if (length > LS_STORE_MAX_KEY) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: the key \"%.32s...\" has %zu bytes with its prefix; the limit is %d", op,
                     key, length, LS_STORE_MAX_KEY);
    }
    snprintf(full->text, sizeof full->text, "%s%s", store->prefix, key);
    return ls_ok();
}

bool ls__store_enter_by(const ls_store *store, double deadline) {
    const ls__store_backend *backend = store->backend;
    return backend->lock == NULL || backend->lock(backend->user, deadline);
}

bool ls__store_enter(const ls_store *store) {
    return ls__store_enter_by(store, ls__now() + ls_store_timeout(store));
}

bool ls__store_leave(const char *op, const ls_store *store, ls_status status) {
    const ls__store_backend *backend = store->backend;
    if (backend->unlock != NULL) {
        backend->unlock(backend->user);
    }
    if (status != LS_OK) {
        ls_error_set(status, "%s: the store's callback failed with status %d", op, (int)status);
    }
    return ls_ok();
}

ls_status ls_store_answer(ls_store_reply *reply, const void *bytes, size_t size) {
    const char *op = "store_answer";
    if (!ls__require(op, "reply", reply) || (size > 0 && !ls__require(op, "bytes", bytes)) ||
        !ls__option_in_range(op, "the size", (double)size, 0, LS_STORE_MAX_VALUE)) {
        return ls_error_code();
    }
    if (reply->only_counts) {
        reply->count++;
        return LS_OK;
    }
    ls__store_bytes *answers =
        ls__grow(reply->answers, &reply->capacity, reply->count, sizeof *answers);
    if (answers == NULL) {
        return ls_error_code();
    }
    reply->answers = answers;
    char *copy = ls__alloc(size + 1, 1);
    if (copy == NULL) {
        return ls_error_code();
    }
    if (size > 0) {
        memcpy(copy, bytes, size);
    }
    answers[reply->count++] = (ls__store_bytes){copy, size};
    return LS_OK;
}

void *ls__store_reply_take(ls_store_reply *reply, size_t *size) {
    ls__store_bytes first = {0};
    if (ls_ok() && reply->count > 0 && reply->answers != NULL) {
        first = reply->answers[0];
        reply->answers[0].data = NULL;
    }
    ls__store_reply_free(reply);
    if (size != NULL) {
        *size = first.size;
    }
    return first.data;
}

void ls__store_reply_free(ls_store_reply *reply) {
    for (size_t i = 0; reply->answers != NULL && i < reply->count; i++) {
        free(reply->answers[i].data);
    }
    free(reply->answers);
    *reply = (ls_store_reply){0};
}
