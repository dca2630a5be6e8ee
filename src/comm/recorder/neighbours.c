#include "comm/recorder/neighbours.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/fork.h"
#include "comm/process.h"
#include "comm/recorder/reader.h"

typedef struct neighbour {
    int pid;
    int fd; /* -1 if its page cannot be read */
    int references;
    int fork_depth;
    struct neighbour *next;
} neighbour;

static neighbour *neighbours; /* under the process's lock */

static neighbour **find(int pid) {
    neighbour **link = &neighbours;
    while (*link != NULL && ((*link)->pid != pid || (*link)->fork_depth != ls__fork_depth())) {
        link = &(*link)->next;
    }
    return link;
}

/* Takes a reference, and returns the descriptor or -1. */
static int hold(int pid) {
    ls__process_lock();
    neighbour *found = *find(pid);
    int fd = found == NULL ? -1 : found->fd;
    if (found != NULL) {
        found->references++;
    }
    ls__process_unlock();
    return pid == getpid() ? ls__own_page_fd() : fd;
}

static int open_page(int pid, int number, uint64_t token) {
    ls__page_head head;
    int fd = ls__descriptor_keep_private(ls__page_open_foreign(pid, number));
    if (fd >= 0 && (!ls__page_read_head(fd, &head) || head.token != token)) {
        ls__descriptor_close(fd);
        return -1;
    }
    return fd;
}

void ls__neighbour_meet(int pid, int number, uint64_t token) {
    int fd = open_page(pid, number, token);
    ls__process_lock();
    neighbour **link = find(pid);
    bool is_new = *link == NULL && (*link = malloc(sizeof **link)) != NULL;
    if (is_new) {
        **link = (neighbour){pid, fd, .references = 1, .fork_depth = ls__fork_depth()};
    } else if (*link != NULL) {
        (*link)->references++;
    }
    ls__process_unlock();
    if (!is_new) {
        ls__descriptor_close(fd);
    }
}

void ls__neighbour_retain(int pid) {
    hold(pid);
}

void ls__neighbour_release(int pid) {
    ls__process_lock();
    neighbour **link = find(pid);
    neighbour *gone = *link != NULL && --(*link)->references == 0 ? *link : NULL;
    if (gone != NULL) {
        *link = gone->next;
    }
    ls__process_unlock();
    if (gone != NULL) {
        ls__descriptor_close(gone->fd);
        free(gone);
    }
}

bool ls__neighbour_read_stall(int pid, ls__stall *stall) {
    bool is_read = ls__page_read_stall(hold(pid), stall);
    ls__neighbour_release(pid);
    return is_read;
}

bool ls__neighbour_oldest_wait(int pid, ls__wait_entry *wait) {
    ls__stall stall;
    ls__neighbour_read_stall(pid, &stall);
    const ls__wait_entry *oldest = ls__stall_oldest_wait(&stall);
    if (oldest != NULL) {
        *wait = *oldest;
    }
    return oldest != NULL;
}

ls__page *ls__neighbour_read_page(int pid) {
    ls__page *page = ls__page_read(hold(pid));
    ls__neighbour_release(pid);
    return page;
}

static bool read_verdict(int fd, double since, ls__verdict *verdict) {
    const off_t start = offsetof(ls__page, verdict);
    double time = 0;
    if (pread(fd, &time, sizeof time, start) != sizeof time || time <= since ||
        pread(fd, verdict, sizeof *verdict, start) != sizeof *verdict || verdict->time != time) {
        return false;
    }
    verdict->text[sizeof verdict->text - 1] = '\0';
    for (int i = 0; i < verdict->count && i < LS_MAX_LOCAL_RANKS; i++) {
        if (verdict->pids[i] == getpid()) {
            return true;
        }
    }
    return false;
}

bool ls__neighbours_find_verdict(double since, ls__verdict *verdict) {
    ls__process_lock();
    bool is_found = read_verdict(ls__own_page_fd(), since, verdict);
    for (const neighbour *n = neighbours; n != NULL && !is_found; n = n->next) {
        is_found = n->fork_depth == ls__fork_depth() && read_verdict(n->fd, since, verdict);
    }
    ls__process_unlock();
    return is_found;
}
