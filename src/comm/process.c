#include "comm/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_ours;

static int *private_descriptors;
static size_t private_count;

void ls__process_lock(void) {
    pthread_mutex_lock(&process_lock);
}

void ls__process_unlock(void) {
    pthread_mutex_unlock(&process_lock);
}

static void start_child(void) {
    for (; private_count > 0; private_count--) {
        close(private_descriptors[private_count - 1]);
    }
    ls__process_unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(ls__process_lock, ls__process_unlock, start_child);
}

bool ls__thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure != 0) {
        errno = failure;
        ls__error_errno("cannot start a group's thread");
    }
    return failure == 0;
}

void ls__thread_enter(void) {
    is_ours = true;
    prctl(PR_SET_NAME, LS__THREAD_NAME);
}

bool ls__thread_is_ours(void) {
    return is_ours;
}

int ls__descriptor_keep_private(int fd) {
    fd = ls__above_standard_streams(fd);
    if (fd < 0) {
        return -1;
    }
    ls__process_lock();
    int *grown = realloc(private_descriptors, (private_count + 1) * sizeof(int));
    if (grown != NULL) {
        private_descriptors = grown;
        private_descriptors[private_count++] = fd;
    }
    ls__process_unlock();
    if (grown == NULL) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }
    return fd;
}

void ls__descriptor_close(int fd) {
    ls__process_lock();
    for (size_t i = 0; i < private_count; i++) {
        if (private_descriptors[i] == fd) {
            private_descriptors[i] = private_descriptors[--private_count];
            close(fd);
            break;
        }
    }
    ls__process_unlock();
}

bool ls__descriptor_reserve(int fd, long long offset, long long size, const char *purpose) {
    /* Memory files count against this limit, and passing it would raise SIGXFSZ. */
    struct rlimit limit;
    bool fits = getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= (rlim_t)(offset + size);
    int failure = fits ? EINTR : EFBIG;
    while (failure == EINTR) {
        failure = posix_fallocate(fd, offset, size);
    }
    if (failure != 0) {
        errno = failure;
        ls__error_errno("cannot reserve %s of shared memory for %s%s",
                        ls__bytes_phrase((double)size).text, purpose,
                        fits ? "" : " within the limit on file size (ulimit -f)");
    }
    return failure == 0;
}
