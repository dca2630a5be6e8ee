/* What every kind of store shares. A handle is a prefix and a timeout over a backend, and a backend
 * is the public table of callbacks, so the built-in stores and the caller's take the same path. */
#ifndef LS_COMM_STORE_STORE_H
#define LS_COMM_STORE_STORE_H

#include <lockstep/comm/store.h>

#include <stdatomic.h>

#define LS__STORE_MAX_TIMEOUT 1e6
#define LS__STORE_DEFAULT_TIMEOUT 300.0

typedef struct ls__store_backend {
    ls_store_callbacks calls;
    void *user;
    /* If set, these stand around each use of `calls`. `lock` returns false with an error. */
    bool (*lock)(void *user, double deadline);
    void (*unlock)(void *user);
    atomic_int handles;
} ls__store_backend;

struct ls_store {
    ls__store_backend *backend;
    _Atomic double timeout;
    char prefix[LS_STORE_MAX_KEY]; /* "" or "outer/inner/" */
};

typedef struct ls__store_bytes {
    char *data; /* with a zero byte after it */
    size_t size;
} ls__store_bytes;

struct ls_store_reply {
    bool only_counts; /* the answers are not copied */
    size_t count;
    size_t capacity;
    ls__store_bytes *answers;
};

/* A key as the backend knows it, prefix included. */
typedef struct ls__store_key {
    char text[LS_STORE_MAX_KEY + 1];
} ls__store_key;

/* The first handle of a backend, which is copied. */
ls_store *ls__store_new(const ls__store_backend *backend);

/* False, with an error, if the store or the key is not valid, or an error is pending. */
bool ls__store_resolve(const char *op, const ls_store *store, const char *key, ls__store_key *full);

/* False, with an error, unless `exists`, which says that the backend has the callback. */
static inline bool ls__store_supports(const char *op, const char *callback, bool exists) {
    if (!exists) {
        ls_error_set(LS_ERR_UNSUPPORTED, "%s: this store was given no `%s` callback", op, callback);
    }
    return exists;
}

/* Takes the backend for this thread, by the store's timeout or by a deadline. False with an error.
 */
bool ls__store_enter(const ls_store *store);
bool ls__store_enter_by(const ls_store *store, double deadline);

/* Gives it back, and makes sure that a failure `status` is a pending error. True if none is. */
bool ls__store_leave(const char *op, const ls_store *store, ls_status status);

/* Hands over the first answer, or NULL and 0, and frees the rest. `size` may be NULL. */
void *ls__store_reply_take(ls_store_reply *reply, size_t *size);

void ls__store_reply_free(ls_store_reply *reply);

#endif
