#include "comm/shm/lobby.h"

#include <poll.h>
#include <string.h>

#include "base/clock.h"

enum { PATROL_MS = 20 };

static const char *fate(ls__link *link, int rank, ls__lane lane) {
    const ls__lobby *lobby = (ls__lobby *)link;
    const ls__parentage *parent = lobby->parent;
    if (lobby->hung_up[rank] || ls__link_rank_has_exited(link, rank)) {
        return "exited";
    }
    if (parent == NULL) {
        return NULL;
    }
    const char *found = parent->link->table->fate(parent->link, parent->ranks[rank], lane);
    /* Survivors leave a failed parent's link, and may be on their way here all the same. */
    bool may_come = found != NULL && !parent->heeds_failure && strcmp(found, LS__LEFT) == 0;
    return may_come ? NULL : found;
}

static const ls__failure *failure(ls__link *link, ls__lane lane) {
    (void)lane;
    const ls__lobby *lobby = (ls__lobby *)link;
    return lobby->failure.error.code == LS_OK ? NULL : &lobby->failure;
}

static bool fail(ls__link *link, const ls__failure *cause) {
    ((ls__lobby *)link)->failure = *cause;
    return true;
}

static bool is_awaited(const void *context, int rank) {
    return ((const ls__lobby *)context)->awaited[rank];
}

void ls__lobby_open(ls__lobby *lobby, const ls__roster *roster, const ls__parentage *parent) {
    static const ls__link_table table = {.fate = fate, .failure = failure, .fail = fail};
    *lobby = (ls__lobby){{.table = &table, .roster = roster}, parent, .call.kind = LS__JOIN};
    lobby->watch = (ls__watch){&lobby->base,  LS__CALL_LANE, &lobby->call, roster->timeout,
                               LS__NEEDS_ALL, is_awaited,    lobby,        .since = ls__now()};
    lobby->next_patrol = lobby->watch.since + PATROL_MS * 1e-3;
    for (int rank = 0; rank < roster->size; rank++) {
        lobby->awaited[rank] = (roster->rank == 0) != (rank == 0);
    }
}

void ls__lobby_close(ls__lobby *lobby) {
    ls__watch_end(&lobby->watch);
}

bool ls__lobby_keep_waiting(ls__lobby *lobby) {
    if (!ls_ok() || ls__now() < lobby->next_patrol) {
        return ls_ok();
    }
    lobby->next_patrol = ls__now() + PATROL_MS * 1e-3;
    const ls__parentage *parent = lobby->parent;
    if (parent != NULL && parent->heeds_failure && ls__link_report(parent->link) != NULL) {
        return false;
    }
    if (ls__watch_patrol(&lobby->watch) == LS__GIVE_UP) {
        ls__link_report(&lobby->base);
    }
    return ls_ok();
}

bool ls__lobby_wait_readable(ls__lobby *lobby, int fd) {
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    while (poll(&watched, 1, PATROL_MS) <= 0) {
        if (!ls__lobby_keep_waiting(lobby)) {
            return false;
        }
    }
    return true;
}
