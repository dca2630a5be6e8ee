#include "comm/shm/ring.h"

#include <string.h>

#include "comm/process.h"

static int64_t ring_offset(const ls__shm *shm, int sender, int receiver) {
    return shm->plan.rings + (sender * shm->size + receiver) * shm->plan.ring_size;
}

/* If there is no memory for the ring, the group fails, since the peer may be waiting. */
static bool prepare_ring(ls__shm *shm, int receiver) {
    if (!shm->has_ring_to[receiver]) {
        ls__error pending;
        ls__error_take(&pending);
        shm->has_ring_to[receiver] = ls__descriptor_reserve(
            shm->fd, ring_offset(shm, shm->rank, receiver), shm->plan.ring_size, "messages");
        if (!ls_ok()) {
            ls__link_abort(&shm->base, ls_error_message());
        }
        ls_error_clear();
        ls__error_restore(&pending);
    }
    return shm->has_ring_to[receiver];
}

/* Copies one run, and returns whether there was anything to copy. A run is at most a quarter of the
 * ring, so that the two ends work at the same time. */
static bool copy_run(ls__shm *shm, ls_transfer *transfer) {
    int sender = transfer->is_send ? shm->rank : transfer->peer;
    int receiver = transfer->is_send ? transfer->peer : shm->rank;
    _Atomic uint64_t *written = &shm->segment->seats[sender].written[receiver];
    _Atomic uint64_t *taken = &shm->segment->seats[receiver].taken[sender];
    _Atomic uint64_t *own = transfer->is_send ? written : taken;

    int64_t ring_size = shm->plan.ring_size;
    int64_t filled = (int64_t)(atomic_load(written) - atomic_load(taken));
    int64_t start = (int64_t)(atomic_load(own) % (uint64_t)ring_size);
    int64_t size = ls__min(transfer->is_send ? ring_size - filled : filled,
                           (int64_t)(transfer->size - transfer->moved));
    size = ls__min(size, ls__min(ring_size - start, ring_size / 4));
    if (size == 0) {
        return false;
    }
    char *ring = (char *)shm->segment + ring_offset(shm, sender, receiver) + start;
    char *data = (char *)transfer->data + transfer->moved;
    memcpy(transfer->is_send ? ring : data, transfer->is_send ? data : ring, (size_t)size);
    transfer->moved += (size_t)size;
    atomic_fetch_add(own, (uint64_t)size);
    ls__bell_ring(&shm->segment->seats[transfer->peer].mail_bell);
    return true;
}

bool ls__ring_advance(ls__link *link, ls_transfer *transfer) {
    ls__shm *shm = (ls__shm *)link;
    bool can_go_on = !transfer->is_send || prepare_ring(shm, transfer->peer);
    while (can_go_on && transfer->moved < transfer->size) {
        can_go_on = copy_run(shm, transfer);
    }
    return transfer->moved == transfer->size;
}
