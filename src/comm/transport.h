/* What a group needs from whatever moves its bytes: a table of whole collectives.
 *
 * A transport carries each rank's ls__call to every other rank, and hands them all to
 * ls__calls_agree before it changes any output. It leaves arithmetic to ls__reduce. Its functions
 * report failure through the thread's error, and all but `abort` run on one thread at a time. */
#ifndef LS_COMM_TRANSPORT_H
#define LS_COMM_TRANSPORT_H

#include "comm/call.h"

/* Who this process is in a group. */
typedef struct ls__membership {
    int rank;
    int size;
    uint64_t key; /* the same on all the group's ranks, and unlike that of any other group */
    double timeout;
    char name[64];
} ls__membership;

typedef struct ls__transport ls__transport;

typedef struct ls__request {
    ls__call call;
    void *data;
    double timeout;
} ls__request;

typedef void (*ls__collective)(ls__transport *self, const ls__request *request);

typedef struct ls__transport_table {
    ls__collective all_reduce;
    ls__collective broadcast;
    ls__collective barrier; /* also carries the calls that have no payload */

    /* Connects the same ranks again, as another group. Returns NULL on failure. */
    ls__transport *(*duplicate)(ls__transport *self, const ls__membership *membership);

    /* Fails the calls of every rank, running and future, unless an earlier cause stands. */
    void (*abort)(ls__transport *self, const char *reason);

    /* Tells the peers that this rank will make no more calls. */
    void (*leave)(ls__transport *self);
    void (*destroy)(ls__transport *self);
} ls__transport_table;

/* The first member of each transport's state. */
struct ls__transport {
    const ls__transport_table *table;
};

#endif
