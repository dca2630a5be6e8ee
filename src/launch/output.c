/* A rank writes straight to its log, and the relay follows the file. So a log is complete whatever
 * becomes of the launcher or the console, and a slow console does not slow a logged rank. */
#include "launch/output.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/descriptor.h"

static const char *const stream_names[LS__STREAMS] = {"stdout", "stderr"};

static bool skip_word(const char **text, const char *word) {
    bool is_there = strncmp(*text, word, strlen(word)) == 0;
    *text += is_there ? strlen(word) : 0;
    return is_there;
}

static bool read_rank(const char **text, long *rank) {
    char *end = NULL;
    bool is_number = isdigit((unsigned char)**text);
    *rank = strtol(*text, &end, 10);
    *text = end;
    return is_number;
}

/* Reads "all", "R" or "R-S". */
static bool read_ranks(const char **text, long *first, long *last) {
    if (skip_word(text, "all")) {
        return true;
    }
    if (!read_rank(text, first)) {
        return false;
    }
    *last = *first;
    return !skip_word(text, "-") || (read_rank(text, last) && *last >= *first);
}

static bool read_shown(ls__output_plan *plan, int ranks, const char *list) {
    const char *text = list;
    do {
        long first = 0;
        long last = ranks - 1;
        bool is_valid = read_ranks(&text, &first, &last);
        bool only_stdout = skip_word(&text, ":stdout");
        bool only_stderr = !only_stdout && skip_word(&text, ":stderr");
        if (!is_valid || (*text != ',' && *text != '\0')) {
            ls_error_set(
                LS_ERR_ARGUMENT,
                "the ranks to show must be a list such as 0,2-3 or 0,all:stderr, not \"%s\"", list);
            return false;
        }
        if (last >= ranks) {
            ls_error_set(LS_ERR_ARGUMENT, "cannot show \"%s\": the last rank is %d", list,
                         ranks - 1);
            return false;
        }
        for (long rank = first; rank <= last; rank++) {
            plan->is_shown[rank][LS__STDOUT] |= !only_stderr;
            plan->is_shown[rank][LS__STDERR] |= !only_stdout;
        }
    } while (skip_word(&text, ","));
    return true;
}

/* Makes the folders that `path` lies in. */
static bool make_parents(const char *path) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (access(parent, F_OK) != 0 && mkdir(parent, 0777) != 0 && errno != EEXIST) {
            return false;
        }
    }
    return true;
}

/* mkdir fails on what exists, so runs that start together still get a folder each. */
static bool make_run_folder(ls__output_plan *plan, const char *folder) {
    enum { ROOM_FOR_NAMES = 64 };
    size_t length = strlen(folder);
    if (length == 0 || length > PATH_MAX - ROOM_FOR_NAMES) {
        ls_error_set(LS_ERR_ARGUMENT, "the log folder's name is %s",
                     length == 0 ? "empty" : "too long");
        return false;
    }
    const char *slash = folder[length - 1] == '/' ? "" : "/";
    for (int run = 1; run < INT_MAX; run++) {
        snprintf(plan->run_folder, sizeof plan->run_folder, "%s%srun_%d", folder, slash, run);
        if ((run > 1 || make_parents(plan->run_folder)) && mkdir(plan->run_folder, 0777) == 0) {
            return true;
        }
        if (errno != EEXIST) {
            break;
        }
    }
    ls__error_errno("cannot write to the log folder %s", folder);
    return false;
}

bool ls__output_plan_make(ls__output_plan *plan, int ranks, const ls_launch_opts *opts) {
    bool has_logs = opts->log_folder != NULL;
    const char *shown = opts->show == NULL && !has_logs ? "all" : opts->show;
    plan->tags = opts->tag;
    return (shown == NULL || read_shown(plan, ranks, shown)) &&
           (!has_logs || make_run_folder(plan, opts->log_folder));
}

void ls__output_log_path(const ls__output_plan *plan, int attempt, int rank, int stream,
                         char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/attempt_%d/%d/%s.log", plan->run_folder, attempt, rank,
             stream_names[stream]);
}

static int open_stream(const char *path, int flags) {
    int fd = ls__above_standard_streams(open(path, flags | O_CLOEXEC, 0666));
    if (fd < 0) {
        ls__error_errno("cannot open %s", path);
    }
    return fd;
}

static void open_log(const char *path, bool is_shown, ls__route *route) {
    if (!make_parents(path)) {
        ls__error_errno("cannot make the folder of %s", path);
        return;
    }
    route->sink = open_stream(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
    if (route->sink >= 0 && is_shown) {
        route->source = open_stream(path, O_RDONLY);
    }
}

static void open_pipe(ls__route *route) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) == 0) {
        route->source = ls__above_standard_streams(ends[0]);
        route->sink = ls__above_standard_streams(ends[1]);
    }
    if (route->source < 0 || route->sink < 0 || fcntl(route->source, F_SETFL, O_NONBLOCK) != 0) {
        ls__error_errno("cannot make a pipe for a rank's output");
    }
}

bool ls__output_open(const ls__output_plan *plan, int attempt, int rank,
                     ls__route routes[LS__STREAMS]) {
    for (int stream = 0; stream < LS__STREAMS; stream++) {
        routes[stream] = (ls__route){.sink = -1, .source = -1};
        if (plan->run_folder[0] != '\0') {
            char path[PATH_MAX];
            ls__output_log_path(plan, attempt, rank, stream, path);
            open_log(path, plan->is_shown[rank][stream], &routes[stream]);
        } else if (!plan->is_shown[rank][stream]) {
            routes[stream].sink = open_stream("/dev/null", O_WRONLY);
        } else if (plan->tags) {
            open_pipe(&routes[stream]);
        }
    }
    return ls_ok();
}
