/* `lockstep status`: a table of each job's ranks. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "comm/recorder/dump.h"
#include "comm/recorder/reader.h"
#include "comm/recorder/snapshot.h"
#include "comm/recorder/survey.h"
#include "comm/recorder/words.h"

enum { MOST_FURTHER_WAITS = 3 };

static const char *const condition_names[LS__CONDITIONS] = {
    [LS__RUNNING] = "running", [LS__WAITING] = "waiting", [LS__STOPPED] = "stopped",
    [LS__DEAD] = "dead",       [LS__EXITED] = "exited",   [LS__NOT_JOINED] = "absent",
    [LS__UNSEEN] = "unseen",
};

static void print_row(FILE *out, const char *rank, const char *pid, const char *state,
                      const char *time, const char *where) {
    ls__say(out, "%4s  %7s  %-7s  %7s  %s\n", rank, pid, state, time, where);
}

/* "for ranks 1-2 in call 7 of ..." */
static void describe_wait(const ls__wait_entry *wait, char *text, size_t capacity) {
    ls__rank_set awaited = {{0}};
    ls__wait_add_awaited(wait, &awaited);
    bool has_choice = wait->need == LS__NEEDS_ANY && wait->count > 1;
    snprintf(text, capacity, "for %s%s%s%s in %s", has_choice ? "any of " : "",
             wait->need == LS__NEEDS_BYTES ? "the bytes of " : "",
             wait->count == 0 ? "nobody" : ls__ranks_phrase(&awaited).text,
             wait->count > LS__MOST_AWAITED ? " and more" : "",
             ls__call_place(&wait->call, wait->group).text);
}

static void print_further_waits(const ls__stall *stall, const ls__wait_entry *oldest, FILE *out) {
    char text[1024];
    int count = 0;
    for (const ls__wait_entry *wait = stall->waits; wait < stall->waits + stall->extent; wait++) {
        if (wait != oldest && wait->need != LS__NEEDS_NOTHING && count++ < MOST_FURTHER_WAITS) {
            describe_wait(wait, text, sizeof text);
            print_row(out, "", "", "and", ls__duration_phrase(ls__now() - wait->since).text, text);
        }
    }
    if (count > MOST_FURTHER_WAITS) {
        snprintf(text, sizeof text, "in %d more", count - MOST_FURTHER_WAITS);
        print_row(out, "", "", "and", "", text);
    }
}

static void print_view(const ls__rank_view *view, const ls__stall *stall, FILE *out) {
    const ls__wait_entry *oldest = ls__stall_oldest_wait(stall);
    char rank[16];
    char pid[16];
    char where[1024];
    snprintf(rank, sizeof rank, "%d", view->rank);
    snprintf(pid, sizeof pid, "%d", view->pid);
    snprintf(where, sizeof where, "%s", view->where);
    if (oldest != NULL) {
        describe_wait(oldest, where, sizeof where);
    }
    /* By a margin, since the two times come from different clocks. */
    if (oldest != NULL && view->idle + 0.1 < view->seconds) {
        ls__text_append(where, sizeof where, "; another call ended %s ago",
                        ls__duration_phrase(view->idle).text);
    }
    print_row(out, rank, pid, condition_names[view->condition],
              view->seconds < 0 ? "-" : ls__duration_phrase(view->seconds).text, where);
    print_further_waits(stall, oldest, out);
}

static bool is_missing(const ls__snapshot *snapshot, int rank) {
    return rank < LS_MAX_RANKS && ls__rank_set_has(&snapshot->named, rank) &&
           !ls__rank_set_has(&snapshot->seen, rank);
}

/* One row for a run of ranks that are missing for the same reason. Returns the last of them. */
static int print_missing(const ls__snapshot *snapshot, int first, FILE *out) {
    static const char *const reasons[LS__CONDITIONS] = {
        [LS__EXITED] = "or on another host; it shares no group with a rank here any more",
        [LS__NOT_JOINED] = "has not joined yet",
        [LS__UNSEEN] = "on another host, in another container, or a thread of another rank",
    };
    ls__condition condition = ls__snapshot_condition(snapshot, first);
    int last = first;
    while (is_missing(snapshot, last + 1) &&
           ls__snapshot_condition(snapshot, last + 1) == condition) {
        last++;
    }
    char ranks[32];
    snprintf(ranks, sizeof ranks, "%d", first);
    if (last > first) {
        ls__text_append(ranks, sizeof ranks, "-%d", last);
    }
    print_row(out, ranks, "-", condition_names[condition], "-", reasons[condition]);
    return last;
}

