/* The job board: a page that the launcher shares with its ranks. Ranks post the job's first
 * failure on it, so that the launcher reports the cause and not its echoes. The launcher posts who
 * has exited, so that no rank waits at start-up for one that will never come. Ranks also note what
 * they print with ls_error_report, so that one cause reaches the console once. */
#ifndef LS_BASE_JOB_H
#define LS_BASE_JOB_H

#include <stdatomic.h>
#include <sys/types.h>

#include "base/error.h"

/* The most ranks on one host. */
enum { LS__MAX_LOCAL_RANKS = 256 };

/* The variables through which a rank finds its job. */
#define LS__JOB_KEY_VARIABLE "LOCKSTEP_JOB"
#define LS__JOB_BOARD_VARIABLE "LOCKSTEP_JOB_FD"

typedef enum ls__post_state { LS__POST_EMPTY, LS__POST_WRITING, LS__POST_DONE } ls__post_state;

/* A rank's latest ls_error_report. */
typedef struct ls__job_report {
    /* From the launcher: whether the rank's standard error leads to the console, and which file it
     * is, since a wrapper may send it elsewhere. */
    bool has_console;
    dev_t device;
    ino_t inode;
    /* From the rank. */
    bool is_for_console; /* it is this rank that prints the cause there */
    atomic_bool is_printed;
    double time;
    char message[LS__MESSAGE_BYTES];
} ls__job_report;

typedef struct ls__job_board {
    char key[64];
    atomic_bool exited[LS__MAX_LOCAL_RANKS];
    atomic_int post_state; /* an ls__post_state; the next two are valid once it is done */
    int culprit;           /* the rank at fault, which need not be the one that posted */
    ls__error cause;
    atomic_bool reports_are_locked;
    ls__job_report reports[LS__MAX_LOCAL_RANKS];
} ls__job_board;

/* Makes a board with a fresh key. `fd` receives its descriptor, which is closed on exec. */
ls__job_board *ls__job_board_create(int *fd);
void ls__job_board_destroy(ls__job_board *board, int fd);

/* Posts a failure unless an earlier one stands. False if this process has no launcher. */
bool ls__job_post_failure(int culprit, ls_status code, const char *message);

/* Whether the launcher has seen `rank` end. False if this process has no launcher. */
bool ls__job_rank_has_exited(int rank);

/* The rank that a launcher gave this process, or 0. */
int ls__job_rank(void);

/* Notes that this rank is about to print `message` to `fd`. False if it should not, because that is
 * the console and another rank has just given the same cause. Confirm once it is printed. */
bool ls__job_claim_report(int fd, const char *message);
void ls__job_confirm_report(void);

/* Whether a rank has printed this cause to the console. For use once the ranks have ended. */
bool ls__job_cause_was_shown(const ls__job_board *board, int ranks, const char *message);

#endif
