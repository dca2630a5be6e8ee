#include "comm/shm/shm.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "comm/process.h"
#include "comm/shm/direct.h"
#include "comm/shm/meet.h"
#include "comm/shm/rendezvous.h"
#include "comm/shm/ring.h"
#include "comm/shm/staged.h"

static const ls__failure *failure(ls__link *link, ls__lane lane) {
    (void)lane;
    const ls__segment *segment = ((ls__shm *)link)->segment;
    int reporter = atomic_load(&segment->first_reporter) - 1;
    return reporter < 0 ? NULL : &segment->seats[reporter].failure;
}

/* Returns whether any rank offers its buffer in place of a first window. */
static bool collect_prints(ls__shm *shm, const ls__print *own) {
    bool has_places = false;
    for (int rank = 0; rank < shm->size; rank++) {
        shm->base.prints[rank] = rank == shm->rank ? *own : ls__shm_incoming(shm, rank)->print;
        has_places = has_places || shm->base.prints[rank].place != 0;
    }
    return has_places;
}

/* The print travels with the first window, so the check costs no meeting of its own. */
static ls__outcome run(ls__link *link, const ls__comm_op *op) {
    ls__shm *shm = (ls__shm *)link;
    if (failure(link, LS__CALL_LANE) != NULL) {
        return LS__FAILED;
    }
    ls__region region;
    ls__print print = ls__link_print(op);
    print.place = ls__direct_place(shm, op, &region);
    if (print.place == 0) {
        ls__staged_begin(shm, op);
    }
    ls__shm_outgoing(shm)->print = print;
    if (!ls__shm_meet(shm, op)) {
        return LS__FAILED;
    }
    bool has_places = collect_prints(shm, &print);
    int64_t longest = 0;
    if (!ls__link_agrees(link, op, &longest)) {
        return LS__DISAGREED;
    }
    if (print.place != 0 && ls__direct_is_possible(shm, &region)) {
        return ls__direct_finish(shm, op, &region) ? LS__DONE : LS__FAILED;
    }
    if (has_places) {
        ls__staged_begin(shm, op);
        if (!ls__shm_meet(shm, op)) {
            return LS__FAILED;
        }
    }
    return ls__staged_finish(shm, op, longest) ? LS__DONE : LS__FAILED;
}

static const char *fate(ls__link *link, int rank, ls__lane lane) {
    (void)lane;
    const ls__shm *shm = (ls__shm *)link;
    if (rank == shm->rank) {
        return NULL;
    }
    if (ls__segment_rank_is_dead(shm, rank)) {
        return "died";
    }
    int presence = atomic_load(&shm->segment->seats[rank].presence);
    if (presence == LS__EXPECTED) {
        return ls__link_rank_has_exited(link, rank) ? "exited" : NULL;
    }
    return presence == LS__GONE ? LS__LEFT : NULL;
}

/* The text is complete before it is published, so a rank that dies in here hides nothing. */
static bool fail(ls__link *link, const ls__failure *cause) {
    ls__shm *shm = (ls__shm *)link;
    ls__segment *segment = shm->segment;
    ls__seat *seat = &segment->seats[shm->rank];
    ls__process_lock();
    bool is_first = atomic_load(&segment->first_reporter) == 0;
    if (is_first) {
        seat->failure = *cause;
        int nobody = 0;
        is_first = atomic_compare_exchange_strong(&segment->first_reporter, &nobody, shm->rank + 1);
    }
    ls__process_unlock();
    ls__bell_ring(&segment->meeting_bell);
    for (int rank = 0; rank < shm->size; rank++) {
        ls__bell_ring(&segment->seats[rank].mail_bell);
    }
    return is_first;
}

static void leave(ls__link *link) {
    ls__shm *shm = (ls__shm *)link;
    atomic_store(&shm->segment->seats[shm->rank].presence, LS__GONE);
}

static void destroy(ls__link *link) {
    ls__segment_detach((ls__shm *)link);
    ls__link_release(link);
    free(link);
}

static ls__link *connect_ranks(const ls__roster *roster, const ls__parentage *parent,
                               const ls__key_source *source) {
    static const ls__link_table table = {
        .run = run,
        .advance = ls__ring_advance,
        .fate = fate,
        .failure = failure,
        .fail = fail,
        .leave = leave,
        .share = ls__direct_share,
        .open_child = ls__shm_open_child,
        .destroy = destroy,
    };
    if (roster->size > LS_MAX_LOCAL_RANKS) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "the group has %d ranks, but one host runs at most %d ranks", roster->size,
                     LS_MAX_LOCAL_RANKS);
        return NULL;
    }
    ls__shm *shm = ls__alloc(1, sizeof *shm);
    if (shm == NULL) {
        return NULL;
    }
    shm->rank = roster->rank;
    shm->size = roster->size;
    shm->fd = -1;
    shm->plan = ls__segment_plan(roster->size);
    shm->next_region = shm->plan.end;
    if (!ls__link_init(&shm->base, &table, roster) || !ls__shm_rendezvous(shm, parent, source)) {
        destroy(&shm->base);
        return NULL;
    }
    shm->base.name = "shared memory";
    shm->base.bells[LS__CALL_LANE] = &shm->segment->meeting_bell;
    shm->base.bells[LS__MAIL_LANE] = &shm->segment->seats[shm->rank].mail_bell;
    return &shm->base;
}

ls__link *ls__shm_open_child(const ls__parentage *parent, const ls__roster *roster) {
    return connect_ranks(roster, parent, NULL);
}

ls__link *ls__shm_open(const ls__roster *roster, const ls__key_source *source) {
    return connect_ranks(roster, NULL, source);
}
