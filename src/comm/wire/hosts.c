#include "comm/wire/hosts.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "comm/shm/shm.h"

/* A rank that waits for its leader outwaits it, since the leader knows better who is to blame. */
static const double leader_grace = 1;

static bool share_host(const ls__roster *roster, int a, int b) {
    uint64_t domain = roster->members[a].memory_domain;
    return a == b || (domain != 0 && domain == roster->members[b].memory_domain);
}

bool ls__roster_is_on_one_host(const ls__roster *roster) {
    int rank = 0;
    while (rank < roster->size && share_host(roster, 0, rank)) {
        rank++;
    }
    return rank == roster->size && roster->members[0].memory_domain != 0;
}

void ls__hosts_free(ls__hosts *hosts) {
    if (hosts == NULL) {
        return;
    }
    if (hosts->local != NULL) {
        hosts->local->table->leave(hosts->local);
        hosts->local->table->destroy(hosts->local);
    }
    free(hosts->host_of);
    free(hosts->roster.members);
    free(hosts->host_weights);
    free(hosts->host_pieces);
    free(hosts->scratch);
    free(hosts);
}

static ls__hosts *new_hosts(const ls__roster *roster) {
    size_t ranks = (size_t)roster->size;
    ls__hosts *hosts = ls__alloc(1, sizeof *hosts);
    if (hosts == NULL) {
        return NULL;
    }
    hosts->roster = *roster;
    hosts->roster.members = ls__alloc(ranks, sizeof *roster->members);
    hosts->host_of = ls__alloc(5 * ranks, sizeof(int));
    hosts->host_weights = ls__alloc(ranks, sizeof(double));
    hosts->host_pieces = ls__alloc(2 * ranks, sizeof(ls_buffer));
    hosts->scratch = ls__alloc(1, LS__SCRATCH_BYTES);
    if (!ls_ok()) {
        ls__hosts_free(hosts);
        return NULL;
    }
    hosts->local_rank = hosts->host_of + ranks;
    hosts->leaders = hosts->host_of + 2 * ranks;
    hosts->neighbours = hosts->host_of + 3 * ranks;
    hosts->team = hosts->host_of + 4 * ranks;
    hosts->local_pieces = hosts->host_pieces + ranks;
    return hosts;
}

static void map_ranks(ls__hosts *hosts, const ls__roster *roster) {
    int *populations = hosts->team;
    for (int rank = 0; rank < roster->size; rank++) {
        int host = 0;
        while (host < hosts->count && !share_host(roster, hosts->leaders[host], rank)) {
            host++;
        }
        if (host == hosts->count) {
            hosts->leaders[hosts->count++] = rank;
        }
        hosts->host_of[rank] = host;
        hosts->local_rank[rank] = populations[host]++;
        if (share_host(roster, roster->rank, rank)) {
            hosts->neighbours[hosts->local_rank[rank]] = rank;
            hosts->roster.members[hosts->local_rank[rank]] = roster->members[rank];
        }
    }
    hosts->own = hosts->host_of[roster->rank];
    hosts->roster.rank = hosts->local_rank[roster->rank];
    hosts->roster.size = populations[hosts->own];
    hosts->roster.key = ls__mix(roster->key, (uint64_t)hosts->own + 1);
}

bool ls__hosts_connect(ls__wire *wire) {
    const ls__roster *roster = wire->base.roster;
    ls__hosts *hosts = new_hosts(roster);
    if (hosts == NULL) {
        return false;
    }
    map_ranks(hosts, roster);
    if (hosts->count < roster->size) {
        ls__parentage parent = {&wire->base, hosts->neighbours, .heeds_failure = true};
        hosts->local = ls__shm_open_child(&parent, &hosts->roster);
    }
    if (hosts->local == NULL) {
        ls__hosts_free(hosts);
    } else {
        wire->hosts = hosts;
    }
    return ls_ok();
}

/* The text is all that matters to them, since each reports the wire's own failure in the end. */
void ls__hosts_fail(ls__hosts *hosts, const ls__failure *failure) {
    if (hosts != NULL) {
        hosts->local->table->fail(hosts->local, &(ls__failure){failure->error, hosts->roster.rank});
    }
}

bool ls__hosts_run_locally(ls__wire *wire, ls__comm_op op) {
    const ls__hosts *hosts = wire->hosts;
    ls__link *local = hosts->local;
    op.rank = hosts->roster.rank;
    op.ranks = hosts->roster.size;
    op.timeout += op.rank == 0 ? 0 : leader_grace;
    if (local->table->run(local, &op) == LS__DONE) {
        return true;
    }
    const ls__failure *cause = local->table->failure(local, LS__NOTICE_LANE);
    ls__failure failure = {cause->error, hosts->neighbours[cause->culprit]};
    for (int rank = 0; rank < op.ranks; rank++) {
        if (ls__rank_set_has(&cause->absent, rank)) {
            ls__rank_set_add(&failure.absent, hosts->neighbours[rank]);
        }
    }
    ls__link_fail(&wire->base, &failure);
    return false;
}
