#include "comm/recorder/history.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "comm/recorder/dump.h"
#include "comm/recorder/files.h"
#include "comm/recorder/json.h"
#include "comm/recorder/words.h"

enum { LINE_BYTES = 64 * 1024, MOST_CALLS = 4000000, MOST_GROUPS = 16384 };

/* One file, a line at a time. */
typedef struct source {
    FILE *file;
    char path[PATH_MAX];
    int64_t line;
    ls__json_object object;
    char type[16];
    char text[LINE_BYTES + 1];
} source;

__attribute__((format(printf, 2, 3))) static void refuse(const source *from, const char *format,
                                                         ...) {
    char cause[256];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    ls_error_set(LS_ERR_FORMAT, "%s, line %" PRId64 ": %s", from->path, from->line, cause);
}

/* ---- Lines and fields. Only the first error is kept, so a run of them needs one check. ---- */

/* False at the end of the file, and on failure. */
static bool read_line(source *from) {
    size_t length = 0;
    int c = getc_unlocked(from->file);
    from->line++;
    for (; c != EOF && c != '\n' && c != '\0' && length < LINE_BYTES;
         c = getc_unlocked(from->file)) {
        from->text[length++] = (char)c;
    }
    from->text[length] = '\0';
    if (ferror(from->file)) {
        ls__error_errno("cannot read %s", from->path);
    } else if (c == '\0') {
        refuse(from, "a dump is UTF-8 text, but this is binary, compressed or UTF-16");
    } else if (c != EOF && c != '\n') {
        refuse(from, "the line is longer than %d KiB", LINE_BYTES / 1024);
    }
    return ls_ok() && (length > 0 || c != EOF);
}

/* As read_line. Passes over blank lines and a byte-order mark. */
static bool read_object(source *from) {
    while (read_line(from)) {
        const char *text = from->text;
        text += from->line == 1 && strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        if (text[strspn(text, " \t\r")] == '\0') {
            continue;
        }
        if (ls__json_split(text, &from->object)) {
            ls__json_get_text(&from->object, "type", from->type, sizeof from->type);
            ls__make_printable(from->type);
        } else if (strstr(text, "}\r{") != NULL) {
            refuse(from, "lines end in a carriage return alone, and not in a line feed");
        } else if (feof(from->file) && *text == '{') {
            refuse(from, "the dump is cut short, in the middle of this line");
        } else {
            refuse(from, "this is not a line of a dump, which is one flat JSON object");
        }
        return ls_ok();
    }
    return false;
}

static void get_text(const source *from, const char *key, char *text, size_t capacity) {
    if (!ls__json_get_text(&from->object, key, text, capacity)) {
        refuse(from, "\"%s\" is missing, or is not a string", key);
    }
}

static void get_name(const source *from, const char *key, char *text, size_t capacity) {
    get_text(from, key, text, capacity);
    ls__make_printable(text);
}

static int64_t get_integer(const source *from, const char *key, int64_t least, int64_t most) {
    int64_t value = 0;
    if (!ls__json_get_integer(&from->object, key, &value) || value < least || value > most) {
        refuse(from, "\"%s\" is missing, or is not a whole number from %" PRId64 " to %" PRId64,
               key, least, most);
        return least;
    }
    return value;
}

static uint64_t get_key(const source *from, const char *key) {
    char text[32];
    get_text(from, key, text, sizeof text);
    if (strlen(text) != 16 || strspn(text, "0123456789abcdefABCDEF") != 16) {
        refuse(from, "\"%s\" is not 16 hexadecimal digits", key);
    }
    return strtoull(text, NULL, 16);
}

static ls__record_state get_state(const source *from) {
    char name[16];
    get_name(from, "state", name, sizeof name);
    for (ls__record_state state = 0; state < LS__RECORD_STATES; state++) {
        if (strcmp(name, ls__record_state_names[state]) == 0) {
            return state;
        }
    }
    refuse(from, "\"%s\" is no state of a call", name);
    return LS__SCHEDULED;
}

/* ---- The kinds of line ---- */

