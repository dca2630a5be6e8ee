/* Starting a group from a store. Rank 0 makes up the group's key, and posts it for the others. */
#include <inttypes.h>
#include <stdlib.h>

#include "comm/identity.h"
#include "comm/shm/shm.h"

static const char *const posting = "lockstep/key";

typedef struct seeker {
    ls_store *store;
    ls__roster *roster;
} seeker;

/* Ranks meet on an abstract socket, so "one host" means one network namespace. */
static void post_key(ls_store *store, ls__roster *roster) {
    char text[64];
    roster->key = ls__fresh_key();
    int length =
        snprintf(text, sizeof text, "%" PRIx64 " %" PRIx64, roster->key, ls__namespace_id("net"));
    ls_store_set(store, posting, text, (size_t)length);
}

/* It is read again for each attempt, since a job that died may have left its key behind. */
static bool find_key(void *context) {
    const seeker *s = context;
    char *text =
        ls_store_check(s->store, 1, &posting) ? ls_store_get(s->store, posting, NULL, NULL) : NULL;
    if (text == NULL) {
        return false;
    }
    char *rest = NULL;
    s->roster->key = strtoull(text, &rest, 16);
    uint64_t host = strtoull(rest, NULL, 16);
    free(text);
    if (host != 0 && host != ls__namespace_id("net")) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "group_from_store: rank 0 is on another host or in another network namespace, "
                     "so it cannot share memory with rank %d",
                     s->roster->rank);
    }
    return host != 0 && ls_ok();
}

/* All have read it by now, and none can be waiting for the next group's yet. */
static void withdraw_key(ls_store *store) {
    ls__error pending;
    ls__error_take(&pending);
    ls_store_set(store, posting, "", 0);
    ls_error_clear();
    ls__error_restore(&pending);
}

ls_group *ls_group_from_store(ls_store *store, int rank, int size, const ls_group_opts *opts) {
    ls__roster roster;
    ls__require("group_from_store", "the store", store);
    if (ls__roster_init(&roster, "group_from_store", rank, size, opts) && rank == 0) {
        post_key(store, &roster);
    }
    ls_group *group = ls__group_new(&roster);
    if (group == NULL) {
        return NULL;
    }
    seeker s = {store, &group->roster};
    ls__link *link = ls__shm_open(&group->roster, &(ls__key_source){find_key, &s});
    if (rank == 0) {
        withdraw_key(store);
    }
    return ls__group_join(group, link);
}
