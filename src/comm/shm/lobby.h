/* Waiting for ranks that have no shared memory yet.
 *
 * A lobby stands in for the link, so that joining gets the same deadline, notes and reports as any
 * other wait. It learns of deaths from the parent group or the launcher. */
#ifndef LS_COMM_SHM_LOBBY_H
#define LS_COMM_SHM_LOBBY_H

#include "comm/watch/watch.h"

typedef struct ls__lobby {
    ls__link base;
    const ls__parentage *parent;
    bool awaited[LS_MAX_LOCAL_RANKS];
    bool hung_up[LS_MAX_LOCAL_RANKS];
    ls__failure failure;
    ls__call call;
    ls__watch watch;
    double next_patrol;
} ls__lobby;

void ls__lobby_open(ls__lobby *lobby, const ls__roster *roster, const ls__parentage *parent);
void ls__lobby_close(ls__lobby *lobby);

/* Call after each look that found nothing. False, with an error, if waiting is no more use. */
bool ls__lobby_keep_waiting(ls__lobby *lobby);

/* Waits like that until the socket can be read. */
bool ls__lobby_wait_readable(ls__lobby *lobby, int fd);

#endif
