/* Stores: maps from text keys to bytes, through which the ranks of a job find each other.
 *
 * Any thread may call on any store at any time, and each call on one key is atomic. A call that
 * waits fails with LS_ERR_TIMEOUT at its deadline; the store stays usable. */
#ifndef LOCKSTEP_COMM_STORE_H
#define LOCKSTEP_COMM_STORE_H

#include <lockstep/base.h>

LS_BEGIN_DECLS

typedef struct ls_store ls_store;

/* In bytes. A key is not empty, and its length includes the prefixes of its views. */
enum { LS_STORE_MAX_KEY = 1024, LS_STORE_MAX_VALUE = 64 << 20 };

/* ---- Making a store. These return NULL on failure. ---- */

/* For the threads of one process. */
ls_store *ls_store_in_memory(void);

/* For the processes of one user that open the same path. The file is made, with mode 0600, if it is
 * absent or empty; any other file that is not a whole store is refused and left alone. A writer may
 * be killed at any moment. The file grows with each change and is never removed, so its keys
 * outlive the job: give each job a new one. */
ls_store *ls_store_in_file(const char *path);

/* A view that keeps key k as "prefix/k" in `store`, and sees no other keys. Views nest. It starts
 * with the timeout of `store`, and the two may be destroyed in either order. */
ls_store *ls_store_with_prefix(ls_store *store, const char *prefix);

/* Takes NULL. */
void ls_store_destroy(ls_store *store);

/* Seconds that a call waits, for a key or for its turn at the file: from 0.001 to 1e6, and 300 at
 * first. */
ls_status ls_store_set_timeout(ls_store *store, double seconds);
double ls_store_timeout(const ls_store *store);

/* ---- Writing ---- */

/* Makes the key or replaces its value. */
ls_status ls_store_set(ls_store *store, const char *key, const void *value, size_t size);

/* Adds bytes to the end of the value, and makes the key if it is absent. */
ls_status ls_store_append(ls_store *store, const char *key, const void *value, size_t size);

/* Adds to a number that is kept as decimal text, and returns the total, or 0 on failure. An absent
 * key counts as 0. Other text, or a total that does not fit, is an error and changes nothing. */
int64_t ls_store_add(ls_store *store, const char *key, int64_t amount);

/* Stores `desired` if the key holds `expected`, and says whether it did. An absent key counts as
 * empty. `held` and `held_size`, unless NULL, receive what the key holds afterwards, as from
 * ls_store_get, or NULL if it is still absent. */
bool ls_store_compare_set(ls_store *store, const char *key, const void *expected,
                          size_t expected_size, const void *desired, size_t desired_size,
                          void **held, size_t *held_size);

/* Removes the key, and says whether it existed. */
bool ls_store_delete(ls_store *store, const char *key);

/* ---- Reading ---- */

typedef struct ls_store_wait_opts {
    size_t size;
    /* Seconds to wait, at most 1e6. 0 means the store's timeout. */
    double timeout;
} ls_store_wait_opts;
#define ls_store_wait_opts_defaults .timeout = 0

/* Waits until the key exists, and returns a copy of its value with a zero byte after it, to be
 * freed with free(). `size`, unless NULL, receives the size without that byte. NULL on failure. */
void *ls_store_get(ls_store *store, const char *key, size_t *size, const ls_store_wait_opts *opts);

/* Waits until it has seen each of the keys. At the deadline, the error names the missing ones. */
ls_status ls_store_wait(ls_store *store, size_t count, const char *const keys[],
                        const ls_store_wait_opts *opts);

/* Whether all the keys exist. It does not wait for them. */
bool ls_store_check(ls_store *store, size_t count, const char *const keys[]);

/* The number of keys, or 0 on failure. */
int64_t ls_store_count(ls_store *store);

/* The keys in strcmp order, then NULL, in one block that is freed with free(). `count` may be NULL.
 * NULL on failure. */
char **ls_store_list(ls_store *store, size_t *count);

/* ---- Several keys at a time ---- */

/* Sets keys[i] to the sizes[i] bytes at values[i]. Nothing is set if any argument is wrong. */
ls_status ls_store_set_many(ls_store *store, size_t count, const char *const keys[],
                            const void *const values[], const size_t sizes[]);

/* ls_store_get for each key, under one deadline. `sizes` may be NULL. On failure, all the values
 * are NULL. */
ls_status ls_store_get_many(ls_store *store, size_t count, const char *const keys[], void *values[],
                            size_t sizes[], const ls_store_wait_opts *opts);

/* ---- A store of your own ---- */

/* Where a callback puts its answer. ls_store_answer copies the bytes. */
typedef struct ls_store_reply ls_store_reply;
ls_status ls_store_answer(ls_store_reply *reply, const void *bytes, size_t size);

/* Only `get` and `set` are required. A call whose callback is NULL fails with LS_ERR_UNSUPPORTED.
 *
 * A callback runs on the caller's thread, with checked arguments, and does not wait for keys: the
 * library asks again until its deadline. It returns LS_OK or a failure, best through ls_error_set.
 */
typedef struct ls_store_callbacks {
    size_t size;
    /* Answers once with the value, or not at all if the key is absent. */
    ls_status (*get)(void *user, const char *key, ls_store_reply *reply);
    ls_status (*set)(void *user, const char *key, const void *value, size_t size);
    ls_status (*append)(void *user, const char *key, const void *value, size_t size);
    ls_status (*add)(void *user, const char *key, int64_t amount, int64_t *total);
    /* Answers as `get` would afterwards. */
    ls_status (*compare_set)(void *user, const char *key, const void *expected,
                             size_t expected_size, const void *desired, size_t desired_size,
                             bool *stored, ls_store_reply *reply);
    ls_status (*remove)(void *user, const char *key, bool *existed);
    /* Answers once with each key, in any order. */
    ls_status (*list)(void *user, ls_store_reply *reply);
    /* Runs when the store and all its views have been destroyed. */
    void (*destroy)(void *user);
} ls_store_callbacks;
#define ls_store_callbacks_defaults                                                                \
    .get = NULL, .set = NULL, .append = NULL, .add = NULL, .compare_set = NULL, .remove = NULL,    \
    .list = NULL, .destroy = NULL

/* The table is copied. On failure returns NULL, and does not call `destroy`. */
ls_store *ls_store_from_callbacks(const ls_store_callbacks *callbacks, void *user);

LS_END_DECLS

#endif