static bool read_process(source *from, ls__past_rank *rank) {
    if (!read_object(from) || strcmp(from->type, "process") != 0) {
        refuse(from, "this is not a dump, which starts with a line of \"type\":\"process\"");
        return false;
    }
    int64_t format = get_integer(from, "format", 1, INT_MAX);
    if (format > LS__DUMP_FORMAT) {
        refuse(from, "the dump has format %" PRId64 ", and this release reads %d; use a newer one",
               format, LS__DUMP_FORMAT);
    }
    rank->rank = (int)get_integer(from, "rank", 0, LS_MAX_RANKS - 1);
    rank->pid = (int)get_integer(from, "pid", 0, INT_MAX);
    rank->dumped = get_integer(from, "dumped_ns", 0, INT64_MAX);
    get_name(from, "job", rank->job, sizeof rank->job);
    get_name(from, "host", rank->host, sizeof rank->host);
    get_text(from, "mismatch", rank->mismatch, sizeof rank->mismatch);
    get_text(from, "failure", rank->failure, sizeof rank->failure);
    return ls_ok();
}

static const ls__past_group unlisted_group = {.name = "?"};

const ls__past_group *ls__history_group(const ls__history *history, uint64_t key) {
    for (size_t i = 0; i < history->group_count; i++) {
        if (history->groups[i].key == key) {
            return &history->groups[i];
        }
    }
    return &unlisted_group;
}

static void read_group(const source *from, ls__history *history) {
    ls__past_group group = {get_key(from, "group")};
    get_name(from, "name", group.name, sizeof group.name);
    if (!ls__json_get_ranks(&from->object, "ranks", &group.ranks)) {
        refuse(from, "\"ranks\" is missing, or is not a list of ranks below %d", LS_MAX_RANKS);
    }
    if (!ls_ok() || ls__history_group(history, group.key) != &unlisted_group) {
        return;
    }
    if (history->group_count == MOST_GROUPS) {
        refuse(from, "the job's dumps list more than %d groups", MOST_GROUPS);
        return;
    }
    ls__past_group *grown =
        ls__grow(history->groups, &history->group_capacity, history->group_count, sizeof group);
    if (grown != NULL) {
        history->groups = grown;
        grown[history->group_count++] = group;
    }
}

static void read_call(const source *from, ls__history *history, ls__past_rank *rank) {
    ls__past_call call = {rank->rank, .is_message = strcmp(from->type, "message") == 0};
    ls__call_text phrase;
    int64_t id = get_integer(from, "id", 1, INT64_MAX);
    call.state = get_state(from);
    call.group = get_key(from, "group");
    call.sequence = get_integer(from, "sequence", 0, INT64_MAX);
    call.created = get_integer(from, "created_ns", 0, INT64_MAX);
    call.started = get_integer(from, "started_ns", 0, INT64_MAX);
    call.ended = get_integer(from, "ended_ns", 0, INT64_MAX);
    get_name(from, "op", call.op, sizeof call.op);
    get_name(from, "call", phrase.text, sizeof phrase.text);
    if (!call.is_message) {
        call.digest = get_key(from, "digest");
    } else if (strcmp(call.op, ls__call_kinds[LS__SEND_RECEIVE].name) != 0) {
        call.peer = (int)get_integer(from, "peer", LS_ANY_SOURCE, LS_MAX_RANKS - 1);
        call.tag = (int)get_integer(from, "tag", 0, INT_MAX);
    }
    if (++history->call_count > MOST_CALLS) {
        refuse(from, "the job's dumps hold more than %d calls; trace fewer ranks", MOST_CALLS);
    }
    ls__past_call *grown =
        ls_ok() ? ls__grow(rank->calls, &rank->capacity, rank->count, sizeof call) : NULL;
    if (grown != NULL) {
        rank->lost = rank->count == 0 || id <= rank->lost ? id - 1 : rank->lost;
        rank->calls = grown;
        call.text = ls__format("%s", phrase.text);
        grown[rank->count++] = call;
    }
}

