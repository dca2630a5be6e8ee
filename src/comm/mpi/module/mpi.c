/* A transport on MPI's nonblocking sends and receives.
 *
 * Making a communicator blocks with no deadline, so all the groups that descend from one share a
 * copy of it, and tags keep them apart. When a group opens, each rank picks tags that it has never
 * used, and tells its peers to send with those. A stray message of an old group then matches
 * nothing. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "comm/mpi/module.h"

enum { INVITATION_TAG = 0 };

/* A send to a rank that never comes may never complete. Those that precede an agreement are all
 * short, and go from a copy, so that they can be left to MPI. */
enum { SHORT_BYTES = 4096 };

/* How long a closing connection waits for transfers that MPI cannot cancel. */
static const double draining_seconds = 0.25;

typedef struct invitation {
    uint64_t key;
    int64_t first_tag;
} invitation;

/* One that has come for a group that this rank has yet to open. */
typedef struct early_invitation {
    invitation body;
    int sender;
    struct early_invitation *next;
} early_invitation;

/* Never freed, since MPI could give a new communicator the stray messages of this one. */
typedef struct context {
    MPI_Comm communicator;
    early_invitation *early;
} context;

typedef struct channel {
    MPI_Request request;
    void *copy; /* of the bytes of a short send that is under way, or NULL */
} channel;

typedef struct peer {
    int rank;      /* in the communicator */
    int first_tag; /* of the lanes to it; 0 until its invitation has come */
    channel channels[LS_TRANSPORT_LANES][2]; /* a receive and a send */
} peer;

typedef struct connection {
    context *context;
    invitation own;
    int size;
    peer peers[];
} connection;

/* Calls are serialised, which is the most that MPI is asked to allow. It guards what follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int next_tag = INVITATION_TAG + 1;
static context *world;

/* A transfer that could not be stopped still points at memory that its owner may free. MPI moves
 * bytes only inside its calls, so from then on none is made. */
static bool is_wedged;

static bool is_usable(void) {
    int is_finalized = 0;
    return !is_wedged && MPI_Finalized(&is_finalized) == MPI_SUCCESS && !is_finalized;
}

static const char *obstacle(void) {
    if (is_wedged) {
        return "MPI cannot be used after a group has failed in the middle of a transfer";
    }
    return is_usable() ? NULL : "MPI has been finalised";
}

static const char *own_fault(void) {
    pthread_mutex_lock(&lock);
    const char *found = obstacle();
    pthread_mutex_unlock(&lock);
    return found;
}

static bool is_started(void) {
    int is_initialized = 0;
    MPI_Initialized(&is_initialized);
    return is_initialized != 0;
}

static const char *start(void) {
    int provided = 0;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    return code == MPI_SUCCESS ? NULL : "MPI_Init_thread failed";
}

static void finish(void) {
    pthread_mutex_lock(&lock);
    if (is_usable()) {
        MPI_Finalize();
    }
    pthread_mutex_unlock(&lock);
}

/* Under the lock, which it lets go of for a moment. False once the deadline has passed. */
static bool pause_until(double deadline) {
    pthread_mutex_unlock(&lock);
    ls__sleep(200e-6);
    pthread_mutex_lock(&lock);
    return ls__now() < deadline;
}

