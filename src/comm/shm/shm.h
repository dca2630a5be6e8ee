/* The link between the ranks of one host. */
#ifndef LS_COMM_SHM_SHM_H
#define LS_COMM_SHM_SHM_H

#include "comm/link.h"

/* For a group whose key only rank 0 knows at first. The others call `find` before each attempt to
 * connect. It sets the roster's key and returns true, or returns false if it is not known yet. */
typedef struct ls__key_source {
    bool (*find)(void *context);
    void *context;
} ls__key_source;

/* Waits for the ranks, at most LS_MAX_LOCAL_RANKS. `source` may be NULL. NULL on failure. */
ls__link *ls__shm_open(const ls__roster *roster, const ls__key_source *source);

/* The same for ranks of another group, on any link, through which they see each other die. */
ls__link *ls__shm_open_child(const ls__parentage *parent, const ls__roster *roster);

#endif
