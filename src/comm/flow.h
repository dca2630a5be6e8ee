/* A piece of any size on its way to or from one peer, as a series of transfers. */
#ifndef LS_COMM_FLOW_H
#define LS_COMM_FLOW_H

#include "comm/link.h"

typedef struct ls__flow {
    ls_transfer transfer;
    ls__piece rest; /* the current transfer and all after it */
} ls__flow;

ls__flow ls__flow_of(ls__piece piece, int peer, ls__lane lane, bool is_send);

static inline bool ls__flow_is_done(const ls__flow *flow) {
    return flow->rest.size == 0;
}

/* Moves it as far as it goes without waiting, and returns whether it moved at all. */
bool ls__flow_move(ls__flow *flow, ls__link *link);

#endif
