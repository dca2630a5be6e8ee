/* The collectives over shared memory. A message passes through the slots a piece at a time, and the
 * fingerprint travels in the same slot as the first piece, so the check costs no extra meeting. */
#include "comm/shm/shm.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/shape.h"
#include "comm/reduce.h"
#include "comm/shm/meet.h"
#include "comm/shm/rendezvous.h"

/* The slot that this rank fills for its next meeting. */
static ls__slot *outgoing(const ls__shm *shm) {
    return &shm->segment->lanes[shm->membership.rank].slots[(shm->meetings + 1) % 2];
}

/* What `rank` brought to the meeting that has just ended. */
static const ls__slot *incoming(const ls__shm *shm, int rank) {
    return &shm->segment->lanes[rank].slots[shm->meetings % 2];
}

/* The first meeting of a call. If `reducer` is given, it is set up from the agreed calls. */
static bool meet_and_check(ls__shm *shm, const ls__request *request, ls__reducer *reducer) {
    outgoing(shm)->call = request->call;
    if (!ls__shm_meet(shm, request)) {
        return false;
    }
    const ls__call *calls[LS__MAX_LOCAL_RANKS];
    for (int rank = 0; rank < shm->membership.size; rank++) {
        calls[rank] = &incoming(shm, rank)->call;
    }
    if (!ls__calls_agree(shm->membership.name, calls, shm->membership.size)) {
        return false;
    }
    if (reducer != NULL) {
        ls__reducer_init(reducer, calls, shm->membership.size);
    }
    return true;
}

static void barrier(ls__transport *transport, const ls__request *request) {
    ls__shm *shm = (ls__shm *)transport;
    if (ls__shm_is_healthy(shm)) {
        meet_and_check(shm, request, NULL);
    }
}

/* A run of a request's buffer that fits a slot. An empty buffer has one, of no elements. */
typedef struct piece {
    unsigned char *data;
    int64_t count;
    size_t element_size;
    bool is_first;
} piece;

static int64_t count_pieces(const ls__call *call) {
    int64_t bytes = ls__shape_numel(&call->shape) * (int64_t)ls_dtype_size(call->dtype);
    return ls__max(1, ls__divide_up(bytes, LS__SLOT_BYTES));
}

static piece piece_of(const ls__request *request, int64_t index) {
    static unsigned char nothing;
    size_t element_size = ls_dtype_size(request->call.dtype);
    int64_t per_slot = (int64_t)(LS__SLOT_BYTES / element_size);
    int64_t count = ls__min(per_slot, ls__shape_numel(&request->call.shape) - index * per_slot);
    unsigned char *data = request->data;
    return (piece){count == 0 ? &nothing : data + index * LS__SLOT_BYTES, count, element_size,
                   index == 0};
}

static size_t bytes_in(const piece *part, int64_t count) {
    return (size_t)count * part->element_size;
}

/* The root copies each piece into its slot, and the others copy it out. One meeting a piece. */
static void broadcast(ls__transport *transport, const ls__request *request) {
    ls__shm *shm = (ls__shm *)transport;
    int root = request->call.root;
    int64_t pieces = ls__shm_is_healthy(shm) ? count_pieces(&request->call) : 0;
    for (int64_t index = 0; index < pieces; index++) {
        piece part = piece_of(request, index);
        if (shm->membership.rank == root) {
            memcpy(outgoing(shm)->payload, part.data, bytes_in(&part, part.count));
        }
        if (!(part.is_first ? meet_and_check(shm, request, NULL) : ls__shm_meet(shm, request))) {
            return;
        }
        if (shm->membership.rank != root) {
            memcpy(part.data, incoming(shm, root)->payload, bytes_in(&part, part.count));
        }
    }
}

/* Each rank reduces its own share of the piece, and after a second meeting copies out all shares.
 */
static bool reduce_in_shares(ls__shm *shm, const ls__request *request, const ls__reducer *reducer,
                             const void *const *inputs, const piece *part) {
    int size = shm->membership.size;
    int64_t first = ls__part_start(part->count, size, shm->membership.rank);
    int64_t end = ls__part_start(part->count, size, shm->membership.rank + 1);
    ls__reduce(reducer, outgoing(shm)->payload, inputs, first, end - first);
    if (!ls__shm_meet(shm, request)) {
        return false;
    }
    for (int rank = 0; rank < size; rank++) {
        first = ls__part_start(part->count, size, rank);
        end = ls__part_start(part->count, size, rank + 1);
        memcpy(part->data + bytes_in(part, first), incoming(shm, rank)->payload,
               bytes_in(part, end - first));
    }
    return true;
}

/* Every rank copies each piece into its slot. With two ranks or a short piece, each then reduces
 * all of it: one meeting, and `size` reads of each element. Otherwise the ranks share the work: two
 * meetings, and two reads. Both ways add in rank order, and so give the same bits. */
static void all_reduce(ls__transport *transport, const ls__request *request) {
    enum { SHORT_PIECE_BYTES = 4096 };
    ls__shm *shm = (ls__shm *)transport;
    int size = shm->membership.size;
    ls__reducer reducer;
    int64_t pieces = ls__shm_is_healthy(shm) ? count_pieces(&request->call) : 0;
    for (int64_t index = 0; index < pieces; index++) {
        piece part = piece_of(request, index);
        size_t bytes = bytes_in(&part, part.count);
        memcpy(outgoing(shm)->payload, part.data, bytes);
        if (!(part.is_first ? meet_and_check(shm, request, &reducer)
                            : ls__shm_meet(shm, request))) {
            return;
        }
        if (size == 1) {
            return;
        }
        const void *inputs[LS__MAX_LOCAL_RANKS];
        for (int rank = 0; rank < size; rank++) {
            inputs[rank] = incoming(shm, rank)->payload;
        }
        if (size == 2 || bytes <= SHORT_PIECE_BYTES) {
            ls__reduce(&reducer, part.data, inputs, 0, part.count);
        } else if (!reduce_in_shares(shm, request, &reducer, inputs, &part)) {
            return;
        }
    }
}

static void abort_group(ls__transport *transport, const char *reason) {
    ls__shm *shm = (ls__shm *)transport;
    char message[LS__MESSAGE_BYTES];
    snprintf(message, sizeof message, "rank %d failed: %s", shm->membership.rank, reason);
    ls__shm_fail(shm, shm->membership.rank, LS_ERR_PEER, message);
}

static void leave(ls__transport *transport) {
    ls__shm *shm = (ls__shm *)transport;
    atomic_store(&shm->segment->lanes[shm->membership.rank].presence, LS__LEFT);
    ls__shm_wake(shm);
}

static void destroy(ls__transport *transport) {
    ls__segment_detach((ls__shm *)transport);
    free(transport);
}

static ls__transport *connect_ranks(ls__transport *parent, const ls__membership *membership) {
    static const ls__transport_table table = {
        .all_reduce = all_reduce,
        .broadcast = broadcast,
        .barrier = barrier,
        .duplicate = connect_ranks,
        .abort = abort_group,
        .leave = leave,
        .destroy = destroy,
    };
    ls__shm *shm = ls__alloc(1, sizeof *shm);
    if (shm == NULL) {
        return NULL;
    }
    shm->base.table = &table;
    shm->membership = *membership;
    shm->fd = -1;
    shm->crowded = membership->size > ls_cpu_count();
    if (!ls__shm_rendezvous(shm, (const ls__shm *)parent)) {
        destroy(&shm->base);
        return NULL;
    }
    return &shm->base;
}

ls__transport *ls__shm_open(const ls__membership *membership) {
    return connect_ranks(NULL, membership);
}