static ls_transfer_state test(channel *c) {
    int is_done = 0;
    if (MPI_Test(&c->request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS) {
        return LS_TRANSFER_BROKEN;
    }
    if (is_done) {
        free(c->copy);
        c->copy = NULL;
    }
    return is_done ? LS_TRANSFER_DONE : LS_TRANSFER_PENDING;
}

static int start_send(channel *c, const void *data, size_t size, int rank, int tag,
                      MPI_Comm communicator) {
    c->copy = size <= SHORT_BYTES ? malloc(size) : NULL;
    const void *bytes = c->copy == NULL ? data : memcpy(c->copy, data, size);
    return MPI_Isend(bytes, (int)size, MPI_BYTE, rank, tag, communicator, &c->request);
}

static const char *copy_communicator(MPI_Comm original, double timeout, context **made) {
    int level = 0;
    int is_inter = 0;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_SERIALIZED) {
        return "asynchronous calls need threads; initialise MPI with MPI_Init_thread and at least "
               "MPI_THREAD_SERIALIZED";
    }
    if (original == MPI_COMM_NULL || MPI_Comm_test_inter(original, &is_inter) != MPI_SUCCESS ||
        is_inter) {
        return "the communicator is null, or an intercommunicator";
    }
    context *c = calloc(1, sizeof *c);
    channel copying = {MPI_REQUEST_NULL};
    if (c == NULL || MPI_Comm_idup(original, &c->communicator, &copying.request) != MPI_SUCCESS) {
        free(c);
        return "cannot copy the communicator";
    }
    *made = c;
    for (double deadline = ls__now() + timeout; test(&copying) == LS_TRANSFER_PENDING;) {
        if (!pause_until(deadline)) {
            is_wedged = true;
            return "not all the communicator's ranks joined by the deadline";
        }
    }
    MPI_Comm_set_errhandler(c->communicator, MPI_ERRORS_RETURN);
    return NULL;
}

static const char *attach(const int *communicator, double timeout, void **made, int *rank,
                          int *size) {
    pthread_mutex_lock(&lock);
    context *c = communicator == NULL ? world : NULL;
    const char *fault = obstacle();
    if (fault == NULL && c == NULL) {
        fault = copy_communicator(
            communicator == NULL ? MPI_COMM_WORLD : MPI_Comm_f2c(*communicator), timeout, &c);
    }
    *made = c;
    if (fault == NULL) {
        world = communicator == NULL ? c : world;
        MPI_Comm_rank(c->communicator, rank);
        MPI_Comm_size(c->communicator, size);
    }
    pthread_mutex_unlock(&lock);
    return fault;
}

static bool take_tags(connection *c) {
    int *largest = NULL;
    int is_known = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&largest, &is_known);
    if (!is_known || next_tag > *largest - LS_TRANSPORT_LANES) {
        return false;
    }
    c->own.first_tag = next_tag;
    next_tag += LS_TRANSPORT_LANES;
    return true;
}

static void collect_invitations(context *c) {
    early_invitation **end = &c->early;
    while (*end != NULL) {
        end = &(*end)->next;
    }
    MPI_Status status;
    int has_come = 0;
    while (MPI_Iprobe(MPI_ANY_SOURCE, INVITATION_TAG, c->communicator, &has_come, &status) ==
               MPI_SUCCESS &&
           has_come && (*end = calloc(1, sizeof **end)) != NULL) {
        (*end)->sender = status.MPI_SOURCE;
        MPI_Recv(&(*end)->body, sizeof(invitation), MPI_BYTE, status.MPI_SOURCE, INVITATION_TAG,
                 c->communicator, MPI_STATUS_IGNORE);
        end = &(*end)->next;
    }
}

/* Whether the invitations to and from the peer are through. */
static bool has_met(connection *c, peer *p) {
    early_invitation **link = &c->context->early;
    while (p->first_tag == 0 && *link != NULL) {
        early_invitation *early = *link;
        if (early->sender == p->rank && early->body.key == c->own.key) {
            p->first_tag = (int)early->body.first_tag;
            *link = early->next;
            free(early);
        } else {
            link = &early->next;
        }
    }
    return p->first_tag != 0 && test(&p->channels[0][true]) == LS_TRANSFER_DONE;
}

/* Returns the first rank that has not come by the deadline, or -1. */
static int meet_peers(connection *c, const ls_transport_group *group) {
    double deadline = ls__now() + group->timeout;
    for (int rank = 0; rank < c->size; rank++) {
        peer *p = &c->peers[rank];
        p->rank = group->first_ranks[rank];
        if (rank != group->rank) {
            start_send(&p->channels[0][true], &c->own, sizeof c->own, p->rank, INVITATION_TAG,
                       c->context->communicator);
        }
    }
    for (int rank = 0; rank < c->size; rank++) {
        collect_invitations(c->context);
        while (rank != group->rank && !has_met(c, &c->peers[rank])) {
            if (!pause_until(deadline) || !is_usable()) {
                return rank;
            }
            collect_invitations(c->context);
        }
    }
    return -1;
}

