/* The connection, and how ranks on it learn that a peer has left, failed or died. */
#include "comm/wire/wire.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "comm/shm/shm.h"
#include "comm/wire/exchange.h"
#include "comm/wire/hosts.h"

/* Listening costs a call to the transport for each peer, so it is not done at every look. */
static const double listen_seconds = 1e-3;

/* A rank that has been away may be too late for a call that the others have given up. It must find
 * their notices before it pairs with their prints, and MPI takes in about one message to a call. */
static const double absence_seconds = 0.02;
enum { CATCH_UP_PASSES = 8 };

/* After a lane breaks, the peer's notice may still be on its way. */
static const double notice_grace = 0.02;

static const double telling_deadline = 1;

/* ---- Under the lock ---- */

static void adopt_failure(ls__wire *wire, const ls__failure *failure, uint64_t after) {
    if (wire->failure.error.code == LS_OK) {
        wire->failure = *failure;
        wire->failure.error.message[LS__MESSAGE_BYTES - 1] = '\0';
    }
    wire->failure_after = after < wire->failure_after ? after : wire->failure_after;
    ls__bell_ring(&wire->bells[LS__CALL_LANE]);
    ls__bell_ring(&wire->bells[LS__MAIL_LANE]);
}

/* A transport that gives a reason has broken down itself, and no peer is to blame. */
static ls_transfer_state call_transport(ls__wire *wire, ls_transfer *transfer) {
    const ls__roster *roster = wire->base.roster;
    bool was_ok = ls_ok();
    ls_transfer_state state = wire->transport.advance(wire->connection, transfer);
    if (state == LS_TRANSFER_BROKEN && was_ok && !ls_ok()) {
        ls__failure failure = ls__own_failure(roster, LS_ERR_PEER, ls_error_message());
        ls_error_clear();
        adopt_failure(wire, &failure, 0);
    }
    return state;
}

static bool step(ls__wire *wire, ls_transfer *transfer) {
    double *broken_at = &wire->peers[transfer->peer].broken_at[transfer->lane];
    if (wire->connection == NULL || *broken_at > 0) {
        return false;
    }
    ls_transfer_state state = call_transport(wire, transfer);
    /* A send can break while what the peer sent before it went is still there to be received. */
    if (state == LS_TRANSFER_BROKEN && !transfer->is_send) {
        *broken_at = ls__now();
    }
    return state == LS_TRANSFER_DONE;
}

static void listen_for_notices(ls__wire *wire) {
    const ls__roster *roster = wire->base.roster;
    wire->heard_at = ls__now();
    for (int rank = 0; rank < roster->size; rank++) {
        ls__wire_peer *peer = &wire->peers[rank];
        if (rank == roster->rank || peer->has_notice || !step(wire, &peer->hearing)) {
            continue;
        }
        peer->has_notice = true;
        if (peer->theirs.failure.error.code != LS_OK) {
            adopt_failure(wire, &peer->theirs.failure, peer->theirs.finished_runs);
        }
    }
}

/* Returns whether the peer has been told, or never will be. */
static bool tell(ls__wire *wire, ls__wire_peer *peer) {
    if (peer->telling.size > 0 && call_transport(wire, &peer->telling) != LS_TRANSFER_PENDING) {
        peer->telling.size = 0;
    }
    return peer->telling.size == 0;
}

static void tell_peers(ls__wire *wire) {
    const ls__roster *roster = wire->base.roster;
    if (wire->has_told || wire->connection == NULL) {
        return;
    }
    wire->has_told = true;
    for (int rank = 0; rank < roster->size; rank++) {
        ls__wire_peer *peer = &wire->peers[rank];
        peer->ours.finished_runs = wire->finished_runs;
        peer->ours.failure = wire->failure;
        size_t size = rank == roster->rank ? 0 : sizeof peer->ours;
        peer->telling = (ls_transfer){rank, LS__NOTICE_LANE, true, &peer->ours, size};
    }
    for (double deadline = ls__now() + telling_deadline; ls__now() < deadline; ls__sleep(1e-4)) {
        bool has_told_all = true;
        for (int rank = 0; rank < roster->size; rank++) {
            has_told_all = tell(wire, &wire->peers[rank]) && has_told_all;
        }
        if (has_told_all) {
            return;
        }
        listen_for_notices(wire);
    }
}

