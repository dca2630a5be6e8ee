#include "comm/speaker.h"

#include "base/clock.h"
#include "comm/process.h"

/* Open MPI takes up to two seconds to end the ranks. A rank with an error of its own waits less
 * than those that only echo it, so that it speaks alone if the speaker is busy. */
static const double own_error_seconds = 3;
static const double echo_seconds = 6;

/* Under the process's lock. */
static int own_rank;
static ls__rank_set absent;
static bool has_failure;
static bool has_culprit_printed;
static bool has_printed;

void ls__speaker_note_failure(const ls__roster *roster, const ls__failure *failure) {
    ls__process_lock();
    has_failure = true;
    has_culprit_printed = has_culprit_printed || failure->is_printed;
    for (int rank = 0; rank < roster->size; rank++) {
        if (ls__rank_set_has(&failure->absent, rank)) {
            ls__rank_set_add(&absent, ls__rank_in_job(roster, rank));
        }
    }
    ls__process_unlock();
}

/* A rank that is still here after one report is in a program that goes on after errors. */
static void await_turn(void) {
    ls__process_lock();
    int speaker = 0;
    while (speaker < LS_MAX_RANKS - 1 && ls__rank_set_has(&absent, speaker)) {
        speaker++;
    }
    ls_status code = ls_error_code();
    bool is_common = has_failure || code == LS_ERR_MISMATCH;
    bool must_wait = is_common && (speaker != own_rank || has_culprit_printed) && !has_printed;
    has_printed = true;
    ls__process_unlock();
    if (!must_wait) {
        return;
    }
    double until = ls__now() + (code == LS_ERR_PEER ? echo_seconds : own_error_seconds);
    while (ls__now() < until) {
        ls__sleep(0.1);
    }
}

bool ls__speaker_has_printed(void) {
    ls__process_lock();
    bool result = has_printed;
    ls__process_unlock();
    return result;
}

void ls__speaker_join(int job_rank) {
    ls__process_lock();
    own_rank = job_rank;
    ls__process_unlock();
    ls__error_set_gate(await_turn);
}
