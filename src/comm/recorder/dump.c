#include "comm/recorder/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/shape.h"
#include "comm/recorder/files.h"
#include "comm/recorder/json.h"
#include "comm/recorder/neighbours.h"
#include "comm/recorder/reader.h"

/* Each takes a few milliseconds, during which the failing call has yet to return. */
enum { MOST_ABSENT_DUMPS = 4 };

const char *const ls__record_state_names[LS__RECORD_STATES] = {
    [LS__SCHEDULED] = "scheduled",   [LS__STARTED] = "started",     [LS__COMPLETED] = "completed",
    [LS__MISMATCHED] = "mismatched", [LS__ABANDONED] = "abandoned",
};

static void write_process(FILE *file, const ls__page *page) {
    fputs("{\"type\":\"process\"", file);
    ls__json_put_integer_field(file, "format", LS__DUMP_FORMAT);
    ls__json_put_text_field(file, "version", LS_VERSION);
    ls__json_put_text_field(file, "job", page->head.job);
    ls__json_put_integer_field(file, "rank", page->head.job_rank);
    ls__json_put_integer_field(file, "pid", page->head.pid);
    ls__json_put_text_field(file, "host", page->head.host);
    ls__json_put_integer_field(file, "dumped_ns", ls__wall_clock());
    ls__json_put_text_field(file, "mismatch", page->mismatch.message);
    ls__json_put_text_field(file, "failure", page->failure.message);
    fputs("}\n", file);
}

static void write_group(FILE *file, const ls__page_group *group) {
    static const char *const standings[] = {"open", "left", "failed"};
    fprintf(file, "{\"type\":\"group\",\"group\":\"%016" PRIx64 "\"", group->key);
    ls__json_put_text_field(file, "name", group->name);
    ls__json_put_text_field(file, "state", standings[(unsigned)group->standing % 3]);
    const char *separator = "";
    fputs(",\"ranks\":[", file);
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        if (ls__rank_set_has(&group->job_ranks, rank)) {
            fprintf(file, "%s%d", separator, rank);
            separator = ",";
        }
    }
    fputs("]}\n", file);
}

static void write_record(FILE *file, const ls__flight_record *record) {
    const ls__call *call = &record->call;
    bool is_message = ls__call_kinds[call->kind].is_message;
    fprintf(file,
            "{\"type\":\"%s\",\"id\":%" PRIu64 ",\"group\":\"%016" PRIx64 "\",\"sequence\":%" PRIu64
            ",\"op\":\"%s\",\"state\":\"%s\",\"created_ns\":%" PRId64 ",\"started_ns\":%" PRId64
            ",\"ended_ns\":%" PRId64 ",\"timeout_ms\":%" PRId64,
            is_message ? "message" : "collective", (uint64_t)record->id, record->group,
            call->sequence, ls__call_kinds[call->kind].name, ls__record_state_names[record->state],
            record->created, (int64_t)record->started, (int64_t)record->ended,
            (int64_t)(record->timeout * 1000));
    if (ls__call_kinds[call->kind].has_buffer) {
        fprintf(file, ",\"dtype\":\"%s\",\"shape\":%s", ls_dtype_name(call->dtype),
                ls__shape_phrase(&call->shape).text);
    }
    if (call->kind == LS__SEND || call->kind == LS__RECEIVE) {
        ls__json_put_integer_field(file, "peer", call->root);
        ls__json_put_integer_field(file, "tag", call->tag);
    }
    if (!is_message) {
        fprintf(file, ",\"digest\":\"%016" PRIx64 "\"", call->refused ? 0 : ls__call_digest(call));
    }
    ls__json_put_text_field(file, "call", ls__call_phrase(call).text);
    fputs("}\n", file);
}

static void write_page(FILE *file, const void *content) {
    const ls__page *page = content;
    write_process(file, page);
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        if (page->groups[i].age > 0) {
            write_group(file, &page->groups[i]);
        }
    }
    for (uint64_t id = ls__page_first_record(page); id <= page->recorded; id++) {
        const ls__flight_record *record = ls__page_record(page, id);
        if (record != NULL) {
            write_record(file, record);
        }
    }
    fputs("{\"type\":\"end\"}\n", file);
}

bool ls__dump_page(const ls__page *page, const char *folder) {
    char path[PATH_MAX];
    return ls__dump_prepare_path(&page->head, folder, path) &&
           ls__write_whole_file(path, write_page, page);
}

static void dump_process(int pid, const char *folder) {
    ls__page *page = ls__neighbour_read_page(pid);
    if (page == NULL) {
        ls_error_set(LS_ERR_MEMORY, "cannot copy the records of process %d", pid);
    } else {
        ls__dump_page(page, folder);
    }
    free(page);
}

ls_status ls_recorder_dump(const char *folder) {
    if (ls_ok() && ls__own_page() == NULL) {
        ls_error_set(LS_ERR_STATE, "recorder_dump: this process has never had a group");
    }
    if (ls_ok()) {
        dump_process(getpid(), folder);
    }
    return ls_error_code();
}

static void dump_quietly(int pid) {
    ls__error pending;
    ls__error_take(&pending);
    dump_process(pid, NULL);
    ls_error_clear();
    ls__error_restore(&pending);
}

void ls__dump_after_error(const ls__roster *roster, const ls__error *error) {
    static _Atomic uint64_t recorded_at_last_failure = UINT64_MAX;
    bool is_mismatch = error->code == LS_ERR_MISMATCH;
    if (roster->size == 1) {
        return;
    }
    bool is_news = ls__page_note_error(error, is_mismatch);
    if (!is_mismatch) {
        /* One cause often fails all of a process's groups, with nothing recorded in between. */
        uint64_t recorded = atomic_load(&ls__own_page()->recorded);
        is_news = atomic_exchange(&recorded_at_last_failure, recorded) != recorded;
        ls__page_mark_group(roster, LS__GROUP_FAILED);
    }
    if (is_news) {
        dump_quietly(getpid());
    }
}

void ls__dump_absent_ranks(const ls__roster *roster, const ls__rank_set *absent) {
    int dumped = 0;
    for (int rank = 0; rank < roster->size && dumped < MOST_ABSENT_DUMPS; rank++) {
        if (ls__rank_set_has(absent, rank) && roster->members[rank].is_near) {
            dump_quietly(roster->members[rank].pid);
            dumped++;
        }
    }
}
