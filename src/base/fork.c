#include "base/fork.h"

#include <pthread.h>

/* Written only in a new child, which has one thread. */
static int depth;

static void count_fork(void) {
    depth++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

int ls__fork_depth(void) {
    return depth;
}
