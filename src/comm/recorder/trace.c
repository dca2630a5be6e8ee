/* `lockstep trace`: a diagnosis and a timeline from a job's dumps. */
#include <string.h>

#include "comm/recorder/files.h"
#include "comm/recorder/findings.h"
#include "comm/recorder/timeline.h"
#include "comm/recorder/words.h"

typedef struct cause {
    const char *message; /* "" if there is none */
    int64_t time;
} cause;

/* When the rank's first call of that fate ended; if it has none, when the rank was dumped. A
 * mismatch is always a call's, so one that has none has left the ring, and is older than it. */
static int64_t time_of_error(const ls__past_rank *rank, ls__record_state state) {
    for (size_t i = 0; i < rank->count; i++) {
        if (rank->calls[i].state == state) {
            return rank->calls[i].ended;
        }
    }
    return state == LS__MISMATCHED ? 0 : rank->dumped;
}

static bool echoes(const char *message, const char *other) {
    return *other != '\0' && strstr(message, other) != NULL;
}

/* A rank that passes on an error puts words around it, and may well do so before the rank that it
 * came from has been dumped. So an original goes before its echo, whatever their times. */
static cause first_error(const ls__history *history, ls__record_state state) {
    cause first = {"", INT64_MAX};
    for (int index = 0; index < LS_MAX_RANKS; index++) {
        const ls__past_rank *rank = history->ranks[index];
        if (rank == NULL) {
            continue;
        }
        cause own = {state == LS__MISMATCHED ? rank->mismatch : rank->failure,
                     time_of_error(rank, state)};
        if (*own.message == '\0') {
            continue;
        }
        bool is_earlier = own.time < first.time;
        if (echoes(first.message, own.message) ||
            (is_earlier && !echoes(own.message, first.message))) {
            first.message = own.message;
        }
        first.time = is_earlier ? own.time : first.time;
    }
    return first;
}

static void tell_causes(cause mismatch, cause failure, FILE *out) {
    if (echoes(failure.message, mismatch.message)) {
        failure = (cause){"", INT64_MAX};
    }
    const char *first = mismatch.time <= failure.time ? mismatch.message : failure.message;
    const char *second = mismatch.time <= failure.time ? failure.message : mismatch.message;
    if (*first == '\0') {
        ls__say(out, "\nNo rank has recorded a mismatch or a failure.\n");
    } else {
        ls__say(out, "\nFirst cause: %s\n", first);
    }
    if (*second != '\0') {
        ls__say(out, "\nLater: %s\n", second);
    }
}

/* What was read, and what is not known. */
static void tell_sources(const ls__history *history, const char *folder, FILE *out) {
    ls__rank_set dumped = {{0}};
    ls__rank_set wrapped = {{0}};
    ls__rank_set missing = {{0}};
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        if (history->ranks[rank] != NULL) {
            ls__rank_set_add(&dumped, rank);
        }
        if (history->ranks[rank] != NULL && history->ranks[rank]->lost > 0) {
            ls__rank_set_add(&wrapped, rank);
        }
    }
    for (size_t group = 0; group < history->group_count; group++) {
        for (size_t i = 0; i < sizeof missing.bits; i++) {
            missing.bits[i] |= history->groups[group].ranks.bits[i] & (uint8_t)~dumped.bits[i];
        }
    }
    ls__say(out, "Job %s: the %s of %s in %s\n", history->job,
            ls__verb_for(&dumped, "dump", "dumps"), ls__ranks_phrase(&dumped).text, folder);
    if (history->other_dumps > 0) {
        ls__say(out, "It is the newest job there. Older ones have %zu more %s, left unread.\n",
                history->other_dumps, history->other_dumps == 1 ? "dump" : "dumps");
    }
    if (ls__rank_set_count(&missing) > 0) {
        ls__say(out, "There is no dump of %s.\n", ls__ranks_phrase(&missing).text);
    }
    if (ls__rank_set_count(&wrapped) > 0) {
        ls__say(out,
                "The oldest calls of %s are no longer on record; LOCKSTEP_RECORDS keeps more.\n",
                ls__ranks_phrase(&wrapped).text);
    }
}

static void diagnose(const ls__history *history, const char *folder, FILE *out) {
    cause mismatch = first_error(history, LS__MISMATCHED);
    tell_sources(history, folder, out);
    tell_causes(mismatch, first_error(history, LS__ABANDONED), out);
    int findings = ls__tell_broken_collectives(history, mismatch.message, out);
    findings += ls__tell_unfinished_messages(history, out);
    if (findings == 0 && ls_ok()) {
        ls__say(out, "\nThe collectives on record agree, and no call is unfinished.\n");
    }
    ls__tell_straggler(history, out);
}

ls_status ls_job_trace(const char *folder, const char *timeline, FILE *out) {
    char latest[PATH_MAX];
    if (!ls__require("job_trace", "the stream", out) ||
        (folder == NULL && !ls__dump_find_latest_folder(latest))) {
        return ls_error_code();
    }
    folder = folder == NULL ? latest : folder;
    ls__history *history = ls__history_read(folder);
    if (history == NULL) {
        return ls_error_code();
    }
    diagnose(history, folder, out);
    char beside[PATH_MAX + 16];
    snprintf(beside, sizeof beside, "%s/timeline.json", folder);
    timeline = timeline != NULL && *timeline == '\0' ? beside : timeline;
    if (timeline != NULL && ls_ok() && ls__timeline_write(history, timeline)) {
        ls__say(out, "\nWrote %s, which ui.perfetto.dev opens.\n", timeline);
    }
    ls__history_free(history);
    ls__finish_saying(out);
    return ls_error_code();
}
