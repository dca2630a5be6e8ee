#include "comm/recorder/snapshot.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/host.h"
#include "comm/recorder/reader.h"
#include "comm/recorder/words.h"

bool ls__snapshot_begin(ls__snapshot *snapshot, size_t pages) {
    *snapshot = (ls__snapshot){0};
    snapshot->views = ls__alloc(pages, sizeof *snapshot->views);
    snapshot->waiters = ls__alloc(pages, sizeof *snapshot->waiters);
    return ls_ok();
}

void ls__snapshot_free(ls__snapshot *snapshot) {
    free(snapshot->views);
    free(snapshot->waiters);
}

void ls__wait_add_awaited(const ls__wait_entry *wait, ls__rank_set *ranks) {
    for (int i = 0; wait->need != LS__NEEDS_NOTHING && i < wait->count && i < LS__MOST_AWAITED;
         i++) {
        if ((unsigned)wait->awaited[i].job_rank < LS_MAX_RANKS) {
            ls__rank_set_add(ranks, wait->awaited[i].job_rank);
        }
    }
}

static void add_all(ls__rank_set *set, const ls__rank_set *more) {
    for (size_t i = 0; i < sizeof set->bits; i++) {
        set->bits[i] |= more->bits[i];
    }
}

/* Returns whether the process is still in a group. */
static bool note_groups(ls__snapshot *snapshot, const ls__page *page, bool is_alive) {
    bool is_in_group = false;
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        const ls__page_group *group = &page->groups[i];
        add_all(&snapshot->named, &group->job_ranks);
        if (page->head.job_size > 0) {
            add_all(&snapshot->joined, &group->job_ranks);
        }
        if (group->is_in_use && is_alive) {
            add_all(&snapshot->in_use, &group->job_ranks);
        }
        is_in_group = is_in_group || group->is_in_use;
    }
    return is_in_group;
}

static void keep_waits(ls__snapshot *snapshot, ls__stall *kept, const ls__stall *stall) {
    *kept = *stall;
    for (ls__wait_entry *wait = kept->waits; wait < kept->waits + kept->extent; wait++) {
        ls__make_printable(wait->group);
        ls__make_printable(wait->call.label);
        ls__make_printable(wait->call.site);
        ls__wait_add_awaited(wait, &snapshot->named);
    }
}

/* The oldest call that is under way, or else the one that ended last, or NULL. */
static const ls__flight_record *telling_record(const ls__page *page) {
    const ls__flight_record *latest = NULL;
    for (uint64_t id = ls__page_first_record(page); id <= page->recorded; id++) {
        const ls__flight_record *record = ls__page_record(page, id);
        if (record == NULL || record->state == LS__SCHEDULED) {
            continue;
        }
        if (record->state == LS__STARTED) {
            return record;
        }
        latest = latest == NULL || record->ended >= latest->ended ? record : latest;
    }
    return latest;
}

static double idle_seconds(const ls__page *page) {
    int64_t latest = 0;
    for (int64_t i = 0; i < page->head.capacity; i++) {
        latest = page->records[i].ended > latest ? page->records[i].ended : latest;
    }
    return latest == 0 ? INFINITY : (double)(ls__wall_clock() - latest) * 1e-9;
}

static void locate(ls__rank_view *view, const ls__page *page, const ls__wait_entry *wait) {
    const ls__flight_record *record = wait == NULL ? telling_record(page) : NULL;
    if (wait != NULL) {
        view->seconds = ls__now() - wait->since;
        snprintf(view->where, sizeof view->where, "in %s",
                 ls__call_place(&wait->call, wait->group).text);
    } else if (record != NULL) {
        bool is_inside = record->state == LS__STARTED;
        int64_t since = is_inside ? record->started : record->ended;
        view->seconds = (double)(ls__wall_clock() - since) * 1e-9;
        snprintf(view->where, sizeof view->where, "%s %s", is_inside ? "in" : "after",
                 ls__call_place(&record->call, ls__page_group_name(page, record->group)).text);
    } else {
        view->seconds = -1;
        snprintf(view->where, sizeof view->where, "before its first call");
    }
    ls__make_printable(view->where);
}

void ls__snapshot_add(ls__snapshot *snapshot, const ls__page *page, bool is_alive) {
    ls__rank_view *view = &snapshot->views[snapshot->count];
    ls__waiter *waiter = &snapshot->waiters[snapshot->count++];
    view->rank = page->head.job_rank;
    view->pid = page->head.pid;
    view->mismatch = page->mismatch;
    view->failure = page->failure;
    waiter->pid = page->head.pid;
    ls__rank_set_add(&snapshot->seen, view->rank);
    ls__rank_set_add(&snapshot->named, view->rank);
    bool is_in_group = note_groups(snapshot, page, is_alive);
    if (is_alive) {
        keep_waits(snapshot, &waiter->stall, &page->stall);
    }
    const ls__wait_entry *wait = ls__stall_oldest_wait(&waiter->stall);
    view->idle = idle_seconds(page);
    locate(view, page, wait);
    if (!is_alive) {
        view->condition = is_in_group ? LS__DEAD : LS__EXITED;
    } else if (ls__host_process_is_stopped(view->pid)) {
        view->condition = LS__STOPPED;
    } else {
        view->condition = wait == NULL ? LS__RUNNING : LS__WAITING;
    }
}

const ls__rank_view *ls__snapshot_find(const ls__snapshot *snapshot, int rank) {
    for (int i = 0; i < snapshot->count; i++) {
        if (snapshot->views[i].rank == rank) {
            return &snapshot->views[i];
        }
    }
    return NULL;
}

/* A rank holds the pages of its neighbours for as long as it shares a group with them. */
ls__condition ls__snapshot_condition(const ls__snapshot *snapshot, int rank) {
    const ls__rank_view *view = ls__snapshot_find(snapshot, rank);
    if (view != NULL) {
        return view->condition;
    }
    if (!ls__rank_set_has(&snapshot->joined, rank)) {
        return LS__NOT_JOINED;
    }
    return ls__rank_set_has(&snapshot->in_use, rank) ? LS__UNSEEN : LS__EXITED;
}
