#include "base/job.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/env.h"

/* The same words from another rank within this many seconds are an echo, and later ones are news.
 */
static const double echo_seconds = 10;

static ls__job_board *map_board(int fd) {
    void *board = mmap(NULL, sizeof(ls__job_board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return board == MAP_FAILED ? NULL : board;
}

ls__job_board *ls__job_board_create(int *fd) {
    uint64_t nonce = 0;
    ls__job_board *board = NULL;
    *fd = ls__above_standard_streams(memfd_create("lockstep-job", MFD_CLOEXEC));
    if (*fd >= 0 && ftruncate(*fd, sizeof *board) == 0 &&
        getrandom(&nonce, sizeof nonce, 0) == sizeof nonce) {
        board = map_board(*fd);
    }
    if (board == NULL) {
        ls__error_errno("cannot create the job's shared memory");
        if (*fd >= 0) {
            close(*fd);
        }
        return NULL;
    }
    snprintf(board->key, sizeof board->key, "%d-%016" PRIx64, (int)getpid(), nonce);
    return board;
}

void ls__job_board_destroy(ls__job_board *board, int fd) {
    munmap(board, sizeof *board);
    close(fd);
}

static ls__job_board *inherited_board;

/* A wrapper script may have closed or reused the descriptor, so the key must match first. */
static void find_inherited_board(void) {
    const char *key = ls__env_text(LS__JOB_KEY_VARIABLE, NULL);
    int fd = (int)strtol(ls__env_text(LS__JOB_BOARD_VARIABLE, "-1"), NULL, 10);
    struct stat file;
    char found[sizeof inherited_board->key];
    if (key != NULL && fstat(fd, &file) == 0 && file.st_size == sizeof(ls__job_board) &&
        pread(fd, found, sizeof found, 0) == sizeof found &&
        strncmp(found, key, sizeof found) == 0) {
        inherited_board = map_board(fd);
    }
}

static ls__job_board *own_board(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_inherited_board);
    return inherited_board;
}

bool ls__job_post_failure(int culprit, ls_status code, const char *message) {
    ls__job_board *board = own_board();
    if (board == NULL) {
        return false;
    }
    int empty = LS__POST_EMPTY;
    if (atomic_compare_exchange_strong(&board->post_state, &empty, LS__POST_WRITING)) {
        board->culprit = culprit;
        board->cause.code = code;
        snprintf(board->cause.message, sizeof board->cause.message, "%s", message);
        atomic_store(&board->post_state, LS__POST_DONE);
    }
    return true;
}

bool ls__job_rank_has_exited(int rank) {
    ls__job_board *board = own_board();
    return board != NULL && atomic_load(&board->exited[rank]);
}

int ls__job_rank(void) {
    long rank = strtol(ls__env_text("RANK", "0"), NULL, 10);
    return rank >= 0 && rank < LS__MAX_LOCAL_RANKS ? (int)rank : 0;
}

/* A rank that passes on another's error puts words around it, as in "rank 1 failed: ...". */
static bool is_same_cause(const char *a, const char *b) {
    size_t a_length = strnlen(a, LS__MESSAGE_BYTES);
    size_t b_length = strnlen(b, LS__MESSAGE_BYTES);
    return a_length > 0 && b_length > 0 &&
           (memmem(a, a_length, b, b_length) != NULL || memmem(b, b_length, a, a_length) != NULL);
}

static bool is_echo(const ls__job_board *board, const ls__job_report *own) {
    /* Each rank may add where it was when it heard of the posted failure. */
    const char *posted =
        atomic_load(&board->post_state) == LS__POST_DONE ? board->cause.message : "";
    bool repeats_post = is_same_cause(own->message, posted);
    int ranks = (int)strtol(ls__env_text("LOCAL_WORLD_SIZE", "0"), NULL, 10);
    for (int rank = 0; rank < ranks && rank < LS__MAX_LOCAL_RANKS; rank++) {
        const ls__job_report *other = &board->reports[rank];
        if (other != own && other->is_for_console && own->time - other->time < echo_seconds &&
            (is_same_cause(other->message, own->message) ||
             (repeats_post && is_same_cause(other->message, posted)))) {
            return true;
        }
    }
    return false;
}

/* The holder may have been killed, and then a cause that is printed twice is the lesser harm. */
static bool lock_reports(ls__job_board *board) {
    double deadline = ls__now() + 0.2;
    while (atomic_exchange(&board->reports_are_locked, true)) {
        if (ls__now() > deadline) {
            return false;
        }
        ls__sleep(1e-4);
    }
    return true;
}

bool ls__job_claim_report(int fd, const char *message) {
    ls__job_board *board = own_board();
    if (board == NULL || !lock_reports(board)) {
        return true;
    }
    ls__job_report *own = &board->reports[ls__job_rank()];
    struct stat file;
    bool is_console = own->has_console && fstat(fd, &file) == 0 && file.st_dev == own->device &&
                      file.st_ino == own->inode;
    snprintf(own->message, sizeof own->message, "%s", message);
    own->time = ls__now();
    atomic_store(&own->is_printed, false);
    bool is_needless = is_console && is_echo(board, own);
    own->is_for_console = is_console && !is_needless;
    atomic_store(&board->reports_are_locked, false);
    return !is_needless;
}

void ls__job_confirm_report(void) {
    ls__job_board *board = own_board();
    if (board != NULL) {
        atomic_store(&board->reports[ls__job_rank()].is_printed, true);
    }
}

bool ls__job_cause_was_shown(const ls__job_board *board, int ranks, const char *message) {
    for (int rank = 0; rank < ranks; rank++) {
        const ls__job_report *report = &board->reports[rank];
        if (report->is_for_console && atomic_load(&report->is_printed) &&
            is_same_cause(report->message, message)) {
            return true;
        }
    }
    return false;
}
