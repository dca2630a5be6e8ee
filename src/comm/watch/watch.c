#include "comm/watch/watch.h"

#include <string.h>

#include "base/clock.h"
#include "base/host.h"
#include "comm/process.h"
#include "comm/recorder/neighbours.h"
#include "comm/settings.h"
#include "comm/watch/deadlock.h"

/* A peer that is working on the same message arrives within this time, so it pays to spin. */
static const double spin_seconds = 100e-6;

/* A transport may move bytes only while it is polled, and not show its progress. */
static const double polling_spin_seconds = 0.1;

/* On a wire, two ranks that give up at once would each report a first cause of its own. */
static const double deferring_seconds = 0.25;

enum { MOST_NAMED = 8, LIST_BYTES = 1400 };

bool ls__is_interrupted(void) {
    ls_comm_hooks hooks = ls__hooks();
    return hooks.is_interrupted != NULL && !ls__thread_is_ours() &&
           hooks.is_interrupted(hooks.user);
}

static ls__call_text place_of(const ls__watch *watch) {
    return ls__call_place(watch->call, watch->link->roster->name);
}

static int own_job_rank(const ls__watch *watch) {
    return ls__rank_in_job(watch->link->roster, watch->link->roster->rank);
}

/* "rank 1 (pid 40, stopped)" */
static void append_member(char *text, size_t room, const ls__roster *roster, int rank) {
    const ls__roster_entry *member = &roster->members[rank];
    ls__text_append(text, room, "rank %d", member->job_rank);
    if (member->pid == 0) {
        return;
    }
    ls__text_append(text, room, " (pid %d%s", member->pid, ls__host_phrase(roster, rank).text);
    ls__wait_entry wait;
    if (!member->is_near) {
        ls__text_append(text, room, ")");
    } else if (ls__host_process_is_stopped(member->pid)) {
        ls__text_append(text, room, ", stopped)");
    } else if (ls__neighbour_oldest_wait(member->pid, &wait)) {
        ls__text_append(text, room, ", itself waiting in %s)",
                        ls__call_place(&wait.call, wait.group).text);
    } else {
        ls__text_append(text, room, ", running)");
    }
}

static void name_awaited(const ls__watch *watch, const ls__rank_set *awaited,
                         char text[LIST_BYTES]) {
    const ls__roster *roster = watch->link->roster;
    const char *separator = watch->need == LS__NEEDS_ANY ? " or " : ", ";
    int named = 0;
    int others = 0;
    text[0] = '\0';
    for (int rank = 0; rank < roster->size; rank++) {
        if (!ls__rank_set_has(awaited, rank)) {
            continue;
        }
        if (named == MOST_NAMED || strlen(text) > LIST_BYTES / 2) {
            others++;
        } else {
            ls__text_append(text, LIST_BYTES, "%s", named++ == 0 ? "" : separator);
            append_member(text, LIST_BYTES, roster, rank);
        }
    }
    if (others > 0) {
        ls__text_append(text, LIST_BYTES, " and %d more", others);
    }
}

static ls__patrol give_up(const ls__watch *watch, const ls__failure *failure) {
    ls__link_fail(watch->link, failure);
    return LS__GIVE_UP;
}

/* `what` is "rank 1 died" or the like. */
static ls__patrol blame(const ls__watch *watch, ls__failure *failure, ls_status code,
                        const char *what) {
    failure->error.code = code;
    snprintf(failure->error.message, sizeof failure->error.message, "%s while rank %d waited in %s",
             what, own_job_rank(watch), place_of(watch).text);
    if (code == LS_ERR_PEER) {
        ls__failure_add_host(failure, watch->link->roster);
    }
    return give_up(watch, failure);
}

static ls__patrol report_loss(const ls__watch *watch, const ls__rank_set *awaited) {
    const ls__roster *roster = watch->link->roster;
    const ls__roster_entry *member = &roster->members[watch->suspect];
    ls__failure failure = {.culprit = watch->suspect};
    for (int rank = 0; rank < roster->size; rank++) {
        if (ls__rank_set_has(awaited, rank) &&
            watch->link->table->fate(watch->link, rank, watch->lane) != NULL) {
            ls__rank_set_add(&failure.absent, rank);
        }
    }
    if (watch->call->kind == LS__JOIN) {
        failure.error.code = LS_ERR_PEER;
        snprintf(failure.error.message, sizeof failure.error.message,
                 "rank %d ended before it joined group \"%s\"", member->job_rank, roster->name);
        return give_up(watch, &failure);
    }
    char what[64];
    snprintf(what, sizeof what, "rank %d %s", member->job_rank, watch->fate);
    return blame(watch, &failure, LS_ERR_PEER, what);
}

static ls__patrol report_deadline(const ls__watch *watch, const ls__rank_set *awaited, int first) {
    ls__failure failure = {.culprit = first, .absent = *awaited};
    char what[LIST_BYTES];
    name_awaited(watch, awaited, what);
    if (watch->call->kind == LS__JOIN) {
        failure.error.code = LS_ERR_TIMEOUT;
        snprintf(failure.error.message, sizeof failure.error.message,
                 "%s did not join group \"%s\" within %g s", what, watch->link->roster->name,
                 watch->timeout);
        return give_up(watch, &failure);
    }
    ls__text_append(what, sizeof what, " %s %g s",
                    watch->need == LS__NEEDS_BYTES ? "moved no bytes for" : "did not arrive within",
                    watch->timeout);
    return blame(watch, &failure, LS_ERR_TIMEOUT, what);
}