static void close_channel(channel *c, bool is_send, double deadline) {
    if (!is_usable() || test(c) != LS_TRANSFER_PENDING) {
        return;
    }
    if (c->copy != NULL) {
        MPI_Request_free(&c->request);
        return;
    }
    if (!is_send) {
        MPI_Cancel(&c->request);
    }
    while (is_usable() && test(c) == LS_TRANSFER_PENDING) {
        is_wedged = !pause_until(deadline) || is_wedged;
    }
}

static void close_connection(void *state) {
    connection *c = state;
    double deadline = ls__now() + draining_seconds;
    pthread_mutex_lock(&lock);
    for (peer *p = c->peers; p < c->peers + c->size; p++) {
        for (int lane = 0; lane < LS_TRANSPORT_LANES; lane++) {
            close_channel(&p->channels[lane][false], false, deadline);
            close_channel(&p->channels[lane][true], true, deadline);
        }
    }
    pthread_mutex_unlock(&lock);
    free(c);
}

static const char *open_connection(void *shared, const ls_transport_group *group, void **made,
                                   int *absent) {
    connection *c = calloc(1, sizeof *c + (size_t)group->size * sizeof(peer));
    if (c == NULL) {
        return "out of memory";
    }
    c->context = shared;
    c->own.key = group->key;
    c->size = group->size;
    for (int index = 0; index < c->size * LS_TRANSPORT_LANES; index++) {
        c->peers[index % c->size].channels[index / c->size][false].request = MPI_REQUEST_NULL;
        c->peers[index % c->size].channels[index / c->size][true].request = MPI_REQUEST_NULL;
    }
    pthread_mutex_lock(&lock);
    const char *fault = obstacle();
    if (fault == NULL && !take_tags(c)) {
        fault = "so many groups have been made that MPI has no tags left";
    }
    *absent = fault == NULL ? meet_peers(c, group) : -1;
    pthread_mutex_unlock(&lock);
    if (fault != NULL || *absent >= 0) {
        close_connection(c);
        return fault != NULL ? fault : "a rank did not join";
    }
    *made = c;
    return NULL;
}

static ls_transfer_state advance_request(const connection *c, peer *p,
                                         const ls_transfer *transfer) {
    channel *own = &p->channels[transfer->lane][transfer->is_send];
    MPI_Comm communicator = c->context->communicator;
    int code = MPI_SUCCESS;
    if (own->request == MPI_REQUEST_NULL && transfer->is_send) {
        code = start_send(own, transfer->data, transfer->size, p->rank,
                          p->first_tag + transfer->lane, communicator);
    } else if (own->request == MPI_REQUEST_NULL) {
        code = MPI_Irecv(transfer->data, (int)transfer->size, MPI_BYTE, p->rank,
                         (int)c->own.first_tag + transfer->lane, communicator, &own->request);
    }
    ls_transfer_state state = code == MPI_SUCCESS ? test(own) : LS_TRANSFER_BROKEN;
    /* The last lane carries one farewell, which must not wait for a peer that is busy outside MPI.
     */
    bool is_farewell = transfer->lane == LS_TRANSPORT_LANES - 1 && own->copy != NULL;
    return is_farewell && state == LS_TRANSFER_PENDING ? LS_TRANSFER_DONE : state;
}

static ls_transfer_state advance(void *state, ls_transfer *transfer) {
    connection *c = state;
    pthread_mutex_lock(&lock);
    ls_transfer_state result =
        is_usable() ? advance_request(c, &c->peers[transfer->peer], transfer) : LS_TRANSFER_BROKEN;
    pthread_mutex_unlock(&lock);
    return result;
}

__attribute__((visibility("default"))) const ls__mpi_module lockstep_mpi_module = {
    LS_VERSION, is_started,       start,     finish, attach, open_connection,
    advance,    close_connection, own_fault,
};
