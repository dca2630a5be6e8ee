#include "comm/watch/graph.h"

int ls__graph_find(const ls__waiter *waiters, int count, int pid) {
    for (int index = 0; index < count; index++) {
        if (waiters[index].pid == pid) {
            return index;
        }
    }
    return -1;
}

typedef struct step {
    const ls__wait_entry *wait;
    int waiter; /* these two are ranks in the job */
    int awaited;
    int next; /* the index of that rank's process, or -1 if the wait may yet end */
} step;

static step follow(const ls__waiter *waiters, int count, const ls__wait_entry *wait) {
    const step none = {wait, wait->job_rank, -1, -1};
    step found = none;
    if (wait->need == LS__NEEDS_BYTES ||
        (wait->need == LS__NEEDS_ANY && wait->count > LS__MOST_AWAITED)) {
        return none;
    }
    for (int i = 0; i < wait->count && i < LS__MOST_AWAITED; i++) {
        int next = ls__graph_find(waiters, count, wait->awaited[i].pid);
        bool is_trapped = next >= 0 && waiters[next].is_trapped;
        if (!is_trapped && wait->need == LS__NEEDS_ANY) {
            return none;
        }
        if (is_trapped && found.next < 0) {
            found = (step){wait, wait->job_rank, wait->awaited[i].job_rank, next};
        }
    }
    return found;
}

/* Its oldest wait, provided that all of them lead to trapped processes. */
static step step_from(const ls__waiter *waiters, int count, int index) {
    const ls__stall *stall = &waiters[index].stall;
    step oldest = {NULL, -1, -1, -1};
    for (int slot = 0; slot < stall->extent; slot++) {
        if (stall->waits[slot].need == LS__NEEDS_NOTHING) {
            continue;
        }
        step candidate = follow(waiters, count, &stall->waits[slot]);
        if (candidate.next < 0) {
            return candidate;
        }
        if (oldest.wait == NULL || candidate.wait->since < oldest.wait->since) {
            oldest = candidate;
        }
    }
    return oldest;
}

void ls__graph_trap(ls__waiter *waiters, int count) {
    for (bool changed = true; changed;) {
        changed = false;
        for (int index = 0; index < count; index++) {
            if (waiters[index].is_trapped && step_from(waiters, count, index).next < 0) {
                waiters[index].is_trapped = false;
                changed = true;
            }
        }
    }
}

void ls__graph_describe_cycle(const ls__waiter *waiters, int count, int start,
                              ls__verdict *verdict) {
    /* So many steps must have led into the cycle, and so many more pass all of it. */
    int at = start;
    for (int steps = 0; steps < count; steps++) {
        at = step_from(waiters, count, at).next;
    }
    int lowest = at;
    for (int steps = 0; steps < count; steps++) {
        step here = step_from(waiters, count, at);
        if (here.waiter < step_from(waiters, count, lowest).waiter) {
            lowest = at;
        }
        at = here.next;
    }
    at = lowest;
    do {
        step here = step_from(waiters, count, at);
        ls__text_append(verdict->text, sizeof verdict->text, "\n  rank %d waits for rank %d in %s",
                        here.waiter, here.awaited,
                        ls__call_place(&here.wait->call, here.wait->group).text);
        if (verdict->count < LS_MAX_LOCAL_RANKS) {
            verdict->pids[verdict->count++] = waiters[at].pid;
        }
        at = here.next;
    } while (at != lowest);
}
