#include "comm/watch/deadlock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/process.h"
#include "comm/recorder/neighbours.h"
#include "comm/watch/graph.h"
#include "comm/watch/stall.h"

static const double look_seconds = 0.1;

/* Bytes that a transport has taken but not yet delivered look like a missing call, so a cycle must
 * outlast them. */
static const double settle_seconds = 0.15;

/* Under the process's lock. */
static double next_look;
static double last_cycle; /* when this process was last seen in one */

typedef struct graph {
    ls__waiter *waiters; /* this process first */
    int count;
} graph;

/* Plain realloc, since a shortage must not become the waiting call's error. */
static void add_waiter(graph *g, int pid) {
    if (pid == 0 || ls__graph_find(g->waiters, g->count, pid) >= 0) {
        return;
    }
    ls__waiter *grown = realloc(g->waiters, (size_t)(g->count + 1) * sizeof *grown);
    if (grown != NULL) {
        g->waiters = grown;
        ls__waiter *added = &grown[g->count++];
        added->pid = pid;
        added->is_trapped = ls__neighbour_read_stall(pid, &added->stall);
    }
}

/* This process, those it waits for, those they wait for, and so on. */
static graph gather_graph(void) {
    graph g = {NULL, 0};
    add_waiter(&g, getpid());
    for (int index = 0; index < g.count; index++) {
        for (int slot = 0; slot < g.waiters[index].stall.extent; slot++) {
            ls__wait_entry wait = g.waiters[index].stall.waits[slot];
            for (int i = 0; wait.need != LS__NEEDS_NOTHING && i < LS__MOST_AWAITED; i++) {
                add_waiter(&g, wait.awaited[i].pid);
            }
        }
    }
    return g;
}

static bool is_proven(graph *g) {
    for (int index = 0; index < g->count; index++) {
        ls__waiter *waiter = &g->waiters[index];
        waiter->is_trapped = waiter->is_trapped && waiter->stall.stuck_until > 0;
    }
    ls__graph_trap(g->waiters, g->count);
    double all_since = 0;
    double all_until = INFINITY;
    for (int index = 0; index < g->count; index++) {
        const ls__stall *stall = &g->waiters[index].stall;
        if (g->waiters[index].is_trapped) {
            all_since = stall->stuck_since > all_since ? stall->stuck_since : all_since;
            all_until = stall->stuck_until < all_until ? stall->stuck_until : all_until;
        }
    }
    return g->waiters[0].is_trapped && all_until > all_since + settle_seconds;
}

static void judge(graph *g) {
    ls__graph_trap(g->waiters, g->count);
    if (!g->waiters[0].is_trapped) {
        return;
    }
    ls__process_lock();
    last_cycle = ls__now();
    ls__process_unlock();
    ls__stall_take_census();
    ls__neighbour_read_stall(getpid(), &g->waiters[0].stall);
    if (is_proven(g)) {
        ls__verdict verdict = {.text = "deadlock: these ranks wait for each other, and no other "
                                       "thread of theirs can go on:"};
        ls__graph_describe_cycle(g->waiters, g->count, 0, &verdict);
        ls__page_post_verdict(&verdict);
    }
}

/* One thread at a time looks, and less often if there are many pages to read. */
static void look_if_due(double now) {
    ls__process_lock();
    bool is_due = now >= next_look;
    if (is_due) {
        next_look = now + look_seconds;
    }
    ls__process_unlock();
    if (!is_due) {
        return;
    }
    graph g = gather_graph();
    if (g.count > 0) {
        judge(&g);
    }
    free(g.waiters);
    ls__process_lock();
    next_look += look_seconds * g.count / 128;
    ls__process_unlock();
}

bool ls__deadlock_find(double since, ls__error *report) {
    look_if_due(ls__now());
    ls__process_lock();
    bool was_in_cycle = last_cycle > since;
    ls__process_unlock();
    ls__verdict verdict;
    if (!was_in_cycle || !ls__neighbours_find_verdict(since, &verdict)) {
        return false;
    }
    report->code = LS_ERR_DEADLOCK;
    memcpy(report->message, verdict.text, sizeof report->message);
    return true;
}
