/* The last lines of `lockstep status`: what holds a job up. */
#include <string.h>

#include "base/clock.h"
#include "comm/recorder/reader.h"
#include "comm/recorder/snapshot.h"
#include "comm/recorder/words.h"

/* Pages are read one after another, and each lags by a patrol, so young waits can seem a cycle. */
static const double settle_seconds = 0.25;

enum { MOST_ERRORS = 3, MOST_CULPRITS = 8 };

static const char *error_of(const ls__rank_view *view, bool is_mismatch) {
    return is_mismatch ? view->mismatch.message : view->failure.message;
}

/* A rank that passes on an error puts words around it, as in "rank 1 failed: ...". */
static bool is_echo(const ls__snapshot *snapshot, const char *message) {
    for (int i = 0; i < 2 * snapshot->count; i++) {
        const char *other = error_of(&snapshot->views[i / 2], i % 2 == 0);
        if (*other != '\0' && strlen(other) < strlen(message) && strstr(message, other) != NULL) {
            return true;
        }
    }
    return false;
}

static void tell_errors(const ls__snapshot *snapshot, bool is_mismatch, FILE *out) {
    ls__rank_set done = {{0}};
    int told = 0;
    for (int first = 0; first < snapshot->count && told < MOST_ERRORS; first++) {
        const char *message = error_of(&snapshot->views[first], is_mismatch);
        if (*message == '\0' || ls__rank_set_has(&done, snapshot->views[first].rank) ||
            is_echo(snapshot, message)) {
            continue;
        }
        ls__rank_set ranks = {{0}};
        for (int i = first; i < snapshot->count; i++) {
            if (strcmp(error_of(&snapshot->views[i], is_mismatch), message) == 0) {
                ls__rank_set_add(&ranks, snapshot->views[i].rank);
                ls__rank_set_add(&done, snapshot->views[i].rank);
            }
        }
        ls__say(out, "A %s is on record at %s: %s\n", is_mismatch ? "mismatch" : "failure",
                ls__ranks_phrase(&ranks).text, message);
        told++;
    }
}

static bool is_all_stopped(const ls__snapshot *snapshot) {
    for (int i = 0; i < snapshot->count; i++) {
        if (snapshot->views[i].condition < LS__STOPPED) {
            return false;
        }
    }
    return true;
}

/* A stopped rank's waits may be long over, and it is what holds the others up. But if all are
 * stopped, the question is what held them up before. */
static const ls__wait_entry *wait_of(const ls__snapshot *snapshot, int index, bool is_frozen) {
    bool counts = is_frozen || snapshot->views[index].condition == LS__WAITING;
    return counts ? ls__stall_oldest_wait(&snapshot->waiters[index].stall) : NULL;
}

/* Returns whether there is one. */
static bool tell_cycle(ls__snapshot *snapshot, bool is_frozen, FILE *out) {
    ls__waiter *waiters = snapshot->waiters;
    for (int i = 0; i < snapshot->count; i++) {
        const ls__wait_entry *wait = wait_of(snapshot, i, is_frozen);
        waiters[i].is_trapped = wait != NULL && ls__now() - wait->since > settle_seconds &&
                                snapshot->views[i].idle > settle_seconds;
    }
    ls__graph_trap(waiters, snapshot->count);
    int start = 0;
    while (start < snapshot->count && !waiters[start].is_trapped) {
        start++;
    }
    if (start == snapshot->count) {
        return false;
    }
    ls__verdict cycle = {0};
    ls__graph_describe_cycle(waiters, snapshot->count, start, &cycle);
    ls__say(out, "These ranks wait for each other:%s\n", cycle.text);
    ls__rank_set restless = {{0}};
    for (int i = 0; i < cycle.count; i++) {
        int index = ls__graph_find(waiters, snapshot->count, cycle.pids[i]);
        if (waiters[index].stall.stuck_until == 0) {
            ls__rank_set_add(&restless, snapshot->views[index].rank);
        }
    }
    if (ls__rank_set_count(&restless) == 0) {
        ls__say(out, "That is a deadlock, since no other thread of theirs can go on.\n");
    } else {
        ls__say(out, "That is a deadlock, unless another thread of %s makes the missing call.\n",
                ls__ranks_phrase(&restless).text);
    }
    return true;
}

static void tell_culprit(const ls__snapshot *snapshot, int rank, FILE *out) {
    static const char *const predicates[LS__CONDITIONS] = {
        [LS__RUNNING] = "is running",
        [LS__WAITING] = "is waiting",
        [LS__STOPPED] = "is stopped by a signal or a debugger",
        [LS__DEAD] = "has ended without leaving its groups",
        [LS__EXITED] = "has exited",
        [LS__NOT_JOINED] = "has not joined yet",
        [LS__UNSEEN] = "has no process of its own on this host",
    };
    const ls__rank_view *view = ls__snapshot_find(snapshot, rank);
    const char *predicate = predicates[ls__snapshot_condition(snapshot, rank)];
    if (view == NULL) {
        ls__say(out, "  rank %d %s\n", rank, predicate);
    } else {
        ls__say(out, "  rank %d (pid %d) %s, %s\n", rank, view->pid, predicate, view->where);
    }
}

/* The ranks that are awaited and wait for nobody themselves. Returns whether there are any. */
static bool tell_culprits(const ls__snapshot *snapshot, const ls__rank_set *waiting,
                          const ls__rank_set *awaited, FILE *out) {
    ls__rank_set culprits = {{0}};
    for (size_t i = 0; i < sizeof culprits.bits; i++) {
        culprits.bits[i] = awaited->bits[i] & (uint8_t)~waiting->bits[i];
    }
    int count = ls__rank_set_count(&culprits);
    if (count == 0) {
        return false;
    }
    ls__say(out, "The job is waiting for %s:\n", ls__ranks_phrase(&culprits).text);
    for (int rank = 0, told = 0; rank < LS_MAX_RANKS && told < MOST_CULPRITS; rank++) {
        if (ls__rank_set_has(&culprits, rank)) {
            tell_culprit(snapshot, rank, out);
            told++;
        }
    }
    if (count > MOST_CULPRITS) {
        ls__say(out, "  and %d more\n", count - MOST_CULPRITS);
    }
    return true;
}

void ls__snapshot_explain(ls__snapshot *snapshot, FILE *out) {
    tell_errors(snapshot, true, out);
    tell_errors(snapshot, false, out);
    bool is_frozen = is_all_stopped(snapshot);
    if (is_frozen) {
        ls__say(out, "Every living rank is stopped. SIGCONT lets them go on.\n");
    }
    ls__rank_set waiting = {{0}};
    ls__rank_set awaited = {{0}};
    for (int i = 0; i < snapshot->count; i++) {
        const ls__stall *stall = &snapshot->waiters[i].stall;
        if (wait_of(snapshot, i, is_frozen) == NULL) {
            continue;
        }
        ls__rank_set_add(&waiting, snapshot->views[i].rank);
        for (int slot = 0; slot < stall->extent; slot++) {
            ls__wait_add_awaited(&stall->waits[slot], &awaited);
        }
    }
    bool has_cycle = tell_cycle(snapshot, is_frozen, out);
    if (tell_culprits(snapshot, &waiting, &awaited, out) || has_cycle) {
        return;
    }
    if (ls__rank_set_count(&waiting) == 0) {
        ls__say(out, "No rank is waiting for another.\n");
    } else {
        ls__say(out,
                "Nothing is stuck as yet: bytes are on their way, or calls still begin and end.\n");
    }
}