/* A wait for any rank outlives those that leave in good order, as long as one is left. */
static bool find_suspect(ls__watch *watch, const ls__rank_set *awaited) {
    ls__link *link = watch->link;
    bool is_anyone_left = false;
    watch->fate = NULL;
    for (int rank = 0; rank < link->roster->size; rank++) {
        if (!ls__rank_set_has(awaited, rank)) {
            continue;
        }
        const char *fate = link->table->fate(link, rank, watch->lane);
        is_anyone_left = is_anyone_left || fate == NULL;
        if (fate != NULL) {
            watch->fate = fate;
            watch->suspect = rank;
        }
        if (fate != NULL && (watch->need != LS__NEEDS_ANY || strcmp(fate, LS__LEFT) != 0)) {
            return true;
        }
    }
    watch->fate = is_anyone_left ? NULL : watch->fate;
    return watch->fate != NULL;
}

/* Returns the lowest awaited rank, or -1. */
static int show(ls__watch *watch, ls__rank_set *awaited) {
    const ls__roster *roster = watch->link->roster;
    ls__wait_entry entry = {watch->need, own_job_rank(watch), watch->since, .call = *watch->call};
    memcpy(entry.group, roster->name, sizeof entry.group);
    int first = -1;
    for (int rank = 0; rank < roster->size; rank++) {
        if (!watch->awaits(watch->context, rank)) {
            continue;
        }
        const ls__roster_entry *member = &roster->members[rank];
        first = first < 0 ? rank : first;
        ls__rank_set_add(awaited, rank);
        if (entry.count < LS__MOST_AWAITED) {
            entry.awaited[entry.count].job_rank = member->job_rank;
            entry.awaited[entry.count].pid = member->is_near ? member->pid : 0;
        }
        entry.count++;
    }
    ls__stall_show(&watch->slot, &entry);
    return first;
}

/* Of the ranks that wait in a collective, the lowest speaks for all. */
static bool is_first_waiter(const ls__watch *watch, const ls__rank_set *awaited) {
    bool has_company = watch->lane == LS__CALL_LANE && watch->need == LS__NEEDS_ALL;
    for (int rank = 0; has_company && rank < watch->link->roster->rank; rank++) {
        if (!ls__rank_set_has(awaited, rank)) {
            return false;
        }
    }
    return true;
}

static void write_note_if_due(ls__watch *watch, const ls__rank_set *awaited, double waited) {
    const ls__roster *roster = watch->link->roster;
    double period = ls__note_period(roster);
    if (period == 0 || waited < period * (watch->notes + 1)) {
        return;
    }
    watch->notes = (int)(waited / period);
    if (!is_first_waiter(watch, awaited)) {
        return;
    }
    char who[LIST_BYTES];
    name_awaited(watch, awaited, who);
    ls__note("rank %d has waited %g s of at most %g in %s, for %s", own_job_rank(watch),
             period * watch->notes, watch->timeout, place_of(watch).text, who);
}

ls__patrol ls__watch_patrol(ls__watch *watch) {
    ls__rank_set awaited = {{0}};
    int first = show(watch, &awaited);
    if (first < 0) {
        watch->fate = NULL;
        return LS__KEEP_WAITING;
    }
    /* Before the fates, since the first rank to find a deadlock is soon gone. */
    ls__failure failure = {.culprit = watch->link->roster->rank};
    if (ls__deadlock_find(watch->since, &failure.error)) {
        return give_up(watch, &failure);
    }
    if (watch->fate != NULL && ls__rank_set_has(&awaited, watch->suspect)) {
        return report_loss(watch, &awaited);
    }
    if (find_suspect(watch, &awaited)) {
        return LS__LOOK_AGAIN;
    }
    double waited = ls__now() - watch->since;
    bool defers = watch->link->must_poll && !is_first_waiter(watch, &awaited);
    if (waited >= watch->timeout + (defers ? deferring_seconds : 0)) {
        return report_deadline(watch, &awaited, first);
    }
    if (ls__is_interrupted()) {
        return blame(watch, &failure, LS_ERR_INTERRUPTED, "an interruption came");
    }
    write_note_if_due(watch, &awaited, waited);
    return LS__KEEP_WAITING;
}

void ls__watch_end(ls__watch *watch) {
    ls__stall_hide(&watch->slot);
}

ls__pace ls__watch_pace(const ls__link *link, ls__lane lane, ls__need need) {
    bool drives_transport = link->must_poll && need == LS__NEEDS_BYTES;
    ls__pace pace =
        ls__pace_begin(link->bells[lane], drives_transport ? polling_spin_seconds : spin_seconds);
    pace.must_poll = link->must_poll;
    return pace;
}

bool ls__wait(ls__watch *watch, ls__sight (*look)(void *context)) {
    ls__link *link = watch->link;
    ls__pace pace = ls__watch_pace(link, watch->lane, watch->need);
    watch->since = pace.idle_since;
    ls__patrol patrol = LS__KEEP_WAITING;
    ls__sight sight = LS__IDLE;
    while (patrol != LS__GIVE_UP) {
        /* A failure is read first: if the wait was over before it, it belongs to a later call. */
        bool has_failed = link->table->failure(link, watch->lane) != NULL;
        sight = look(watch->context);
        if (sight == LS__OVER || has_failed) {
            break;
        }
        if (sight == LS__MOVED) {
            ls__pace_stir(&pace);
            watch->since = pace.idle_since;
        }
        if (patrol == LS__LOOK_AGAIN || ls__pace_rest(&pace)) {
            patrol = ls__watch_patrol(watch);
        }
    }
    ls__watch_end(watch);
    ls__pace_end(&pace);
    return sight == LS__OVER;
}