static const char *fate_of(const ls__wire_peer *peer, ls__lane lane) {
    if (peer->has_notice) {
        bool owes_nothing = peer->ours.received[lane] >= peer->theirs.sent[lane] &&
                            peer->ours.sent[lane] >= peer->theirs.received[lane];
        return owes_nothing || peer->broken_at[lane] > 0 ? LS__LEFT : NULL;
    }
    double broken_at =
        peer->broken_at[lane] > 0 ? peer->broken_at[lane] : peer->broken_at[LS__NOTICE_LANE];
    return broken_at > 0 && ls__now() > broken_at + notice_grace ? "died" : NULL;
}

/* ---- The link's table ---- */

static bool advance(ls__link *link, ls_transfer *transfer) {
    ls__wire *wire = (ls__wire *)link;
    ls__notice *counts = &wire->peers[transfer->peer].ours;
    pthread_mutex_lock(&wire->lock);
    bool is_done = !wire->has_told && step(wire, transfer);
    if (is_done) {
        (transfer->is_send ? counts->sent : counts->received)[transfer->lane]++;
    }
    pthread_mutex_unlock(&wire->lock);
    return is_done;
}

static const char *fate(ls__link *link, int rank, ls__lane lane) {
    ls__wire *wire = (ls__wire *)link;
    pthread_mutex_lock(&wire->lock);
    const char *found = fate_of(&wire->peers[rank], lane);
    pthread_mutex_unlock(&wire->lock);
    /* A transport may not notice a death, but shared memory does. */
    const ls__hosts *hosts = wire->hosts;
    if (found == NULL && hosts != NULL && hosts->host_of[rank] == hosts->own) {
        found = hosts->local->table->fate(hosts->local, hosts->local_rank[rank], lane);
        return found != NULL && strcmp(found, LS__LEFT) != 0 ? found : NULL;
    }
    return found;
}

static const ls__failure *failure(ls__link *link, ls__lane lane) {
    ls__wire *wire = (ls__wire *)link;
    pthread_mutex_lock(&wire->lock);
    double silence = ls__now() - wire->heard_at;
    int passes = silence >= absence_seconds ? CATCH_UP_PASSES : silence >= listen_seconds;
    for (int pass = 0; pass < passes; pass++) {
        listen_for_notices(wire);
    }
    bool is_withheld =
        lane == LS__CALL_LANE && !wire->has_told && wire->finished_runs < wire->failure_after;
    bool has_failed = wire->failure.error.code != LS_OK && !is_withheld;
    pthread_mutex_unlock(&wire->lock);
    return has_failed ? &wire->failure : NULL;
}

static bool fail(ls__link *link, const ls__failure *cause) {
    ls__wire *wire = (ls__wire *)link;
    pthread_mutex_lock(&wire->lock);
    bool is_first = wire->failure.error.code == LS_OK;
    adopt_failure(wire, cause, 0);
    tell_peers(wire);
    pthread_mutex_unlock(&wire->lock);
    ls__hosts_fail(wire->hosts, &wire->failure);
    return is_first;
}

static void leave(ls__link *link) {
    ls__wire *wire = (ls__wire *)link;
    pthread_mutex_lock(&wire->lock);
    tell_peers(wire);
    if (wire->connection != NULL) {
        wire->transport.close(wire->connection);
        wire->connection = NULL;
    }
    bool has_failed = wire->failure.error.code != LS_OK;
    pthread_mutex_unlock(&wire->lock);
    if (has_failed) {
        ls__hosts_fail(wire->hosts, &wire->failure);
    }
    if (wire->hosts != NULL) {
        wire->hosts->local->table->leave(wire->hosts->local);
    }
}

static ls__outcome exchange(ls__wire *wire, const ls__comm_op *op) {
    int64_t longest = 0;
    if (!ls__wire_exchange_prints(wire, op)) {
        return LS__FAILED;
    }
    if (!ls__link_agrees(&wire->base, op, &longest)) {
        return LS__DISAGREED;
    }
    if (longest == 0) {
        return LS__DONE;
    }
    bool is_moved = wire->hosts != NULL ? ls__two_level_move(wire, op, longest)
                                        : ls__wire_move(wire, NULL, op, longest);
    return is_moved ? LS__DONE : LS__FAILED;
}

