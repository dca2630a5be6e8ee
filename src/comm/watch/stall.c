#include "comm/watch/stall.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "comm/process.h"
#include "comm/watch/census.h"

enum { MOST_SLEEPERS = 256, OVERFLOWED = -1 };

/* Under the process's lock. */
static struct {
    int fork_depth;
    ls__sleeper *sleepers;
    int overflowed;   /* waits that found no slot, and so leave nothing provable */
    uint64_t changes; /* to the sleepers and the waits */
    uint64_t census;  /* the latest one's signature, or 0 */
} state;

/* The page's version is odd from here to end_edit, which tells a reader to try again. */
static ls__stall *begin_edit(void) {
    ls__process_lock();
    if (state.fork_depth != ls__fork_depth()) {
        memset(&state, 0, sizeof state);
        state.fork_depth = ls__fork_depth();
    }
    ls__stall *stall = &ls__own_page()->stall;
    atomic_fetch_add(&stall->version, 1);
    return stall;
}

static void end_edit(ls__stall *stall) {
    atomic_fetch_add(&stall->version, 1);
    ls__process_unlock();
}

static void note_change(ls__stall *stall) {
    state.changes++;
    state.census = 0;
    stall->stuck_since = 0;
    stall->stuck_until = 0;
}

void ls__stall_park(ls__sleeper *sleeper, double looked_at) {
    ls__stall *stall = begin_edit();
    if (sleeper->thread_id == 0) {
        sleeper->thread_id = (int)syscall(SYS_gettid);
        sleeper->next = state.sleepers;
        state.sleepers = sleeper;
        note_change(stall);
    }
    sleeper->looked_at = looked_at;
    end_edit(stall);
}

void ls__stall_unpark(ls__sleeper *sleeper) {
    if (sleeper->thread_id == 0) {
        return;
    }
    ls__stall *stall = begin_edit();
    ls__sleeper **link = &state.sleepers;
    while (*link != sleeper) {
        link = &(*link)->next;
    }
    *link = sleeper->next;
    note_change(stall);
    end_edit(stall);
}

/* Slots are numbered from 1. */
static int take_slot(ls__stall *stall) {
    for (int index = 0; index < LS__MOST_WAITS; index++) {
        if (stall->waits[index].need == LS__NEEDS_NOTHING) {
            stall->extent = index < stall->extent ? stall->extent : index + 1;
            return index + 1;
        }
    }
    state.overflowed++;
    note_change(stall);
    return OVERFLOWED;
}

static bool is_same_wait(const ls__wait_entry *a, const ls__wait_entry *b) {
    return a->need == b->need && a->since == b->since && a->count == b->count &&
           memcmp(a->awaited, b->awaited, sizeof a->awaited) == 0;
}

void ls__stall_show(int *slot, const ls__wait_entry *entry) {
    ls__stall *stall = begin_edit();
    if (*slot == LS__NOT_SHOWN) {
        *slot = take_slot(stall);
    }
    if (*slot != OVERFLOWED && !is_same_wait(&stall->waits[*slot - 1], entry)) {
        stall->waits[*slot - 1] = *entry;
        note_change(stall);
    }
    end_edit(stall);
}

void ls__stall_hide(int *slot) {
    if (*slot == LS__NOT_SHOWN) {
        return;
    }
    ls__stall *stall = begin_edit();
    if (*slot == OVERFLOWED) {
        state.overflowed--;
    } else {
        stall->waits[*slot - 1].need = LS__NEEDS_NOTHING;
    }
    note_change(stall);
    end_edit(stall);
    *slot = LS__NOT_SHOWN;
}

/* The process was stuck between two censuses that found the same, as far as every sleeper has
 * looked since. */
void ls__stall_take_census(void) {
    int sleepers[MOST_SLEEPERS];
    int count = 0;
    double looked_at = ls__now();
    ls__stall *stall = begin_edit();
    uint64_t changes = state.changes;
    for (const ls__sleeper *s = state.sleepers; s != NULL && count < MOST_SLEEPERS; s = s->next) {
        sleepers[count++] = s->thread_id;
        looked_at = s->looked_at < looked_at ? s->looked_at : looked_at;
    }
    end_edit(stall);

    uint64_t census = ls__census(sleepers, count);

    stall = begin_edit();
    if (census == 0 || state.overflowed > 0 || changes != state.changes) {
        note_change(stall);
    } else if (census != state.census) {
        state.census = census;
        stall->stuck_since = ls__now();
        stall->stuck_until = 0;
    } else {
        stall->stuck_until = looked_at;
    }
    end_edit(stall);
}
