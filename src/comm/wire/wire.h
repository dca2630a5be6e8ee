/* The link over a transport that only moves bytes between pairs of ranks. */
#ifndef LS_COMM_WIRE_WIRE_H
#define LS_COMM_WIRE_WIRE_H

#include <pthread.h>

#include "comm/flow.h"

/* The one thing that a rank sends to each peer on the notice lane: that it is going, and why. */
typedef struct ls__notice {
    uint64_t finished_runs;
    /* Transfers with that peer, by lane, so that it can tell late bytes from ones never sent. */
    int64_t sent[2];
    int64_t received[2];
    ls__failure failure; /* LS_OK if the rank just leaves */
} ls__notice;

typedef struct ls__wire_peer {
    ls__notice theirs;
    ls__notice ours;
    ls_transfer hearing;
    ls_transfer telling;
    bool has_notice;
    double broken_at[LS_TRANSPORT_LANES]; /* or 0 */
    ls__flow sending;                     /* these two belong to the thread that runs an op */
    ls__flow receiving;
} ls__wire_peer;

typedef struct ls__hosts ls__hosts;

typedef struct ls__wire {
    ls__link base;
    ls_transport transport;
    char name[LS__NAME_BYTES];
    char two_level_name[2 * LS__NAME_BYTES];
    ls__hosts *hosts; /* NULL unless some of the ranks share memory */
    ls__bell bells[2];
    unsigned char *staging;

    pthread_mutex_t lock; /* for the transport, the peers and the rest */
    void *connection;     /* NULL once closed */
    ls__wire_peer *peers;
    double heard_at;
    uint64_t finished_runs;
    bool has_told;
    ls__failure failure;
    uint64_t failure_after; /* so many runs are let finish in spite of it */
} ls__wire;

/* Returns NULL on failure. */
ls__link *ls__wire_open(const ls_transport *transport, const ls__roster *roster);

#endif