static ls__outcome run(ls__link *link, const ls__comm_op *op) {
    ls__wire *wire = (ls__wire *)link;
    bool has_failed = failure(link, LS__CALL_LANE) != NULL;
    ls__outcome outcome = has_failed ? LS__FAILED : exchange(wire, op);
    if (outcome == LS__FAILED) {
        /* The transport may still point at the caller's buffers. */
        leave(link);
        return outcome;
    }
    pthread_mutex_lock(&wire->lock);
    wire->finished_runs++;
    pthread_mutex_unlock(&wire->lock);
    return outcome;
}

static void destroy(ls__link *link) {
    ls__wire *wire = (ls__wire *)link;
    pthread_mutex_destroy(&wire->lock);
    ls__hosts_free(wire->hosts);
    free(wire->peers);
    free(wire->staging);
    ls__link_release(link);
    free(wire);
}

static ls__link *open_child(const ls__parentage *parent, const ls__roster *roster) {
    if (ls__roster_is_on_one_host(roster)) {
        return ls__shm_open_child(parent, roster);
    }
    return ls__wire_open(&((ls__wire *)parent->link)->transport, roster);
}

static ls__link *move_to_shared_memory(ls__link *link) {
    int ranks[LS_MAX_RANKS];
    for (int rank = 0; rank < link->roster->size; rank++) {
        ranks[rank] = rank;
    }
    ls__link *shm = ls__shm_open_child(&(ls__parentage){link, ranks, true}, link->roster);
    if (shm == NULL) {
        return link;
    }
    leave(link);
    destroy(link);
    return shm;
}

static ls__link *settle(ls__link *link) {
    ls__wire *wire = (ls__wire *)link;
    if (ls__roster_is_on_one_host(link->roster)) {
        link = move_to_shared_memory(link);
    } else if (ls__hosts_connect(wire) && wire->hosts != NULL) {
        snprintf(wire->two_level_name, sizeof wire->two_level_name, "shared memory and %s",
                 wire->name);
        link->name = wire->two_level_name;
    }
    ls__error_locate("the ranks of one host were connecting their memory; with "
                     "LOCKSTEP_SHARED_MEMORY=0 they do without");
    return link;
}

static void connect_ranks(ls__wire *wire) {
    const ls__roster *roster = wire->base.roster;
    int first_ranks[LS_MAX_RANKS];
    for (int rank = 0; rank < roster->size; rank++) {
        ls__wire_peer *peer = &wire->peers[rank];
        first_ranks[rank] = roster->members[rank].first_rank;
        peer->hearing =
            (ls_transfer){rank, LS__NOTICE_LANE, false, &peer->theirs, sizeof peer->theirs};
    }
    ls_transport_group group = {roster->rank, roster->size, first_ranks, roster->key,
                                roster->timeout};
    wire->connection = wire->transport.open(wire->transport.context, &group);
    if (wire->connection == NULL) {
        ls_error_set(LS_ERR_SYSTEM, "%s could not connect group \"%s\"", wire->transport.name,
                     roster->name);
    }
}

ls__link *ls__wire_open(const ls_transport *transport, const ls__roster *roster) {
    static const ls__link_table table = {
        .run = run,
        .advance = advance,
        .fate = fate,
        .failure = failure,
        .fail = fail,
        .leave = leave,
        .settle = settle,
        .open_child = open_child,
        .destroy = destroy,
    };
    ls__wire *wire = ls__alloc(1, sizeof *wire);
    if (wire == NULL) {
        return NULL;
    }
    pthread_mutex_init(&wire->lock, NULL);
    snprintf(wire->name, sizeof wire->name, "%s", transport->name);
    wire->transport = *transport;
    wire->transport.name = wire->name;
    wire->failure_after = UINT64_MAX;
    wire->peers = ls__alloc((size_t)roster->size, sizeof *wire->peers);
    wire->staging = ls__alloc(1, ls__wire_staging_size(roster->size));
    if (ls__link_init(&wire->base, &table, roster)) {
        connect_ranks(wire);
    }
    if (wire->connection == NULL) {
        destroy(&wire->base);
        return NULL;
    }
    wire->base.name = wire->name;
    wire->base.must_poll = true;
    wire->base.bells[LS__CALL_LANE] = &wire->bells[LS__CALL_LANE];
    wire->base.bells[LS__MAIL_LANE] = &wire->bells[LS__MAIL_LANE];
    /* The ranks of a subgroup have greeted each other in its parent. */
    if (roster->members[0].pid == 0 && !ls__wire_greet(wire)) {
        ls__link_report(&wire->base);
        leave(&wire->base);
        destroy(&wire->base);
        return NULL;
    }
    return &wire->base;
}
