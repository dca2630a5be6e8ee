/* Two levels: shared memory within each host, and the wire between hosts. */
#ifndef LS_COMM_WIRE_HOSTS_H
#define LS_COMM_WIRE_HOSTS_H

#include "comm/wire/wire.h"

/* Hosts are numbered by their lowest ranks, which are their leaders. */
struct ls__hosts {
    int count;
    int own;
    int *host_of;      /* by rank */
    int *local_rank;   /* by rank: its place among the ranks of its host */
    int *leaders;      /* by host */
    int *neighbours;   /* the ranks of this host */
    ls__roster roster; /* of those */
    ls__link *local;

    /* Room for the op that is running. */
    int *team;
    double *host_weights;
    ls_buffer *host_pieces;
    ls_buffer *local_pieces;
    unsigned char *scratch;
};

enum { LS__SCRATCH_BYTES = 8 << 20 };

/* Whether the members have all said that they can share memory with each other. */
bool ls__roster_is_on_one_host(const ls__roster *roster);

/* Connects the ranks of this host, and sets wire->hosts, unless no two ranks of the group share a
 * host. False on failure. */
bool ls__hosts_connect(ls__wire *wire);
void ls__hosts_free(ls__hosts *hosts);

/* Passes the wire's failure on to this host's ranks, which may be waiting in shared memory. */
void ls__hosts_fail(ls__hosts *hosts, const ls__failure *failure);

/* Runs an op among this host's ranks. If that fails, so does the wire. */
bool ls__hosts_run_locally(ls__wire *wire, ls__comm_op op);

/* In two_level.c. Moves the payload of an agreed op. */
bool ls__two_level_move(ls__wire *wire, const ls__comm_op *op, int64_t longest);

#endif
