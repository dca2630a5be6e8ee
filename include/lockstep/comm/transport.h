/* Running a group over a transport of your own.
 *
 * A transport only moves bytes between pairs of ranks. The library builds every collective on that,
 * with the same checks, order of sums, deadlines and reports as on shared memory. Ranks that turn
 * out to be on one host share memory, unless ls_group_opts.shares_memory is false.
 *
 * The functions of one connection are never called at the same time, but any thread may call them,
 * and different connections are used at once. */
#ifndef LOCKSTEP_COMM_TRANSPORT_H
#define LOCKSTEP_COMM_TRANSPORT_H

#include <lockstep/comm/group.h>

LS_BEGIN_DECLS

/* Between two ranks, each lane carries bytes in order, and no lane may hold up another. */
enum { LS_TRANSPORT_LANES = 3, LS_TRANSFER_MAX_BYTES = 1 << 24 };

/* One send or receive. It meets one of the same size at the peer. For each peer, lane and
 * direction, the next one begins only after this one is done. */
typedef struct ls_transfer {
    int peer; /* by its rank in the group; never this rank */
    int lane;
    bool is_send;
    void *data;
    size_t size; /* from 1 to LS_TRANSFER_MAX_BYTES */
    /* For the transport's own use. Both are zero at first. */
    size_t moved;
    void *handle;
} ls_transfer;

typedef enum ls_transfer_state {
    LS_TRANSFER_PENDING,
    LS_TRANSFER_DONE,  /* a send is done once it will arrive without further calls */
    LS_TRANSFER_BROKEN /* the peer is gone, and the transfer will never be done */
} ls_transfer_state;

/* A group to connect. All its members get the same, but for `rank`. */
typedef struct ls_transport_group {
    int rank;
    int size;
    const int *first_ranks; /* each member's rank in the group that ls_group_from_transport made */
    uint64_t key;           /* unlike that of any other group that descends from that one */
    double timeout;         /* seconds that connecting may take */
} ls_transport_group;

typedef struct ls_transport {
    size_t size;
    const char *name;
    /* Passed to `open`. It must outlive the group and all that descend from it. */
    void *context;

    /* Called by the members alone, for the first group and each subgroup that spans hosts. Returns
     * a connection, or NULL after ls_error_set. */
    void *(*open)(void *context, const ls_transport_group *group);

    /* Begins or continues a transfer, and never blocks. Called until it is no longer pending.
     * If the transport itself has broken down, it says why with ls_error_set and returns
     * LS_TRANSFER_BROKEN. */
    ls_transfer_state (*advance)(void *connection, ls_transfer *transfer);

    /* Ends the connection. The memory of pending transfers must not be touched afterwards. */
    void (*close)(void *connection);
} ls_transport;
#define ls_transport_defaults .name = "a custom transport", .context = NULL

/* The table is copied. */
ls_group *ls_group_from_transport(const ls_transport *transport, int rank, int size,
                                  const ls_group_opts *opts);

LS_END_DECLS

#endif