static void print_table(const ls__snapshot *snapshot, FILE *out) {
    print_row(out, "RANK", "PID", "STATE", "FOR", "WHERE");
    int next = 0;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        for (; next < snapshot->count && snapshot->views[next].rank == rank; next++) {
            print_view(&snapshot->views[next], &snapshot->waiters[next].stall, out);
        }
        if (is_missing(snapshot, rank)) {
            rank = print_missing(snapshot, rank, out);
        }
    }
}

/* Apart from the table's reading, which should take as little time as it can. */
static void dump_job(const ls__sighting *sightings, size_t count, const char *folder, FILE *out) {
    ls__rank_set dumped = {{0}};
    for (const ls__sighting *s = sightings; s < sightings + count && ls_ok(); s++) {
        ls__page *page = ls__rank_set_has(&dumped, s->head.job_rank) ? NULL : ls__sighting_read(s);
        if (page != NULL) {
            /* Ranks that have yet to meet may each have a name of their own for the job. */
            memcpy(page->head.job, sightings->head.job, sizeof page->head.job);
            ls__dump_page(page, folder);
            ls__rank_set_add(&dumped, s->head.job_rank);
        }
        free(page);
    }
    if (ls_ok() && ls__rank_set_count(&dumped) > 0) {
        ls__say(out, "Dumped %s to %s, for `lockstep trace`.\n", ls__ranks_phrase(&dumped).text,
                folder);
    }
}

static void report_job(const ls__sighting *sightings, size_t count, const char *folder, FILE *out) {
    ls__snapshot snapshot;
    bool has_room = ls__snapshot_begin(&snapshot, count);
    for (const ls__sighting *s = sightings; has_room && s < sightings + count; s++) {
        bool is_alive = ls__sighting_is_alive(s);
        bool is_superseded = !is_alive && ls__rank_set_has(&snapshot.seen, s->head.job_rank);
        ls__page *page = is_superseded ? NULL : ls__sighting_read(s);
        if (page != NULL) {
            ls__snapshot_add(&snapshot, page, is_alive);
        }
        free(page);
    }
    if (snapshot.count > 0) {
        int ranks = ls__rank_set_count(&snapshot.named);
        ls__say(out, "Job %s, with %d %s\n", sightings->job, ranks, ranks == 1 ? "rank" : "ranks");
        print_table(&snapshot, out);
        ls__snapshot_explain(&snapshot, out);
    } else if (has_room) {
        ls__say(out, "Job %s has just ended.\n", sightings->job);
    }
    ls__snapshot_free(&snapshot);
    if (folder != NULL && ls_ok()) {
        dump_job(sightings, count, folder, out);
    }
}

static bool is_wanted(const ls__sighting *sightings, size_t count, int pid) {
    for (const ls__sighting *s = sightings; s < sightings + count; s++) {
        if (ls__sighting_is_alive(s) && (pid == 0 || ls__process_descends_from(s->holder, pid))) {
            return true;
        }
    }
    return false;
}

static void report_no_job(const ls__survey *survey, int pid, FILE *out) {
    int foreign = survey->foreign_pid;
    if (foreign != 0 && (pid == 0 || ls__process_descends_from(foreign, pid))) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "process %d runs another build of Lockstep; use the `lockstep` that came with "
                     "it",
                     foreign);
    } else if (pid == 0) {
        ls__say(out, "No job of this user has joined a group on this host.\n");
    } else if (kill(pid, 0) != 0 && errno == ESRCH) {
        ls_error_set(LS_ERR_STATE,
                     "there is no process %d; if its job failed, try `lockstep trace`", pid);
    } else {
        ls_error_set(LS_ERR_STATE,
                     "neither process %d nor any that it started has joined a group as this user",
                     pid);
    }
}

ls_status ls_job_status(int pid, const char *folder, FILE *out) {
    if (ls__require("job_status", "the stream", out) && pid < 0) {
        ls_error_set(LS_ERR_ARGUMENT, "job_status: the pid is %d, but must be 0 or more", pid);
    }
    ls__survey survey = {NULL};
    int jobs = 0;
    if (ls_ok()) {
        ls__survey_take(&survey);
    }
    for (size_t first = 0, end = 0; first < survey.count && ls_ok(); first = end) {
        const ls__sighting *job = &survey.sightings[first];
        while (end < survey.count && strcmp(survey.sightings[end].job, job->job) == 0) {
            end++;
        }
        if (is_wanted(job, end - first, pid)) {
            fputs(jobs++ == 0 ? "" : "\n", out);
            report_job(job, end - first, folder, out);
        }
    }
    if (ls_ok() && jobs == 0) {
        report_no_job(&survey, pid, out);
    }
    if (ls_ok()) {
        ls__finish_saying(out);
    }
    free(survey.sightings);
    return ls_error_code();
}