static void read_body(source *from, ls__history *history, ls__past_rank *rank) {
    while (ls_ok() && read_object(from)) {
        if (strcmp(from->type, "end") == 0) {
            if (read_object(from)) {
                refuse(from, "more follows the end of the dump; keep each rank in its own file");
            }
            return;
        }
        if (strcmp(from->type, "group") == 0) {
            read_group(from, history);
        } else if (strcmp(from->type, "collective") == 0 || strcmp(from->type, "message") == 0) {
            read_call(from, history, rank);
        } else {
            refuse(from, "\"type\" is \"%s\", but must be group, collective, message or end",
                   from->type);
        }
    }
    refuse(from, "the dump is cut short: it lacks its last line, of \"type\":\"end\"");
}

/* ---- Files ---- */

static bool open_source(source *from, const char *folder, const char *name) {
    struct stat file;
    snprintf(from->path, sizeof from->path, "%s/%s", folder, name);
    from->line = 0;
    if (stat(from->path, &file) == 0 && !S_ISREG(file.st_mode)) {
        ls_error_set(LS_ERR_FORMAT, "%s is not a regular file", from->path);
        return false;
    }
    from->file = fopen(from->path, "re");
    if (from->file == NULL) {
        ls__error_errno("cannot read %s", from->path);
    }
    return from->file != NULL;
}

static void keep_rank(source *from, ls__history *history, const ls__past_rank *head) {
    ls__past_rank **rank = &history->ranks[head->rank];
    if (strcmp(head->job, history->job) != 0) {
        history->other_dumps++;
    } else if (*rank != NULL) {
        refuse(from, "another file of the folder holds rank %d of this job too", head->rank);
    } else if ((*rank = ls__alloc(1, sizeof **rank)) != NULL) {
        **rank = *head;
        read_body(from, history, *rank);
    }
}

/* Goes by the times in the dumps, since copying a file changes its own. */
static void read_dumps(ls__history *history, const char *folder, struct dirent **names, int count) {
    source *from = ls__alloc(1, sizeof *from);
    int64_t newest = -1;
    for (int i = 0; from != NULL && i < count && ls_ok(); i++) {
        ls__past_rank head = {0};
        if (open_source(from, folder, names[i]->d_name)) {
            if (read_process(from, &head) && head.dumped > newest) {
                newest = head.dumped;
                memcpy(history->job, head.job, sizeof history->job);
            }
            fclose(from->file);
        }
    }
    for (int i = 0; from != NULL && i < count && ls_ok(); i++) {
        ls__past_rank head = {0};
        if (open_source(from, folder, names[i]->d_name)) {
            if (read_process(from, &head)) {
                keep_rank(from, history, &head);
            }
            fclose(from->file);
        }
    }
    free(from);
}

static int is_dump(const struct dirent *entry) {
    return ls__is_dump_name(entry->d_name);
}

ls__history *ls__history_read(const char *folder) {
    struct dirent **names = NULL;
    int count = scandir(folder, &names, is_dump, alphasort);
    if (count < 0) {
        ls__error_errno("cannot read the folder %s", folder);
    } else if (count == 0) {
        ls_error_set(LS_ERR_STATE, "%s holds no dump, whose name would be JOB-rank-N.jsonl",
                     folder);
    }
    ls__history *history = ls_ok() ? ls__alloc(1, sizeof *history) : NULL;
    if (history != NULL) {
        read_dumps(history, folder, names, count);
    }
    for (int i = 0; i < count; i++) {
        free(names[i]);
    }
    free((void *)names);
    if (!ls_ok()) {
        ls__history_free(history);
        return NULL;
    }
    return history;
}

void ls__history_free(ls__history *history) {
    if (history == NULL) {
        return;
    }
    for (int index = 0; index < LS_MAX_RANKS; index++) {
        ls__past_rank *rank = history->ranks[index];
        if (rank == NULL) {
            continue;
        }
        for (size_t i = 0; i < rank->count; i++) {
            free(rank->calls[i].text);
        }
        free(rank->calls);
        free(rank);
    }
    free(history->groups);
    free(history);
}
