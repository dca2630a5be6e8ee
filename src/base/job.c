#include "base/job.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/env.h"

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
