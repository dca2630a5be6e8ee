#include "comm/shm/meet.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"

/* A peer that is working on the same message arrives within this time, so it pays to spin. */
static const double spin_seconds = 50e-6;

/* Death rings no bell, so a sleeper looks for it this often. */
static const double patrol_seconds = 0.02;

void ls__shm_wake(ls__shm *shm) {
    ls__segment *segment = shm->segment;
    if (atomic_load(&segment->sleepers) > 0) {
        atomic_fetch_add(&segment->bell, 1);
        syscall(SYS_futex, &segment->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}

/* The text is complete before it is published, so a rank that dies in here hides nothing. */
void ls__shm_fail(ls__shm *shm, int culprit, ls_status code, const char *message) {
    ls__segment *segment = shm->segment;
    ls__lane *lane = &segment->lanes[shm->membership.rank];
    int empty = LS__POST_EMPTY;
    if (atomic_load(&segment->first_reporter) != 0 ||
        !atomic_compare_exchange_strong(&lane->failure_state, &empty, LS__POST_WRITING)) {
        return;
    }
    if (shm->membership.size > 1) {
        ls__job_post_failure(culprit, code, message);
    }
    lane->failure.code = code;
    snprintf(lane->failure.message, sizeof lane->failure.message, "%s", message);
    int nobody = 0;
    atomic_compare_exchange_strong(&segment->first_reporter, &nobody, shm->membership.rank + 1);
    ls__shm_wake(shm);
}

bool ls__shm_is_healthy(const ls__shm *shm) {
    int reporter = atomic_load(&shm->segment->first_reporter) - 1;
    if (reporter >= 0) {
        const ls__error *failure = &shm->segment->lanes[reporter].failure;
        ls_error_set(failure->code, "%s", failure->message);
    }
    return reporter < 0;
}

static bool has_arrived(const ls__shm *shm, int rank) {
    return atomic_load(&shm->segment->lanes[rank].meetings) >= shm->meetings;
}

static bool all_have_arrived(const ls__shm *shm) {
    for (int rank = 0; rank < shm->membership.size; rank++) {
        if (!has_arrived(shm, rank)) {
            return false;
        }
    }
    return true;
}

static void fail_call(ls__shm *shm, const ls__request *request, int culprit, ls_status code,
                      const char *what) {
    char message[LS__MESSAGE_BYTES] = "";
    ls__text_append(message, sizeof message,
                    "%s while rank %d waited in call %" PRIu64 " of group \"%s\", %s", what,
                    shm->membership.rank, request->call.sequence, shm->membership.name,
                    ls__call_phrase(&request->call).text);
    ls__shm_fail(shm, culprit, code, message);
}

/* "died" and the like if `rank` will never come, else NULL. */
static const char *fate_of(const ls__shm *shm, int rank) {
    int presence = atomic_load(&shm->segment->lanes[rank].presence);
    if (presence == LS__LEFT) {
        return "left the group";
    }
    if (presence == LS__EXPECTED) {
        return ls__job_rank_has_exited(rank) ? "exited" : NULL;
    }
    return ls__segment_rank_is_dead(shm, rank) ? "died" : NULL;
}

static void look_for_lost_ranks(ls__shm *shm, const ls__request *request) {
    for (int rank = 0; rank < shm->membership.size; rank++) {
        const char *fate = has_arrived(shm, rank) ? NULL : fate_of(shm, rank);
        /* Looking again, because it may have arrived and then left since the first look. */
        if (fate != NULL && !has_arrived(shm, rank)) {
            char what[64];
            snprintf(what, sizeof what, "rank %d %s", rank, fate);
            fail_call(shm, request, rank, LS_ERR_PEER, what);
            return;
        }
    }
}

static void miss_deadline(ls__shm *shm, const ls__request *request) {
    char what[LS__MESSAGE_BYTES / 2] = "";
    int culprit = -1;
    for (int rank = 0; rank < shm->membership.size; rank++) {
        if (!has_arrived(shm, rank)) {
            int pid = atomic_load(&shm->segment->lanes[rank].pid);
            ls__text_append(what, sizeof what, "%srank %d (pid %d, %s)", culprit < 0 ? "" : ", ",
                            rank, pid, ls__host_process_is_stopped(pid) ? "stopped" : "running");
            culprit = culprit < 0 ? rank : culprit;
        }
    }
    if (culprit >= 0) {
        ls__text_append(what, sizeof what, " did not arrive within %g s", request->timeout);
        fail_call(shm, request, culprit, LS_ERR_TIMEOUT, what);
    }
}

static bool spin(const ls__shm *shm, double start) {
    while (ls__now() - start < spin_seconds) {
        if (all_have_arrived(shm)) {
            return true;
        }
        if (shm->crowded) {
            sched_yield();
        } else {
            ls__host_pause();
        }
    }
    return false;
}

/* A sleeper announces itself and then looks; an arriving rank raises its counter and then looks
 * for sleepers. Both are sequentially consistent, so at least one of them sees the other. */
static void doze(ls__shm *shm) {
    ls__segment *segment = shm->segment;
    atomic_fetch_add(&segment->sleepers, 1);
    uint32_t bell = atomic_load(&segment->bell);
    if (!all_have_arrived(shm) && atomic_load(&segment->first_reporter) == 0) {
        struct timespec span = ls__timespec(patrol_seconds);
        syscall(SYS_futex, &segment->bell, FUTEX_WAIT, bell, &span, NULL, 0);
    }
    atomic_fetch_sub(&segment->sleepers, 1);
}

bool ls__shm_meet(ls__shm *shm, const ls__request *request) {
    shm->meetings++;
    atomic_store(&shm->segment->lanes[shm->membership.rank].meetings, shm->meetings);
    if (all_have_arrived(shm)) {
        ls__shm_wake(shm);
        return true;
    }
    double start = ls__now();
    if (spin(shm, start)) {
        return true;
    }
    while (true) {
        /* A failure is read first: if all had arrived before it, it belongs to a later call. */
        bool failed = atomic_load(&shm->segment->first_reporter) != 0;
        if (all_have_arrived(shm)) {
            return true;
        }
        if (failed) {
            return ls__shm_is_healthy(shm);
        }
        if (ls__now() - start >= request->timeout) {
            miss_deadline(shm, request);
        }
        doze(shm);
        look_for_lost_ranks(shm, request);
    }
}
