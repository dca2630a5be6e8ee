#include "comm/recorder/timeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "comm/recorder/dump.h"
#include "comm/recorder/files.h"
#include "comm/recorder/json.h"

/* Slices of one track must nest, so calls that overlap go on different ones. Past this many, a call
 * is a mark at its start. */
enum { MOST_TRACKS = 64 };

static const char opening[] = "{\"otherData\":{\"writer\":\"lockstep trace\"},\"traceEvents\":[";

static int64_t start_of(const ls__past_call *call) {
    return call->started > 0 ? call->started : call->created;
}

static int by_start(const void *a, const void *b) {
    return (start_of(a) > start_of(b)) - (start_of(a) < start_of(b));
}

/* Unlike every other track's and every rank, since a viewer may take them for the kernel's ids. */
static int track_id(int rank, int track) {
    return LS_MAX_RANKS + rank * MOST_TRACKS + track;
}

static void write_rank_name(FILE *file, const ls__past_rank *rank) {
    char name[128];
    snprintf(name, sizeof name, "rank %d (pid %d on %s)", rank->rank, rank->pid, rank->host);
    fprintf(file,
            "\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":", rank->rank);
    ls__json_put_text(file, name);
    fputs("}}", file);
}

static void write_track_name(FILE *file, int rank, int track) {
    fprintf(file,
            ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
            "\"args\":{\"name\":\"%s\"}}",
            rank, track_id(rank, track), track == 0 ? "calls" : "overlapping calls");
}

/* Whole microseconds, since a double of this size cannot hold the nanoseconds, and their rounding
 * would make neighbours overlap. */
static void write_call(FILE *file, const ls__history *history, const ls__past_call *call, int track,
                       int64_t end) {
    static const char *const notes[LS__RECORD_STATES] = {[LS__SCHEDULED] = " (queued)",
                                                         [LS__STARTED] = " (unfinished)",
                                                         [LS__COMPLETED] = "",
                                                         [LS__MISMATCHED] = " (mismatched)",
                                                         [LS__ABANDONED] = " (abandoned)"};
    char name[64];
    snprintf(name, sizeof name, "%s%s", call->op, notes[call->state]);
    bool is_mark = track == MOST_TRACKS;
    fprintf(file, ",\n{\"ph\":\"%s\"", is_mark ? "i" : "X");
    ls__json_put_text_field(file, "name", name);
    ls__json_put_text_field(file, "cat", call->is_message ? "message" : "collective");
    ls__json_put_integer_field(file, "pid", call->rank);
    ls__json_put_integer_field(file, "tid", track_id(call->rank, is_mark ? 0 : track));
    ls__json_put_integer_field(file, "ts", start_of(call) / 1000);
    if (!is_mark) {
        ls__json_put_integer_field(file, "dur", end / 1000 - start_of(call) / 1000);
    }
    fprintf(file, ",\"args\":{\"sequence\":%" PRId64, call->sequence);
    ls__json_put_text_field(file, "group", ls__history_group(history, call->group)->name);
    ls__json_put_text_field(file, "call", call->text);
    ls__json_put_text_field(file, "state", ls__record_state_names[call->state]);
    ls__json_put_integer_field(file, "queued_ns", start_of(call) - call->created);
    ls__json_put_integer_field(file, "duration_ns", end - start_of(call));
    fputs("}}", file);
}

static void write_rank(FILE *file, const ls__history *history, const ls__past_rank *rank) {
    int64_t busy_until[MOST_TRACKS];
    int tracks = 0;
    write_rank_name(file, rank);
    for (size_t i = 0; i < rank->count; i++) {
        const ls__past_call *call = &rank->calls[i];
        int64_t end = call->ended > 0 ? call->ended : rank->dumped;
        end = end > start_of(call) ? end : start_of(call);
        int track = 0;
        while (track < tracks && busy_until[track] > start_of(call)) {
            track++;
        }
        if (track == tracks && tracks < MOST_TRACKS) {
            write_track_name(file, rank->rank, tracks++);
        }
        if (track < MOST_TRACKS) {
            busy_until[track] = end;
        }
        write_call(file, history, call, track, end);
    }
}

static void write_events(FILE *file, const void *content) {
    const ls__history *history = content;
    const char *separator = opening;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        if (history->ranks[rank] != NULL) {
            fputs(separator, file);
            write_rank(file, history, history->ranks[rank]);
            separator = ",";
        }
    }
    fputs("\n]}\n", file);
}

static bool may_replace(const char *path) {
    struct stat status;
    if (lstat(path, &status) != 0 || (S_ISREG(status.st_mode) && status.st_size == 0)) {
        return true;
    }
    char start[sizeof opening] = "";
    FILE *file = S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (file != NULL) {
        start[fread(start, 1, sizeof start - 1, file)] = '\0';
        fclose(file);
    }
    return strcmp(start, opening) == 0;
}

bool ls__timeline_write(ls__history *history, const char *path) {
    if (!may_replace(path)) {
        ls_error_set(LS_ERR_STATE, "%s exists and is not a timeline; give another name", path);
        return false;
    }
    for (int index = 0; index < LS_MAX_RANKS; index++) {
        ls__past_rank *rank = history->ranks[index];
        if (rank != NULL && rank->count > 0) {
            qsort(rank->calls, rank->count, sizeof *rank->calls, by_start);
        }
    }
    return ls__write_whole_file(path, write_events, history);
}
