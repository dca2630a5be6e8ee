/* The calls that change a store. */
#include <stdlib.h>

#include "base/error.h"
#include "comm/store/store.h"

static bool check_value(const char *op, const char *key, const void *value, size_t size) {
    if (size > LS_STORE_MAX_VALUE) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the value for \"%s\" has %zu bytes; the limit is %d", op,
                     key, size, LS_STORE_MAX_VALUE);
    }
    return ls_ok() && (size == 0 || ls__require(op, "the value", value));
}

/* So that no callback has to expect NULL. */
static const void *bytes_or_empty(const void *value) {
    return value == NULL ? "" : value;
}

static ls_status set_each(const char *op, ls_store *store, size_t count, const char *const keys[],
                          const void *const values[], const size_t sizes[]) {
    ls__store_key full;
    for (size_t i = 0; i < count; i++) {
        if (!ls__store_resolve(op, store, keys[i], &full) ||
            !check_value(op, keys[i], values[i], sizes[i])) {
            return ls_error_code();
        }
    }
    if (!ls__require(op, "store", store) || !ls__store_enter(store)) {
        return ls_error_code();
    }
    const ls__store_backend *backend = store->backend;
    ls_status status = LS_OK;
    for (size_t i = 0; i < count && status == LS_OK && ls__store_resolve(op, store, keys[i], &full);
         i++) {
        status = backend->calls.set(backend->user, full.text, bytes_or_empty(values[i]), sizes[i]);
    }
    ls__store_leave(op, store, status);
    return ls_error_code();
}

ls_status ls_store_set(ls_store *store, const char *key, const void *value, size_t size) {
    return set_each("store_set", store, 1, &key, &value, &size);
}

ls_status ls_store_set_many(ls_store *store, size_t count, const char *const keys[],
                            const void *const values[], const size_t sizes[]) {
    const char *op = "store_set_many";
    if (count > 0 && (!ls__require(op, "keys", keys) || !ls__require(op, "values", values) ||
                      !ls__require(op, "sizes", sizes))) {
        return ls_error_code();
    }
    return set_each(op, store, count, keys, values, sizes);
}

ls_status ls_store_append(ls_store *store, const char *key, const void *value, size_t size) {
    const char *op = "store_append";
    ls__store_key full;
    if (ls__store_resolve(op, store, key, &full) && check_value(op, key, value, size) &&
        ls__store_supports(op, "append", store->backend->calls.append != NULL) &&
        ls__store_enter(store)) {
        const ls__store_backend *backend = store->backend;
        ls_status status =
            backend->calls.append(backend->user, full.text, bytes_or_empty(value), size);
        ls__store_leave(op, store, status);
    }
    return ls_error_code();
}

int64_t ls_store_add(ls_store *store, const char *key, int64_t amount) {
    const char *op = "store_add";
    ls__store_key full;
    if (!ls__store_resolve(op, store, key, &full) ||
        !ls__store_supports(op, "add", store->backend->calls.add != NULL) ||
        !ls__store_enter(store)) {
        return 0;
    }
    int64_t total = 0;
    ls_status status = store->backend->calls.add(store->backend->user, full.text, amount, &total);
    return ls__store_leave(op, store, status) ? total : 0;
}

bool ls_store_compare_set(ls_store *store, const char *key, const void *expected,
                          size_t expected_size, const void *desired, size_t desired_size,
                          void **held, size_t *held_size) {
    const char *op = "store_compare_set";
    ls__store_key full;
    ls_store_reply reply = {.only_counts = held == NULL && held_size == NULL};
    bool stored = false;
    if (ls__store_resolve(op, store, key, &full) && check_value(op, key, expected, expected_size) &&
        check_value(op, key, desired, desired_size) &&
        ls__store_supports(op, "compare_set", store->backend->calls.compare_set != NULL) &&
        ls__store_enter(store)) {
        const ls__store_backend *backend = store->backend;
        ls_status status = backend->calls.compare_set(
            backend->user, full.text, bytes_or_empty(expected), expected_size,
            bytes_or_empty(desired), desired_size, &stored, &reply);
        ls__store_leave(op, store, status);
    }
    void *value = ls__store_reply_take(&reply, held_size);
    if (held != NULL) {
        *held = value;
    } else {
        free(value);
    }
    return stored && ls_ok();
}

bool ls_store_delete(ls_store *store, const char *key) {
    const char *op = "store_delete";
    ls__store_key full;
    if (!ls__store_resolve(op, store, key, &full) ||
        !ls__store_supports(op, "remove", store->backend->calls.remove != NULL) ||
        !ls__store_enter(store)) {
        return false;
    }
    bool existed = false;
    ls_status status = store->backend->calls.remove(store->backend->user, full.text, &existed);
    return ls__store_leave(op, store, status) && existed;
}
