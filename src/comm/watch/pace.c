#include "comm/watch/pace.h"

#include <math.h>
#include <sched.h>

#include "base/clock.h"
#include "base/host.h"

static const double patrol_seconds = 0.02;

/* A yield may last a peer's whole turn on the core, so they are counted and not timed. */
enum { LEAST_YIELDS = 64 };

static atomic_bool is_crowded;

void ls__pace_set_crowded(void) {
    atomic_store(&is_crowded, true);
}

bool ls__pace_is_crowded(void) {
    return atomic_load_explicit(&is_crowded, memory_order_relaxed);
}

ls__pace ls__pace_begin(ls__bell *bell, double spin_seconds) {
    double now = ls__now();
    return (ls__pace){bell, spin_seconds, .end_by = INFINITY, .idle_since = now,
                      .last_patrol = now};
}

void ls__pace_stir(ls__pace *pace) {
    pace->idle_since = ls__now();
    pace->yields = 0;
}

static double smaller(double a, double b) {
    return a < b ? a : b;
}

static void doze(ls__pace *pace, double now) {
    if (pace->ticket == 0) {
        pace->ticket = ls__bell_take_ticket(pace->bell);
        return;
    }
    double seconds = smaller(pace->last_patrol + patrol_seconds, pace->end_by) - now;
    if (pace->must_poll) {
        seconds = smaller(seconds, smaller((now - pace->idle_since) / 8, patrol_seconds / 4));
    }
    if (seconds > 0) {
        ls__bell_sleep(pace->bell, pace->ticket, seconds);
    }
    pace->ticket = 0;
}

bool ls__pace_rest(ls__pace *pace) {
    double now = ls__now();
    if (now >= pace->last_patrol + patrol_seconds) {
        /* The caller's latest look came after the last patrol, which is all that is sure. */
        if (isinf(pace->end_by)) {
            ls__stall_park(&pace->sleeper, pace->last_patrol);
        }
        pace->last_patrol = now;
        return true;
    }
    bool spins = now - pace->idle_since < pace->spin_seconds;
    if (ls__pace_is_crowded() && pace->spin_seconds > 0 && (spins || pace->yields < LEAST_YIELDS)) {
        pace->yields++;
        sched_yield();
    } else if (spins) {
        ls__host_pause();
    } else {
        doze(pace, now);
    }
    return false;
}

void ls__pace_end(ls__pace *pace) {
    ls__stall_unpark(&pace->sleeper);
}
