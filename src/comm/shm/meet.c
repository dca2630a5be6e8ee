#include "comm/shm/meet.h"

#include <sched.h>

#include "base/host.h"
#include "comm/watch/watch.h"

/* Most meetings end within these few looks, which need no clock. */
enum { QUICK_LOOKS = 128 };

static bool is_awaited(const void *context, int rank) {
    const ls__shm *shm = context;
    return rank != shm->rank && atomic_load(&ls__shm_incoming(shm, rank)->meeting) < shm->meetings;
}

static ls__sight look(void *context) {
    ls__shm *shm = context;
    while (shm->arrived < shm->size && !is_awaited(shm, shm->arrived)) {
        shm->arrived++;
    }
    return shm->arrived == shm->size ? LS__OVER : LS__IDLE;
}

/* While a rank has yet to take its seat, rank 0 is still at the door, and is not to blame. */
static bool is_awaited_to_join(const void *context, int rank) {
    const ls__shm *shm = context;
    for (int other = 0; rank == 0 && other < shm->size; other++) {
        if (atomic_load(&shm->segment->seats[other].presence) == LS__EXPECTED) {
            return ls__segment_rank_is_dead(shm, 0);
        }
    }
    return is_awaited(shm, rank);
}

/* Two unbound ranks that land on one core take turns to spin and sleep. They are never runnable
 * together, so Linux never parts them, and each call costs a whole spin. The higher one moves. */
static void step_aside(ls__shm *shm) {
    ls__seat *seats = shm->segment->seats;
    int core = sched_getcpu() + 1;
    if (shm->arrived < shm->rank && atomic_load(&seats[shm->arrived].core) == core) {
        ls__host_change_core();
        core = sched_getcpu() + 1;
    }
    if (atomic_load(&seats[shm->rank].core) != core) {
        atomic_store(&seats[shm->rank].core, core);
    }
}

static bool wait_for_all(ls__shm *shm, const ls__comm_op *op) {
    for (int looks = ls__pace_is_crowded() ? QUICK_LOOKS - 1 : 0; looks < QUICK_LOOKS; looks++) {
        if (look(shm) == LS__OVER) {
            return true;
        }
        ls__host_pause();
    }
    if (!ls__pace_is_crowded()) {
        step_aside(shm);
    }
    ls__watch watch = {&shm->base,    LS__CALL_LANE, &op->call, op->timeout,
                       LS__NEEDS_ALL, is_awaited,    shm};
    if (op->call.kind == LS__JOIN) {
        watch.awaits = is_awaited_to_join;
    }
    return ls__wait(&watch, look);
}

bool ls__shm_meet(ls__shm *shm, const ls__comm_op *op) {
    ls__slot *slot = ls__shm_outgoing(shm);
    shm->meetings++;
    shm->arrived = 0;
    atomic_store(&slot->meeting, shm->meetings);
    if (!wait_for_all(shm, op)) {
        return false;
    }
    ls__bell_ring(&shm->segment->meeting_bell);
    return true;
}
