#include "launch/cause.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

enum { FATE_BYTES = 512 };

static bool was_killed(const ls__rank_process *process) {
    return process->fatal_signal != 0 && !process->ended_by_us;
}

static bool has_post(const ls__attempt *attempt) {
    const ls__job_board *board = attempt->board;
    return atomic_load(&board->post_state) == LS__POST_DONE && board->culprit >= 0 &&
           board->culprit < attempt->started;
}

/* The rank that exits first is often a witness, so what the ranks posted outranks that order. So
 * does SIGKILL, which no rank gets for having seen another fail, and after which a large process
 * takes a while to end. */
static int find_culprit(const ls__attempt *attempt) {
    const ls__rank_process *first = &attempt->ranks[attempt->first_failed];
    if (has_post(attempt) && !was_killed(first)) {
        return attempt->board->culprit;
    }
    for (int rank = 0; rank < attempt->started && first->fatal_signal != SIGKILL; rank++) {
        if (was_killed(&attempt->ranks[rank]) && attempt->ranks[rank].fatal_signal == SIGKILL) {
            return rank;
        }
    }
    return attempt->first_failed;
}

/* "rank 1 (pid 4242 on host) exited with status 7" */
static void describe_fate(const ls__attempt *attempt, int rank, char fate[FATE_BYTES]) {
    const ls__rank_process *process = &attempt->ranks[rank];
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(fate, FATE_BYTES, "rank %d (pid %d on %s) ", rank, (int)process->pid, host);
    if (was_killed(process)) {
        ls__text_append(fate, FATE_BYTES, "was killed by %s",
                        ls__signal_phrase(process->fatal_signal).text);
    } else if (process->fatal_signal != 0) {
        ls__text_append(fate, FATE_BYTES, "was ended by the launcher");
    } else {
        ls__text_append(fate, FATE_BYTES, "exited with status %d", process->exit_status);
    }
}

static void point_to_output(const ls__attempt *attempt, int rank, char fate[FATE_BYTES]) {
    const ls__output_plan *output = &attempt->job->output;
    if (output->run_folder[0] != '\0') {
        char path[PATH_MAX];
        ls__output_log_path(output, attempt->number, rank, LS__STDERR, path);
        ls__text_append(fate, FATE_BYTES, "; see %s", path);
    } else if (!output->is_shown[rank][LS__STDERR]) {
        ls__text_append(fate, FATE_BYTES, "; its standard error was not shown");
    }
}

/* The culprit's own last words say more than a peer's account of its absence. */
static const char *find_reason(const ls__attempt *attempt, int rank) {
    const char *own = attempt->board->reports[rank].message;
    if (was_killed(&attempt->ranks[rank])) {
        return "";
    }
    bool is_own_enough = *own != '\0' && attempt->ranks[rank].exit_status != 0;
    return has_post(attempt) && !is_own_enough ? attempt->board->cause.message : own;
}

void ls__report_first_cause(const ls__attempt *attempt) {
    const ls__job_board *board = attempt->board;
    int rank = find_culprit(attempt);
    bool is_posted = has_post(attempt) && !was_killed(&attempt->ranks[rank]);
    ls_status code = is_posted ? board->cause.code : LS_ERR_PEER;
    const char *reason = find_reason(attempt, rank);
    char fate[FATE_BYTES];
    describe_fate(attempt, rank, fate);
    if (ls__job_cause_was_shown(board, attempt->started, reason)) {
        ls__text_append(fate, sizeof fate, "; the error is above");
        reason = "";
    }
    point_to_output(attempt, rank, fate);

    /* A reason of several lines is a table, and the fate is no part of its last row. */
    size_t length = strnlen(reason, LS__MESSAGE_BYTES - strlen(fate) - 3);
    const char *separator = memchr(reason, '\n', length) != NULL ? "\n" : "; ";
    ls_error_set(code, "%.*s%s%s", (int)length, reason, length == 0 ? "" : separator, fate);
}
